//! The user's own known defects, by their signatures.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::output::printable;
use crate::results::{Problem, Record};

const VERSION: i64 = 1;

#[derive(Clone, Default, Deserialize)]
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
        self.known.contains(&problem.signature)
    }

    /// The text of a baseline with which all of `records` would pass.
    pub fn record(records: &[Record]) -> String {
        let mut known = BTreeMap::new();
        // An open defect's scenario passes as it is.
        for record in records
            .iter()
            .filter(|record| !record.defects.contains(&record.name))
        {
            for problem in record.problems() {
                known.entry(&problem.signature).or_insert(&record.name);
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
