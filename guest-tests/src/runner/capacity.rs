//! How many runs this host has room for at once.

use std::num::NonZeroUsize;

use sysinfo::System;

/// `needs` has the memory of each run, in MiB.
pub fn jobs(per_core: usize, needs: &[u64]) -> NonZeroUsize {
    let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let mut system = System::new();
    system.refresh_memory();
    let allowed = system
        .cgroup_limits()
        .map_or(u64::MAX, |limits| limits.total_memory);
    fitting(
        needs,
        system.available_memory().min(allowed) >> 20,
        cores * per_core,
    )
}

/// The largest may run together, and any may be repeated.
fn fitting(needs: &[u64], room: u64, most: usize) -> NonZeroUsize {
    let count = room / needs.iter().max().unwrap_or(&1);
    NonZeroUsize::new(most.min(count as usize)).unwrap_or(NonZeroUsize::MIN)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_scarcer_of_cores_and_memory_decides_and_one_always_runs() {
        let jobs = |room, cores| super::fitting(&[2000, 5000], room, cores).get();
        assert_eq!(
            [jobs(64_000, 4), jobs(16_000, 64), jobs(1000, 8)],
            [4, 3, 1]
        );
    }
}
