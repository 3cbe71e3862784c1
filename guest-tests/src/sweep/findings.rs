//! From the points that went wrong to findings.

use std::collections::{BTreeMap, BTreeSet};

use super::point::Point;
use crate::results::{Check, Outcome, Problem, Record, Witness};
use crate::run::UNFIRED;
use crate::verdict::{Baseline, Verdict};

/// The points at which the same thing went wrong first. What follows that, after
/// memory has been corrupted for instance, differs from run to run.
pub struct Finding<'a> {
    pub signature: &'a str,
    /// Those with the least other trouble come first.
    pub points: Vec<(&'a Point, &'a Check)>,
}

/// The problems of a run without those that only follow from others.
pub fn causes(record: &Record) -> Vec<Problem> {
    let mut problems: Vec<_> = record.problems().cloned().collect();
    problems.sort_by_key(|problem| problem.witness);
    let is_echo = |problem: &Problem| {
        problem.witness == Witness::Step || problem.signature.starts_with("Kernel panic")
    };
    if problems
        .iter()
        .any(|problem| problem.witness == Witness::Kernel && !is_echo(problem))
    {
        problems.retain(|problem| !is_echo(problem));
    }
    let mut seen = BTreeSet::new();
    problems.retain(|problem| seen.insert(problem.signature.clone()));
    problems
}

/// A point's whole run as one check.
pub fn summarize(name: &str, record: &Record, baseline: &Baseline) -> Check {
    let problems = causes(record);
    let is_unfired = |check: &Check| check.outcome == Outcome::Error(UNFIRED.into());
    let outcome = match record.verdict {
        Verdict::Passed => Outcome::Passed,
        Verdict::Failed if problems.iter().all(|problem| baseline.has(problem)) => {
            Outcome::Expected
        }
        Verdict::Failed => Outcome::Failed,
        Verdict::CouldNotTest
            if record.checks.iter().any(is_unfired) && record.causes().len() == 1 =>
        {
            Outcome::Skipped("the request did not come this time".into())
        }
        Verdict::Skipped => Outcome::Skipped(record.causes().join("; ")),
        Verdict::CouldNotTest => Outcome::Error(record.causes().join("; ")),
    };
    let notes = problems
        .iter()
        .map(|problem| problem.signature.clone())
        .collect();
    Check {
        notes,
        problems,
        ..Check::new(name, outcome)
    }
}

pub fn group<'a>(
    points: &'a [Point],
    checks: &'a [Check],
    baseline: &Baseline,
) -> Vec<Finding<'a>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (point, check) in points.iter().zip(checks) {
        if let Some(first) = check.problems.iter().find(|problem| !baseline.has(problem)) {
            groups
                .entry((first.witness, first.signature.as_str()))
                .or_default()
                .push((point, check));
        }
    }
    let finding = |((_, signature), mut points): ((_, _), Vec<(_, &'a Check)>)| {
        points.sort_by_key(|(_, check)| check.problems.len());
        Finding { signature, points }
    };
    groups.into_iter().map(finding).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(problems: &[(Witness, &str)]) -> Check {
        let problem = |&(witness, signature): &(Witness, &str)| Problem {
            witness,
            signature: signature.into(),
            evidence: Vec::new(),
        };
        Check {
            problems: problems.iter().map(problem).collect(),
            ..Check::default()
        }
    }

    #[test]
    fn points_are_grouped_by_what_went_wrong_first() {
        let [warn, oops, leak] = [
            (Witness::Kernel, "warn"),
            (Witness::Kernel, "oops"),
            (Witness::Ledger, "leak"),
        ];
        let checks = [
            check(&[leak]),
            check(&[warn, oops, leak]),
            check(&[]),
            check(&[warn]),
        ];
        let points = [0, 1, 2, 3].map(|nth| Point {
            request: String::new(),
            nth,
            kind: crate::sweep::Kind::Fail,
        });
        let groups = |baseline: &str| -> Vec<(&str, Vec<u32>)> {
            let findings = group(&points, &checks, &toml::from_str(baseline).unwrap());
            findings
                .iter()
                .map(|finding| {
                    (
                        finding.signature,
                        finding.points.iter().map(|(point, _)| point.nth).collect(),
                    )
                })
                .collect()
        };
        assert_eq!(
            groups("known = []"),
            [("warn", vec![3, 1]), ("leak", vec![0])]
        );
        assert_eq!(groups("known = ['warn', 'leak']"), [("oops", vec![1])]);
    }

    #[test]
    fn a_dead_guest_and_a_panic_are_no_findings_beside_an_oops() {
        let [died, oops, panic] = [
            (Witness::Step, "died"),
            (Witness::Kernel, "BUG"),
            (Witness::Kernel, "Kernel panic"),
        ];
        for (problems, expected) in [
            (&[died, oops, panic][..], "BUG"),
            (&[died, panic], "Kernel panic"),
        ] {
            let causes = causes(&Record {
                checks: vec![check(problems)],
                ..Record::default()
            });
            assert_eq!(
                (causes[0].signature.as_str(), causes.len()),
                (expected, 4 - problems.len())
            );
        }
    }
}
