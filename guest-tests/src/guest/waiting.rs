//! Waiting for what a guest says or logs, for as long as it lives and its deadline allows.

use std::time::{Duration, Instant};

use manasim_qemu::Vm;

use super::deadline::Deadline;
use super::running::{Event, Guest, Sink, Source, Stop};
use crate::channel::FromGuest;
use crate::kernel_log::is_marker;

/// No event tells that a signal has stopped a process.
const LOOK_EVERY: Duration = Duration::from_millis(100);

impl Guest {
    /// Waits for a line of the kernel log, from line `from` on, that contains
    /// `text`. Returns the number of the line after it.
    pub fn wait_for_line(
        &mut self,
        from: usize,
        text: &str,
        deadline: Deadline,
        sink: Sink,
    ) -> Result<usize, Stop> {
        // A step's name, in its marker, must not meet its own expectation.
        self.wait_for_match(
            from,
            |line| line.contains(text) && !is_marker(line),
            deadline,
            sink,
        )
    }

    pub(super) fn wait_for_match(
        &mut self,
        mut from: usize,
        is_wanted: impl Fn(&str) -> bool,
        deadline: Deadline,
        sink: Sink,
    ) -> Result<usize, Stop> {
        let has_come = |guest: &mut Self| {
            let log = guest.console.log();
            let mut lines = log.lines.iter().skip(from);
            lines.any(|line| {
                from += 1;
                is_wanted(line)
            })
        };
        self.wait_until(has_come, deadline, sink).map(|()| from)
    }

    pub(super) fn wait_until(
        &mut self,
        mut is_done: impl FnMut(&mut Self) -> bool,
        deadline: Deadline,
        sink: Sink,
    ) -> Result<(), Stop> {
        let mut stop = None;
        // A guest's last words may be what is waited for.
        while !is_done(self) {
            if let Some(stop) = stop {
                return Err(stop);
            }
            stop = match self.next_message(deadline, sink) {
                Ok(Some(FromGuest::Booted)) => Some(Stop::GuestDied),
                other => other.err(),
            };
        }
        Ok(())
    }

    /// Waits for anything to happen. Output goes to `sink`, and any other
    /// message of the agent's is returned.
    pub(super) fn next_message(
        &mut self,
        deadline: Deadline,
        sink: Sink,
    ) -> Result<Option<FromGuest>, Stop> {
        let event = if self.console.is_closed() {
            Some(self.events.try_recv().map_err(|_| self.explain_exit())?)
        } else if self.console.has_halted() {
            Some(self.events.try_recv().or(Err(Stop::GuestDied))?)
        } else {
            self.next_event(deadline)?
        };
        match event {
            Some(Event::Agent(FromGuest::Output { job, stream, bytes })) => {
                sink(
                    if job >= self.job {
                        Source::Job(stream)
                    } else {
                        Source::Background
                    },
                    &bytes,
                );
            }
            Some(Event::Agent(FromGuest::NotRestored(why))) => {
                return Err(Stop::Broken(format!("cannot restore the guest: {why}")));
            }
            Some(Event::Agent(message)) => return Ok(Some(message)),
            Some(Event::ProcessEnded) => self.check(false)?,
            Some(Event::Look) | None => {}
        }
        if self.last_look.elapsed() >= LOOK_EVERY {
            self.last_look = Instant::now();
            self.check(false)?;
            if (self.cpu_end).is_some_and(|end| self.processes.borrow().usage().cpu > end) {
                return Err(Stop::Broken(
                    "the guest has kept a CPU busy for too long".into(),
                ));
            }
        }
        if self.next_wake.is_some_and(|due| self.time.unix() >= due) {
            self.next_wake = Some(self.time.unix() + LOOK_EVERY.as_secs_f64());
            self.command(Vm::wake)?;
        }
        Ok(None)
    }

    /// Waits for a short while at most.
    fn next_event(&self, deadline: Deadline) -> Result<Option<Event>, Stop> {
        let now = self.time.shared();
        let shared_left = deadline
            .shared
            .zip(now)
            .map(|(end, now)| end.saturating_sub(now));
        let hosts_left = deadline.left(|| self.processes.borrow().usage());
        let left = match (shared_left, hosts_left) {
            (Some(Duration::ZERO), _) | (None, None) => return Err(Stop::TimedOut),
            (Some(_), None) => {
                let why = "the guest's clock has all but stood still, and the host's has run out";
                return Err(Stop::Broken(why.into()));
            }
            (Some(left), Some(_)) | (None, Some(left)) => left,
        };
        // A machine that is off has no timer, and the clock would jump past its waking.
        let wake = self.next_wake.and(now).map(|now| now + LOOK_EVERY);
        let until = deadline.shared.into_iter().chain(wake).min();
        let wait = || self.events.recv_timeout(left.min(LOOK_EVERY)).ok();
        Ok(self.time.rest(until, wait))
    }

    /// Tells why QEMU has ended.
    pub(super) fn explain_exit(&self) -> Stop {
        let ended = self
            .check(false)
            .and_then(|()| self.processes.borrow_mut().await_qemu());
        ended.map_or_else(Stop::from, |()| Stop::GuestDied)
    }
}
