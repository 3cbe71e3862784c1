//! The results of a command, as files and as a summary.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::record::Record;
use super::{html, junit, ktap, summary};
use crate::coverage::Coverage;
use crate::output::{say, write_file};
use crate::pool::Shard;
use crate::verdict::{Verdict, WrongUsage};
use crate::{json_file, judge, made};

const VERSION: u32 = 1;
const FILE: &str = "results.json";
const REPORT: &str = "report.html";

#[derive(Serialize, Deserialize)]
pub struct Results {
    version: u32,
    pub shard: Option<Shard>,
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
        let path = if path.is_dir() {
            path.join(FILE)
        } else {
            path.to_owned()
        };
        json_file::load(&path, VERSION)
            .with_context(|| format!("cannot read the results {}", path.display()))
    }

    /// The paths of all that [`Self::save`] writes.
    pub fn files_in(folder: &Path) -> impl Iterator<Item = PathBuf> {
        let names = [FILE, "results.ktap", "junit.xml", REPORT].into_iter();
        names
            .chain(crate::coverage::FILES)
            .map(|name| folder.join(name))
    }

    /// Fails if they would overwrite something of the user's.
    pub fn reserve(folder: &Path) -> Result<(), WrongUsage> {
        let checked = Self::files_in(folder).try_for_each(|file| made::check_file(&file));
        checked.map_err(WrongUsage)
    }

    /// Takes away what an earlier run left, so that it cannot pass for this one's.
    pub fn clear(out: &Path) {
        Self::files_in(out).for_each(|file| made::remove(&file));
    }

    pub fn ktap(&self) -> String {
        let tests = (1..)
            .zip(&self.records)
            .map(|(number, record)| ktap::test(number, record));
        ktap::header(self.records.len()) + &tests.collect::<String>()
    }

    pub fn save(&self, out: &Path, coverage: &Coverage) -> Result<()> {
        json_file::save(&out.join(FILE), self)?;
        write_file(&out.join("results.ktap"), &self.ktap())?;
        write_file(&out.join("junit.xml"), &junit::render(&self.records)?)?;
        write_file(
            &out.join(REPORT),
            &html::render(&self.records, &coverage.totals()),
        )?;
        coverage.save(out)
    }

    fn verdict(&self) -> Verdict {
        let verdicts = self.records.iter().map(|record| record.judgement.verdict);
        judge::overall(verdicts, self.shard.is_some())
    }

    /// Says what did not pass and why, and the tally.
    pub fn summarize(&self) -> Verdict {
        summary::lines(&self.records)
            .iter()
            .for_each(|line| say(line));
        say(&summary::tally(&self.records));
        self.verdict()
    }

    /// Writes the summary, and the files with the coverage. Returns the exit status.
    pub fn publish(&self, out: &Path, coverage: Result<Coverage>) -> u8 {
        summary::lines(&self.records)
            .iter()
            .for_each(|line| say(line));
        let (coverage, gathered) = match coverage {
            Ok(coverage) => (coverage, Ok(())),
            Err(error) => (Coverage::default(), Err(error)),
        };
        coverage.totals().iter().for_each(|line| say(line));
        let tally = summary::tally(&self.records);
        match self.save(out, &coverage).and(gathered) {
            Ok(()) => {
                say(&format!("{tally}; see {}", out.join(REPORT).display()));
                self.verdict().exit_status()
            }
            Err(error) => {
                say(&format!("{tally}; {error:#}"));
                self.verdict().with_mishap().exit_status()
            }
        }
    }
}
