//! What a check runs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use super::changed::Changed;
use super::set::Set;
use crate::results::Record;
use crate::run::SCENARIO_FILE;
use crate::scenario::{self, Scenario, WORKLOADS};
use crate::sweep::{Fault, Point, USUAL_CALLS, Workload};

/// A timer sends it, so that two runs may not meet it at the same place.
const POLLED: &str = "QUERY_GF_STAT";

/// A scenario, a workload with no fault, or one of its points.
#[derive(Clone)]
pub struct Case {
    pub scenario: Scenario,
    pub sweep: Option<Arc<Sweep>>,
    pub point: Option<Point>,
}

pub struct Sweep {
    workload: Workload,
    faults: Vec<Fault>,
    max_nth: u32,
}

/// All but the points, which the workloads' runs give. No `names` means the default set.
pub fn select(names: &[PathBuf], everything: bool) -> Result<Vec<Case>> {
    let set = Set::read()?;
    let (mut names, mut left_out) = (names.to_vec(), Vec::new());
    if names.is_empty() && everything {
        let scenarios = scenario::all_built_in()?
            .into_iter()
            .map(|one| one.name.into());
        names = scenarios
            .chain(WORKLOADS.iter().map(|(name, _)| name.into()))
            .collect();
    } else if names.is_empty() {
        (names, left_out) = (set.run, set.leave_out);
    }
    let mut cases = Vec::new();
    for name in names {
        // `reset` and `dpdk` are both a group and a workload.
        let is_workload = WORKLOADS.iter().any(|(known, _)| name == Path::new(known));
        if is_workload {
            let mut workload = Workload::new(scenario::select_workload(&name)?)?;
            workload.is_brief = !everything;
            let sweep = Sweep {
                workload,
                faults: Vec::from_iter((!everything).then_some(Fault::Fail)),
                max_nth: if everything {
                    u32::MAX
                } else {
                    set.max_nth.get(&name).copied().unwrap_or(1)
                },
            };
            cases.push(Case::of_sweep(&sweep.into(), None)?);
        }
        let scenarios = scenario::select(&[name]);
        let scenarios = scenarios.or_else(|error| is_workload.then(Vec::new).ok_or(error))?;
        cases.extend(scenarios.into_iter().map(Case::from));
    }
    let mut chosen: Vec<Case> = Vec::new();
    for case in cases
        .into_iter()
        .filter(|case| !left_out.contains(&case.scenario.name))
    {
        match chosen.iter().find(|other| other.name() == case.name()) {
            Some(twin) => anyhow::ensure!(
                twin.scenario.text == case.scenario.text,
                "two scenarios have the name {}",
                case.name()
            ),
            None => chosen.push(case),
        }
    }
    Ok(chosen)
}

/// Leaves out those that a kernel cannot run, and returns remarks that name them. Fails if that is all.
pub fn keep_fitting(
    cases: &mut Vec<Case>,
    check_fit: impl Fn(&Scenario) -> Result<()>,
) -> Result<Vec<String>> {
    let mut unfit = BTreeMap::<_, Vec<_>>::new();
    cases.retain(|case| {
        let note = |why| {
            unfit
                .entry(format!("{why:#}"))
                .or_default()
                .push(case.name().to_owned())
        };
        check_fit(&case.scenario).map_err(note).is_ok()
    });
    if let (Some(why), []) = (unfit.keys().min_by_key(|why| why.len()), &cases[..]) {
        anyhow::bail!("{why}");
    }
    let remark =
        |(why, names): (_, Vec<_>)| format!("not run: {}, because {why}", names.join(", "));
    Ok(unfit.into_iter().map(remark).collect())
}

impl From<Scenario> for Case {
    fn from(scenario: Scenario) -> Self {
        Self {
            scenario,
            sweep: None,
            point: None,
        }
    }
}

impl Case {
    fn of_sweep(sweep: &Arc<Sweep>, point: Option<Point>) -> Result<Self> {
        let last = point.as_ref().map_or("no-fault".into(), Point::to_string);
        let more = if sweep.workload.seeks_leaks {
            "-leaks"
        } else {
            ""
        };
        let name = format!("sweep/{}/{last}{more}", sweep.workload.scenario.name);
        Ok(Self {
            scenario: (sweep.workload).at(point.as_ref(), &name, SCENARIO_FILE.as_ref(), "")?,
            sweep: Some(sweep.clone()),
            point,
        })
    }

    /// For a workload with no fault, the one whose points are the calls at `sites`. Only one of the
    /// two kernels has those that are `optional`. With no site it still looks for leaks.
    pub fn counting(&self, sites: &[String], optional: &BTreeSet<String>) -> Result<Option<Self>> {
        let (Some(sweep), None) = (&self.sweep, &self.point) else {
            return Ok(None);
        };
        let mut workload = Workload::new(sweep.workload.scenario.clone())?;
        workload.optional_sites = optional.clone();
        let name = format!("sweep/{}/calls-counted", workload.scenario.name);
        let scenario = workload.counting(sites, USUAL_CALLS, &name, SCENARIO_FILE.as_ref())?;
        let sweep = Sweep {
            workload,
            faults: vec![Fault::Call],
            max_nth: USUAL_CALLS,
        };
        Ok(Some(Self {
            scenario,
            sweep: Some(sweep.into()),
            point: None,
        }))
    }

    /// For a request's point, the same with a look for leaks of memory.
    pub fn seeking_leaks(&self) -> Result<Option<Self>> {
        let point = self.point.clone().filter(|point| !point.is_call());
        let Some((sweep, point)) = self.sweep.as_ref().zip(point) else {
            return Ok(None);
        };
        let mut workload = Workload::new(sweep.workload.scenario.clone())?;
        workload.seeks_leaks = true;
        let sweep = Sweep {
            workload,
            faults: Vec::new(),
            max_nth: 0,
        };
        Self::of_sweep(&sweep.into(), Some(point)).map(Some)
    }

    /// Whether it fails something that both kernels do.
    pub fn is_failure_on_both_sides(&self) -> bool {
        (self.sweep.iter().zip(&self.point)).any(|(sweep, point)| {
            matches!(point.kind, Fault::Fail | Fault::Call)
                && !sweep.workload.optional_sites.contains(&point.request)
        })
    }

    pub fn name(&self) -> &str {
        &self.scenario.name
    }

    /// That of its workload, or else its own.
    pub fn origin(&self) -> &str {
        (self.sweep.as_ref()).map_or(self.name(), |sweep| &sweep.workload.scenario.name)
    }

    /// The site of the call that it fails.
    pub fn site(&self) -> Option<&str> {
        let call = self.point.as_ref().filter(|point| point.is_call());
        call.map(|point| point.request.as_str())
    }

    /// Whether it fails a request or a call of a changed function's.
    pub fn is_aimed_at(&self, changed: &Changed) -> bool {
        (self.point.iter()).any(|point| point.is_call() || changed.sends(&point.request))
    }

    /// As do all that are made for a change.
    pub fn seeks_leaks(&self) -> bool {
        (self.sweep.iter()).any(|sweep| sweep.workload.seeks_leaks || sweep.faults == [Fault::Call])
    }

    /// And so neither a workload with no fault, nor a case that is made for the change.
    pub fn is_scenario_or_request(&self) -> bool {
        self.sweep.is_none() || (self.point.is_some() && !self.seeks_leaks())
    }

    /// All that its run, and the points that come of that, depend on.
    pub fn identity(&self) -> Vec<String> {
        let sweep = self.sweep.iter().filter(|_| self.point.is_none());
        let choice = sweep.map(|sweep| format!("{:?} {}", sweep.faults, sweep.max_nth));
        [self.name().to_owned(), self.scenario.text.clone()]
            .into_iter()
            .chain(choice)
            .collect()
    }

    pub fn folder_in(&self, out: &Path) -> PathBuf {
        out.join(self.name().trim_start_matches('.'))
    }

    pub fn is_of_same_sweep(&self, other: &Self) -> bool {
        (self.sweep.as_ref().zip(other.sweep.as_ref())).is_some_and(|(a, b)| Arc::ptr_eq(a, b))
    }

    /// Whether this is the run with no fault of the sweep that `other` belongs to.
    pub fn is_workload_of(&self, other: &Self) -> bool {
        self.point.is_none() && self.is_of_same_sweep(other)
    }

    /// What there is to sweep, after a run of a workload with no fault.
    pub fn learn(&self, run: &Record) -> Result<Vec<Point>> {
        match (&self.sweep, &self.point) {
            (Some(sweep), None) => {
                let mut points = sweep.workload.points(run, &sweep.faults, sweep.max_nth)?;
                points.retain(|point| point.request != POLLED);
                Ok(points)
            }
            _ => Ok(Vec::new()),
        }
    }

    pub fn at(&self, points: &[Point]) -> Result<Vec<Self>> {
        let sweeps = self.sweep.iter().cycle();
        (sweeps.zip(points))
            .map(|(sweep, point)| Self::of_sweep(sweep, Some(point.clone())))
            .collect()
    }

    /// This point in a guest that first goes through others.
    pub fn after(&self, predecessors: &[Point]) -> Result<Self> {
        let mut scenario = self.scenario.clone();
        if let Some((sweep, point)) = self.sweep.as_ref().zip(self.point.as_ref()) {
            let name = format!("{}-after-{}-others", self.name(), predecessors.len());
            let content = sweep.workload.after(predecessors, point)?;
            scenario = scenario.derive(&name, SCENARIO_FILE.as_ref(), "", &content)?;
        }
        Ok(scenario.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workload_that_is_swept_otherwise_is_another_case() {
        let [few, all] =
            [false, true].map(|everything| select(&["probe".into()], everything).unwrap());
        assert_ne!(few[0].identity(), all[0].identity());
    }

    #[test]
    fn a_point_ends_at_the_removal_unless_it_is_near_the_change_or_all_are_asked_for() {
        let point = Point {
            request: "CREATE_QUEUE".into(),
            nth: 1,
            kind: Fault::Fail,
        };
        let [usual, all] = [false, true].map(|everything| {
            let workload = &select(&["probe".into()], everything).unwrap()[0];
            workload.at(std::slice::from_ref(&point)).unwrap().remove(0)
        });
        let near = usual.seeking_leaks().unwrap().unwrap();
        let goes_on = [usual, near, all].map(|case| case.scenario.text.contains("comes back"));
        assert_eq!(goes_on, [false, true, true]);
    }

    #[test]
    fn leaks_are_looked_for_where_no_call_can_fail() {
        let workload = &select(&["probe".into()], false).unwrap()[0];
        let case = workload.counting(&[], &BTreeSet::new()).unwrap().unwrap();
        let text = case.scenario.text;
        assert!(text.contains("given its memory back") && !text.contains("--do count"));
    }

    #[test]
    fn what_a_kernel_cannot_run_is_named_and_a_check_of_nothing_fails() {
        let mut cases = select(&["pci".into(), "rdma/refusals".into()], false).unwrap();
        let remarks = keep_fitting(&mut cases, |scenario| {
            anyhow::ensure!(scenario.content.guest.own_modules.is_empty(), "of this");
            Ok(())
        });
        assert_eq!(
            remarks.unwrap(),
            ["not run: rdma/refusals, because of this"]
        );
        assert_eq!(Vec::from_iter(cases.iter().map(Case::name)), ["pci"]);
        let error = keep_fitting(&mut cases, |_| anyhow::bail!("why")).unwrap_err();
        assert_eq!(error.to_string(), "why");
    }

    #[test]
    fn the_default_set_names_only_what_exists() {
        let set = Set::read().unwrap();
        let [default, all] = [false, true].map(|everything| select(&[], everything).unwrap());
        let has = |cases: &[Case], name: &str| cases.iter().any(|case| case.name() == name);
        assert!(
            set.leave_out
                .iter()
                .all(|name| has(&all, name) && !has(&default, name))
        );
        let origins = Vec::from_iter(default.iter().map(Case::origin));
        assert!((set.if_room.iter()).all(|(name, _)| origins.contains(&name.as_str())));
        assert!(
            ["sweep/reset/no-fault", "reset/idle"]
                .iter()
                .all(|name| has(&all, name))
        );
    }
}
