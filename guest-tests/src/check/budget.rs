//! What the default set leaves out to save time. It goes by counts and by
//! coverage, never by the clock, so that a slow host tests as much as a fast one.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::cases::Case;
use super::changed::{Changed, Spot};
use super::set::Set;
use super::trial::Trial;

// Each of these takes twice as long as another case, and the base has seldom run it before.
const WORKLOADS_FOR_CALLS: usize = 4;
const CALLS: usize = 20;
const LEAKS: usize = 6;

/// With no set, it leaves nothing out.
pub struct Budget(Option<Set>);

fn remark(what: &str, left_out: &[Case]) -> Option<String> {
    let names = Vec::from_iter(BTreeSet::from_iter(left_out.iter().map(Case::origin))).join(", ");
    (!left_out.is_empty())
        .then(|| format!("left out for time, unless named with --only: {what} of {names}"))
}

/// Each with whether it is a sweep's.
fn spots<'a>(changed: &'a Changed, trial: &'a Trial) -> impl Iterator<Item = (bool, Spot<'a>)> {
    (changed.spots(&trial.base[0].coverage)).map(|spot| (trial.case.sweep.is_some(), spot))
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

    /// Each site is failed once before any is twice, and those in `functions` are in any case.
    pub fn calls(
        &self,
        mut points: Vec<Case>,
        functions: &BTreeSet<String>,
        remarks: &mut Vec<String>,
    ) -> Vec<Case> {
        let (mut turns, mut ranked) = (BTreeMap::<_, usize>::new(), Vec::new());
        for (case, site) in points.iter().filter_map(|case| Some((case, case.site()?))) {
            let turn = turns.entry(site).or_default();
            let is_below = (site.split(':').next()).is_none_or(|name| !functions.contains(name));
            ranked.push(((*turn, is_below), case.clone()));
            *turn += 1;
        }
        ranked.sort_by_key(|(rank, _)| *rank);
        let own = ranked.partition_point(|(rank, _)| *rank == (0, false));
        let mut calls = Vec::from_iter(ranked.into_iter().map(|(_, case)| case));
        let rest = self.beyond(CALLS.max(own), &mut calls);
        remarks.extend(remark(&format!("{} more calls", rest.len()), &rest));
        points.retain(|case| rest.iter().all(|other| other.name() != case.name()));
        points
    }

    /// A scenario or a sweep of `if-near` stays if it runs code near the change that the other
    /// scenarios, or the other sweeps, do not. All stay if no function has changed.
    pub fn keep_near(
        &self,
        planned: &mut Vec<Trial>,
        changed: &Changed,
        remarks: &mut Vec<String>,
    ) {
        let Some(set) = self.0.as_ref().filter(|_| !changed.functions.is_empty()) else {
            return;
        };
        let is_spare = |case: &Case| set.if_near.iter().any(|name| name == case.origin());
        let (spare, others): (Vec<_>, Vec<_>) = planned.iter().partition(|one| is_spare(&one.case));
        let usual = BTreeSet::from_iter(others.iter().flat_map(|one| spots(changed, one)));
        let adds = |trial: &&Trial| spots(changed, trial).any(|spot| !usual.contains(&spot));
        let adding = spare.into_iter().filter(adds);
        let adding = BTreeSet::from_iter(adding.map(|trial| trial.case.origin().to_owned()));
        let is_idle = |trial: &mut Trial| {
            let case = &trial.case;
            let is_wanted = adding.contains(case.origin()) || case.is_aimed_at(changed);
            is_spare(case) && !is_wanted && case.is_scenario_or_request()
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
            let (budget, mut remarks) = (Budget::new(is_default_set).unwrap(), Vec::new());
            let kept = budget.calls(cases.clone(), &[function.into()].into(), &mut remarks);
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
