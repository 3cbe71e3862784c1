//! Scenarios: finding them by name or path, and what one consists of.

mod bug;
mod file;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod needs;
mod script;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};

pub use self::bug::{Bug, Trigger, Versions};
pub use self::file::{Expect, Place, parse, parse_timeout};
pub use self::needs::{Needs, NicCount, Peer, PeerKind, SourceNeed};
pub use self::script::{SKIP_MARKER, failed_command};

/// Names and texts, from `scenarios/`.
const BUILT_IN: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/scenarios.rs"));
/// Just over what the parser takes, so that it can say so.
const READ_LIMIT: u64 = 2 << 20;

pub struct Scenario {
    pub name: String,
    /// What error messages call the file.
    pub source: String,
    /// What selects it on a command line.
    pub argument: String,
    /// What signatures call it: its name, or that of the workload it was made from.
    pub family: String,
    pub text: String,
    pub summary: String,
    pub device: manasim::Config,
    pub needs: Needs,
    pub peer: Option<Peer>,
    pub bug: Option<Bug>,
    /// No other scenario runs beside it.
    pub alone: bool,
    /// Findings that do not fail it.
    pub tolerate: Vec<manasim::FindingKind>,
    pub files: BTreeMap<String, String>,
    pub steps: Vec<Step>,
}

pub struct Step {
    pub name: String,
    /// For `bash -c`. Its lines have the numbers that they have in the file.
    pub script: String,
    pub on: Place,
    /// NICs to take out and to put back, before the script runs.
    pub unplug: Option<u8>,
    pub plug: Option<u8>,
    pub timeout: Duration,
    /// Its output is shown even if it passes.
    pub report: bool,
    /// Only a dead or hung guest fails it.
    pub may_fail: bool,
    pub expect: Expect,
}

impl Scenario {
    /// The NICs that a step plugs in before any has taken them out.
    pub fn unplugged_at_boot(&self) -> Vec<u8> {
        let first_mention = |nic| {
            self.steps
                .iter()
                .find(|step| [step.unplug, step.plug].contains(&Some(nic)))
        };
        let plugged = self.steps.iter().filter_map(|step| step.plug);
        plugged
            .filter(|&nic| first_mention(nic).is_some_and(|step| step.unplug != Some(nic)))
            .collect()
    }
}

fn parse_built_in(&(name, text): &(&str, &str)) -> Result<Scenario> {
    let scenario = file::parse(name, &format!("{name}.toml"), text.as_bytes())?;
    Ok(Scenario {
        argument: name.to_owned(),
        ..scenario
    })
}

pub fn all_built_in() -> Result<Vec<Scenario>> {
    BUILT_IN.iter().map(parse_built_in).collect()
}

pub fn built_in_text(name: &str) -> Result<&'static str> {
    let found = BUILT_IN.iter().find(|(known, _)| *known == name);
    found
        .map(|(_, text)| *text)
        .ok_or_else(|| anyhow!("there is no scenario {name:?}; see `manatest list`"))
}

/// Reads all the scenarios that the arguments name, before any is run.
pub fn select(arguments: &[PathBuf]) -> Result<Vec<Scenario>> {
    let mut scenarios = Vec::new();
    for argument in arguments {
        // A group is a folder of names. `./eth` is always a path.
        let named = BUILT_IN
            .iter()
            .filter(|(name, _)| Path::new(name).starts_with(argument));
        let named: Vec<_> = named.map(parse_built_in).collect::<Result<_>>()?;
        match named.is_empty() {
            true => scenarios.push(read(argument)?),
            false => scenarios.extend(named),
        }
    }
    Ok(scenarios)
}

pub fn read_small(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(READ_LIMIT).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn read(path: &Path) -> Result<Scenario> {
    let source = path.display().to_string();
    ensure!(
        path.exists(),
        "{source:?} is no scenario, group or file; see `manatest list`"
    );
    let bytes = read_small(path).with_context(|| format!("cannot read {source}"))?;
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    let scenario = file::parse(&name, &source, &bytes)?;
    scenario
        .steps
        .iter()
        .try_for_each(|step| script::check_syntax(&source, &step.script))?;
    Ok(scenario)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(arguments: &[&str]) -> Result<Vec<String>> {
        let arguments: Vec<_> = arguments.iter().map(PathBuf::from).collect();
        Ok(select(&arguments)?
            .into_iter()
            .map(|scenario| scenario.name)
            .collect())
    }

    #[test]
    fn every_built_in_scenario_is_well_formed() {
        for scenario in all_built_in().unwrap() {
            assert!(
                !scenario.summary.is_empty(),
                "{} has no summary",
                scenario.name
            );
            for step in &scenario.steps {
                script::check_syntax(&scenario.source, &step.script).unwrap();
            }
        }
    }

    #[test]
    fn a_group_is_a_whole_folder_name() {
        assert_eq!(names(&["service-reset"]).unwrap(), ["service-reset"]);
        let group = names(&["reset"]).unwrap();
        assert!(group.len() > 1 && group.iter().all(|name| name.starts_with("reset/")));
        assert!(names(&["res"]).is_err());
    }
}
