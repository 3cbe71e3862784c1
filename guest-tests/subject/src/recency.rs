//! The entries of a bounded cache: which are in use, and which go first.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use tempfile::TempDir;

/// How the name of a folder begins that is being filled or removed.
const DRAFT: &str = ".manatest-draft-";

/// While this is open, its entry is not evicted.
pub type Held = File;

/// Notes a use of `entry`. It fails only if that is not there, for a cache that cannot be
/// written or locked is still of use.
pub fn hold(entry: &Path) -> io::Result<Held> {
    let folder = File::open(entry)?;
    let _ = folder.lock_shared();
    // It may have been evicted between the opening and the lock.
    if folder.metadata()?.ino() != entry.metadata()?.ino() {
        return hold(entry);
    }
    let _ = folder.set_modified(SystemTime::now());
    Ok(folder)
}

/// Removes `entry` unless it is held. Nobody finds half of it.
pub fn evict(entry: &Path) {
    let (Ok(folder), Some(parent)) = (File::open(entry), entry.parent()) else {
        return;
    };
    if !matches!(folder.try_lock(), Err(TryLockError::WouldBlock))
        && let Ok(bin) = draft_in(parent)
    {
        let _ = fs::rename(entry, bin.path().join("evicted"));
    }
}

pub(crate) fn draft_in(parent: &Path) -> io::Result<TempDir> {
    fs::create_dir_all(parent)?;
    tempfile::Builder::new().prefix(DRAFT).tempdir_in(parent)
}

pub(crate) fn is_draft(name: &str) -> bool {
    name.starts_with(DRAFT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_evicted_only_when_nobody_holds_it() {
        let cache = TempDir::new().unwrap();
        let entry = cache.path().join("entry");
        fs::create_dir_all(entry.join("tree")).unwrap();
        let held = hold(&entry).unwrap();
        evict(&entry);
        assert!(entry.join("tree").exists());
        // A process that another test starts could keep the lock for a moment.
        held.unlock().unwrap();
        evict(&entry);
        assert!(hold(&entry).is_err());
        assert_eq!(fs::read_dir(cache.path()).unwrap().count(), 0);
    }
}
