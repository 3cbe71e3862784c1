//! `manatest merge`: one result from those of several shards or runs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};

use super::files::Results;
use super::record::Record;
use crate::coverage::Coverage;
use crate::out_folder::OutFolder;
use crate::output::print;
use crate::pool::Shard;

pub fn merge(folders: &[PathBuf], out: &Path) -> Result<u8> {
    let (mut records, mut shards) = (Vec::new(), BTreeSet::new());
    for folder in folders {
        let results = Results::load(folder)?;
        records.extend(results.records);
        shards.extend(results.shard);
    }
    let siblings: BTreeSet<_> = shards.iter().flat_map(|shard| shard.siblings()).collect();
    records.extend(siblings.difference(&shards).map(missing));
    let results = Results::new(None, records);
    let out = OutFolder::take(out.to_owned())?;
    out.spare(folders);
    out.spare(folders.iter().flat_map(|folder| Results::files_in(folder)));
    Results::reserve(&out)?;
    Results::clear(&out);
    print(&results.ktap());
    Ok(results.publish(&out, Coverage::of_folders(folders)))
}

/// A job that never finished must not leave the whole looking green.
fn missing(shard: &Shard) -> Record {
    Record {
        name: format!("shard {shard}"),
        again: format!("the same command with --shard {shard}"),
        ..Record::untested(&anyhow!("its results are missing"))
    }
}
