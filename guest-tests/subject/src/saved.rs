//! The cache's saved guests and built programs. Each is a folder of files, which is whole or absent.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::cache::lock_file;
use crate::cache::shelf::Shelf;
use crate::depot::Depot;
use crate::fingerprint::Fingerprint;
use crate::recency::{draft_in, evict, hold};

/// Another's boot of a slow kernel on a busy host ends by then.
const LOCK_DEADLINE: Duration = Duration::from_secs(600);
/// It has the fingerprint of `FILES`, and the time of the last use as its date.
const SEAL: &str = "seal";
const FILES: &str = "files";

pub struct SavedFolders {
    shelf: Shelf,
    root: PathBuf,
    /// In bytes on the disk. Those that were used longest ago go first.
    limit: u64,
}

impl Depot {
    pub fn saved_guests(&self) -> SavedFolders {
        // All that `run --all` needs must fit, or each is gone before its next use.
        self.saved(Shelf::Guests, 6 << 30)
    }

    pub fn saved_programs(&self) -> SavedFolders {
        self.saved(Shelf::Programs, 256 << 20)
    }

    fn saved(&self, shelf: Shelf, limit: u64) -> SavedFolders {
        let root = self.cache.root().join(shelf.name());
        SavedFolders { shelf, root, limit }
    }
}

fn seal_of(entry: &Path) -> Result<String> {
    let mut print = Fingerprint::default();
    print.add_tree(&entry.join(FILES))?;
    Ok(print.to_string())
}

impl SavedFolders {
    /// One whose files have been touched since it was made does not count.
    fn find(&self, key: &str) -> Option<PathBuf> {
        let entry = self.root.join(key);
        (fs::read_to_string(entry.join(SEAL)).ok()? == seal_of(&entry).ok()?).then_some(())?;
        hold(&entry).ok()?;
        Some(entry.join(FILES))
    }

    /// Finds the folder for `key`, or has `fill` fill a new one. Others who want it wait meanwhile.
    pub fn get(
        &self,
        key: &Fingerprint,
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let key = key.to_string();
        if let Some(files) = self.find(&key) {
            return Ok(files);
        }
        let _lock = self.lock(&key)?;
        if let Some(files) = self.find(&key) {
            return Ok(files);
        }
        let entry = self.root.join(&key);
        evict(&entry);
        let new = draft_in(&self.root)?;
        let _held = hold(new.path())?;
        make(new.path(), fill)?;
        fs::rename(new.path(), &entry)?;
        self.trim();
        Ok(entry.join(FILES))
    }

    /// For one that has turned out to be of no use.
    pub fn forget(&self, key: &Fingerprint) {
        let _ = fs::remove_file(self.root.join(key.to_string()).join(SEAL));
    }

    /// Keys share a few locks, which so need never be removed.
    fn lock(&self, key: &str) -> Result<File> {
        let lock = || {
            fs::create_dir_all(&self.root)?;
            let path = self.root.join(format!("{}.lock", &key[..2]));
            lock_file(&path, LOCK_DEADLINE, || ())
        };
        lock().with_context(|| format!("cannot write to {}", self.root.display()))
    }

    /// A guest that is being restored has its files open, or makes them again.
    fn trim(&self) {
        let mut size = 0;
        for entry in self.shelf.latest_first(&self.root) {
            let files = fs::read_dir(entry.join(FILES)).into_iter().flatten();
            let files = files.flatten().flat_map(|file| file.metadata());
            size += files.map(|file| file.blocks() * 512).sum::<u64>();
            if size > self.limit {
                evict(&entry);
            }
        }
    }
}

fn make(entry: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let files = entry.join(FILES);
    fs::create_dir_all(&files)?;
    fill(&files)?;
    // After a power cut, the seal must not be there without the contents.
    for file in fs::read_dir(files)? {
        File::open(file?.path())?.sync_all()?;
    }
    Ok(fs::write(entry.join(SEAL), seal_of(entry)?)?)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    const SIZE: usize = 100 << 10;

    struct Rig {
        guests: SavedFolders,
        made: AtomicU32,
        _folder: tempfile::TempDir,
    }

    fn key(name: &str) -> Fingerprint {
        let mut key = Fingerprint::default();
        key.add(name);
        key
    }

    impl Rig {
        /// With room for two.
        fn new() -> Self {
            let folder = tempfile::tempdir().unwrap();
            Self {
                guests: SavedFolders {
                    shelf: Shelf::Guests,
                    root: folder.path().join("guests"),
                    limit: SIZE as u64 * 5 / 2,
                },
                made: AtomicU32::new(0),
                _folder: folder,
            }
        }

        fn get(&self, name: &str) -> PathBuf {
            let files = self.guests.get(&key(name), |files| {
                self.made.fetch_add(1, Ordering::Relaxed);
                let noise = (0..SIZE).map(|at| key(&at.to_string()).to_string().as_bytes()[0]);
                Ok(fs::write(files.join("state"), Vec::from_iter(noise))?)
            });
            let state = files.unwrap().join("state");
            assert_eq!(state.metadata().unwrap().len(), SIZE as u64);
            state
        }

        fn made(&self) -> u32 {
            self.made.load(Ordering::Relaxed)
        }
    }

    #[test]
    fn it_is_made_once_and_again_when_damaged() {
        let rig = Rig::new();
        std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(|| rig.get("a")))));
        assert_eq!(rig.made(), 1);
        fs::write(rig.get("a"), "cut short").unwrap();
        fs::remove_file(rig.get("a")).unwrap();
        rig.get("a");
        rig.guests.forget(&key("a"));
        rig.get("a");
        assert_eq!(rig.made(), 4);
    }

    #[test]
    fn a_failure_leaves_nothing() {
        let rig = Rig::new();
        let failed = rig.guests.get(&key("a"), |files| {
            fs::write(files.join("state"), "half")?;
            anyhow::bail!("the guest died")
        });
        let mut entries = fs::read_dir(&rig.guests.root).unwrap();
        assert!(failed.is_err() && entries.all(|entry| entry.unwrap().path().is_file()));
    }

    #[test]
    fn the_one_that_was_used_longest_ago_makes_room() {
        let rig = Rig::new();
        let [a, b] = ["a", "b"].map(|name| rig.get(name));
        for (state, age) in [(&a, 200), (&b, 100)] {
            let entry = File::open(state.ancestors().nth(2).unwrap()).unwrap();
            let date = std::time::SystemTime::now() - Duration::from_secs(age);
            entry.set_modified(date).unwrap();
        }
        rig.get("a");
        let c = rig.get("c");
        assert_eq!([a, b, c].map(|state| state.exists()), [true, false, true]);
    }
}
