//! Giving each worker a core of the host to itself.
//!
//! A guest's threads wake each other thousands of times a second, which costs much less on one core,
//! and less again if the thread that is woken waits for its turn.

use std::cell::Cell;
use std::num::NonZeroUsize;

use nix::libc::{self, SCHED_BATCH, SCHED_OTHER};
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
    // SAFETY: the call takes no memory.
    let has_usual_policy = unsafe { libc::sched_getscheduler(0) } == SCHED_OTHER;
    if has_usual_policy && cores.len() == workers.get() && own.set(cores[worker]).is_ok() {
        CORES.set(Some((own, all)));
    }
}

/// Whether this thread, with all that it starts from now on, stays on its core.
pub fn confine(is_confined: bool) {
    if let Some((own, all)) = CORES.get() {
        let (cores, policy) = if is_confined {
            (own, SCHED_BATCH)
        } else {
            (all, SCHED_OTHER)
        };
        // Only speed depends on these.
        let _ = sched_setaffinity(THIS_THREAD, &cores);
        // SAFETY: the call reads one set of parameters.
        unsafe { libc::sched_setscheduler(0, policy, &libc::sched_param { sched_priority: 0 }) };
    }
}
