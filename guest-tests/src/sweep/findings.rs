//! From the points that went wrong to findings.

use std::collections::BTreeMap;

use super::point::Point;
use crate::judge::Check;

/// The points at which the same thing went wrong first. What follows that, after
/// memory has been corrupted for instance, differs from run to run.
pub struct Finding<'a> {
    pub signature: &'a str,
    /// Those with the least other trouble come first.
    pub points: Vec<(&'a Point, &'a Check)>,
}

pub fn group<'a>(points: &'a [Point], checks: &'a [Check]) -> Vec<Finding<'a>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (point, check) in points.iter().zip(checks) {
        if let Some(first) = check.new_problems().next() {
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

    use crate::judge::{Excuse, Problem, Witness};

    fn check(problems: &[(Witness, &str)]) -> Check {
        let problem = |&(witness, signature): &(Witness, &str)| {
            Problem::new(witness, signature.into(), Vec::new())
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
            kind: crate::sweep::point::Kind::Fail,
        });
        let groups = |known: &[&str]| -> Vec<String> {
            let mut checks = checks.clone();
            for problem in checks.iter_mut().flat_map(|check| &mut check.problems) {
                problem.excuse = known
                    .contains(&&*problem.signature)
                    .then_some(Excuse::Baseline);
            }
            let describe = |finding: &Finding| {
                let points: Vec<_> = finding.points.iter().map(|(point, _)| point.nth).collect();
                format!("{} at {points:?}", finding.signature)
            };
            group(&points, &checks).iter().map(describe).collect()
        };
        assert_eq!(groups(&[]), ["warn at [3, 1]", "leak at [0]"]);
        assert_eq!(groups(&["warn", "leak"]), ["oops at [1]"]);
    }
}
