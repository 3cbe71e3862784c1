//! Things that are due at a time.

use std::collections::BTreeMap;
use std::time::Duration;

/// At most one time for each key. Only queues with work have one, so there are
/// few enough to search.
pub struct Timers<K>(BTreeMap<K, Duration>);

impl<K: Copy + Ord> Timers<K> {
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// Leaves a time that is already set.
    pub fn start(&mut self, key: K, due: Duration) {
        self.0.entry(key).or_insert(due);
    }

    pub fn cancel(&mut self, key: K) {
        self.0.remove(&key);
    }

    pub fn earliest(&self) -> Option<Duration> {
        self.0.values().min().copied()
    }

    pub fn pop_due(&mut self, now: Duration) -> Option<K> {
        let (&key, _) = self.0.iter().find(|&(_, &due)| due <= now)?;
        self.cancel(key);
        Some(key)
    }
}
