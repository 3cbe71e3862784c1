//! The order in which the entries of a bounded cache go.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// It cannot fail, for a cache that cannot be written is still of use.
pub fn note_use(entry: &Path) {
    let _ = File::open(entry).and_then(|entry| entry.set_modified(SystemTime::now()));
}

/// The folders in `cache`.
pub fn latest_first(cache: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(cache).into_iter().flatten().flatten();
    let mut entries = Vec::from_iter(entries.map(|entry| entry.path()).filter(|it| it.is_dir()));
    entries.sort_by_cached_key(|entry| Reverse(entry.metadata().and_then(|it| it.modified()).ok()));
    entries
}
