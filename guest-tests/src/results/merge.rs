//! `manatest merge`: one result from those of several shards or runs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Record, Results};
use crate::coverage::Coverage;
use crate::output::{create_folder, print};
use crate::pool::Shard;
use crate::verdict::Verdict;

pub fn merge(folders: &[PathBuf], out: &Path) -> Result<u8> {
    let (mut records, mut shards) = (Vec::new(), BTreeSet::new());
    let mut coverage = Coverage::default();
    for folder in folders {
        let results = Results::load(folder)?;
        records.extend(results.records);
        shards.extend(results.shard);
        coverage.add_folder(folder)?;
    }
    let siblings: BTreeSet<_> = shards.iter().flat_map(|shard| shard.siblings()).collect();
    records.extend(siblings.difference(&shards).map(missing));
    let results = Results::new(None, records);
    create_folder(out)?;
    print(&results.ktap());
    results.publish(out, &coverage)
}

/// A job that never finished must not leave the whole looking green.
fn missing(shard: &Shard) -> Record {
    Record {
        name: format!("shard {shard}"),
        verdict: Verdict::CouldNotTest,
        notes: vec!["its results are missing".into()],
        again: format!("the same command with --shard {shard}"),
        ..Record::default()
    }
}
