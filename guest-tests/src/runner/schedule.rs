//! Running many scenarios, side by side or in shards.

use std::collections::{BTreeMap, BTreeSet};
use std::num::{NonZeroU16, NonZeroUsize};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::observation::SCENARIO_FILE;
use super::whole::Runner;
use crate::output::print;
use crate::pool::{self, Shard};
use crate::results::{Record, Results, ktap};
use crate::scenario::Scenario;
use crate::verdict::WrongUsage;
use crate::{coverage, evidence, made};

pub struct Schedule {
    /// By default, as many as the host has room for.
    pub jobs: Option<NonZeroUsize>,
    pub repeat: Option<NonZeroU16>,
    pub shard: Option<Shard>,
}

impl Schedule {
    /// Each with its round and its folder.
    fn runs<'a>(
        &self,
        scenarios: &'a [Scenario],
        out: &Path,
    ) -> Vec<(&'a Scenario, Option<u32>, PathBuf)> {
        let rounds: Vec<_> = match self.repeat {
            Some(count) => (1..=count.get().into()).map(Some).collect(),
            None => vec![None],
        };
        let mut folders = BTreeSet::new();
        let mut runs = Vec::new();
        for scenario in scenarios {
            for &round in &rounds {
                runs.push((
                    scenario,
                    round,
                    unique_folder(&mut folders, out, &scenario.name),
                ));
            }
        }
        let mut numbers = 0..;
        runs.retain(|_| {
            self.shard
                .zip(numbers.next())
                .is_none_or(|(shard, number)| shard.has(number))
        });
        runs
    }

    /// Reserves what [`run`] writes, and takes away what could pass for its results.
    pub fn clear(&self, scenarios: &[Scenario], out: &Path) -> Result<(), WrongUsage> {
        let runs = self.runs(scenarios, out);
        Results::reserve(out)?;
        for (scenario, _, folder) in &runs {
            reserve_run(scenario, folder)?;
        }
        Results::clear(out);
        for (.., folder) in &runs {
            made::remove(&folder.join(evidence::FILE));
        }
        Ok(())
    }
}

/// Fails if a run with its logs in `folder` would overwrite something of the user's.
pub fn reserve_run(scenario: &Scenario, folder: &Path) -> Result<(), WrongUsage> {
    let check = || {
        made::check_logs(folder)?;
        if scenario.content.peer.is_some() {
            made::check_logs(&folder.join("peer"))?;
        }
        made::check_text(&folder.join(SCENARIO_FILE), &scenario.text)?;
        let mut others = [evidence::FILE].into_iter().chain(coverage::FILES);
        others.try_for_each(|name| made::check_file(&folder.join(name)))
    };
    check().map_err(WrongUsage)
}

/// It follows [`Schedule::clear`].
pub fn run(runner: &Runner, scenarios: &[Scenario], schedule: &Schedule, out: &Path) -> Result<u8> {
    let runs = schedule.runs(scenarios, out);
    print(&ktap::header(runs.len()));
    let (mut records, mut early) = (Vec::new(), BTreeMap::new());
    pool::for_each(
        &runs,
        schedule
            .jobs
            .unwrap_or_else(|| runner.jobs_for(scenarios, 1)),
        |(scenario, round, folder), activity| Record {
            round: *round,
            ..runner.run(scenario, folder, activity)
        },
        |index, record| {
            let progress = format!("{} {}", record.title(), record.judgement.verdict);
            early.insert(index, record);
            while let Some(record) = early.remove(&records.len()) {
                print(&ktap::test(records.len() + 1, &record));
                records.push(record);
            }
            progress
        },
    );
    let folders: Vec<_> = records.iter().map(|record| record.folder.clone()).collect();
    Ok(
        Results::new(schedule.shard, records)
            .publish(out, coverage::Coverage::of_folders(&folders)),
    )
}

/// Two files can have the same name, and a scenario can be run twice.
fn unique_folder(taken: &mut BTreeSet<String>, out: &Path, name: &str) -> PathBuf {
    let name = name.trim_start_matches('.');
    let numbered = (2..).map(|number| format!("{name}.{number}"));
    let mut candidates = std::iter::once(name.to_owned()).chain(numbered);
    out.join(
        candidates
            .find(|name| taken.insert(name.clone()))
            .unwrap_or_default(),
    )
}
