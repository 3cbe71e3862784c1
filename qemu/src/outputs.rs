//! The folders of the cache that manatest's commands write to.

use std::fs;
use std::path::PathBuf;

use crate::cache::shelf::Shelf;
use crate::fingerprint::Fingerprint;
use crate::host::Host;
use crate::recency::{Held, hold};

impl Host {
    /// Our folders in `runs/` or `sweeps/`, the oldest run first.
    pub fn cached_outputs(&self, shelf: &str) -> Vec<PathBuf> {
        let mut shelves = [Shelf::Runs, Shelf::Sweeps].into_iter();
        let found = shelves.find(|one| one.name() == shelf);
        found.map_or(Vec::new(), |one| {
            one.entries_in(&self.cache_root().join(shelf))
        })
    }

    /// The folder for the runs of one base. Only the `kept` that were used last stay.
    pub fn hold_base(&self, key: &Fingerprint, kept: usize) -> Option<(PathBuf, Held)> {
        let all = self.cache_root().join(Shelf::Checks.name());
        let folder = all.join(key.to_string());
        fs::create_dir_all(&folder).ok()?;
        let held = hold(&folder).ok()?;
        Shelf::Checks.trim(&all, kept);
        Some((folder, held))
    }
}
