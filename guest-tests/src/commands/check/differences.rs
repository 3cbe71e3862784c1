//! Confirming what the sides do differently in cases that pass on both.
//!
//! Most cases show the same few differences, so each is repeated in the cheapest that shows it.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::interrupt;
use crate::judge::{Difference, Side, Sides, Topic};
use crate::lab::Subject;
use crate::output::say;
use crate::pool::{self, Activity};
use crate::report::{Setting, some_of};
use crate::triage::Case;

/// Of each side, in fresh guests, as for a new problem.
const RUNS: usize = 4;
/// In how many cases something may turn out to vary by itself before it is taken for noise.
const CHANCES: usize = 2;
/// In instructions of the guests.
const BUDGET: u64 = 12_000_000_000;
/// What a fresh guest costs at the least.
const LEAST_COST: u64 = 200_000_000;

/// By their identities.
type Suspicions = BTreeMap<Topic, Topic>;

fn topics(found: &[Difference]) -> BTreeSet<Topic> {
    found.iter().map(|one| one.topic.identity()).collect()
}

/// Adds them to `setting`, with a remark on those for which there was no time.
pub fn confirm(
    subjects: &Sides<Subject>,
    mut cases: Vec<&Case>,
    (jobs, has_budget): (NonZeroUsize, bool),
    setting: &mut Setting,
) {
    // One with no fault is the easiest to understand.
    cases.sort_by_key(|case| {
        let trial = &case.trial;
        (
            !trial.can_share,
            trial.point.is_some(),
            case.runs.base[0].cost,
        )
    });
    let suspected = |case: &&Case| {
        let found = case.pair().differences().into_iter();
        BTreeMap::from_iter(found.map(|one| (one.topic.identity(), one.topic)))
    };
    let mut suspects = Vec::from_iter(cases.iter().map(|case| (*case, suspected(case))));
    let (spent, mut unrepeated) = (AtomicU64::new(0), BTreeMap::new());
    let has_time =
        || !interrupt::has_come() && (!has_budget || spent.load(Ordering::Relaxed) < BUDGET);
    for _ in 0..CHANCES {
        let mut claimed = topics(&setting.differences);
        let mut chosen = Vec::new();
        for (case, topics) in &mut suspects {
            let own: Suspicions;
            (own, *topics) = take(topics)
                .into_iter()
                .partition(|(topic, _)| claimed.insert(topic.clone()));
            chosen.extend((!own.is_empty()).then_some((*case, own)));
        }
        if chosen.is_empty() {
            break;
        }
        // A message or a time that differs once is mostly chance, and must not use up the budget.
        chosen.sort_by_key(|(_, own)| {
            own.keys()
                .all(|it| matches!(it, Topic::Message(_) | Topic::Time(_)))
        });
        say(&format!(
            "cases to repeat, since the sides behave differently: {}",
            chosen.len()
        ));
        let work = |(case, own): &(&Case, _), activity: Activity| {
            has_time().then(|| repeat(subjects, (case, own), &spent, activity))
        };
        let mut done = BTreeMap::new();
        pool::for_each(&chosen, jobs, work, |index, found| {
            done.insert(index, found);
            String::new()
        });
        for ((_, own), found) in chosen.into_iter().zip(done.into_values()) {
            match found {
                Some(found) => setting.add_differences(found),
                None => unrepeated.extend(own),
            }
        }
    }
    let names = Vec::from_iter(unrepeated.values().map(Topic::to_string));
    setting
        .unrepeated
        .extend((!names.is_empty()).then(|| some_of(names)));
}

/// Returns those of `own` that hold.
fn repeat(
    subjects: &Sides<Subject>,
    (case, own): (&Case, &Suspicions),
    spent: &AtomicU64,
    activity: Activity,
) -> Vec<Difference> {
    let (trial, runs) = (case.trial.clone(), Sides::default());
    let mut fresh = Case { trial, runs };
    let mut found = Vec::new();
    for _ in 0..RUNS {
        for side in [Side::Base, Side::Patched] {
            let run = subjects.get(side).run_fresh(&case.trial, activity);
            spent.fetch_add(run.cost.max(LEAST_COST), Ordering::Relaxed);
            fresh.runs.get_mut(side).push(run);
        }
        found = fresh.pair().differences();
        found.retain(|one| own.contains_key(&one.topic.identity()));
        if found.is_empty() {
            break;
        }
    }
    found
}
