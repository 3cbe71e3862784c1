//! Excusing problems, each on its own or not at all.

use std::collections::BTreeMap;

use anyhow::Result;

use super::baseline::Baseline;
use super::hearing::Hearing;
use super::judgement::{Check, Excuse, Problem, Ruling};
use super::known::KnownDefects;
use super::symptom;

pub struct Policy {
    pub known: KnownDefects,
    pub baseline: Baseline,
    /// Known and open defects fail too.
    pub strict: bool,
}

impl Policy {
    pub fn new() -> Result<Self> {
        Ok(Self {
            known: KnownDefects::built_in()?,
            baseline: Baseline::default(),
            strict: false,
        })
    }
}

fn problems(checks: &mut [Check]) -> impl Iterator<Item = &mut Problem> {
    checks.iter_mut().flat_map(|check| &mut check.problems)
}

/// Returns whether the bug shows.
pub fn apply(policy: &Policy, hearing: &Hearing, checks: &mut [Check]) -> bool {
    let bug = hearing.scenario.content.bug.as_ref();
    let all: Vec<_> = checks.iter().flat_map(|check| &check.problems).collect();
    let marks = bug.and_then(|bug| symptom::problems_of(bug, &all, &hearing.functions));
    if all.iter().any(|problem| problem.resembles.is_none()) {
        let names = symptom::look_alikes(&all, &hearing.functions);
        for (problem, name) in problems(checks).zip(names) {
            problem.resembles = problem.resembles.take().or(name);
        }
    }
    for (problem, &is_its) in problems(checks).zip(marks.iter().flatten()) {
        problem.is_of_bug = is_its;
        if is_its {
            problem.label = Some(hearing.scenario.name.clone());
        }
    }
    let is_open = bug.is_some_and(|bug| bug.fixed.is_none()) && !policy.strict;
    for problem in problems(checks) {
        let known = problem.excuse.filter(|_| !policy.strict);
        let open = (is_open && problem.is_of_bug).then_some(Excuse::OpenDefect);
        let listed = policy
            .baseline
            .has(problem, &hearing.functions)
            .then_some(Excuse::Baseline);
        problem.excuse = open.or(known).or(listed);
    }
    // A death follows a panic, which follows an oops.
    for _ in 0..2 {
        let mut causes = BTreeMap::new();
        for problem in problems(checks) {
            causes.insert(
                problem.signature.to_string(),
                (problem.excuse, problem.is_of_bug),
            );
        }
        for problem in problems(checks) {
            if let Some((excuse, is_of_bug)) =
                problem.follows.as_ref().and_then(|cause| causes.get(cause))
            {
                problem.excuse = problem.excuse.or(*excuse);
                problem.is_of_bug |= is_of_bug;
            }
        }
    }
    marks.is_some()
}

/// Gives a check the outcome that its problems call for.
pub fn settle(check: &mut Check) {
    // The notes tell of these, and nothing has failed.
    let is_known = |problem: &mut Problem| problem.excuse == Some(Excuse::KnownDefect);
    check.known = check.problems.extract_if(.., is_known).collect();
    let listed = check
        .problems
        .iter()
        .filter(|problem| problem.excuse == Some(Excuse::Baseline));
    let mut listed: Vec<_> = listed
        .map(|problem| format!("in the baseline: {}", problem.signature))
        .collect();
    listed.dedup();
    // The last note of an error is its cause.
    let is_error = matches!(check.outcome, Ruling::Error(_));
    let place = check.notes.len().saturating_sub(is_error.into());
    check.notes.splice(place..place, listed);
    if check.new_problems().next().is_some() {
        if check.outcome != Ruling::TimedOut {
            check.outcome = Ruling::Failed;
        }
    } else if !check.problems.is_empty() && !is_error {
        check.outcome = Ruling::Expected;
    }
}
