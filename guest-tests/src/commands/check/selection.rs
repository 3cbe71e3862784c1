//! The scenarios and the workloads that a check chooses from.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use manasim_subject::Project;

use crate::scenario::{self, Scenario, WORKLOADS};

/// The name of the scenario that only tells what the drivers show a user.
const SURVEY: &str = "what-a-user-sees";
/// How the names of those end that tell the same of DPDK and rdma-core.
const USER_SURVEYS: &str = "/survey";
pub const RACES: &str = "races";

#[derive(Default)]
pub struct Selection {
    pub scenarios: Vec<Scenario>,
    pub workloads: Vec<Scenario>,
    pub has_races: bool,
}

pub fn is_survey(scenario: &Scenario) -> bool {
    scenario.name == SURVEY || scenario.name.ends_with(USER_SURVEYS)
}

fn add(chosen: &mut Vec<Scenario>, scenario: Scenario) -> Result<()> {
    match chosen.iter().find(|other| other.name == scenario.name) {
        Some(twin) => ensure!(
            twin.text == scenario.text,
            "two scenarios have the name {}",
            twin.name
        ),
        None => chosen.push(scenario),
    }
    Ok(())
}

impl Selection {
    /// No `names` means all that are built in.
    pub fn of(names: &[PathBuf]) -> Result<Self> {
        let mut selection = Self::default();
        for (name, _) in WORKLOADS {
            if names.is_empty() || names.iter().any(|other| other == Path::new(name)) {
                selection
                    .workloads
                    .push(scenario::select_workload(name.as_ref())?);
            }
        }
        if names.is_empty() {
            selection.scenarios = scenario::all_built_in()?;
        }
        if names.is_empty() || names.iter().any(|name| name == Path::new(SURVEY)) {
            let text = include_bytes!("survey.toml");
            selection
                .scenarios
                .push(Scenario::parse(SURVEY, "survey.toml", text)?);
        }
        selection.has_races = names.is_empty() || names.iter().any(|it| it == Path::new(RACES));
        let is_special = |name: &Path| [SURVEY, RACES].map(Path::new).contains(&name);
        for name in names.iter().filter(|name| !is_special(name)) {
            // `reset` and `dpdk` are both a group and a workload.
            let is_workload = WORKLOADS.iter().any(|(known, _)| name == Path::new(known));
            let found = scenario::select(std::slice::from_ref(name));
            for scenario in found.or_else(|error| is_workload.then(Vec::new).ok_or(error))? {
                add(&mut selection.scenarios, scenario)?;
            }
        }
        Ok(selection)
    }

    pub fn all(&self) -> impl Iterator<Item = &Scenario> {
        self.workloads.iter().chain(&self.scenarios)
    }

    /// Leaves out those that are for none of them.
    pub fn keep_for(&mut self, projects: &BTreeSet<Project>) {
        for list in [&mut self.workloads, &mut self.scenarios] {
            list.retain(|one| projects.iter().any(|&project| one.content.is_for(project)));
        }
        self.has_races &= projects.contains(&Project::Linux);
    }

    /// Leaves out those that a kernel cannot run, and returns remarks that name them. Fails if that is all.
    pub fn keep_fitting(
        &mut self,
        check_fit: impl Fn(&Scenario) -> Result<()>,
    ) -> Result<Vec<String>> {
        let mut unfit = BTreeMap::<_, Vec<_>>::new();
        for list in [&mut self.workloads, &mut self.scenarios] {
            list.retain(|scenario| {
                let note = |why| {
                    unfit
                        .entry(format!("{why:#}"))
                        .or_default()
                        .push(scenario.name.clone())
                };
                check_fit(scenario).map_err(note).is_ok()
            });
        }
        if let (Some(why), None) = (unfit.keys().min_by_key(|why| why.len()), self.all().next()) {
            bail!("{why}");
        }
        let remark =
            |(why, names): (_, Vec<_>)| format!("not run: {}, because {why}", names.join(", "));
        Ok(unfit.into_iter().map(remark).collect())
    }
}
