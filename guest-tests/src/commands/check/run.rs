//! Running a check's cases on the patched side, and again on both sides where they differ.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use manasim_qemu::Host;

use crate::coverage::Method;
use crate::judge::{Item, Kind, Side, Sides, Witness};
use crate::lab::{Change, NO_FAULT_NAME, Outcome, Subject, Trial, Worker};
use crate::output::{printable, say};
use crate::pool::{self, Activity};
use crate::runner::Runner;
use crate::triage::{Blame, Case, offenders, with_predecessors};

/// With their stores open.
pub fn subjects_of<'a>(host: &'a Host, change: &'a Change) -> Result<Sides<Subject<'a>>> {
    let mut subjects = change.subjects(|options, kernel| {
        Ok(Runner {
            counts_work: true,
            coverage: Method::blocks(host, kernel)
                .or_else(|_| Method::choose(host, kernel))
                .ok(),
            ..Runner::new(host, options)?
        })
    })?;
    subjects.base.open_store(None)?;
    subjects.patched.open_store(None)?;
    Ok(subjects)
}

pub struct Session<'a> {
    subjects: &'a Sides<Subject<'a>>,
    pub blame: Blame<'a>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// The ids that have been confirmed as new or as fixed.
    settled: BTreeSet<(Kind, String)>,
    /// How many more cases may show something new before the rest are left out.
    patience: usize,
    /// What the names of each workload's points begin with, if the change breaks it with no fault at all.
    broken: Vec<String>,
}

impl Progress {
    fn note_if_broken(&mut self, case: &Case) {
        let fails = |run: &Outcome| run.problems().iter().any(|it| it.witness == Witness::Step);
        if case.runs.patched.iter().all(fails) && !case.runs.base.iter().any(fails) {
            let folder = case.trial.name().strip_suffix(NO_FAULT_NAME);
            self.broken.extend(folder.map(str::to_owned));
        }
    }

    /// All points of a broken workload differ, and an error that seems no longer ignored would count as fixed.
    fn tells_nothing(&self, case: &Case) -> bool {
        let is_its = (self.broken.iter()).any(|it| case.trial.name().starts_with(it));
        is_its && case.trial.point.is_some() && case.runs.patched.iter().all(Outcome::is_plain)
    }
}

impl<'a> Session<'a> {
    pub fn new(subjects: &'a Sides<Subject<'a>>, patience: usize) -> Self {
        Self {
            subjects,
            blame: Blame::new(Sides {
                base: &subjects.base,
                patched: &subjects.patched,
            }),
            progress: Mutex::new(Progress {
                patience,
                ..Progress::default()
            }),
        }
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn has_stopped(&self) -> bool {
        self.progress().patience == 0
    }

    pub fn has_news(&self) -> bool {
        self.progress()
            .settled
            .iter()
            .any(|(kind, _)| *kind == Kind::New)
    }

    /// Those with nothing new or fixed. What follows from such a problem is no news of its own.
    pub fn alike<'c>(&self, cases: &'c [Case]) -> Vec<&'c Case> {
        let is_alike = |case: &&Case| {
            let items = self.blame.items(case);
            items.iter().all(|it| it.kind == Kind::Unchanged)
        };
        cases.iter().filter(is_alike).collect()
    }

    /// Takes out the points that tell nothing, and returns their names.
    pub fn drop_points_of_broken(&self, cases: &mut Vec<Case>) -> Vec<String> {
        let progress = self.progress();
        let idle = cases.extract_if(.., |case| progress.tells_nothing(case));
        idle.map(|case| case.trial.name().to_owned()).collect()
    }

    /// Returns those that have run, in their order.
    pub fn run(&self, trials: &[Trial], jobs: NonZeroUsize) -> Vec<Case> {
        if self.has_stopped() {
            return Vec::new();
        }
        let on_base = self.subjects.base.run_all(trials, jobs, |_, _| ());
        let pairs = Vec::from_iter(trials.iter().zip(on_base));
        pairs
            .iter()
            .for_each(|(trial, base)| self.blame.witness(Side::Base, trial, base));
        let work = |worker: &mut Worker, (trial, base): &(&Trial, Outcome), activity: Activity| {
            if self.has_stopped() {
                Vec::new()
            } else {
                self.one(worker, trial, base.clone(), activity)
            }
        };
        let progress = |index: usize, cases: &Vec<Case>| {
            let is_shown = !cases.is_empty() && trials[index].is_milestone(index);
            String::from(if is_shown { trials[index].name() } else { "" })
        };
        (pool::map(&pairs, jobs, work, progress)
            .into_iter()
            .flatten())
        .collect()
    }

    /// The first of a case's unusual inputs that goes wrong by itself with the change.
    fn offender(&self, worker: &mut Worker, case: &Case, activity: Activity) -> Option<Trial> {
        let (batch, Sides { base, patched }) = (&case.trial, &case.runs);
        if batch.inputs().len() < 2 || !base[0].is_plain() || patched[0].is_plain() {
            return None;
        }
        let mut goes_wrong = |part: &Trial| {
            !self
                .subjects
                .patched
                .outcome_of(worker, part, activity)
                .is_plain()
        };
        let suspect = patched[0]
            .suspects
            .get(..1)
            .and_then(|it| batch.with_inputs(it).ok());
        suspect.filter(&mut goes_wrong).or_else(|| {
            let found = offenders(batch, 1, goes_wrong).ok()?;
            batch.with_inputs(found.get(..1)?).ok()
        })
    }

    /// What went wrong only after other points is a case of its own.
    fn one(
        &self,
        worker: &mut Worker,
        trial: &Trial,
        base: Outcome,
        activity: Activity,
    ) -> Vec<Case> {
        let patched = self.subjects.patched.outcome_of(worker, trial, activity);
        let mut case = Case {
            trial: trial.clone(),
            runs: Sides {
                base: vec![base],
                patched: vec![patched],
            },
        };
        if self.progress().tells_nothing(&case) {
            return vec![case];
        }
        let mut singles = Vec::new();
        if let Some(single) = self.offender(worker, &case, activity) {
            let base = self.subjects.base.outcome_of(worker, &single, activity);
            singles.extend(self.one(worker, &single, base, activity));
        }
        let warm = self.settle(&mut case, activity);
        let sequel = warm.and_then(|run| self.follow_up(&mut case, run, activity));
        // A run that was chance must not answer for the next check too.
        if let (None, [_, .., last]) = (&sequel, &case.runs.patched[..]) {
            self.subjects.patched.store(trial, last);
        }
        singles.into_iter().chain([case]).chain(sequel).collect()
    }

    /// For a run in a warm guest. If it has shown more than the fresh ones, that was its predecessors' doing, or chance.
    fn follow_up(&self, case: &mut Case, mut run: Outcome, activity: Activity) -> Option<Case> {
        let trial = &case.trial;
        let alone = [&case.runs.base[0], &case.runs.patched[0]].map(|run| run.look(trial));
        let mut extra = run.look(trial);
        extra.keep_problems_beyond(&alone);
        if !extra.has_problem() {
            return None;
        }
        let replay = |others| {
            let trial = trial.after(others).ok()?;
            let again = self.subjects.patched.run_fresh(&trial, activity);
            (again.look(&trial).shares_a_sign_with(&extra)).then_some((trial, again))
        };
        // That run counts either way, so that what never shows again is still told.
        run.is_warm = false;
        let Some((trial, again)) = with_predecessors(&run.predecessors).find_map(replay) else {
            case.runs.patched.insert(0, run);
            self.settle(case, activity);
            return None;
        };
        run.record.name = trial.name().to_owned();
        let runs = Sides {
            base: Vec::new(),
            patched: vec![run, again],
        };
        let mut sequel = Case { trial, runs };
        self.settle(&mut sequel, activity);
        Some(sequel)
    }

    fn settle(&self, case: &mut Case, activity: Activity) -> Option<Outcome> {
        let is_open = |item: &Item| {
            let kind = if item.kind == Kind::Unconfirmed {
                Kind::New
            } else {
                item.kind
            };
            !self.progress().settled.contains(&(kind, item.id.clone()))
        };
        let warm = self.blame.settle(case, is_open, activity);
        let (items, mut has_news) = (self.blame.items(case), false);
        let mut progress = self.progress();
        progress.note_if_broken(case);
        for item in items
            .into_iter()
            .filter(|item| matches!(item.kind, Kind::New | Kind::Fixed))
        {
            // Only the end tells whether a fix stands.
            if progress.settled.insert((item.kind, item.id.clone())) && item.kind == Kind::New {
                say(&printable(&format!(
                    "{} in {}: {}",
                    item.kind, item.pair, item.id
                )));
                has_news = true;
            }
        }
        progress.patience = progress.patience.saturating_sub(has_news.into());
        warm
    }
}
