//! Seeing a problem again in fresh guests. They always run, and never come from the store.

use super::finding::is_bystander;
use crate::judge::{Problem, Signature};
use crate::lab::{Outcome, Subject, Trial};
use crate::pool::Activity;

#[derive(Default)]
pub struct Rate {
    pub shown: u32,
    pub runs: u32,
    /// The first run that has shown it, or else the last.
    pub example: Outcome,
    /// What it has been in those that have.
    pub sightings: Vec<Problem>,
}

/// For a run of its own program, in which a race may bring the kernel down otherwise.
pub fn is_shown_by(wanted: &Signature, other: &Signature) -> bool {
    let function = wanted
        .driver_function()
        .filter(|_| wanted.is_crash() && other.is_crash());
    wanted.as_str() == other.as_str()
        || (is_bystander(wanted) && other.is_hung_task())
        || (function.is_some() && function == other.driver_function())
}

impl Outcome {
    /// Those of its problems that are `wanted`.
    pub fn sightings_of(&self, wanted: &Signature) -> Vec<Problem> {
        let mut problems = self.problems();
        problems.retain(|problem| is_shown_by(wanted, &problem.signature));
        problems
    }
}

/// Runs each of `trials` in a fresh guest, for as long as `goes_on`.
pub fn measure<'t>(
    subject: &Subject,
    wanted: &Signature,
    trials: impl IntoIterator<Item = &'t Trial>,
    goes_on: impl Fn(&Rate) -> bool,
    activity: Activity,
) -> Rate {
    let mut rate = Rate::default();
    for trial in trials {
        let outcome = subject.run_fresh(trial, activity);
        let sightings = outcome.sightings_of(wanted);
        if rate.shown == 0 {
            rate.example = outcome;
        }
        rate.runs += 1;
        rate.shown += u32::from(!sightings.is_empty());
        rate.sightings.extend(sightings);
        if !goes_on(&rate) {
            break;
        }
    }
    rate
}

/// The ways to give a trial what its guest had been through: first the last one, and then all.
pub fn with_predecessors(predecessors: &[Trial]) -> impl Iterator<Item = &[Trial]> {
    let last = (predecessors.len() > 1).then(|| &predecessors[predecessors.len() - 1..]);
    last.into_iter()
        .chain((!predecessors.is_empty()).then_some(predecessors))
}
