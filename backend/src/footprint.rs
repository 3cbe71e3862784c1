//! What this process holds of the host.

use std::fs;

use serde::{Deserialize, Serialize};

/// A figure that the host does not give is 0.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Footprint {
    /// What is resident, without shared memory such as the guest's RAM.
    pub memory_kib: u64,
    /// Those that are open.
    pub descriptors: usize,
}

impl Footprint {
    /// Measures it now.
    pub fn of_this_process() -> Self {
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let sizes = status.lines().filter_map(|line| {
            let size = line
                .strip_prefix("RssAnon:")
                .or(line.strip_prefix("RssFile:"))?;
            size.split_whitespace().next()?.parse::<u64>().ok()
        });
        Self {
            memory_kib: sizes.sum(),
            descriptors: fs::read_dir("/proc/self/fd").map_or(0, Iterator::count),
        }
    }
}
