//! One answer from the shards of a check.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};

use super::checked::Checked;
use crate::json_file;
use crate::judge::Side;
use crate::made::SHARD_FILE;
use crate::out_folder::OutFolder;
use crate::report::{Output, SIDES};
use crate::verdict::WrongUsage;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    check: T,
}

pub fn save_shard(check: &Checked, out: &Path) -> Result<()> {
    json_file::save(
        &out.join(SHARD_FILE),
        &Versioned {
            version: VERSION,
            check,
        },
    )
}

pub fn is_shard(folder: &Path) -> bool {
    folder.join(SHARD_FILE).exists()
}

fn load(folder: &Path) -> Result<Checked> {
    let file: Versioned<Checked> = json_file::load(&folder.join(SHARD_FILE), VERSION)
        .with_context(|| {
            format!(
                "{} is no shard of a check, and merges with none",
                folder.display()
            )
        })?;
    anyhow::ensure!(
        file.check
            .cases
            .iter()
            .all(|case| !case.runs.patched.is_empty()),
        "a case in {} has no run",
        folder.display()
    );
    Ok(file.check)
}

/// Returns the exit status.
pub fn merge(folders: &[PathBuf], output: &Output, out: &Path) -> Result<u8> {
    let shards = Result::<Vec<_>>::from_iter(folders.iter().map(|folder| load(folder)));
    let mut shards = shards.map_err(WrongUsage)?;
    let have = BTreeSet::from_iter(shards.iter().flat_map(|one| one.shard));
    let mut described = shards
        .iter()
        .map(|one| &one.setting.sides)
        .filter(|sides| !sides.is_empty());
    let first = described.next();
    if described.any(|sides| Some(sides) != first) || have.len() < shards.len() {
        return Err(WrongUsage(anyhow!("these are not different shards of one check")).into());
    }
    let out = OutFolder::take(out.to_owned())?;
    out.spare(folders);
    out.reserve_folders(SIDES)?;
    out.clear_comparison()?;

    shards.sort_by_key(|one| (one.setting.mishap.is_some(), one.shard));
    let mut whole = shards.remove(0);
    for shard in shards {
        whole.planned.extend(shard.planned);
        whole.has_stopped |= shard.has_stopped;
        whole.cases.extend(shard.cases);
        for side in [Side::Base, Side::Patched] {
            whole
                .witnesses
                .get_mut(side)
                .extend_from_slice(shard.witnesses.get(side));
            whole.coverage.get_mut(side).add(shard.coverage.get(side));
        }
        whole.setting.join(shard.setting);
    }
    let all = BTreeSet::from_iter(have.iter().flat_map(|shard| shard.siblings()));
    // A job that never finished must not leave the whole looking green.
    let missing = Vec::from_iter(all.difference(&have).map(ToString::to_string));
    if !missing.is_empty() {
        whole.setting.mishap = Some(format!(
            "the results of shard {} are missing",
            missing.join(" and ")
        ));
    }
    whole.shard = None;
    Ok(output.publish(whole.into_report(&out), Some(&out)))
}
