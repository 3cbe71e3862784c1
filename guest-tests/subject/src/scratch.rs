//! Temporary folders. A program that is killed leaves its own, and the next removes them.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use anyhow::{Context, Result};
use nix::unistd::geteuid;

/// A folder gets this start of its name only once it is locked, and is locked while it is in use.
const LOCKED: &str = "manasim+";
const UNLOCKED: &str = "manasim-";

fn registry() -> MutexGuard<'static, Vec<PathBuf>> {
    static REGISTRY: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn abandon_all() {
    let registry = registry();
    for folder in registry.iter() {
        let _ = fs::remove_dir_all(folder);
    }
    std::mem::forget(registry);
}

/// A temporary folder that only this user can enter, with a short path.
#[derive(Debug)]
pub struct ScratchFolder {
    path: PathBuf,
    _lock: File,
}

impl ScratchFolder {
    pub fn new() -> Result<Self> {
        static FIRST: Once = Once::new();
        // A socket's whole path has to fit in 107 bytes.
        let parent = Some(std::env::temp_dir()).filter(|path| path.as_os_str().len() <= 64);
        let parent = parent.unwrap_or_else(|| "/tmp".into());
        FIRST.call_once(|| remove_orphans(&parent));
        Self::within(&parent)
            .with_context(|| format!("cannot make a folder in {}", parent.display()))
    }

    fn within(parent: &Path) -> io::Result<Self> {
        let mut registry = registry();
        let new = tempfile::Builder::new()
            .prefix(UNLOCKED)
            .rand_bytes(8)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent)?;
        let lock = File::open(new.path())?;
        let name = new.path().file_name().unwrap_or_default().to_string_lossy();
        // On a file system with no locks it keeps a name that nobody removes.
        let start = lock.try_lock_shared().map_or(UNLOCKED, |()| LOCKED);
        let path = new.path().with_file_name(name.replacen(UNLOCKED, start, 1));
        fs::rename(new.keep(), &path)?;
        registry.push(path.clone());
        Ok(Self { path, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for ScratchFolder {
    fn drop(&mut self) {
        registry().retain(|folder| *folder != self.path);
        let _ = fs::remove_dir_all(&self.path);
    }
}

fn remove_orphans(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_own = |it: fs::Metadata| it.is_dir() && it.uid() == geteuid().as_raw();
        if entry
            .file_name()
            .as_encoded_bytes()
            .starts_with(LOCKED.as_bytes())
            && entry.metadata().is_ok_and(is_own)
            && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok())
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_folder_whose_owner_has_died_is_removed() {
        let parent = tempfile::tempdir().unwrap();
        let live = ScratchFolder::within(parent.path()).unwrap();
        let names = ["manasim+dead", "manasim-notes", "manasim+link"];
        let [dead, users, link] = names.map(|name| parent.path().join(name));
        fs::create_dir_all(dead.join("deep")).unwrap();
        fs::create_dir(&users).unwrap();
        std::os::unix::fs::symlink(&users, &link).unwrap();
        remove_orphans(parent.path());
        let left = [live.path(), &dead, &users, &link].map(Path::exists);
        assert_eq!(left, [true, false, true, true]);
    }
}
