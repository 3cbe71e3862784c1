//! The folders of the cache that manatest's commands write to.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::cache::shelf::Shelf;
use crate::depot::Depot;
use crate::recency::{Held, evict, hold};

impl Depot {
    /// Our folders in `runs/` or `sweeps/`, the oldest run first.
    pub fn cached_outputs(&self, shelf: &str) -> Vec<PathBuf> {
        let mut shelves = [Shelf::Runs, Shelf::Sweeps].into_iter();
        let found = shelves.find(|one| one.name() == shelf);
        found.map_or(Vec::new(), |one| {
            one.entries_in(&self.cache_root().join(shelf))
        })
    }

    /// The store's folder for `key`, which is a digest. Those that were used longest ago go, once
    /// all take more than `limit` bytes.
    pub fn hold_outcomes(&self, key: &str, limit: u64) -> Option<(PathBuf, Held)> {
        let all = self.cache_root().join(Shelf::Store.name());
        let folder = all.join(key);
        fs::create_dir_all(&folder).ok()?;
        let (held, mut size) = (hold(&folder).ok()?, 0);
        for entry in Shelf::Store.latest_first(&all) {
            let files = fs::read_dir(&entry).into_iter().flatten().flatten();
            let files = files
                .flat_map(|file| file.metadata())
                .chain(entry.metadata());
            size += files.map(|file| file.blocks() * 512).sum::<u64>();
            if size > limit {
                evict(&entry);
            }
        }
        Some((folder, held))
    }
}
