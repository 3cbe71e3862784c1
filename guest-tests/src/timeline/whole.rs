//! The entries of all guests and devices, in order.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::device::{self, DeviceHistory, read_trace};
use super::entry::{Entry, Lane};
use super::kernel;
use crate::evidence::{Evidence, Span};

const MAX_ENTRIES: usize = 2000;
/// How many entries before and after trouble are kept first.
const CONTEXT: usize = 60;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Timeline {
    pub entries: Vec<Entry>,
    /// When each reset began and ended.
    pub resets: Vec<(f64, f64)>,
    pub omitted: usize,
}

impl Timeline {
    /// `traces` has the files of each guest's devices.
    pub fn new(evidence: &Evidence, traces: &[Vec<PathBuf>]) -> Self {
        let mut timeline = Self::default();
        for ((guest, traces), whose) in evidence.guests.iter().zip(traces).zip(["", "peer"]) {
            let traces = traces.iter().map(|path| read_trace(path));
            let histories: Vec<_> = traces.map(|trace| DeviceHistory::new(&trace)).collect();
            let mut entries = kernel::entries(&guest.log);
            for entry in &mut entries {
                entry.source = whose.into();
                if entry.lane == Lane::Splat {
                    entry.context = device::in_flight(&histories, &guest.resets, entry.time);
                }
            }
            timeline.entries.extend(entries);
            let ends = |span: &Span| (span.start, span.end.unwrap_or(f64::INFINITY));
            timeline.resets.extend(guest.resets.iter().map(ends));
            for (nic, history) in histories.into_iter().enumerate() {
                let source = if nic == 0 {
                    whose.into()
                } else {
                    format!("NIC {nic}")
                };
                let sourced = |entry| Entry {
                    source: source.clone(),
                    ..entry
                };
                timeline
                    .entries
                    .extend(history.entries.into_iter().map(sourced));
            }
        }
        timeline.arrange(evidence.boot.start);
        timeline
    }

    pub fn is_in_reset(&self, time: f64) -> bool {
        self.resets
            .iter()
            .any(|&(from, to)| (from..=to).contains(&time))
    }

    fn arrange(&mut self, start: f64) {
        self.entries.sort_by(|a, b| a.time.total_cmp(&b.time));
        // A saved guest has logged its boot before the run began.
        self.entries
            .iter_mut()
            .for_each(|entry| entry.time = (entry.time - start).max(0.0));
        let end = self.entries.last().map_or(0.0, |entry| entry.time);
        // Those of several NICs may overlap.
        self.resets.sort_by(|a, b| a.0.total_cmp(&b.0));
        self.resets
            .iter_mut()
            .for_each(|(from, to)| (*from, *to) = (*from - start, (*to - start).min(end)));
        self.resets.dedup_by(|later, earlier| {
            let overlaps = later.0 <= earlier.1;
            earlier.1 = if overlaps {
                earlier.1.max(later.1)
            } else {
                earlier.1
            };
            overlaps
        });
        self.thin_out();
    }

    /// Keeps the landmarks, then what surrounds trouble, then the earliest.
    fn thin_out(&mut self) {
        let count = self.entries.len();
        let mut ranks = vec![2; count];
        for (index, entry) in self.entries.iter().enumerate() {
            if entry.is_bad {
                let near = &mut ranks[index.saturating_sub(CONTEXT)..count.min(index + CONTEXT)];
                near.iter_mut().for_each(|rank| *rank = 1.min(*rank));
            }
            if matches!(entry.lane, Lane::Step | Lane::Splat | Lane::Finding) {
                ranks[index] = 0;
            }
        }
        let mut order: Vec<_> = ranks.iter().copied().zip(0..count).collect();
        order.sort_unstable();
        let last_kept = order.get(MAX_ENTRIES - 1).copied();
        let mut keys = ranks.into_iter().zip(0..count);
        self.entries
            .retain(|_| keys.next() <= last_kept || last_kept.is_none());
        self.omitted = count - self.entries.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_timeline_keeps_its_last_splat_and_what_led_to_it() {
        let lane = |index| {
            if index == 9000 {
                Lane::Splat
            } else {
                Lane::Request
            }
        };
        let entries =
            (0..10_000).map(|index| Entry::new(f64::from(index), lane(index), String::new()));
        let resets = vec![(5.0, f64::INFINITY), (1.0, 3.0), (2.0, 4.0)];
        let mut timeline = Timeline {
            entries: entries.collect(),
            resets,
            omitted: 0,
        };
        timeline.arrange(1.0);
        assert_eq!(
            (timeline.entries.len(), timeline.omitted),
            (MAX_ENTRIES, 8000)
        );
        for time in [8950.0, 8999.0] {
            assert!(timeline.entries.iter().any(|entry| entry.time == time));
        }
        assert_eq!(timeline.resets, [(0.0, 3.0), (4.0, 9998.0)]);
    }
}
