//! The folder for a command's logs and results.
//!
//! A command takes the folder, and then reserves all that it may write there. So it is refused
//! before it has changed anything. The rest of the folder is the user's.

use std::fs::{self, File, TryLockError};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, anyhow};
use manasim_qemu::Host;

use crate::made::{self, Claim, create_folder};
use crate::verdict::WrongUsage;

/// How many folders `runs/` keeps. Those named with `--out` are never removed.
const KEPT_RUNS: usize = 200;

/// While this lives, no other manatest takes the folder.
pub struct OutFolder {
    path: PathBuf,
    claim: Claim,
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
        Ok(Self {
            claim: Claim::new(&path).map_err(WrongUsage)?,
            path,
            _lock: lock,
        })
    }

    /// The chosen folder, or a new one in the cache.
    pub fn chosen_or_new(host: &Host, chosen: Option<PathBuf>) -> Result<Self> {
        Self::take(chosen.unwrap_or_else(|| {
            let runs = host.depot.cache_root().join("runs");
            for old in host
                .depot
                .cached_outputs("runs")
                .iter()
                .rev()
                .skip(KEPT_RUNS - 1)
            {
                Self::discard(old);
            }
            let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
            runs.join(format!("{}-{}", now.replace(':', ""), std::process::id()))
        }))
    }

    /// Removes what is ours of a folder in the cache, unless a command is using it.
    pub fn discard(path: &Path) {
        if Self::take(path.to_owned())
            .map(|out| made::remove(&out))
            .is_ok()
        {
            let _ = fs::remove_dir(path);
        }
    }

    /// These stay as they are, even if an earlier command has made them.
    pub fn spare(&self, inputs: impl IntoIterator<Item = impl AsRef<Path>>) {
        self.claim.spare(inputs);
    }

    pub fn reserve_files(
        &self,
        files: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Result<(), WrongUsage> {
        let check = |file| made::check_file(&self.join(file));
        files.into_iter().try_for_each(check).map_err(WrongUsage)
    }

    /// For runs and findings whose names are not known yet.
    pub fn reserve_folders(
        &self,
        folders: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Result<(), WrongUsage> {
        let check = |folder| made::check_folder(&self.join(folder));
        folders.into_iter().try_for_each(check).map_err(WrongUsage)
    }

    /// Reserves the files of a comparison's report, and takes away an earlier one, so that it cannot pass for this one.
    pub fn clear_comparison(&self) -> Result<(), WrongUsage> {
        self.reserve_files(made::OF_CHECK)?;
        for file in self.read_dir().into_iter().flatten().flatten() {
            let name = file.file_name().into_string().unwrap_or_default();
            if made::OF_CHECK.contains(&name.as_str()) || made::is_new_scenario(&name) {
                made::remove(&file.path());
            }
        }
        Ok(())
    }

    /// For one guest's, at the top of the folder.
    pub fn reserve_logs(&self) -> Result<(), WrongUsage> {
        made::check_logs(self).map_err(WrongUsage)
    }
}

/// The `nth` of the numbered names, from 1, that nothing in `folder` has.
pub fn unused_name(folder: Option<&Path>, name: fn(usize) -> String, nth: usize) -> String {
    let is_unused =
        |name: &String| folder.is_none_or(|it| it.join(name).symlink_metadata().is_err());
    let mut names = (1..).map(name).filter(is_unused);
    names.nth(nth - 1).unwrap_or_default()
}

impl Deref for OutFolder {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.path
    }
}
