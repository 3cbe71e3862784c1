//! Confirming what the sides do differently in cases that pass on both.
//!
//! Most cases show the same few differences, so each is repeated in the cheapest that shows it.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::interrupt;
use crate::judge::{Difference, Side, Sides, Topic};
use crate::lab::{Outcome, Subject, Trial, Worker};
use crate::output::{printable, say};
use crate::pool::{self, Activity};
use crate::program::{Fault, Line};
use crate::report::{Setting, some_of};
use crate::triage::{Case, offenders};

/// Of each side, in fresh guests, as for a new problem.
const RUNS: usize = 4;
/// In how many cases something may turn out to vary by itself before it is taken for noise.
const CHANCES: usize = 2;
/// In instructions of the guests.
const BUDGET: u64 = 12_000_000_000;
/// What a fresh guest costs at the least.
const LEAST_COST: u64 = 200_000_000;
/// Of one operation's inputs. Further differences are shown by all of those together.
const MOST_SINGLED_OUT: usize = 3;

/// By their identities.
type Suspicions = BTreeMap<Topic, Topic>;

fn topics(found: &[Difference]) -> BTreeSet<Topic> {
    found.iter().map(|one| one.topic.identity()).collect()
}

/// Adds them to `setting`, with a remark on those for which there was no time. Returns the cases
/// that it has made to show them.
pub fn confirm(
    subjects: &Sides<Subject>,
    mut cases: Vec<&Case>,
    (jobs, has_budget): (NonZeroUsize, bool),
    setting: &mut Setting,
) -> Vec<Case> {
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
    // A lie that only one side refuses has its consequences in every workload, and is told by its result.
    let has_result =
        |topics: &Suspicions| topics.keys().any(|it| matches!(it, Topic::Operation(_)));
    let refused = suspects.iter().filter(|(_, topics)| has_result(topics));
    let refused = refused.filter_map(|(case, _)| case.trial.point.as_ref());
    let refused = Vec::from_iter(refused.filter(|point| point.fault == Fault::Lie));
    suspects.retain(|(case, topics)| {
        has_result(topics) || !case.trial.point.iter().any(|it| refused.contains(&it))
    });
    let (spent, mut unrepeated) = (AtomicU64::new(0), BTreeMap::new());
    let has_time =
        || !interrupt::has_come() && (!has_budget || spent.load(Ordering::Relaxed) < BUDGET);
    let mut made = Vec::new();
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
        // What a user is told comes first, since the requests mostly follow from that.
        let rank = |topic: &Topic| match topic {
            Topic::Operation(_) | Topic::Report(_) => 0,
            Topic::Message(_) | Topic::Time(_) | Topic::Work(_) => 2,
            _ => 1,
        };
        chosen.sort_by_key(|(_, own)| own.keys().map(rank).min());
        let all = chosen.iter().flat_map(|(_, own)| own.values());
        let all = some_of(all.map(Topic::to_string).collect());
        say(&printable(&format!(
            "repeating cases, to see whether this differs by chance: {all}"
        )));
        let work = |(): &mut (), (case, own): &(&Case, Suspicions), activity: Activity| {
            let (singles, rest) = if has_time() {
                single_out(subjects, (case, own), activity)
            } else {
                (Vec::new(), own.clone())
            };
            let repeated = |(case, own): (&Case, _)| {
                has_time().then(|| repeat(subjects, (case, own), &spent, activity))
            };
            let parts = singles.iter().map(|(case, own)| (case, own));
            let parts = parts.chain((!rest.is_empty()).then_some((*case, &rest)));
            let found = Vec::from_iter(parts.map(|part| (part.1.clone(), repeated(part))));
            (found, singles)
        };
        for (found, singles) in pool::map(&chosen, jobs, work, |_, _| String::new()) {
            made.extend(singles.into_iter().map(|(case, _)| case));
            for (own, found) in found {
                match found {
                    Some(found) => setting.add_differences(found),
                    None => unrepeated.extend(own),
                }
            }
        }
    }
    let names = Vec::from_iter(unrepeated.values().map(Topic::to_string));
    setting
        .unrepeated
        .extend((!names.is_empty()).then(|| some_of(names)));
    made
}

/// Finds, among a case's unusual inputs, one for each of the first suspicions. Returns the others too.
fn single_out(
    subjects: &Sides<Subject>,
    (case, own): (&Case, &Suspicions),
    activity: Activity,
) -> (Vec<(Case, Suspicions)>, Suspicions) {
    let (batch, mut workers) = (&case.trial, Sides::<Worker>::default());
    let mut run = |trial: &Trial| {
        let [base, patched] = [Side::Base, Side::Patched].map(|side| {
            vec![
                subjects
                    .get(side)
                    .outcome_of(workers.get_mut(side), trial, activity),
            ]
        });
        let (trial, runs) = (trial.clone(), Sides { base, patched });
        Case { trial, runs }
    };
    let (mut singles, mut rest) = (Vec::new(), own.clone());
    for (identity, topic) in own.iter().take(MOST_SINGLED_OUT) {
        if batch.inputs().len() < 2 || !rest.contains_key(identity) {
            continue;
        }
        let is_its = |line: &Line| *topic == Topic::Operation(line.to_string());
        let shows = |part: &Trial| topics(&run(part).pair().differences()).contains(identity);
        let place = batch.inputs().position(is_its);
        let place = place.or_else(|| offenders(batch, 1, shows).ok()?.pop());
        if let Some(trial) = place.and_then(|place| batch.with_inputs(&[place]).ok()) {
            let single = run(&trial);
            // A known defect that comes and goes would need the runs that settle a case.
            if (single.runs.base.iter().chain(&single.runs.patched)).any(Outcome::has_traces) {
                continue;
            }
            let shown = topics(&single.pair().differences());
            let own: Suspicions;
            (own, rest) = rest.into_iter().partition(|(it, _)| shown.contains(it));
            singles.extend((!own.is_empty()).then_some((single, own)));
        }
    }
    (singles, rest)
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
