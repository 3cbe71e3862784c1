//! The folder for a command's logs and results.

use std::fs::{self, File, TryLockError};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, anyhow};
use manasim_qemu::Host;

use crate::output::create_folder;
use crate::verdict::WrongUsage;

/// How many folders `runs/` keeps. Those named with `--out` are never removed.
const KEPT_RUNS: usize = 200;

/// While this lives, no other manatest takes the folder.
pub struct OutFolder {
    path: PathBuf,
    _lock: File,
}

impl OutFolder {
    pub fn take(path: PathBuf) -> Result<Self> {
        create_folder(&path)?;
        let lock = File::open(&path)?;
        // Some network file systems have no locks, and are still fit for logs.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            let advice = "wait for it, or choose another --out";
            let error = anyhow!("another manatest is using {}; {advice}", path.display());
            return Err(WrongUsage(error).into());
        }
        Ok(Self { path, _lock: lock })
    }

    /// The chosen folder, or a new one in the cache.
    pub fn chosen_or_new(host: &Host, chosen: Option<PathBuf>) -> Result<Self> {
        Self::take(chosen.unwrap_or_else(|| {
            let runs = host.cache_root().join("runs");
            remove_old_runs(&runs);
            let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
            runs.join(format!("{}-{}", now.replace(':', ""), std::process::id()))
        }))
    }
}

impl Deref for OutFolder {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.path
    }
}

fn remove_old_runs(runs: &Path) {
    let entries = fs::read_dir(runs).into_iter().flatten().flatten();
    let mut folders: Vec<_> = entries.map(|entry| entry.path()).collect();
    folders.sort();
    for folder in folders.iter().rev().skip(KEPT_RUNS - 1) {
        let _ = fs::remove_dir_all(folder);
    }
}
