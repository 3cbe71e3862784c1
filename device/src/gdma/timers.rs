//! Things that are due at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// At most one time for each key.
pub struct Timers<K> {
    times: BTreeMap<K, Duration>,
    order: BTreeSet<(Duration, K)>,
}

impl<K: Copy + Ord> Timers<K> {
    pub fn new() -> Self {
        let (times, order) = Default::default();
        Self { times, order }
    }

    /// Leaves an earlier time that is already set.
    pub fn start(&mut self, key: K, due: Duration) {
        if self.times.get(&key).is_none_or(|&set| due < set) {
            self.cancel(key);
            self.times.insert(key, due);
            self.order.insert((due, key));
        }
    }

    pub fn cancel(&mut self, key: K) {
        if let Some(due) = self.times.remove(&key) {
            self.order.remove(&(due, key));
        }
    }

    pub fn earliest(&self) -> Option<Duration> {
        self.order.first().map(|&(due, _)| due)
    }

    pub fn pop_due(&mut self, now: Duration) -> Option<K> {
        let &(_, key) = self.order.first().filter(|&&(due, _)| due <= now)?;
        self.cancel(key);
        Some(key)
    }
}
