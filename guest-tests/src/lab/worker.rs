//! One thread's guest, which goes from trial to trial for as long as it stays clean.

use std::sync::Arc;

use anyhow::Result;
use manasim_subject::ScratchFolder;

use super::comeback::Comebacks;
use super::outcome::Outcome;
use super::renames::Renames;
use super::trial::Trial;
use crate::cores;
use crate::guest::Guest;
use crate::output::copy_files;
use crate::pool::Activity;
use crate::results::Record;
use crate::runner::{Observation, Runner, Shortcut, Stretch, Warm};

/// It bounds a guest's logs, and the file of a finding that needs all its predecessors.
const MOST_TRIALS_IN_A_GUEST: usize = 200;

#[derive(Default)]
pub struct Worker {
    guest: Option<Guest>,
    /// The guest's logs.
    folder: Option<Arc<ScratchFolder>>,
    /// What the guest's trials have asked of guest and device.
    kind: String,
    /// Those that its kernel has been through.
    history: Vec<Trial>,
    /// With those that have been undone.
    trials: usize,
    /// How many guests it has started.
    pub starts: usize,
}

impl Worker {
    /// `kind` tells the guests that can serve the trial from those that cannot.
    pub(super) fn run(
        &mut self,
        (runner, comebacks, renames): (&Runner, &Comebacks, &Renames),
        kind: &str,
        trial: &Trial,
        activity: Activity,
    ) -> Outcome {
        if self.kind != kind || self.trials >= MOST_TRIALS_IN_A_GUEST {
            self.guest = None;
        }
        self.kind = kind.to_owned();
        let shortcut = |stretches: &[Stretch]| comebacks.is_known(trial, stretches);
        let mut run = || {
            let (seen, outcome) = self.attempt((runner, renames), trial, &shortcut, activity)?;
            if self.renew() {
                comebacks.note(trial, &seen);
            } else if seen.is_cut_short && outcome.is_plain() {
                // Only the whole of it can tell whether it has kept the device from coming back.
                let (_, outcome) = self.attempt((runner, renames), trial, &|_| false, activity)?;
                self.renew();
                return Ok(outcome);
            }
            Ok(outcome)
        };
        run().unwrap_or_else(|error| {
            self.guest = None;
            let record = Record {
                name: trial.name().to_owned(),
                ..Record::untested(&error)
            };
            Outcome {
                record,
                ..Outcome::default()
            }
        })
    }

    /// Makes the guest ready for the next trial. Returns whether the last has left it as it was at first.
    fn renew(&mut self) -> bool {
        let sink = &mut |_, _: &[u8]| ();
        if self
            .guest
            .as_mut()
            .is_some_and(|guest| guest.renew(sink).is_ok())
        {
            return true;
        }
        self.guest.take_if(|guest| guest.rewind(sink).is_err());
        // Its mark has been set after its first trial.
        self.history.truncate(1);
        false
    }

    fn attempt(
        &mut self,
        (runner, renames): (&Runner, &Renames),
        trial: &Trial,
        shortcut: Shortcut,
        activity: Activity,
    ) -> Result<(Observation, Outcome)> {
        let folder = match self.folder.clone().filter(|_| self.guest.is_some()) {
            Some(folder) => folder,
            None => {
                (self.history, self.trials) = (Vec::new(), 0);
                self.starts += 1;
                self.folder.insert(ScratchFolder::new()?.into()).clone()
            }
        };
        let can_share = trial.can_share && runner.can_reuse_guest(&trial.scenario);
        // A fresh guest gets what `run` would give it.
        cores::confine(can_share && runner.skips_time(&trial.scenario));
        let guest = &mut self.guest;
        let warm = can_share.then_some(Warm { guest, shortcut });
        let mut seen = runner.observe(warm, &trial.scenario, folder.path(), activity);
        let mut outcome = Outcome::new(trial, &seen, renames);
        outcome.is_warm = !self.history.is_empty();
        outcome.record.folder.clear();
        if outcome.has_upset_kernel() {
            self.guest.take_if(|guest| !guest.can_rewind());
            self.guest.iter_mut().for_each(Guest::spoil);
        }
        if !outcome.is_plain() || !can_share {
            seen.save(&trial.scenario, folder.path())?;
            outcome.record.timeline = std::mem::take(&mut seen.record.timeline);
            outcome.predecessors = self.history.clone();
            outcome.logs = Some(match self.guest {
                None => folder,
                Some(_) => {
                    let copy = ScratchFolder::new()?;
                    copy_files(folder.path(), copy.path())?;
                    copy.into()
                }
            });
        }
        self.history.push(trial.clone());
        self.trials += 1;
        Ok((seen, outcome))
    }
}
