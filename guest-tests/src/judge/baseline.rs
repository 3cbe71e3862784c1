//! The user's own known defects, by their signatures.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::judgement::{Excuse, Judgement, Outcome, Problem};
use crate::output::printable;

const VERSION: i64 = 1;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Baseline {
    known: BTreeSet<String>,
}

impl Baseline {
    pub fn load(path: &str) -> Result<Self> {
        let bytes = crate::scenario::read_small(Path::new(path)).context("cannot read it")?;
        manasim::parse_versioned(path, &bytes, VERSION)
    }

    pub fn has(&self, problem: &Problem) -> bool {
        let mut names = problem.former_signature.iter().chain([&problem.signature]);
        names.any(|name| self.known.contains(name))
    }

    /// The text of a baseline with which all of these runs, given with their names, would pass.
    pub fn record<'a>(runs: impl Iterator<Item = (&'a String, &'a Judgement)>) -> String {
        let mut known = BTreeMap::new();
        for (name, run) in runs {
            for check in &run.checks {
                // Results need not say what has excused a problem.
                let is_open = check.outcome == Outcome::Expected && run.defects.contains(name);
                let needs_entry = |problem: &&Problem| {
                    problem
                        .excuse
                        .map_or(!is_open, |excuse| excuse == Excuse::Baseline)
                };
                for problem in check.problems.iter().filter(needs_entry) {
                    known.entry(&problem.signature).or_insert(name);
                }
            }
        }
        let line = |(signature, name): (&String, &String)| {
            format!(
                "    # Seen in {}\n    {},\n",
                printable(name),
                toml::Value::from(signature.as_str())
            )
        };
        let lines: String = known.into_iter().map(line).collect();
        format!("version = {VERSION}\nknown = [\n{lines}]\n")
    }
}
