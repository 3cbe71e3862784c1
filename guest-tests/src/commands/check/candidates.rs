//! All that reaches a change: each point, set of unusual inputs and scenario, with what it offers.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::num::NonZeroUsize;

use anyhow::Result;
use manasim_qemu::plugin::{Blocks, Edge};

use super::reach::Reach;
use super::selection::is_survey;
use super::study::Studied;
use crate::lab::{Outcome, Point, Purpose, Subject, Trial};
use crate::program::Fault;
use crate::rank::{Feature, Offer, id_of};
use crate::scenario::Scenario;
use crate::verdict::Verdict;

/// A scenario checks far more of what it runs than a point does.
const SCENARIO_WORTH: f64 = 12.0;
/// That of code which has not changed, where something outside the functions has.
const UNCHANGED_WORTH: f64 = 0.02;
/// For a workload with no fault, a failed call of a changed function, and a point that fails on the base.
const LIKELY_BONUS: f64 = 2.0;
/// Of the lies in all the answers that the changed code takes.
const LIES_WORTH: f64 = 16.0;
const DEEPEST_HELPER: u32 = 2;
/// For a scenario that names a changed function, in a rule or in the symptom of its bug.
const NAMED_BONUS: f64 = 60.0;

/// No time budget grows with more changed functions than so many.
const MOST_FUNCTIONS: usize = 16;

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

impl Target {
    /// By which the time budgets of a change of one function are multiplied.
    pub fn size(&self) -> f64 {
        let count = if self.is_open {
            MOST_FUNCTIONS
        } else {
            self.functions.len()
        };
        (count.min(MOST_FUNCTIONS) as f64).sqrt()
    }

    /// Whether `edge` of `subject` lies in a changed function.
    pub fn has_edge(&self, subject: &Subject, edge: Edge) -> bool {
        let function = subject.sites.iter().find_map(|it| it.name_at(edge.last));
        function.is_some_and(|name| self.functions.contains(name))
    }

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

    /// Whether a run on the base takes a changed function, or one that may call it.
    pub fn is_near(&self, base: &Subject, run: &Outcome) -> bool {
        let Some(sites) = base.sites.as_ref().ok().filter(|_| !self.is_open) else {
            return true;
        };
        let mut waiting = Vec::from_iter(self.functions.iter().map(String::as_str));
        let mut callers = BTreeSet::new();
        while let Some(next) = waiting.pop() {
            if callers.insert(next) {
                waiting.extend(sites.callers_of(next));
            }
        }
        let mut taken = (run.focused.edges()).filter_map(|edge| sites.name_at(edge.last));
        taken.any(|function| callers.contains(function))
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
            let function = sites.name_at(edge.last);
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

    /// The requests and other answers at whose faults the changed code takes a way of its own.
    fn answers_taken<'s>(&self, base: &Subject, studied: &'s Studied) -> BTreeSet<&'s str> {
        let usual = HashSet::<Edge>::from_iter(studied.learned.outcome.blocks.edges());
        let is_taken = |(point, outcome): &(&Point, &Outcome)| {
            let mut own = outcome.focused.edges().filter(|edge| !usual.contains(edge));
            matches!(point.fault, Fault::Fail | Fault::Lie) && own.any(|it| self.has_edge(base, it))
        };
        let taken = studied.outcomes.iter().filter(is_taken);
        taken.map(|(point, _)| point.on.as_str()).collect()
    }

    /// The workload with no fault, and then its points.
    pub fn points(&self, base: &Subject, studied: &Studied) -> Result<Vec<Candidate>> {
        let Studied {
            workload,
            learned,
            outcomes,
            batches,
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
        for (trial, outcome) in batches {
            let mut features = self.features_of(base, origin, &outcome.focused);
            let ways = (features.iter_mut()).filter(|(it, _)| matches!(it, Feature::Way(_)));
            // As a scenario does, it looks at many values on one way.
            ways.filter(|_| outcome.is_plain())
                .for_each(|(_, worth)| *worth = SCENARIO_WORTH);
            candidates.push(candidate(
                trial.clone(),
                features,
                0.0,
                outcome.cost.max(learned.cost),
            ));
        }
        let usual = self.features_of(base, origin, &learned.outcome.focused);
        let answers = self.answers_taken(base, studied);
        for point in &learned.points {
            if point.fault == Fault::Lie && !outcomes.contains_key(point) {
                let way = answers
                    .contains(&*point.on)
                    .then(|| Feature::Way(id_of(&point.on)));
                let features = way.map(|way| (way, LIES_WORTH / answers.len() as f64));
                // The base has yet to run it too.
                let cost = 2 * learned.cost;
                candidates.push(candidate(
                    workload.at(point)?,
                    features.into_iter().collect(),
                    0.0,
                    cost,
                ));
                continue;
            }
            let depth = point
                .caller()
                .and_then(|caller| self.depth_of(base, caller));
            candidates.push(
                match outcomes.get(point).filter(|outcome| outcome.cost > 0) {
                    Some(outcome) if point.fault == Fault::Setup => {
                        let features = self.features_of(base, origin, &outcome.blocks);
                        candidate(workload.at(point)?, features, 1.0, outcome.cost)
                    }
                    Some(outcome) => {
                        let features = self.features_of(base, origin, &outcome.focused);
                        candidate(
                            workload.at(point)?,
                            features,
                            f64::from(
                                depth == Some(0) || (point.is_failure() && !outcome.is_plain()),
                            ),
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
            self.scenario(base, scenario, features, cost.unwrap_or(0))
        };
        Ok(scenarios.iter().map(candidate).collect())
    }

    /// Those for DPDK and rdma-core are few, so the base itself tells what they reach.
    pub fn measured(
        &self,
        base: &Subject,
        scenarios: &[Scenario],
        jobs: NonZeroUsize,
    ) -> Vec<Candidate> {
        let candidate = |scenario| self.scenario(base, scenario, BTreeMap::new(), 0);
        let mut candidates = Vec::from_iter(scenarios.iter().map(candidate));
        let trials = Vec::from_iter(candidates.iter().map(|one| one.trial.clone()));
        for (one, outcome) in candidates
            .iter_mut()
            .zip(base.run_all(&trials, jobs, |_, _| ()))
        {
            // The change may be what lets a survey or a defect's scenario get as far as its code.
            let is_cut_short = !outcome.has_worked() || outcome.record.judgement.shows_bug;
            let mut features = self.features_of(base, &one.origin, &outcome.blocks);
            if is_cut_short || one.trial.purpose == Purpose::Survey {
                features.insert(Feature::Way(id_of(&one.origin)), 1.0);
            }
            features
                .values_mut()
                .for_each(|worth| *worth *= SCENARIO_WORTH);
            if outcome.verdict() != Verdict::Skipped {
                (one.offer.features, one.offer.cost) = (features, outcome.cost);
            }
        }
        candidates
    }

    fn scenario(
        &self,
        base: &Subject,
        scenario: &Scenario,
        features: BTreeMap<Feature, f64>,
        cost: u64,
    ) -> Candidate {
        let mut words = scenario
            .text
            .split(|c: char| !c.is_alphanumeric() && c != '_');
        let is_named = words.any(|word| self.functions.contains(word));
        let mut trial = Trial::from(base.with_checks(scenario.clone()));
        if is_survey(scenario) {
            trial.purpose = Purpose::Survey;
        }
        Candidate {
            trial,
            origin: scenario.name.clone(),
            offer: Offer {
                features,
                bonus: if is_named { NAMED_BONUS } else { 0.0 },
                cost,
            },
        }
    }
}
