//! The cache folder. An entry is either complete or absent.

pub mod shelf;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};

use self::shelf::{Shelf, file_that_apt_would_remove};
use crate::progress::say;
use crate::recency::draft_in;

const LOCK_DEADLINE: Duration = Duration::from_secs(2 * 3600);

/// How the names of the entries begin. The user may have chosen a folder that holds more.
const ENTRIES: &[&str] = &[
    "apt.",
    "qemu.",
    "qemu-arm64.",
    "qemu-user-arm64.",
    "squashfs-tools.",
    "helpers.",
    "kernel-",
    "linux-",
    "source-",
    "toolchain-",
    "userspace-",
];

/// Whether it is such as `qemu.1`, which ends with the number of its recipe.
fn is_name_of_entry(name: &str) -> bool {
    let recipe = name.rsplit_once('.').map(|(_, end)| end.parse::<u8>());
    matches!(recipe, Some(Ok(_))) && ENTRIES.iter().any(|start| name.starts_with(start))
}

/// Whether it is such as `kernel-7.3`, and leads to a kernel's entry or to where that was.
fn is_alias(path: &Path) -> bool {
    let Ok(target) = path.read_link() else {
        return false;
    };
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with("kernel-")
        && target.components().count() == 1
        && is_name_of_entry(&target.to_string_lossy())
        && (!path.exists() || path.join("packages").is_file())
}

/// A short name for a list. It is FNV-1a, which no release of Rust can change.
pub fn digest(words: &[String]) -> String {
    let bytes = words.iter().flat_map(|word| word.bytes().chain([0]));
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("{:016x}", bytes.fold(0xcbf2_9ce4_8422_2325, step))
}

/// The SHA-256 of its contents.
pub fn digest_of_file(path: &Path) -> Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(sha256(&bytes))
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

/// The lock lasts until the file is closed.
pub(crate) fn lock_file(path: &Path, limit: Duration, on_wait: impl FnOnce()) -> Result<File> {
    let file = File::options().append(true).create(true).open(path)?;
    if file.try_lock().is_ok() {
        return Ok(file);
    }
    on_wait();
    let (sender, locked) = mpsc::channel();
    std::thread::spawn(move || sender.send(file.lock().map(|()| file)));
    Ok(locked
        .recv_timeout(limit)
        .context("its lock is still held")??)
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
            let lists = self.root.join(Shelf::AptLists.name());
            if let Some(file) = file_that_apt_would_remove(&lists) {
                let file = file.display();
                bail!("apt would remove {file}; move it, or choose another --cache");
            }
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

    pub fn entries(&self) -> Vec<String> {
        let is_ours = |name: &String| {
            let path = self.root.join(name);
            match self.shelf(name) {
                Some((_, entries)) => !entries.is_empty(),
                None if path.is_symlink() => is_alias(&path),
                None => is_name_of_entry(name) && path.join("packages").is_file(),
            }
        };
        let entries = fs::read_dir(&self.root).into_iter().flatten().flatten();
        let names = entries.flat_map(|entry| entry.file_name().into_string());
        // Only a folder in which something was ever fetched is a cache at all.
        let mut names: Vec<_> = names
            .filter(|name| self.root.join("lock").exists() && is_ours(name))
            .collect();
        names.sort();
        names
    }

    fn shelf(&self, name: &str) -> Option<(Shelf, Vec<PathBuf>)> {
        let shelf = Shelf::ALL.into_iter().find(|shelf| shelf.name() == name)?;
        Some((shelf, shelf.entries_in(&self.root.join(name))))
    }

    /// Removes none unless all are entries. The folders of runs and sweeps have records
    /// of their own, and are left to the caller.
    pub fn remove(&self, names: &[String]) -> Result<()> {
        let entries = self.entries();
        for name in names {
            ensure!(
                entries.contains(name) || self.shelf(name).is_some(),
                "the cache has no entry {name:?}; see `manatest cache list`"
            );
        }
        for name in names {
            let (locked, path) = (self.lock()?, self.root.join(name));
            match self.shelf(name) {
                Some((Shelf::Runs | Shelf::Sweeps, _)) => {}
                Some((_, entries)) => entries
                    .iter()
                    .try_for_each(|entry| throw_away(entry, draft_in(&path)?))?,
                None => throw_away(&path, locked.staging()?)?,
            }
            if entries.contains(name) {
                // It stays if the user has something in it.
                let _ = fs::remove_dir(path);
            }
        }
        Ok(())
    }

    fn lock(&self) -> Result<Locked<'_>> {
        fs::create_dir_all(&self.root)?;
        let file = lock_file(&self.root.join("lock"), LOCK_DEADLINE, || {
            say("waiting for another manatest that is filling the cache")
        })?;
        // Only an interrupted download leaves anything here.
        for draft in Shelf::Staging.entries_in(&self.root.join(Shelf::Staging.name())) {
            let _ = fs::remove_dir_all(draft);
        }
        Ok(Locked {
            cache: self,
            _file: file,
        })
    }
}

/// By a rename, so that an interruption leaves no half of an entry.
fn throw_away(entry: &Path, bin: tempfile::TempDir) -> Result<()> {
    fs::rename(entry, bin.path().join("entry"))?;
    Ok(bin.close()?)
}

impl Locked<'_> {
    pub fn cache(&self) -> &Cache {
        self.cache
    }

    /// A folder for work in progress, on the same file system as the entries.
    pub fn staging(&self) -> Result<tempfile::TempDir> {
        Ok(draft_in(&self.cache.root.join(Shelf::Staging.name()))?)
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
        if is_alias(&link) {
            fs::remove_file(&link)?;
        }
        std::os::unix::fs::symlink(entry, &link)
            .with_context(|| format!("cannot make {}", link.display()))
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
                bail!("the network is gone")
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
    fn only_its_own_entries_can_be_removed() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::new(folder.path()).unwrap();
        fs::create_dir(folder.path().join("linux-next")).unwrap();
        let fill = |path: &Path| Ok(fs::write(path.join("packages"), "")?);
        cache
            .get("qemu.1", |locked| locked.create("qemu.1", fill))
            .unwrap();
        for other in ["linux-next", "..", "qemu.1/packages"] {
            assert!(cache.remove(&["qemu.1".into(), other.into()]).is_err());
        }
        assert_eq!(cache.entries(), ["qemu.1"]);
        cache.remove(&cache.entries()).unwrap();
        assert!(cache.find("qemu.1").is_none() && cache.find("linux-next").is_some());
    }

    #[test]
    fn the_users_files_outlive_a_download_and_a_cleaning() {
        let folder = tempfile::tempdir().unwrap();
        let (root, cache) = (folder.path(), Cache::new(folder.path()).unwrap());
        let shelves = Shelf::ALL.map(|shelf| format!("{}/mine/notes", shelf.name()));
        let others = [
            "lock",
            "linux-6.1/Makefile",
            "checks/0123456789abcdef/notes",
        ];
        let users = Vec::from_iter(shelves.iter().map(String::as_str).chain(others));
        let ours = [
            "guests/0123456789abcdef/seal",
            "staging/.manatest-draft-1/half",
        ];
        for file in users.iter().chain(&ours) {
            fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
            fs::write(root.join(file), "text").unwrap();
        }
        std::os::unix::fs::symlink("linux-6.1", root.join("kernel-mine")).unwrap();
        let fill = |path: &Path| Ok(fs::write(path.join("packages"), "")?);
        let fetch = |locked: &Locked| {
            locked.create("linux-7.3.8.1", fill)?;
            locked.alias("kernel-7.3", "linux-7.3.8.1")
        };
        cache.get("kernel-7.3", fetch).unwrap();
        assert_eq!(cache.entries(), ["guests", "kernel-7.3", "linux-7.3.8.1"]);
        cache.remove(&cache.entries()).unwrap();
        assert!(cache.entries().is_empty() && ours.iter().all(|it| !root.join(it).exists()));
        for file in users.into_iter().chain(["kernel-mine/Makefile"]) {
            assert_eq!(fs::read(root.join(file)).unwrap(), b"text", "{file}");
        }
        fs::write(root.join("apt-lists/notes"), "").unwrap();
        let refusal = cache.get("kernel-7.3", fetch).unwrap_err();
        assert!(refusal.to_string().contains("apt-lists/notes"));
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
