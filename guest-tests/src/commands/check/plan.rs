//! The cases of one check, and what is said of those that are left.

use std::collections::BTreeSet;

use anyhow::Result;

use super::candidates::{Candidate, Target};
use super::study::{Limits, Studied};
use crate::lab::{Purpose, Subject, Trial};
use crate::rank::choose;
use crate::report::some_of;

/// In instructions of the patched side's guests, for a change of one function.
const BUDGET: f64 = 15e9;
/// With no races and no slow checkers there is time for more.
const USER_SPACE_BUDGET: f64 = 30e9;

pub struct CasePlan {
    /// In the order in which they run.
    cases: Vec<Candidate>,
    pub remarks: Vec<String>,
}

impl CasePlan {
    pub fn new(
        base: &Subject,
        target: &Target,
        studied: &[Studied],
        scenarios: Vec<Candidate>,
        limits: Limits,
    ) -> Result<Self> {
        let (mut candidates, mut remarks) = (Vec::new(), Vec::new());
        if !target.functions.is_empty() {
            remarks.push(format!(
                "the code or the data differ in {}",
                some_of(target.functions.iter().cloned().collect())
            ));
        }
        for one in studied {
            candidates.extend(target.points(base, one)?);
            if !one.learned.outcome.has_worked() {
                let name = &one.workload.scenario.name;
                remarks.push(format!("the workload {name} does not pass on the base, so its faults were not swept there"));
            }
        }
        candidates.extend(scenarios);

        let is_candidate = |one: &Candidate| {
            let is_point = one.trial.point.is_some() || one.trial.purpose == Purpose::Generated;
            let is_asked_for = !limits.has_budget && (limits.has_all_points || !is_point);
            one.reaches_change() || (is_asked_for && !limits.must_reach)
        };
        let (mut candidates, mut far): (Vec<_>, Vec<_>) =
            candidates.into_iter().partition(is_candidate);
        if candidates
            .iter()
            .all(|one| one.trial.purpose == Purpose::Survey)
            && !far.is_empty()
        {
            // The drivers must still load, and the text must tell of the lines that did not run.
            far.sort_by_key(|one| (one.trial.point.is_some(), one.offer.cost));
            candidates.extend(far.drain(..far.len().min(1)));
            remarks.push("no case is known to reach the change".into());
        } else if !far.is_empty() {
            remarks.push(format!(
                "{} cases are left out, which do not reach the change",
                far.len()
            ));
        }

        let budget = match (limits.has_budget, limits.is_of_user_space) {
            (true, false) => (BUDGET * target.size()) as u64,
            (true, true) => (USER_SPACE_BUDGET * target.size()) as u64,
            (false, _) => u64::MAX,
        };
        let chosen = choose(
            &Vec::from_iter(candidates.iter().map(|one| &one.offer)),
            budget,
        );
        let mut left = Vec::from_iter(candidates.into_iter().map(Some));
        let mut cases = Vec::from_iter(chosen.into_iter().filter_map(|index| left[index].take()));
        remarks.extend(left_out(&Vec::from_iter(left.into_iter().flatten())));
        // Points are quick, and those that ask the same of their guest can share one.
        let kinds = Vec::from_iter(
            cases
                .iter()
                .map(|one| one.trial.can_share.then(|| one.trial.kind())),
        );
        let place = |one: &Candidate| {
            let kind = one.trial.can_share.then(|| one.trial.kind());
            (
                kind.is_none(),
                kinds.iter().position(|other| *other == kind),
            )
        };
        cases.sort_by_cached_key(place);
        Ok(Self { cases, remarks })
    }

    pub fn trials(&self) -> impl Iterator<Item = &Trial> {
        self.cases.iter().map(|one| &one.trial)
    }

    /// A line for each of the cases that are `wanted`, with its cost in millions of instructions.
    pub fn text(&self, is_wanted: impl Fn(&Trial) -> bool) -> String {
        let cases = self.cases.iter().filter(|one| is_wanted(&one.trial));
        cases
            .map(|one| format!("{} {}\n", one.trial.name(), one.offer.cost / 1_000_000))
            .collect()
    }
}

fn left_out(left: &[Candidate]) -> Option<String> {
    let (points, scenarios): (Vec<_>, Vec<_>) =
        left.iter().partition(|one| one.trial.name() != one.origin);
    let part = |what: String, list: Vec<&Candidate>| {
        let names = BTreeSet::from_iter(list.iter().map(|one| one.origin.clone()));
        (!list.is_empty()).then(|| format!("{what}{}", some_of(names.into_iter().collect())))
    };
    let parts = Vec::from_iter(
        [
            part(format!("{} points of ", points.len()), points),
            part(String::new(), scenarios),
        ]
        .into_iter()
        .flatten(),
    );
    (!left.is_empty()).then(|| {
        format!(
            "these reach the change, and are left out for the time budget, which --all lifts: {}",
            parts.join("; ")
        )
    })
}
