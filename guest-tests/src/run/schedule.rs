//! Running many scenarios, side by side or in shards.

use std::collections::{BTreeMap, BTreeSet};
use std::num::{NonZeroU16, NonZeroUsize};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::runner::Runner;
use crate::output::print;
use crate::pool::{self, Shard};
use crate::results::{Record, Results, ktap};
use crate::scenario::Scenario;

pub struct Schedule {
    pub jobs: NonZeroUsize,
    pub repeat: Option<NonZeroU16>,
    pub shard: Option<Shard>,
}

pub fn run(runner: &Runner, scenarios: &[Scenario], schedule: &Schedule, out: &Path) -> Result<u8> {
    let rounds: Vec<_> = match schedule.repeat {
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
        schedule
            .shard
            .zip(numbers.next())
            .is_none_or(|(shard, number)| shard.has(number))
    });

    Results::clear(out);
    print(&ktap::header(runs.len()));
    let (mut records, mut early) = (Vec::new(), BTreeMap::new());
    pool::for_each(
        &runs,
        schedule.jobs,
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
    Ok(Results::new(schedule.shard, records).publish(out, &folders))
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
