//! Running cases on the patched side, and repeating on both sides what differs.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::cases::Case;
use super::rig::{Rig, Run, Sequel};
use crate::judge::{Comparer, Kind, Pair, Side};
use crate::output::{printable, say};
use crate::pool::{self, Activity};
use crate::run::Station;

/// A case with its runs.
pub struct Trial {
    pub case: Case,
    pub base: Vec<Run>,
    pub patched: Vec<Run>,
}

pub struct Trials<'a> {
    base: &'a Rig<'a>,
    patched: &'a Rig<'a>,
    pub comparer: Comparer,
    /// The ids that have been confirmed as new or as fixed.
    settled: Mutex<BTreeSet<(Kind, String)>>,
    /// How many more cases may show something new before the rest are left out.
    patience: AtomicUsize,
}

impl Trial {
    pub fn new(case: Case, base: Vec<Run>) -> Self {
        Self {
            case,
            base,
            patched: Vec::new(),
        }
    }

    pub fn pair(&self) -> Pair {
        Pair {
            name: self.case.name().to_owned(),
            base: self.base.iter().map(Run::look).collect(),
            patched: self.patched.iter().map(Run::look).collect(),
        }
    }
}

impl<'a> Trials<'a> {
    pub fn new([base, patched]: &'a [Rig<'a>; 2], comparer: Comparer, patience: usize) -> Self {
        Self {
            base,
            patched,
            comparer,
            settled: Mutex::default(),
            patience: patience.into(),
        }
    }

    pub fn has_stopped(&self) -> bool {
        self.patience.load(Ordering::Relaxed) == 0
    }

    /// Returns those that have run, in their order.
    pub fn run(&self, trials: Vec<Trial>, jobs: NonZeroUsize) -> Vec<Trial> {
        let slots: Vec<_> = trials
            .into_iter()
            .map(|trial| Mutex::new(Some(trial)))
            .collect();
        let mut done = std::collections::BTreeMap::new();
        pool::for_each_with(
            &slots,
            jobs,
            |station, slot, activity| {
                let trial = slot.lock().ok()?.take().filter(|_| !self.has_stopped())?;
                Some(self.one(station, trial, activity))
            },
            |index, trials| {
                let trials = done.entry(index).or_insert(trials.unwrap_or_default());
                trials
                    .first()
                    .map_or(String::new(), |trial| trial.case.name().to_owned())
            },
        );
        done.into_values().flatten().collect()
    }

    /// What went wrong only after other points is a trial of its own.
    fn one(&self, station: &mut Station<Case>, mut trial: Trial, activity: Activity) -> Vec<Trial> {
        let (run, sequel) = self
            .patched
            .at(station, &trial.case, trial.base.first(), activity);
        trial.patched.push(run);
        self.confirm(&mut trial, activity);
        let alone = [&trial.base[0], &trial.patched[0]].map(Run::look);
        let sequel = sequel.filter(|sequel| sequel.run.look().has_problem_beyond(alone.each_ref()));
        let sequel = sequel.map(
            |Sequel {
                 mut run,
                 predecessors,
             }| {
                // Should there be no file for its predecessors, the point's own must do.
                let case = trial
                    .case
                    .after(&predecessors)
                    .unwrap_or_else(|_| trial.case.clone());
                run.record.name = case.name().to_owned();
                // That run counts, so that what never shows again is still told.
                let mut sequel = Trial {
                    case,
                    base: Vec::new(),
                    patched: vec![run],
                };
                self.confirm(&mut sequel, activity);
                sequel
            },
        );
        [trial].into_iter().chain(sequel).collect()
    }

    fn settled(&self) -> MutexGuard<'_, BTreeSet<(Kind, String)>> {
        self.settled.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn confirm(&self, trial: &mut Trial, activity: Activity) {
        loop {
            let wanted = self.comparer.wants(&trial.pair(), &self.settled());
            let (rig, runs) = match wanted.or(trial.base.is_empty().then_some(Side::Base)) {
                Some(Side::Base) => (self.base, &mut trial.base),
                Some(Side::Patched) => (self.patched, &mut trial.patched),
                None => break,
            };
            runs.push(rig.alone(&trial.case, runs.len() + 1, activity));
        }
        let mut has_news = false;
        for item in self.comparer.items(&trial.pair()) {
            if matches!(item.kind, Kind::New | Kind::Fixed)
                && self.settled().insert((item.kind, item.id.clone()))
            {
                say(&printable(&format!(
                    "{} in {}: {}",
                    item.kind, item.pair, item.id
                )));
                has_news |= item.kind == Kind::New;
            }
        }
        let less = |left: usize| left.checked_sub(has_news.into());
        let _ = (self.patience).fetch_update(Ordering::Relaxed, Ordering::Relaxed, less);
    }
}
