//! From the points that went wrong to findings.

use std::collections::BTreeMap;

use super::point::Point;
use super::trial::Tried;
use crate::judge::Check;

/// What follows a workload's name in those of a sweep's records.
pub const POINTS: &str = " points";
pub const FINDING: &str = " finding ";

/// The points at which the same thing went wrong first. What follows that, after
/// memory has been corrupted for instance, differs from run to run.
pub struct Finding<'a> {
    pub signature: &'a str,
    /// Those that need no others, and then those with the least other trouble, come first.
    pub sightings: Vec<Sighting<'a>>,
}

#[derive(Clone, Copy)]
pub struct Sighting<'a> {
    pub point: &'a Point,
    pub check: &'a Check,
    /// The points that its guest had been through.
    pub predecessors: &'a [Point],
}

pub fn group<'a>(points: &'a [Point], tried: &'a [Tried]) -> Vec<Finding<'a>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (point, Tried { check, sequel }) in points.iter().zip(tried) {
        let sequel = sequel
            .iter()
            .map(|sequel| (&sequel.check, &sequel.predecessors[..]));
        for (check, predecessors) in sequel.chain([(check, &[][..])]) {
            if let Some(first) = check.new_problems().next() {
                let group = groups.entry((first.witness, first.signature.as_str()));
                group.or_default().push(Sighting {
                    point,
                    check,
                    predecessors,
                });
            }
        }
    }
    let finding = |((_, signature), mut sightings): ((_, _), Vec<Sighting<'a>>)| {
        sightings.sort_by_key(|seen| (seen.predecessors.len(), seen.check.problems.len()));
        Finding {
            signature,
            sightings,
        }
    };
    groups.into_iter().map(finding).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    use crate::judge::{Excuse, Problem, Signature, Witness};

    fn check(problems: &[(Witness, &str)]) -> Check {
        let problem = |&(witness, signature): &(Witness, &str)| {
            Problem::new(witness, Signature::plain(signature.into()), Vec::new())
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
                    .contains(&problem.signature.as_str())
                    .then_some(Excuse::Baseline);
            }
            let describe = |finding: &Finding| {
                let points: Vec<_> = finding
                    .sightings
                    .iter()
                    .map(|seen| seen.point.nth)
                    .collect();
                format!("{} at {points:?}", finding.signature)
            };
            let tried = checks.map(Tried::from);
            group(&points, &tried).iter().map(describe).collect()
        };
        assert_eq!(groups(&[]), ["warn at [3, 1]", "leak at [0]"]);
        assert_eq!(groups(&["warn", "leak"]), ["oops at [1]"]);
    }
}
