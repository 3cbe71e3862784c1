//! The results of a run, and the files that they are written to.

mod html;
mod junit;
pub mod ktap;
mod merge;
mod record;
mod summary;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

pub use self::merge::merge;
pub use self::record::{Check, Outcome, Problem, Record, Witness};
use crate::coverage::Coverage;
use crate::output::{say, write_file};
use crate::pool::Shard;
use crate::verdict::Verdict;

const VERSION: u32 = 1;
const FILE: &str = "results.json";
const REPORT: &str = "report.html";

#[derive(Serialize, Deserialize)]
pub struct Results {
    version: u32,
    shard: Option<Shard>,
    pub records: Vec<Record>,
}

impl Results {
    pub fn new(shard: Option<Shard>, records: Vec<Record>) -> Self {
        Self {
            version: VERSION,
            shard,
            records,
        }
    }

    /// `path` is an output folder, or its `results.json`.
    pub fn load(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }

        let path = if path.is_dir() {
            path.join(FILE)
        } else {
            path.to_owned()
        };
        let load = || {
            let bytes = fs::read(&path)?;
            let Versioned { version } = serde_json::from_slice(&bytes)?;
            ensure!(
                version == VERSION,
                "this release reads format version {VERSION}, not {version}"
            );
            Ok(serde_json::from_slice(&bytes)?)
        };
        load().with_context(|| format!("cannot read the results {}", path.display()))
    }

    /// Takes away what an earlier run left, so that it cannot pass for this one's.
    pub fn clear(out: &Path) {
        for name in [
            FILE,
            "results.ktap",
            "junit.xml",
            REPORT,
            crate::coverage::FILE,
        ] {
            let _ = fs::remove_file(out.join(name));
        }
    }

    pub fn ktap(&self) -> String {
        let tests = (1..)
            .zip(&self.records)
            .map(|(number, record)| ktap::test(number, record));
        ktap::header(self.records.len()) + &tests.collect::<String>()
    }

    pub fn save(&self, out: &Path, coverage: &Coverage) -> Result<()> {
        write_file(&out.join(FILE), &serde_json::to_string(self)?)?;
        write_file(&out.join("results.ktap"), &self.ktap())?;
        write_file(&out.join("junit.xml"), &junit::render(&self.records)?)?;
        write_file(
            &out.join(REPORT),
            &html::render(&self.records, &coverage.totals()),
        )?;
        coverage.save(out)
    }

    /// Writes the files and the summary. Returns the exit status.
    pub fn publish(&self, out: &Path, coverage: &Coverage) -> Result<u8> {
        summary::lines(&self.records)
            .iter()
            .chain(&coverage.totals())
            .for_each(|line| say(line));
        self.save(out, coverage)?;
        say(&format!(
            "{}; see {}",
            summary::tally(&self.records),
            out.join(REPORT).display()
        ));
        let worst = self.records.iter().map(|record| record.verdict).max();
        Ok(match worst {
            // A shard may well get nothing that applies. The merge looks at them all.
            None | Some(Verdict::Skipped) if self.shard.is_some() => Verdict::Passed,
            worst => worst.unwrap_or(Verdict::Skipped),
        }
        .exit_status())
    }
}
