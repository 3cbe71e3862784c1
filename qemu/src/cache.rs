//! The cache folder. An entry is either complete or absent.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::progress::say;

const LOCK_DEADLINE: Duration = Duration::from_secs(2 * 3600);

/// A short name for a list. It is FNV-1a, which no release of Rust can change.
pub fn digest(words: &[String]) -> String {
    let bytes = words.iter().flat_map(|word| word.bytes().chain([0]));
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("{:016x}", bytes.fold(0xcbf2_9ce4_8422_2325, step))
}

pub struct Cache {
    root: PathBuf,
}

/// Permission to change the cache, which one process has at a time.
pub struct Locked<'a> {
    cache: &'a Cache,
    _file: File,
}

impl Cache {
    pub fn new(root: &Path) -> Result<Self> {
        let root = std::path::absolute(root)?;
        Ok(Self { root })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The entry's own path, past any alias.
    pub fn find(&self, name: &str) -> Option<PathBuf> {
        self.root.join(name).canonicalize().ok()
    }

    /// Finds an entry, or has `make` make it. An entry that is there costs no
    /// lock and no write.
    pub fn get(&self, name: &str, make: impl FnOnce(&Locked) -> Result<()>) -> Result<PathBuf> {
        if self.find(name).is_none() {
            let locked = self
                .lock()
                .with_context(|| format!("cannot use the cache {}", self.root.display()))?;
            // Whoever had the lock may have made it.
            if self.find(name).is_none() {
                make(&locked)?;
            }
        }
        self.find(name)
            .with_context(|| format!("{name} has vanished from the cache"))
    }

    fn lock(&self) -> Result<Locked<'_>> {
        fs::create_dir_all(&self.root)?;
        let mut file = File::create(self.root.join("lock"))?;
        if file.try_lock().is_err() {
            say("waiting for another manatest that is filling the cache");
            let (sender, locked) = mpsc::channel();
            std::thread::spawn(move || sender.send(file.lock().map(|()| file)));
            file = locked
                .recv_timeout(LOCK_DEADLINE)
                .context("its lock is still held")??;
        }
        // Only an interrupted download leaves anything here.
        let _ = fs::remove_dir_all(self.root.join("staging"));
        Ok(Locked {
            cache: self,
            _file: file,
        })
    }
}

impl Locked<'_> {
    pub fn cache(&self) -> &Cache {
        self.cache
    }

    /// A folder for work in progress, on the same file system as the entries.
    pub fn staging(&self) -> Result<tempfile::TempDir> {
        let parent = self.cache.root.join("staging");
        fs::create_dir_all(&parent)?;
        Ok(tempfile::tempdir_in(parent)?)
    }

    /// Has `fill` fill a folder, and then makes that the entry `name`.
    pub fn create(&self, name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let staging = self.staging()?;
        let folder = staging.path().join(name);
        fs::create_dir(&folder)?;
        fill(&folder)?;
        // After a power cut, the name must not be there without the contents.
        nix::unistd::syncfs(File::open(&folder)?)?;
        Ok(fs::rename(folder, self.cache.root.join(name))?)
    }

    pub fn alias(&self, alias: &str, entry: &str) -> Result<()> {
        let link = self.cache.root.join(alias);
        // It is still there if someone has deleted its entry.
        let _ = fs::remove_file(&link);
        Ok(std::os::unix::fs::symlink(entry, link)?)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    #[test]
    fn a_failed_download_leaves_no_entry() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::new(folder.path()).unwrap();
        let failed = cache.get("entry", |locked| {
            locked.create("entry", |path| {
                fs::write(path.join("half"), "")?;
                anyhow::bail!("the network is gone")
            })
        });
        assert!(failed.is_err());
        assert_eq!(cache.find("entry"), None);
        let entry = cache
            .get("entry", |locked| locked.create("entry", |_| Ok(())))
            .unwrap();
        assert_eq!(fs::read_dir(entry).unwrap().count(), 0);
    }

    #[test]
    fn concurrent_users_make_an_entry_once() {
        let folder = tempfile::tempdir().unwrap();
        let made = AtomicU32::new(0);
        let start = std::sync::Barrier::new(8);
        let user = || {
            let cache = Cache::new(folder.path()).unwrap();
            start.wait();
            let entry = cache.get("entry", |locked| {
                made.fetch_add(1, Ordering::Relaxed);
                locked.create("entry", |path| Ok(fs::write(path.join("file"), "whole")?))
            });
            assert_eq!(fs::read(entry.unwrap().join("file")).unwrap(), b"whole");
        };
        std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(user))));
        assert_eq!(made.into_inner(), 1);
    }
}
