//! One run, as a comparison sees it.

use std::collections::{BTreeMap, BTreeSet};

use super::judgement::{Check, Judgement, Outcome, Witness};
use super::kernel::KNOWN_DEFECT;
use crate::verdict::Verdict;

#[derive(Clone, Default)]
pub struct Look {
    pub verdict: Verdict,
    /// By their known ids, or else their signatures.
    pub(super) signs: BTreeMap<String, Sign>,
    /// Why it may have missed something.
    pub(super) blindness: Option<String>,
    /// How many checks it got to.
    pub(super) reach: usize,
    /// What steps have reported, by their names.
    pub(super) reports: BTreeMap<String, BTreeSet<String>>,
}

/// A problem, or an observation.
#[derive(Clone, Default)]
pub struct Sign {
    pub evidence: Vec<String>,
    /// None for an observation.
    pub witness: Option<Witness>,
    /// The step that has reported it.
    pub step: Option<String>,
    /// Only `--strict` fails on it.
    pub is_excused: bool,
    /// It is a known defect, which comes with whatever takes the driver down its path.
    pub is_known: bool,
}

impl Look {
    pub fn of_run(name: &str, run: &Judgement) -> Self {
        let mut look = Self::of_checks(name, &run.checks);
        look.verdict = run.verdict;
        for id in &run.defects {
            look.signs.entry(id.clone()).or_insert(Sign {
                witness: Some(Witness::Kernel),
                is_excused: true,
                is_known: true,
                ..Sign::default()
            });
        }
        let causes = || run.causes().join("; ");
        match run.verdict {
            Verdict::CouldNotTest => look.blindness = Some(causes()),
            Verdict::Skipped => {
                let id = format!("{name} is skipped: {}", causes());
                look.signs.insert(id, Sign::default());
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
    pub fn of_findings<'a>(name: &str, checks: impl Iterator<Item = &'a Check>) -> Self {
        let all = Check {
            problems: checks.flat_map(Check::new_problems).cloned().collect(),
            ..Check::default()
        };
        Self::of_checks(name, &[all])
    }

    fn of_checks(name: &str, checks: &[Check]) -> Self {
        let mut look = Self {
            verdict: Verdict::Passed,
            ..Self::default()
        };
        for check in checks {
            look.reach += usize::from(check.outcome != Outcome::not_reached());
            if let Outcome::Error(why) = &check.outcome {
                let why = check.notes.last().unwrap_or(why);
                look.blindness = Some(format!("{}: {why}", check.name));
            }
            for problem in check.problems.iter().filter(|one| one.follows.is_none()) {
                let known = problem.signature.strip_prefix(KNOWN_DEFECT);
                let id = known.or(problem.is_of_bug.then_some(name));
                let id = id.unwrap_or(&problem.signature).to_owned();
                let sign = look.signs.entry(id).or_default();
                sign.evidence.extend(problem.evidence.iter().cloned());
                sign.witness = sign.witness.or(Some(problem.witness));
                sign.is_known = known.is_some();
                sign.is_excused = problem.excuse.is_some();
            }
            if check.is_report {
                look.reports
                    .insert(check.name.clone(), check.notes.iter().cloned().collect());
                for line in check.notes.iter().filter(|line| !line.trim().is_empty()) {
                    let sign = Sign {
                        evidence: check.notes.clone(),
                        step: Some(check.name.clone()),
                        ..Sign::default()
                    };
                    look.signs
                        .insert(format!("{name}: {}: {}", check.name, line.trim()), sign);
                }
            }
        }
        look
    }

    pub fn drop_observations(&mut self) {
        self.signs.retain(|_, sign| sign.witness.is_some());
    }

    pub fn has_same_signs(&self, other: &Self) -> bool {
        self.signs.keys().eq(other.signs.keys())
    }

    /// Whether it shows a problem that none of `others` does.
    pub fn has_problem_beyond(&self, others: [&Self; 2]) -> bool {
        let mut problems = self.signs.iter().filter(|(_, sign)| sign.witness.is_some());
        problems.any(|(id, _)| others.iter().all(|other| !other.signs.contains_key(id)))
    }
}
