//! Running a trial on both sides of a change, for as long as the rule of blame wants more.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::interrupt;
use crate::judge::{Comparer, Item, Pair, Side, Sides, Want};
use crate::lab::{Outcome, Subject, Trial};
use crate::pool::Activity;
use crate::results::Record;
use crate::scenario;

/// A trial with its runs.
pub struct Case {
    pub trial: Trial,
    pub runs: Sides<Vec<Outcome>>,
}

impl Case {
    pub fn pair(&self) -> Pair {
        let looks = |side| {
            self.runs
                .get(side)
                .iter()
                .map(|run| run.look(&self.trial))
                .collect()
        };
        Pair {
            name: self.trial.name().to_owned(),
            runs: Sides {
                base: looks(Side::Base),
                patched: looks(Side::Patched),
            },
        }
    }
}

pub struct Blame<'a> {
    subjects: Sides<&'a Subject<'a>>,
    shared: Mutex<Shared>,
}

struct Shared {
    comparer: Comparer,
    granted: BTreeSet<Want>,
    /// The runs of the scenarios that were granted.
    witnesses: Sides<Vec<Record>>,
}

impl<'a> Blame<'a> {
    pub fn new(subjects: Sides<&'a Subject<'a>>) -> Self {
        let shared = Shared {
            comparer: Comparer::new(true),
            granted: BTreeSet::new(),
            witnesses: Sides::default(),
        };
        let shared = shared.into();
        Self { subjects, shared }
    }

    fn shared(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes in a run that is no case's. Its traces stand in where a case has no like run.
    pub fn witness(&self, side: Side, trial: &Trial, run: &Outcome) {
        let mut shared = self.shared();
        if shared.comparer.note(side, &run.look(trial)) {
            shared.witnesses.get_mut(side).push(run.record.clone());
        }
    }

    pub fn into_witnesses(self) -> Sides<Vec<Record>> {
        std::mem::take(&mut self.shared().witnesses)
    }

    fn want(&self, case: &Case, matters: impl Fn(&Item) -> bool) -> Option<Want> {
        let (pair, mut shared) = (case.pair(), self.shared());
        shared.comparer.note_all(&pair);
        shared.comparer.wants(&pair, matters, &shared.granted)
    }

    pub fn items(&self, case: &Case) -> Vec<Item> {
        self.shared().comparer.answer(&case.pair()).0
    }

    /// Makes the runs that the items need which `matter`. Only those of fresh guests decide, so it
    /// returns the patched side's run in a warm guest if it has put that aside.
    pub fn settle(
        &self,
        case: &mut Case,
        matters: impl Fn(&Item) -> bool,
        activity: Activity,
    ) -> Option<Outcome> {
        let mut put_aside = None;
        while let Some(want) = self.want(case, &matters).filter(|_| !interrupt::has_come()) {
            let mut sides = [Side::Patched, Side::Base].into_iter();
            let warm = sides.find(|&side| case.runs.get(side).iter().any(|run| run.is_warm));
            match (warm, want) {
                (Some(side), _) | (None, Want::Repeat(side)) => {
                    let (subject, runs) = (self.subjects.get(side), case.runs.get_mut(side));
                    let warm = runs.pop_if(|run| run.is_warm);
                    put_aside = put_aside.or(warm.filter(|_| side == Side::Patched));
                    runs.push(subject.run_fresh(&case.trial, activity));
                }
                (None, Want::Scenario(side, name)) => {
                    for other in scenario::select(&[name.clone().into()])
                        .into_iter()
                        .flatten()
                    {
                        let trial = other.into();
                        self.witness(
                            side,
                            &trial,
                            &self.subjects.get(side).run_fresh(&trial, activity),
                        );
                    }
                    self.shared().granted.insert(Want::Scenario(side, name));
                }
            }
        }
        put_aside
    }
}
