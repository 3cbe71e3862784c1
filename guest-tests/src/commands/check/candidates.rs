//! All that reaches a change: each failed request, failed call and scenario, with what it offers.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::num::NonZeroUsize;

use anyhow::Result;
use manasim_qemu::plugin::Blocks;
use manasim_subject::source_name;

use super::rank::{Feature, Offer};
use super::reach::Reach;
use crate::lab::{
    Fault, Learned, Outcome, POLLED, Point, Subject, Trial, USUAL_CALLS, Worker, Workload,
};
use crate::output::say;
use crate::pool;
use crate::scenario::Scenario;

/// In instructions: what the base spends once on its points, whatever the patch, to see which code
/// each runs. The others are taken to run that of their workload.
const MEASURING_BUDGET: u64 = 30_000_000_000;
/// What a point is taken to cost where the plugin cannot count.
const USUAL_COST: u64 = 100_000_000;

/// A scenario checks far more of what it runs than a point does.
const SCENARIO_WORTH: f64 = 12.0;
/// That of code which has not changed, where something outside the functions has.
const UNCHANGED_WORTH: f64 = 0.02;
/// For a workload with no fault, a failed call of a changed function, and a point that fails on the base.
const LIKELY_BONUS: f64 = 2.0;
const DEEPEST_HELPER: u32 = 2;
/// For a scenario that names a changed function, in a rule or in the symptom of its bug.
const NAMED_BONUS: f64 = 60.0;

/// What a patch changes.
pub struct Target {
    pub functions: BTreeSet<String>,
    /// Something else may differ too, so any code may be affected.
    pub is_open: bool,
}

pub struct Candidate {
    pub trial: Trial,
    /// The name of its workload, or else its own.
    pub origin: String,
    pub offer: Offer,
}

impl Candidate {
    pub fn reaches_change(&self) -> bool {
        !self.offer.features.is_empty()
    }
}

/// A workload on the base.
pub struct Studied {
    pub workload: Workload,
    pub learned: Learned,
    /// Of those of its points that have run.
    pub outcomes: BTreeMap<Point, Outcome>,
}

fn id_of(thing: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    thing.hash(&mut hasher);
    hasher.finish()
}

/// Learns the workloads' points, and runs them in the order of their turn and their cost until
/// the budget for that ends. With `is_bounded` false it runs them all.
pub fn study(
    base: &Subject,
    workloads: &[Scenario],
    faults: &[Fault],
    is_bounded: bool,
    jobs: NonZeroUsize,
) -> Result<Vec<Studied>> {
    let sites = Vec::from_iter(base.sites.iter().flat_map(|sites| sites.fallible()));
    let mut learned = BTreeMap::new();
    let learn = |worker: &mut Worker, scenario: &Scenario, activity: pool::Activity| {
        let mut workload =
            Workload::new(scenario.clone(), base, format!("sweep/{}/", scenario.name))?;
        let mut learned =
            workload.learn((base, worker), faults, (&sites, USUAL_CALLS), activity)?;
        // A timer sends it, so two runs may not meet it at the same place.
        learned.points.retain(|point| point.on != POLLED);
        learned.cost = if learned.cost == 0 {
            USUAL_COST
        } else {
            learned.cost
        };
        anyhow::Ok(Studied {
            workload,
            learned,
            outcomes: BTreeMap::new(),
        })
    };
    pool::for_each_with(workloads, jobs, learn, |index, one| {
        learned.insert(index, one);
        String::new()
    });
    let mut studied = Result::<Vec<_>>::from_iter(learned.into_values())?;

    let all = studied.iter().enumerate().filter(|_| base.sites.is_ok());
    let all = all.flat_map(|(index, one)| {
        one.learned
            .points
            .iter()
            .map(move |point| (one.learned.cost, index, point.clone()))
    });
    let mut points = Vec::from_iter(all);
    points.sort_by_key(|(cost, _, point)| cost * u64::from(point.nth));
    let mut spent = 0;
    points.retain(|(cost, ..)| {
        spent += cost;
        spent <= MEASURING_BUDGET || !is_bounded
    });
    // Those of one workload can share a guest.
    points.sort_by_key(|(_, index, _)| *index);
    let trials = points
        .iter()
        .map(|(_, index, point)| studied[*index].workload.at(point));
    let trials = Result::<Vec<_>>::from_iter(trials)?;
    let first = std::sync::Once::new();
    let outcomes = base.run_all(&trials, jobs, |_, _| {
        first.call_once(|| {
            say("running points on the base, once for this kernel, to see which code they reach")
        });
    });
    for ((_, index, point), outcome) in points.into_iter().zip(outcomes) {
        studied[index].outcomes.insert(point, outcome);
    }
    Ok(studied)
}

impl Target {
    fn worth_of(&self, function: &str) -> Option<f64> {
        let unchanged = self.is_open.then_some(UNCHANGED_WORTH);
        self.functions
            .contains(function)
            .then_some(1.0)
            .or(unchanged)
    }

    /// By how few calls a changed function comes to `function`.
    fn depth_of(&self, base: &Subject, function: &str) -> Option<u32> {
        let (sites, mut level) = (base.sites.as_ref().ok()?, BTreeSet::from([function]));
        (0..=DEEPEST_HELPER).find(|_| {
            let is_reached = level.iter().any(|&name| self.functions.contains(name));
            level = (level.iter().flat_map(|name| sites.callers_of(name))).collect();
            is_reached
        })
    }

    /// Of a run on the base. `workload` tells the ways of its points from those of others.
    fn features_of(
        &self,
        base: &Subject,
        workload: &str,
        blocks: &Blocks,
    ) -> BTreeMap<Feature, f64> {
        let Ok(sites) = &base.sites else {
            return [(Feature::Way(id_of(workload)), 1.0)].into();
        };
        let mut edges = BTreeMap::<_, BTreeSet<_>>::new();
        for edge in blocks.edges() {
            let function = sites
                .function_at(edge.last)
                .map(|(function, _)| source_name(&function.name));
            if let Some(function) = function.filter(|function| self.worth_of(function).is_some()) {
                edges.entry(function).or_default().insert(edge);
            }
        }
        let mut features = BTreeMap::new();
        for (function, edges) in &edges {
            if self.functions.contains(*function) {
                features.insert(Feature::Function((*function).to_owned()), 1.0);
                features.extend(edges.iter().map(|edge| (Feature::Edges(id_of(edge)), 1.0)));
            } else {
                features.insert(Feature::Edges(id_of(edges)), UNCHANGED_WORTH);
            }
        }
        if !features.is_empty() {
            edges.retain(|function, _| self.functions.contains(*function));
            features.insert(Feature::Way(id_of((workload, edges))), 1.0);
        }
        features
    }

    /// The workload with no fault, and then its points.
    pub fn points(&self, base: &Subject, studied: &Studied) -> Result<Vec<Candidate>> {
        let Studied {
            workload,
            learned,
            outcomes,
        } = studied;
        let origin = &workload.scenario.name;
        let candidate = |trial, features, likelihood: f64, cost| Candidate {
            trial,
            origin: origin.clone(),
            offer: Offer {
                features,
                bonus: LIKELY_BONUS * likelihood,
                cost,
            },
        };
        let whole = self.features_of(base, origin, &learned.outcome.blocks);
        let mut candidates = vec![candidate(
            workload.with_no_fault()?,
            whole,
            1.0,
            learned.cost,
        )];
        let usual = self.features_of(base, origin, &learned.outcome.focused);
        for point in &learned.points {
            let depth = point
                .caller()
                .and_then(|caller| self.depth_of(base, caller));
            candidates.push(
                match outcomes.get(point).filter(|outcome| outcome.cost > 0) {
                    Some(outcome) => {
                        let features = self.features_of(base, origin, &outcome.focused);
                        candidate(
                            workload.at(point)?,
                            features,
                            f64::from(depth == Some(0) || !outcome.is_plain()),
                            outcome.cost,
                        )
                    }
                    None => {
                        // Its edges are unknown, but a helper's failure comes back to its caller.
                        let nearness = depth.map_or(0.0, |depth| 1.0 / f64::from(depth + 1));
                        candidate(workload.at(point)?, usual.clone(), nearness, learned.cost)
                    }
                },
            );
        }
        Ok(candidates)
    }

    /// One that has not been measured is taken to reach the change, at no cost.
    pub fn scenarios(&self, base: &Subject, scenarios: &[Scenario]) -> Result<Vec<Candidate>> {
        let (reach, sites) = (Reach::built_in()?, base.sites.as_ref().ok());
        let own = self
            .functions
            .iter()
            .filter(|name| sites.is_none_or(|sites| sites.has_function(name)));
        let stand_ins = Vec::from_iter(own.map(|function| reach.stand_ins(function, sites)));
        let changed = BTreeSet::from_iter(stand_ins.iter().flatten().copied());
        let is_open = self.is_open || stand_ins.iter().any(BTreeSet::is_empty);
        let mut features = HashMap::<_, BTreeMap<_, _>>::new();
        for function in reach
            .functions()
            .filter(|function| is_open || changed.contains(function))
        {
            let is_changed = changed.contains(function);
            let worth = SCENARIO_WORTH * if is_changed { 1.0 } else { UNCHANGED_WORTH };
            for (number, names) in reach.groups_in(function).enumerate() {
                for name in names {
                    let own = features.entry(name).or_default();
                    own.insert(Feature::Edges(id_of((function, number))), worth);
                    // A point's checks do not stand for a scenario's.
                    own.extend(is_changed.then(|| {
                        (
                            Feature::Function(format!("{function} in a scenario")),
                            worth,
                        )
                    }));
                }
            }
        }
        let candidate = |scenario: &Scenario| {
            let cost = reach.cost(&scenario.argument);
            let mut features = features
                .get(&*scenario.argument)
                .cloned()
                .unwrap_or_default();
            if !features.is_empty() || cost.is_none() {
                features.insert(
                    Feature::Way(id_of(Vec::from_iter(features.keys()))),
                    SCENARIO_WORTH,
                );
            }
            let mut words = scenario
                .text
                .split(|c: char| !c.is_alphanumeric() && c != '_');
            let is_named = words.any(|word| self.functions.contains(word));
            Candidate {
                trial: base.with_checks(scenario.clone()).into(),
                origin: scenario.name.clone(),
                offer: Offer {
                    features,
                    bonus: if is_named { NAMED_BONUS } else { 0.0 },
                    cost: cost.unwrap_or(0),
                },
            }
        };
        Ok(scenarios.iter().map(candidate).collect())
    }
}
