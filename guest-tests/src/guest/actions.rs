//! A job that consists of actions and scripts, any number of which run at once.

use std::ffi::OsString;
use std::time::Duration;

use super::deadline::Deadline;
use super::running::{Guest, Sink, Stop};
use crate::channel::{Exit, FromGuest, Input, Job, ToGuest, WORK_FOLDER};
use crate::evidence::OperationEnd;
use crate::kernel_log::start_marker;
use crate::program::Action;

const ACTION_DEADLINE: Duration = Duration::from_secs(180);

/// The end of a part of the job.
pub enum Answer {
    Action { part: u32, outcome: OperationEnd },
    Script(Exit),
}

impl Guest {
    pub fn begin_parts(&mut self, label: &str) {
        let marker = start_marker(self.next_job(), label);
        self.console.insert(&marker, self.time.unix());
    }

    /// Carries out one part by itself.
    pub fn act(&mut self, action: Action, sink: Sink) -> Result<OperationEnd, Stop> {
        let (own, deadline) = (self.start_action(action), self.deadline(ACTION_DEADLINE));
        loop {
            match self.next_answer(deadline, None, sink)? {
                Some(Answer::Action { part, outcome }) if part == own => return Ok(outcome),
                _ => {}
            }
        }
    }

    /// Returns the part's number, as does the next.
    pub fn start_action(&mut self, action: Action) -> u32 {
        self.jobs += 1;
        let job = self.jobs;
        self.tell(&ToGuest::Act { job, action });
        job
    }

    pub fn start_script(&mut self, label: &str, argv: Vec<OsString>) -> u32 {
        self.jobs += 1;
        self.tell(&ToGuest::Run(Job {
            argv,
            folder: WORK_FOLDER.into(),
            number: self.jobs,
            label: label.to_owned(),
            input: Input::Step,
        }));
        self.jobs
    }

    /// Returns with none after `nap` at the latest, and may do so earlier.
    pub fn next_answer(
        &mut self,
        deadline: Deadline,
        nap: Option<Duration>,
        sink: Sink,
    ) -> Result<Option<Answer>, Stop> {
        let nap = nap.filter(|&nap| nap < self.time_until(deadline));
        let until = nap.map_or(deadline, |nap| self.exact_deadline(nap));
        match self.next_message(until, sink) {
            Ok(Some(FromGuest::Acted { job, outcome })) => {
                Ok(Some(Answer::Action { part: job, outcome }))
            }
            Ok(Some(FromGuest::Exited(exit))) => Ok(Some(Answer::Script(exit))),
            Ok(Some(FromGuest::Booted)) => Err(self.explain_boot()),
            Err(Stop::TimedOut) if nap.is_some() => Ok(None),
            other => other.map(|_| None),
        }
    }

    /// Waits for the kernel log to catch up with the parts.
    pub fn end_parts(&mut self, sink: Sink) -> Result<(), Stop> {
        self.jobs += 1;
        self.tell(&ToGuest::End { job: self.jobs });
        self.wait_for_exit(self.deadline(ACTION_DEADLINE), sink)
            .map(drop)
    }

    fn time_until(&self, deadline: Deadline) -> Duration {
        match deadline.shared.zip(self.time.shared()) {
            Some((end, now)) => end.saturating_sub(now),
            None => (deadline.left(|| self.processes.borrow().usage())).unwrap_or_default(),
        }
    }
}
