//! One run, as a comparison sees it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::device::AUDIT;
use super::facts::{Facts, Topic};
use super::judgement::{Check, Excuse, Judgement, Problem, Ruling, Witness};
use super::known::KNOWN_DEFECT;
use super::sameness::Seen;
use super::series::NOT_CHECKED;
use super::signature::{Functions, Signature};
use crate::kernel_log::{SplatKind, without_errnos, without_numbers};
use crate::verdict::Verdict;

#[derive(Clone, Default)]
pub struct Look {
    pub verdict: Verdict,
    /// As [`Judgement::has_worked`] tells it.
    pub(super) has_worked: bool,
    /// What the driver has asked for that the device does not know.
    pub limits: Vec<String>,
    pub(super) signs: Vec<Sign>,
    pub facts: Facts,
    /// Its case has not been written by anyone who knew what is to come of it.
    pub is_generated: bool,
    functions: Arc<Functions>,
    /// Why it gives no verdict.
    pub(super) blindness: Option<String>,
    /// Why its ledger may have missed something.
    pub(super) gaps: BTreeSet<String>,
    /// Why there was no leak check at all, although its scenario has one.
    pub blind_audit: Option<String>,
    /// Its rules at these have provoked nothing.
    pub(super) missing_sites: BTreeSet<String>,
    /// There is none if each step has passed.
    pub(super) ending: Option<Ending>,
    /// What steps have reported, by their names.
    pub(super) reports: BTreeMap<String, BTreeSet<String>>,
}

/// What has kept a run from going on.
#[derive(Clone)]
pub(super) struct Ending {
    /// How many checks came before.
    pub place: usize,
    /// A crash, or else the step's own failure.
    pub cause: Signature,
    pub headline: String,
    /// It is a known defect's, a scenario's bug, or in the baseline.
    pub is_known: bool,
}

/// Something that two sides can differ in.
#[derive(Clone)]
pub struct Sign {
    pub signature: Signature,
    pub nature: Nature,
    pub count: u32,
    /// As in [`Problem`].
    pub label: Option<String>,
    pub resembles: Option<String>,
    pub evidence: Vec<String>,
    /// Only `--strict` fails on it.
    pub is_excused: bool,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Nature {
    Problem(Witness),
    /// A line of the report of the step with this name.
    Report(String),
    Skip,
    /// A check could not look.
    Gap,
}

impl Sign {
    fn new(nature: Nature, text: String) -> Self {
        Self {
            signature: Signature::plain(text),
            nature,
            count: 1,
            label: None,
            resembles: None,
            evidence: Vec::new(),
            is_excused: false,
        }
    }

    fn of_problem(problem: &Problem, scenario: &str) -> Self {
        Self {
            signature: problem.signature.clone(),
            nature: Nature::Problem(problem.witness),
            count: problem.count,
            label: (problem.label.clone()).or(problem.is_of_bug.then(|| scenario.to_owned())),
            resembles: problem.resembles.clone(),
            evidence: problem.evidence.clone(),
            is_excused: problem.excuse.is_some(),
        }
    }

    pub fn witness(&self) -> Option<Witness> {
        match self.nature {
            Nature::Problem(witness) => Some(witness),
            _ => None,
        }
    }

    /// The kernel repeats some reports for as long as the trouble lasts, so their number is that of the minutes.
    pub(super) fn is_countable(&self) -> bool {
        use SplatKind::{Complaint, HungTask, Stall};
        self.witness().is_some()
            && !matches!(self.signature.kind(), Some(Complaint | HungTask | Stall))
    }
}

impl Look {
    pub fn of_run(name: &str, run: &Judgement) -> Self {
        let mut look = Self {
            verdict: run.verdict,
            has_worked: run.has_worked(),
            limits: run.limits.clone(),
            missing_sites: run.missing_sites.iter().cloned().collect(),
            functions: run.functions().clone().into(),
            ending: Ending::of(&run.checks),
            ..Self::default()
        };
        run.checks.iter().for_each(|check| look.add(name, check));
        // The results of the first releases have only the ids.
        for id in &run.defects {
            if !look
                .signs
                .iter()
                .any(|sign| sign.label.as_ref() == Some(id))
            {
                look.signs.push(Sign {
                    label: Some(id.clone()),
                    is_excused: true,
                    ..Sign::new(
                        Nature::Problem(Witness::Kernel),
                        format!("{KNOWN_DEFECT}{id}"),
                    )
                });
            }
        }
        let causes = || run.causes().join("; ");
        match run.verdict {
            Verdict::CouldNotTest => look.blindness = Some(causes()),
            Verdict::Skipped => {
                let text = format!("{name} is skipped: {}", causes());
                look.signs.push(Sign::new(Nature::Skip, text));
            }
            Verdict::Passed | Verdict::Failed => {}
        }
        look
    }

    /// Of a sweep's point, which its results have as one check.
    pub fn of_point(name: &str, point: &Check) -> Self {
        let run = Judgement {
            verdict: point.outcome.verdict(),
            checks: vec![point.clone()],
            ..Judgement::default()
        };
        Self::of_run(name, &run)
    }

    /// Of the runs of a sweep's findings, however many there are.
    pub fn of_findings<'a>(name: &str, runs: impl Iterator<Item = &'a Judgement>) -> Self {
        let mut look = Self {
            verdict: Verdict::Passed,
            ..Self::default()
        };
        for run in runs {
            if !run.functions().is_unknown() {
                look.functions = run.functions().clone().into();
            }
            for problem in run.checks.iter().flat_map(Check::new_problems) {
                let is_there = look
                    .signs
                    .iter()
                    .any(|sign| sign.signature.is_same(&problem.signature));
                if !is_there && problem.follows.is_none() {
                    look.signs.push(Sign {
                        count: 1,
                        ..Sign::of_problem(problem, name)
                    });
                }
            }
        }
        look
    }

    fn add(&mut self, name: &str, check: &Check) {
        if let Ruling::Error(why) = &check.outcome {
            let why = check.notes.last().unwrap_or(why);
            self.blindness = Some(format!("{}: {why}", check.name));
        }
        let problems = check.problems.iter().chain(&check.known);
        let causes = problems.filter(|problem| problem.follows.is_none());
        self.signs
            .extend(causes.map(|problem| Sign::of_problem(problem, name)));
        if check.name == AUDIT && matches!(check.outcome, Ruling::Skipped(_)) {
            self.blind_audit = check.gaps.first().cloned();
        }
        for why in &check.gaps {
            self.gaps.insert(why.clone());
            let text = format!("{NOT_CHECKED}{}", without_numbers(why));
            self.signs.push(Sign::new(Nature::Gap, text));
        }
        if check.is_report {
            self.reports
                .insert(check.name.clone(), check.notes.iter().cloned().collect());
            let lines = check
                .notes
                .iter()
                .map(|line| line.trim())
                .filter(|line| !line.is_empty());
            (self.facts).add_values(
                Topic::Report(check.name.clone()),
                lines.clone().map(Into::into),
            );
            for line in lines {
                // Another errno is only a difference.
                let text = format!("{name}: {}: {}", check.name, without_errnos(line));
                self.signs.push(Sign {
                    evidence: check.notes.clone(),
                    ..Sign::new(Nature::Report(check.name.clone()), text)
                });
            }
        }
    }

    pub(super) fn seen<'a>(&'a self, signature: &'a Signature) -> Seen<'a> {
        signature.in_build(&self.functions)
    }

    pub(super) fn has(&self, seen: Seen) -> bool {
        self.signs
            .iter()
            .any(|sign| self.seen(&sign.signature).is_same(seen))
    }

    pub(super) fn crash(&self) -> Option<Seen<'_>> {
        let cause = self.ending.as_ref().map(|ending| &ending.cause);
        cause
            .filter(|cause| cause.is_crash())
            .map(|cause| self.seen(cause))
    }

    /// Whether it has got past the place where `other` has ended.
    pub(super) fn goes_further_than(&self, other: &Self) -> bool {
        let place = |look: &Self| {
            look.ending
                .as_ref()
                .map_or(usize::MAX, |ending| ending.place)
        };
        place(self) > place(other) && self.verdict != Verdict::Skipped
    }

    pub(super) fn ends_as(&self, other: &Self) -> bool {
        match (&self.ending, &other.ending) {
            (Some(own), Some(its)) => self.seen(&own.cause).is_same(other.seen(&its.cause)),
            (own, its) => {
                let is_skipped = |look: &Self| look.verdict == Verdict::Skipped;
                own.is_none() && its.is_none() && is_skipped(self) == is_skipped(other)
            }
        }
    }

    pub fn has_problem(&self) -> bool {
        self.signs.iter().any(|sign| sign.witness().is_some())
    }

    pub fn drop_observations(&mut self) {
        self.signs.retain(|sign| sign.witness().is_some());
    }

    /// Keeps only the problems that none of `others` shows.
    pub fn keep_problems_beyond(&mut self, others: &[Self]) {
        self.drop_observations();
        self.signs.retain(|sign| {
            let seen = sign.signature.in_build(&self.functions);
            !others.iter().any(|other| other.has(seen))
        });
    }

    pub fn shares_a_sign_with(&self, other: &Self) -> bool {
        (self.signs.iter()).any(|sign| other.has(self.seen(&sign.signature)))
    }
}

impl Ending {
    fn of(checks: &[Check]) -> Option<Self> {
        let problems = || checks.iter().flat_map(|check| &check.problems);
        let is_of_a_step = |problem: &&Problem| problem.witness == Witness::Step;
        let place = checks
            .iter()
            .position(|check| check.problems.iter().any(|one| is_of_a_step(&one)));
        let mut causes = problems().filter(|problem| problem.follows.is_none());
        let crash = causes.find(|problem| problem.signature.is_crash());
        // A point's one check lacks the death that has followed its crash.
        let crash = crash.filter(|_| place.is_some() || checks.len() == 1);
        let cause = crash.or(problems().find(is_of_a_step))?;
        Some(Self {
            place: place.unwrap_or(0),
            cause: cause.signature.clone(),
            headline: cause.headline().to_owned(),
            is_known: cause.is_of_bug
                || cause.resembles.is_some()
                || cause.excuse == Some(Excuse::Baseline),
        })
    }
}
