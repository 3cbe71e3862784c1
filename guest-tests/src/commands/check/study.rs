//! What the base does at the points of each workload. The store keeps that for later checks.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::sync::Once;

use anyhow::Result;

use crate::lab::{Learned, Outcome, POLLED, Point, Subject, Trial, USUAL_CALLS, Worker, Workload};
use crate::output::say;
use crate::pool::{self, Activity};
use crate::program::Fault;
use crate::scenario::Scenario;
use crate::triage::offenders;

/// In instructions: what the base spends on failed requests and calls, to see which code each
/// runs. The others are taken to run that of their workload.
const MEASURING_BUDGET: u64 = 30_000_000_000;
/// A point that starts a program of DPDK's costs several of the kernel's.
const USER_SPACE_FACTOR: u64 = 3;
/// What a point is taken to cost where the plugin cannot count.
const USUAL_COST: u64 = 100_000_000;
/// Of one operation's inputs. With more, the base is too broken to be an oracle for them.
const MOST_OFFENDERS: usize = 8;

#[derive(Clone, Copy)]
pub struct Limits {
    pub has_budget: bool,
    /// Even a scenario that is asked for must reach the change.
    pub must_reach: bool,
    /// Even a point that does not reach it runs.
    pub has_all_points: bool,
    /// It leaves the kernel as it is.
    pub is_of_user_space: bool,
}

/// A workload on the base.
pub struct Studied {
    pub workload: Workload,
    /// Without the points that are inputs.
    pub learned: Learned,
    /// Of those of its points that have run.
    pub outcomes: BTreeMap<Point, Outcome>,
    /// The unusual inputs of each operation together, and apart from those each that goes wrong.
    pub batches: Vec<(Trial, Outcome)>,
}

/// With no budget it runs all failed requests and calls. A workload gets its inputs if its
/// plain run `is_near` the change, or if none is.
pub fn study(
    base: &Subject,
    workloads: &[Scenario],
    faults: &[Fault],
    (limits, is_near): (Limits, &dyn Fn(&Outcome) -> bool),
    jobs: NonZeroUsize,
) -> Result<Vec<Studied>> {
    let learn = |worker: &mut Worker, scenario: &Scenario, activity: Activity| {
        learn((base, worker), scenario, faults, activity)
    };
    let mut studied = pool::try_map(workloads, jobs, learn)?;
    keep_each_lie_once(&mut studied);
    if limits.has_budget && studied.iter().any(|one| is_near(&one.learned.outcome)) {
        let far = studied
            .iter_mut()
            .filter(|it| !is_near(&it.learned.outcome));
        far.for_each(|one| one.learned.points.retain(|it| it.fault != Fault::Input));
    }
    try_inputs(base, &mut studied, jobs)?;
    if base.sites.is_ok() {
        measure(base, &mut studied, limits, jobs)?;
    }
    Ok(studied)
}

fn learn(
    (base, worker): (&Subject, &mut Worker),
    scenario: &Scenario,
    faults: &[Fault],
    activity: Activity,
) -> Result<Studied> {
    let mut workload = Workload::new(scenario.clone(), base, format!("sweep/{}/", scenario.name))?;
    let faults = workload.faults_or(faults);
    let sites = base.sites.iter().filter(|_| faults.contains(&Fault::Call));
    let sites = Vec::from_iter(sites.flat_map(|sites| sites.fallible()));
    let mut learned = workload.learn((base, worker), &faults, (&sites, USUAL_CALLS), activity)?;
    // A timer sends it, so two runs may not meet it at the same place.
    learned.points.retain(|point| point.on != POLLED);
    if learned.cost == 0 {
        learned.cost = USUAL_COST;
    }
    Ok(Studied {
        workload,
        learned,
        outcomes: BTreeMap::new(),
        batches: Vec::new(),
    })
}

/// Registers, events and completions meet the same code in every workload, so the cheapest has their lies.
fn keep_each_lie_once(studied: &mut [Studied]) {
    let mut cheapest = Vec::from_iter(studied.iter_mut().map(|one| &mut one.learned));
    cheapest.sort_by_key(|learned| learned.cost);
    let mut seen = BTreeSet::new();
    for learned in cheapest {
        (learned.points).retain(|point| !point.is_beside_replies() || seen.insert(point.clone()));
    }
}

fn try_inputs(base: &Subject, studied: &mut [Studied], jobs: NonZeroUsize) -> Result<()> {
    let mut batches = Vec::new();
    for (index, one) in studied.iter_mut().enumerate() {
        let inputs = (one.learned.points).extract_if(.., |point| point.fault == Fault::Input);
        for points in Vec::from_iter(inputs).chunk_by(|a, b| a.on == b.on) {
            batches.push((index, one.workload.with_inputs(points)?));
        }
    }
    if batches.iter().any(|(_, it)| base.stored(it).is_none()) {
        say("giving the base unusual inputs, once for this kernel");
    }
    let sift = |worker: &mut Worker, (_, batch): &(usize, Trial), activity: Activity| {
        sift(batch, |trial| base.outcome_of(worker, trial, activity))
    };
    for ((index, _), sifted) in batches.iter().zip(pool::try_map(&batches, jobs, sift)?) {
        studied[*index].batches.extend(sifted);
    }
    Ok(())
}

/// An input that brings the base down must not hide those after it, so it gets a trial of its own.
fn sift(batch: &Trial, mut run: impl FnMut(&Trial) -> Outcome) -> Result<Vec<(Trial, Outcome)>> {
    let (mut rest, mut outcome, mut sifted) = (batch.clone(), run(batch), Vec::new());
    while !outcome.is_plain() && rest.inputs().len() > 1 && sifted.len() < MOST_OFFENDERS {
        let mut apart = outcome.suspects.clone();
        if apart.is_empty() {
            apart = offenders(&rest, 1, |part| !run(part).is_plain())?;
        }
        let others = Vec::from_iter((0..rest.inputs().len()).filter(|it| !apart.contains(it)));
        if apart.is_empty() || others.is_empty() {
            break;
        }
        for single in apart.chunks(1) {
            let trial = rest.with_inputs(single)?;
            sifted.push((trial.clone(), run(&trial)));
        }
        rest = rest.with_inputs(&others)?;
        outcome = run(&rest);
    }
    sifted.push((rest, outcome));
    Ok(sifted)
}

/// Runs points in the order of their turn and their cost, until the budget for that ends.
fn measure(
    base: &Subject,
    studied: &mut [Studied],
    limits: Limits,
    jobs: NonZeroUsize,
) -> Result<()> {
    let mut points = Vec::new();
    for (index, Studied { learned, .. }) in studied.iter().enumerate() {
        // A failed request shows which code takes its reply. For other answers, one lie in each field does.
        let is_telling = |point: &&Point| {
            point.fault != Fault::Lie || (point.is_beside_replies() && point.sets_all_bits())
        };
        let telling = learned.points.iter().filter(is_telling);
        points.extend(telling.map(|point| (learned.cost, index, point.clone())));
    }
    points.sort_by_key(|(cost, _, point)| cost * u64::from(point.nth));
    let factor = if limits.is_of_user_space {
        USER_SPACE_FACTOR
    } else {
        1
    };
    let mut spent = 0;
    points.retain(|(cost, _, point)| {
        let is_counted = limits.has_budget && point.fault <= Fault::Call;
        spent += if is_counted { *cost } else { 0 };
        spent <= factor * MEASURING_BUDGET || !is_counted
    });
    // Those of one workload can share a guest.
    points.sort_by_key(|(_, index, _)| *index);
    let trials = (points.iter()).map(|(_, index, point)| studied[*index].workload.at(point));
    let (trials, first) = (Result::<Vec<_>>::from_iter(trials)?, Once::new());
    let outcomes = base.run_all(&trials, jobs, |_, _| {
        first.call_once(|| {
            say("running points on the base, once for this kernel, to see which code they reach")
        });
    });
    for ((_, index, point), outcome) in points.into_iter().zip(outcomes) {
        studied[index].outcomes.insert(point, outcome);
    }
    Ok(())
}
