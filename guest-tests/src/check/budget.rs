//! What the default set leaves out to save time. It goes by fixed costs and by
//! coverage, never by the clock, so that a slow host tests as much as a fast one.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::cases::Case;
use super::changed::Changed;
use super::set::Set;
use super::trial::Trial;

// Each of these takes twice as long as another case, and the base has seldom run it before.
const WORKLOADS_FOR_CALLS: usize = 4;
const CALLS: usize = 20;
const LEAKS: usize = 6;
/// In the unit of the set's `room`.
const COST_OF_EACH: u32 = 7;

/// With no set, it leaves nothing out.
pub struct Budget(Option<Set>);

fn remark(what: &str, left_out: &[Case]) -> Option<String> {
    let names = Vec::from_iter(BTreeSet::from_iter(left_out.iter().map(Case::origin))).join(", ");
    (!left_out.is_empty())
        .then(|| format!("left out for time, unless named with --only: {what} of {names}"))
}

/// One of the set's `if-room`, with the code near the change that it runs.
struct Candidate<'a, T> {
    name: &'a str,
    cost: u32,
    spots: BTreeSet<T>,
}

/// Whatever runs a spot that none before it does is taken in any case. Then the nearest are, while they fit.
fn choose<T: Ord + Copy>(
    mut candidates: Vec<Candidate<'_, T>>,
    mut covered: BTreeSet<T>,
    mut room: u32,
) -> BTreeSet<&str> {
    candidates.sort_by_key(|one| Reverse(one.spots.len()));
    let (needed, others): (Vec<_>, Vec<_>) = candidates.into_iter().partition(|one| {
        let before = covered.len();
        covered.extend(&one.spots);
        covered.len() > before
    });
    room = room.saturating_sub(needed.iter().map(|one| one.cost).sum());
    let mut fits =
        |one: &&Candidate<T>| room.checked_sub(one.cost).map(|left| room = left).is_some();
    let taken = needed.iter().chain(others.iter().filter(|one| fits(one)));
    taken.map(|one| one.name).collect()
}

impl Budget {
    pub fn new(is_default_set: bool) -> Result<Self> {
        Ok(Self(is_default_set.then(Set::read).transpose()?))
    }

    fn beyond(&self, most: usize, cases: &mut Vec<Case>) -> Vec<Case> {
        let most = self.0.as_ref().map_or(usize::MAX, |_| most);
        cases.split_off(most.min(cases.len()))
    }

    pub fn workloads(&self, mut counting: Vec<Case>, remarks: &mut Vec<String>) -> Vec<Case> {
        let rest = self.beyond(WORKLOADS_FOR_CALLS, &mut counting);
        remarks.extend(remark("the calls", &rest));
        counting
    }

    pub fn leaks(&self, mut seeking: Vec<Case>, remarks: &mut Vec<String>) -> Vec<Case> {
        let rest = self.beyond(LEAKS, &mut seeking);
        remarks.extend(remark(&format!("{} looks for leaks", rest.len()), &rest));
        seeking
    }

    /// Each site is failed once before any is twice, and the `own` ones are in any case.
    pub fn calls(
        &self,
        mut points: Vec<Case>,
        own: &BTreeSet<String>,
        remarks: &mut Vec<String>,
    ) -> Vec<Case> {
        let (mut turns, mut ranked) = (BTreeMap::<_, usize>::new(), Vec::new());
        for (case, site) in points.iter().filter_map(|case| Some((case, case.site()?))) {
            let turn = turns.entry(site).or_default();
            ranked.push(((*turn, !own.contains(site)), case.clone()));
            *turn += 1;
        }
        ranked.sort_by_key(|(rank, _)| *rank);
        let firsts = ranked.partition_point(|(rank, _)| *rank == (0, false));
        let mut calls = Vec::from_iter(ranked.into_iter().map(|(_, case)| case));
        let rest = self.beyond(CALLS.max(firsts), &mut calls);
        remarks.extend(remark(&format!("{} more calls", rest.len()), &rest));
        points.retain(|case| rest.iter().all(|other| other.name() != case.name()));
        points
    }

    /// Leaves out those of the set's `if-room` that do not fit, but for points that are aimed at the change.
    pub fn fit(&self, planned: &mut Vec<Trial>, changed: &Changed, remarks: &mut Vec<String>) {
        let Some(set) = &self.0 else {
            return;
        };
        let origin = |case: &Case| {
            let names = set.if_room.iter().map(|(name, _)| name.as_str());
            let mut names = names.filter(|_| case.is_scenario_or_request());
            names.find(|name| *name == case.origin())
        };
        // A scenario's checks do not stand for a sweep's, nor the other way round.
        let spots_of = |name| {
            let trials = planned.iter().filter(|trial| origin(&trial.case) == name);
            BTreeSet::from_iter(trials.flat_map(|trial| {
                let spots = changed.spots(&trial.base[0].coverage);
                spots.map(|spot| (trial.case.sweep.is_some(), spot))
            }))
        };
        let candidates = set.if_room.iter().map(|(name, cost)| Candidate {
            name,
            cost: *cost,
            spots: spots_of(Some(name)),
        });
        let made = planned.iter().filter(|trial| trial.case.seeks_leaks());
        let room = set.room.saturating_sub(COST_OF_EACH * made.count() as u32);
        let taken = choose(candidates.collect(), spots_of(None), room);
        let is_idle = |Trial { case, .. }: &mut Trial| {
            origin(case).is_some_and(|name| !taken.contains(name)) && !case.is_aimed_at(changed)
        };
        let idle = Vec::from_iter(planned.extract_if(.., is_idle).map(|trial| trial.case));
        remarks.extend(remark(&format!("{} cases", idle.len()), &idle));
    }
}

#[cfg(test)]
mod tests {
    use super::super::cases::select;
    use super::*;
    use crate::sweep::{Fault, Point};

    #[test]
    fn what_alone_runs_code_near_the_change_stays_and_the_nearest_share_the_rest() {
        let taken = |room| {
            let all = [
                ("far", 10, &[][..]),
                ("cheap", 1, &[]),
                ("near", 10, &[1]),
                ("alone", 10, &[2]),
                ("twin", 10, &[2]),
            ];
            let candidates = all.map(|(name, cost, spots)| Candidate {
                name,
                cost,
                spots: BTreeSet::from_iter(spots),
            });
            Vec::from_iter(choose(candidates.into(), [&1].into(), room)).join(" ")
        };
        assert_eq!(taken(0), "alone");
        assert_eq!(taken(21), "alone cheap near");
        assert_eq!(taken(40), "alone far near twin");
    }

    #[test]
    fn no_site_of_a_changed_function_is_left_out_and_the_rest_are_named() {
        let point = |site: String, nth| Point {
            request: site,
            nth,
            kind: Fault::Call,
        };
        let mut points = vec![point("below:kmalloc".into(), 1)];
        points.extend(
            (1..=2).flat_map(|nth| (0..=CALLS).map(move |n| point(format!("f:g{n}"), nth))),
        );
        let cases = select(&["probe".into()], false).unwrap()[0]
            .at(&points)
            .unwrap();
        let kept = |is_default_set, function: &str| {
            let sites = points.iter().map(|point| point.request.clone());
            let own = sites.filter(|site| site.starts_with(function)).collect();
            let (budget, mut remarks) = (Budget::new(is_default_set).unwrap(), Vec::new());
            let kept = budget.calls(cases.clone(), &own, &mut remarks);
            (
                Vec::from_iter(kept.into_iter().flat_map(|case| case.point)),
                remarks.concat(),
            )
        };
        let (own, remark) = kept(true, "f");
        assert_eq!(own, points[1..CALLS + 2]);
        assert!(remark.ends_with(&format!("{} more calls of probe", CALLS + 2)));
        assert_eq!(kept(true, "below").0, points[..CALLS]);
        assert_eq!(kept(false, "f"), (points, String::new()));
    }
}
