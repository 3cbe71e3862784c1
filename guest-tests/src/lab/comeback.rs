//! Which trials of a shared guest need not show that the device carries traffic again.
//!
//! That takes as long as all the rest of a trial. After an orderly unbind, the next probe is on a
//! new device, so it can only be spoilt by code that leaves something in the module or the kernel.
//! So it is shown once for each edge of the drivers. The probe itself follows every trial.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use manasim_qemu::plugin::Edge;

use super::trial::Trial;
use crate::evidence::End;
use crate::runner::{Observation, Stretch};

/// The edges after which the device has come back.
#[derive(Default)]
pub struct Comebacks(Mutex<HashSet<Edge>>);

fn edges_in(trial: &Trial, stretches: &[Stretch]) -> impl Iterator<Item = Edge> {
    (trial.focused(stretches).iter()).flat_map(|stretch| stretch.blocks.edges())
}

impl Comebacks {
    fn edges(&self) -> MutexGuard<'_, HashSet<Edge>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether a run with these `stretches` so far has come to its comeback by known edges alone.
    pub fn is_known(&self, trial: &Trial, stretches: &[Stretch]) -> bool {
        if trial.point.is_none()
            || !trial.ends_with_comeback
            || stretches.len() != 1 + trial.focus.end
        {
            return false;
        }
        let (known, mut edges) = (self.edges(), edges_in(trial, stretches).peekable());
        // With no edge, the code is not watched.
        edges.peek().is_some() && edges.all(|edge| known.contains(&edge))
    }

    /// For a run that has left its guest as it was at first.
    pub fn note(&self, trial: &Trial, seen: &Observation) {
        let mut comeback = seen.evidence.steps.iter().skip(trial.focus.end);
        if trial.ends_with_comeback && comeback.all(|step| step.end == End::AsExpected) {
            self.edges().extend(edges_in(trial, &seen.stretches));
        }
    }
}
