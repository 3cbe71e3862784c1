//! Giving each worker a core of the host to itself.
//!
//! A guest's threads wake each other thousands of times a second, which costs much less on one core.

use std::cell::Cell;
use std::num::NonZeroUsize;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

const THIS_THREAD: Pid = Pid::from_raw(0);

thread_local! {
    /// The thread's own core, and all that it may use.
    static CORES: Cell<Option<(CpuSet, CpuSet)>> = const { Cell::new(None) };
}

/// For the thread that is this `worker` of so many, from 0. It gets a core only if the workers fill
/// them all, since two commands would otherwise crowd on the first ones.
pub fn allot(worker: usize, workers: NonZeroUsize) {
    let Ok(all) = sched_getaffinity(THIS_THREAD) else {
        return;
    };
    let cores = Vec::from_iter((0..CpuSet::count()).filter(|&core| all.is_set(core) == Ok(true)));
    let mut own = CpuSet::new();
    if cores.len() == workers.get() && own.set(cores[worker]).is_ok() {
        CORES.set(Some((own, all)));
    }
}

/// Whether this thread, with all that it starts from now on, stays on its core.
pub fn confine(is_confined: bool) {
    if let Some((own, all)) = CORES.get() {
        // Only speed depends on it.
        let _ = sched_setaffinity(THIS_THREAD, if is_confined { &own } else { &all });
    }
}
