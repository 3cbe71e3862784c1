//! Waiting until the driver has ended its service work, with no regard to what it logs.
//!
//! Work that runs shows on a worker's stack. Work that waits on a timer shows nowhere, so the
//! driver is given time wherever it has a reason to have set one.

use std::time::Duration;

use manasim_device::State;

use super::deadline::Deadline;
use super::patience::Devices;
use super::running::{Guest, Sink, Stop};
use crate::channel::{FromGuest, ToGuest};

/// Today's driver tries a probe again after 10 s, even if the function has been bound since.
const AFTER_FAILED_PROBE: Duration = Duration::from_secs(12);
/// For a driver that wants a device and has not set it up. It outlasts the timeout of a request.
const WITHOUT_DEVICE: Duration = Duration::from_secs(35);
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// The driver core's words, since Linux 6.9 and before.
const FAILED_PROBES: [&str; 2] = [": probe with driver mana failed", "mana: probe of "];

impl Guest {
    pub fn wait_for_rest(&mut self, deadline: Deadline, sink: Sink) -> Result<(), Stop> {
        // Time that is given to the driver in vain must not fail a step.
        let (mut due, later) = (deadline, deadline.put_off(WITHOUT_DEVICE + LOOK_EVERY));
        loop {
            let bound = self.wait_for_workers(due, sink)?;
            let (devices, has_failed) = (self.devices()?, self.has_new_failed_probe());
            let lacks_one = devices.running < devices.all
                && (has_failed
                    || (devices.running < bound && self.patience.devices != Some(devices)));
            if !lacks_one && !has_failed {
                return Ok(());
            }
            due = later;
            let mut waited = Duration::ZERO;
            let shortest = if has_failed {
                AFTER_FAILED_PROBE
            } else {
                Duration::ZERO
            };
            while waited < shortest
                || (lacks_one && waited < WITHOUT_DEVICE && self.devices()? == devices)
            {
                self.pause(LOOK_EVERY, sink)?;
                waited += LOOK_EVERY;
            }
            self.patience.devices = Some(devices).filter(|_| lacks_one);
        }
    }

    /// Returns how many functions the driver then has.
    fn wait_for_workers(&mut self, deadline: Deadline, sink: Sink) -> Result<usize, Stop> {
        let job = self.next_job();
        self.tell(&ToGuest::AwaitWorkers { job });
        loop {
            match self.next_message(deadline, sink)? {
                Some(FromGuest::WorkersIdle { job: of, bound }) if of == job => {
                    return self.wait_for_exit(deadline, sink).map(|_| bound);
                }
                Some(FromGuest::Booted) => return Err(Stop::GuestDied),
                _ => {}
            }
        }
    }

    fn devices(&self) -> Result<Devices, Stop> {
        let mut devices = Devices::default();
        for control in self.controls() {
            let status = manasim::status(&control);
            let status = status.map_err(|error| Stop::Broken(format!("{error:#}")))?;
            devices.all += 1;
            devices.running += usize::from(status.device.state == State::Running);
            devices.generations += status.device.generation;
        }
        Ok(devices)
    }

    fn has_new_failed_probe(&mut self) -> bool {
        let log = self.console.log();
        let from = std::mem::replace(&mut self.patience.line, log.lines.len());
        let tells = |line: &String| FAILED_PROBES.iter().any(|words| line.contains(words));
        log.lines[from..].iter().any(tells)
    }

    pub(super) fn pause(&mut self, time: Duration, sink: Sink) -> Result<(), Stop> {
        match self.wait_until(|_| false, self.exact_deadline(time), sink) {
            Err(Stop::TimedOut) => Ok(()),
            other => other,
        }
    }
}
