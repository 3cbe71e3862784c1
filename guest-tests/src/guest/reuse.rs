//! Running another scenario in a guest that has come through one.

use std::collections::BTreeSet;
use std::time::Duration;

use super::device::Device;
use super::running::{Guest, Sink, Stop};
use crate::channel::{FromGuest, Furnishing, ToGuest};

const DEADLINE: Duration = Duration::from_secs(120);

fn unclean(why: &str) -> Stop {
    Stop::Broken(format!("the guest is not as it was at first: {why}"))
}

impl Guest {
    /// Notes what [`Self::renew`] must come back to.
    pub fn note_state(&mut self, sink: Sink) -> Result<(), Stop> {
        self.first_state = Some(self.survey(sink)?);
        Ok(())
    }

    pub fn is_used(&self) -> bool {
        self.first_state.is_some()
    }

    /// For one that has ended with the leak audit. Gives it fresh devices and files. Fails unless it then is as it was at first.
    pub fn renew(&mut self, sink: Sink) -> Result<(), Stop> {
        if self.is_spoilt {
            return Err(unclean("it has gone wrong"));
        }
        self.tell(&ToGuest::Tidy);
        self.wait_until_ready(self.deadline(DEADLINE), sink)?;
        self.renew_devices()?;
        let mark = if self.mark.is_none() {
            self.new_mark(sink)?
        } else {
            None
        };
        self.refurnish(sink)?;
        self.mark = self.mark.take().or(mark);
        Ok(())
    }

    pub(super) fn renew_devices(&self) -> Result<(), Stop> {
        let renewed = self
            .processes
            .borrow()
            .devices
            .iter()
            .try_for_each(Device::renew);
        renewed.map_err(|error| Stop::Broken(format!("{error:#}")))
    }

    pub(super) fn refurnish(&mut self, sink: Sink) -> Result<(), Stop> {
        let begun = self.watcher.begin_run(self.has_call_rules);
        begun.map_err(|error| Stop::Broken(format!("{error:#}")))?;
        // These are still in place. A guest with a shared folder is not reused.
        let furnishing = Furnishing {
            kernel_source: false,
            boot_files: false,
            replacements: Vec::new(),
            ..self.furnishing.clone()
        };
        self.furnish(furnishing, true, sink)?;
        let state = self.survey(sink)?;
        self.begin_parts("the guest has been tidied");
        self.end_parts(sink)?;
        if self.has_splat() {
            return Err(unclean("its kernel has logged trouble"));
        }
        let first = self.first_state.clone().unwrap_or_default();
        match first.symmetric_difference(&state).next() {
            Some(change) => Err(unclean(change)),
            None => Ok(()),
        }
    }

    fn survey(&mut self, sink: Sink) -> Result<BTreeSet<String>, Stop> {
        self.tell(&ToGuest::Survey);
        let deadline = self.deadline(DEADLINE);
        loop {
            if let Some(FromGuest::State(state)) = self.next_message(deadline, sink)? {
                return Ok(state);
            }
        }
    }
}
