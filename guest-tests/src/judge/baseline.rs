//! The user's own known defects, by their signatures.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::judgement::{Excuse, Judgement, Problem, Ruling};
use super::known::KNOWN_DEFECT;
use super::signature::{Functions, Signature};
use crate::output::printable;

const VERSION: i64 = 1;

#[derive(Clone, Debug, Default)]
pub struct Baseline(Vec<Signature>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    known: Vec<String>,
}

impl Baseline {
    pub fn load(path: &str) -> Result<Self> {
        let bytes = crate::scenario::read_small(Path::new(path)).context("cannot read it")?;
        let file: File = manasim::parse_versioned(path, &bytes, VERSION)?;
        Ok(Self(
            file.known
                .iter()
                .map(|text| Signature::from_text(text))
                .collect(),
        ))
    }

    /// A line may also name a known defect, for `--strict`.
    pub fn has(&self, problem: &Problem, functions: &Functions) -> bool {
        self.0.iter().any(|listed| {
            let defect = listed.as_str().strip_prefix(KNOWN_DEFECT);
            listed.as_str() == problem.signature.as_str()
                || (defect.is_some() && defect == problem.label.as_deref())
                || (listed.in_build(Functions::UNKNOWN))
                    .is_same(problem.signature.in_build(functions))
        })
    }

    /// The text of a baseline with which all of these runs, given with their names, would pass.
    pub fn record<'a>(runs: impl Iterator<Item = (&'a String, &'a Judgement)>) -> String {
        let mut known = BTreeMap::new();
        for (name, run) in runs {
            for check in &run.checks {
                // Results need not say what has excused a problem.
                let is_open = check.outcome == Ruling::Expected && run.defects.contains(name);
                let needs_entry = |problem: &&Problem| {
                    problem
                        .excuse
                        .map_or(!is_open, |excuse| excuse == Excuse::Baseline)
                };
                for problem in check.problems.iter().filter(needs_entry) {
                    known.entry(problem.signature.as_str()).or_insert(name);
                }
            }
        }
        let line = |(signature, name): (&str, &String)| {
            format!(
                "    # Seen in {}\n    {},\n",
                printable(name),
                toml::Value::from(signature)
            )
        };
        let lines: String = known.into_iter().map(line).collect();
        format!("version = {VERSION}\nknown = [\n{lines}]\n")
    }
}
