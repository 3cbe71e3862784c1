//! Running cases on the patched side, and repeating on both sides what differs.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::cases::Case;
use super::rig::{Rig, Run, Sequel};
use crate::judge::{Comparer, Comparison, Item, Kind, Pair, Side, Sides, Want};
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
    rigs: Sides<&'a Rig<'a>>,
    progress: Mutex<Progress>,
    /// How many more cases may show something new before the rest are left out.
    patience: AtomicUsize,
}

struct Progress {
    comparer: Comparer,
    /// The ids that have been confirmed as new or as fixed.
    settled: BTreeSet<(Kind, String)>,
    /// The scenarios that were run for another case's sake.
    granted: BTreeSet<Want>,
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
            runs: Sides {
                base: self.base.iter().map(Run::look).collect(),
                patched: self.patched.iter().map(Run::look).collect(),
            },
        }
    }
}

impl<'a> Trials<'a> {
    pub fn new([base, patched]: &'a [Rig<'a>; 2], comparer: Comparer, patience: usize) -> Self {
        Self {
            rigs: Sides { base, patched },
            progress: Mutex::new(Progress {
                comparer,
                settled: BTreeSet::new(),
                granted: BTreeSet::new(),
            }),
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
        let (run, sequel) =
            self.rigs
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

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn compare(&self, pairs: &[Pair]) -> Comparison {
        self.progress().comparer.compare(pairs)
    }

    /// Makes the runs that the comparer wants.
    fn repeat(&self, trial: &mut Trial, activity: Activity) {
        loop {
            let (pair, mut progress) = (trial.pair(), self.progress());
            progress.comparer.note_all(&pair);
            let is_open = |item: &Item| {
                let kind = if item.kind == Kind::Unconfirmed {
                    Kind::New
                } else {
                    item.kind
                };
                !progress.settled.contains(&(kind, item.id.clone()))
            };
            let wanted = progress.comparer.wants(&pair, is_open, &progress.granted);
            drop(progress);
            match wanted.or(trial.base.is_empty().then_some(Want::Repeat(Side::Base))) {
                Some(Want::Repeat(side)) => {
                    let runs = match side {
                        Side::Base => &mut trial.base,
                        Side::Patched => &mut trial.patched,
                    };
                    runs.push(
                        self.rigs
                            .get(side)
                            .alone(&trial.case, runs.len() + 1, activity),
                    );
                }
                Some(Want::Scenario(side, name)) => {
                    let run = self.rigs.get(side).beside(&trial.case, &name, activity);
                    let mut progress = self.progress();
                    run.iter()
                        .for_each(|run| progress.comparer.note(side, &run.look()));
                    progress.granted.insert(Want::Scenario(side, name));
                }
                None => return,
            }
        }
    }

    fn confirm(&self, trial: &mut Trial, activity: Activity) {
        self.repeat(trial, activity);
        let (mut has_news, mut progress) = (false, self.progress());
        for item in progress.comparer.answer(&trial.pair()).0 {
            if matches!(item.kind, Kind::New | Kind::Fixed)
                && progress.settled.insert((item.kind, item.id.clone()))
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
