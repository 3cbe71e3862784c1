//! What each built-in scenario runs of the drivers, and what that costs, as measured on one kernel.
//!
//! To run them all on each new base would take longer than the check. The choice of scenarios goes
//! by this instead, and so does not depend on what the store has.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use manasim_qemu::Host;
use manasim_subject::{Project, source_name};
use serde::{Deserialize, Serialize};

use crate::lab::{Subject, Trial};
use crate::options::GuestOptions;
use crate::output::{print, say};
use crate::runner::Runner;
use crate::scenario;
use crate::verdict::Verdict;
use crate::watch::Sites;

#[derive(Default, Serialize, Deserialize)]
pub struct Reach {
    kernel: String,
    /// In millions of instructions. A set of scenarios has a bit for each, in this order.
    costs: BTreeMap<String, u64>,
    /// For each function, the sets of scenarios that run one of its edges, in hexadecimal.
    functions: BTreeMap<String, BTreeSet<String>>,
}

impl Reach {
    pub fn built_in() -> Result<Self> {
        Ok(toml::from_str(include_str!("../../../reach.toml"))?)
    }

    /// In instructions.
    pub fn cost(&self, scenario: &str) -> Option<u64> {
        Some(self.costs.get(scenario)? * 1_000_000)
    }

    pub fn functions(&self) -> impl Iterator<Item = &str> {
        self.functions.keys().map(String::as_str)
    }

    /// `function`, or its nearest callers if the measured build did not have it. There are none if
    /// nothing is known to lead to it.
    pub fn stand_ins<'a>(&self, function: &'a str, sites: Option<&'a Sites>) -> BTreeSet<&'a str> {
        let (mut seen, mut waiting) = (BTreeSet::new(), vec![function]);
        while let Some(next) = waiting.pop() {
            if seen.insert(next) && !self.functions.contains_key(next) {
                waiting.extend(sites.into_iter().flat_map(|sites| sites.callers_of(next)));
            }
        }
        seen.retain(|name| self.functions.contains_key(*name));
        seen
    }

    /// For each group of the edges of `function`, the scenarios that run it.
    pub fn groups_in(&self, function: &str) -> impl Iterator<Item = Vec<&str>> {
        self.functions
            .get(function)
            .into_iter()
            .flatten()
            .map(|set| {
                let bits = hex::decode(set).unwrap_or_default();
                let has = |index: usize| {
                    bits.get(index / 8)
                        .is_some_and(|byte| byte >> (index % 8) & 1 != 0)
                };
                let names = self.costs.keys().enumerate();
                names
                    .filter(|(index, _)| has(*index))
                    .map(|(_, name)| name.as_str())
                    .collect()
            })
    }
}

/// Runs every built-in scenario, and prints the file. Returns the exit status.
pub fn measure_reach(host: &Host, options: &GuestOptions) -> Result<u8> {
    let mut scenarios = scenario::all_built_in()?;
    scenarios.retain(|one| one.content.is_for(Project::Linux));
    scenarios.sort_by(|a, b| a.name.cmp(&b.name));
    ensure!(options.kernel.is_some(), "name the kernel with --kernel");
    let runner = Runner {
        counts_work: true,
        ..Runner::new(host, options)?
    };
    let (jobs, kernel) = (
        runner.jobs_for(&scenarios, 1),
        runner.kernel_of(&scenarios[0])?,
    );
    let subject = Subject::new(runner, kernel);
    let sites = subject.watched_sites()?;
    let trials = Vec::from_iter(
        scenarios
            .into_iter()
            .map(|one| Trial::from(subject.with_checks(one))),
    );
    let outcomes = subject.run_all(&trials, jobs, |trial, outcome| {
        let causes = outcome.record.judgement.causes();
        causes
            .iter()
            .for_each(|cause| say(&format!("{}: {cause}", trial.name())));
    });

    let (mut reach, mut edges) = (Reach::default(), BTreeMap::new());
    reach.kernel = subject.kernel.release.clone();
    for (index, (trial, outcome)) in trials.iter().zip(&outcomes).enumerate() {
        reach
            .costs
            .insert(trial.name().to_owned(), outcome.cost.div_ceil(1_000_000));
        // One that skips has checked nothing of what it has run.
        for edge in outcome
            .blocks
            .edges()
            .filter(|_| outcome.verdict() != Verdict::Skipped)
        {
            let set = edges
                .entry(edge)
                .or_insert_with(|| vec![0u8; trials.len().div_ceil(8)]);
            set[index / 8] |= 1 << (index % 8);
        }
    }
    let names = sites
        .entries()
        .into_iter()
        .map(|site| site.function.clone());
    reach.functions = names.map(|name| (name, BTreeSet::new())).collect();
    for (edge, set) in edges {
        if let Some((function, _)) = sites.function_at(edge.last) {
            let sets = reach
                .functions
                .entry(source_name(&function.name).to_owned());
            sets.or_default().insert(hex::encode(set));
        }
    }
    let command = format!("manatest reach {}", options.words().join(" "));
    print(&format!(
        "# Made by `{command}`. See src/commands/check/reach.rs.\n{}",
        toml::to_string(&reach)?
    ));
    let is_whole = outcomes
        .iter()
        .all(|outcome| outcome.verdict() != Verdict::CouldNotTest);
    Ok(if is_whole {
        Verdict::Passed
    } else {
        Verdict::CouldNotTest
    }
    .exit_status())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_scenario_has_been_measured() {
        let reach = Reach::built_in().unwrap();
        let all = scenario::all_built_in().unwrap();
        let of_linux = all.iter().filter(|one| one.content.is_for(Project::Linux));
        let names = BTreeSet::from_iter(of_linux.map(|one| &*one.name));
        let measured = BTreeSet::from_iter(reach.costs.keys().map(String::as_str));
        assert_eq!(names, measured, "run the command at the top of reach.toml");
        let reaching = BTreeSet::from_iter(reach.groups_in("mana_xdp_xmit").flatten());
        assert!(reaching.contains("eth/xdp-redirect") && !reaching.contains("pci"));
    }
}
