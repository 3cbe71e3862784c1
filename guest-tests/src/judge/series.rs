//! Verdicts over several runs: a whole command, a bug's pair, and a sweep.

use std::collections::BTreeSet;

use super::judgement::{Check, Judgement, Problem, Ruling};
use crate::verdict::Verdict;

/// How a caveat begins that tells of a check which could not look.
pub const NOT_CHECKED: &str = "not fully checked: ";

/// A shard may well get nothing that applies. The merge looks at them all.
pub fn overall(verdicts: impl Iterator<Item = Verdict>, is_shard: bool) -> Verdict {
    match verdicts.max().unwrap_or(Verdict::Skipped) {
        Verdict::Skipped if is_shard => Verdict::Passed,
        worst => worst,
    }
}

/// It holds if the symptom shows with the bug, and all passes with the fix.
pub fn of_pair(with_bug: &Judgement, with_fix: &Judgement) -> Verdict {
    let first = match with_bug.verdict {
        Verdict::Failed if with_bug.shows_bug => Verdict::Passed,
        Verdict::Failed | Verdict::Passed => Verdict::Failed,
        Verdict::Skipped | Verdict::CouldNotTest => Verdict::CouldNotTest,
    };
    first.max(match with_fix.verdict {
        Verdict::Skipped => Verdict::CouldNotTest,
        verdict => verdict,
    })
}

/// A point's whole run as one check. Its problems are the causes, the closest first.
pub fn of_point(name: &str, run: &Judgement) -> Check {
    let mut problems = Vec::<Problem>::new();
    for problem in run.problems().filter(|problem| problem.follows.is_none()) {
        match problems
            .iter_mut()
            .find(|one| one.signature == problem.signature)
        {
            Some(first) => first.count = first.count.saturating_add(problem.count),
            None => problems.push(problem.clone()),
        }
    }
    problems.sort_by_key(|problem| problem.witness);
    let mut notes: Vec<_> = problems
        .iter()
        .map(|problem| problem.signature.to_string())
        .collect();
    notes.extend(run.caveats.iter().cloned());
    let outcome = match run.verdict {
        Verdict::Passed if problems.is_empty() => Ruling::Passed,
        Verdict::Passed => Ruling::Expected,
        Verdict::Failed => Ruling::Failed,
        Verdict::Skipped => Ruling::Skipped(run.causes().join("; ")),
        Verdict::CouldNotTest => {
            notes.push(run.causes().join("; "));
            Ruling::Error(run.causes().join("; "))
        }
    };
    let checks = || run.checks.iter();
    Check {
        notes,
        problems,
        known: checks().flat_map(|check| check.known.clone()).collect(),
        functions: run.functions().clone(),
        gaps: checks().flat_map(|check| check.gaps.clone()).collect(),
        ..Check::new(name, outcome)
    }
}

pub fn of_points(checks: Vec<Check>) -> Judgement {
    let verdicts = checks.iter().map(|check| check.outcome.verdict());
    let untested = checks.iter().filter_map(|check| match &check.outcome {
        Ruling::Error(why) => Some(format!("{}: {why}", check.name)),
        _ => None,
    });
    // A point's other notes are signatures.
    let in_doubt = checks.iter().filter(|check| {
        check.outcome.verdict() == Verdict::Passed && check.notes.len() > check.problems.len()
    });
    let in_doubt = in_doubt.count();
    Judgement {
        verdict: overall(verdicts.clone(), false),
        headline: Some(Verdict::tally(verdicts)),
        more_causes: untested.take(8).collect(),
        caveats: Vec::from_iter((in_doubt > 0).then(|| {
            format!("{in_doubt} that passed were not fully checked; their notes say why")
        })),
        checks,
        ..Judgement::default()
    }
}

/// What a sweep has found, given the judgement of its file's run. It fails whether or not that
/// shows it again, since it did show at the points `seen`.
pub fn finding(signature: &str, seen: &[Check], is_confirmed: bool, again: Judgement) -> Judgement {
    let others = seen
        .iter()
        .chain(&again.checks)
        .flat_map(Check::new_problems);
    let others = others
        .filter(|problem| problem.follows.is_none() && problem.signature.as_str() != signature);
    let others: BTreeSet<_> = others
        .map(|problem| format!("seen with it: {}", problem.signature))
        .collect();
    let mut judgement = Judgement {
        verdict: Verdict::Failed,
        headline: Some(format!(
            "{}{signature}",
            if is_confirmed { "" } else { "not confirmed: " }
        )),
        ..again
    };
    judgement.more_causes.extend(others);
    if !is_confirmed {
        judgement.checks.extend(seen.first().cloned());
    }
    judgement
}
