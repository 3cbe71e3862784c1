//! The programs that jobs have started, and have perhaps left running.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpgid};

use super::files::{numbered, stat};

const PAUSES: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(250)];

/// The process group of each job since all programs were last ended.
fn groups() -> MutexGuard<'static, BTreeMap<u32, Pid>> {
    static GROUPS: Mutex<BTreeMap<u32, Pid>> = Mutex::new(BTreeMap::new());
    GROUPS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn note(job: u32, group: Pid) {
    groups().insert(job, group);
}

pub fn kill_jobs_from(first: u32) {
    for (_, &group) in groups().range(first..) {
        let _ = killpg(group, Signal::SIGKILL);
    }
}

/// Returns once they have closed their files, since a program may hold a device open.
pub fn end() -> Result<()> {
    let [mut pause, longest] = PAUSES;
    while !groups().is_empty() {
        let programs = living();
        for &program in &programs {
            let _ = kill(program, Signal::SIGKILL);
        }
        if programs.is_empty() {
            groups().clear();
        } else {
            std::thread::sleep(pause);
            pause = longest.min(pause * 2);
        }
    }
    Ok(())
}

/// Jobs have process groups of their own, and the agent and the kernel's threads have none.
fn living() -> Vec<Pid> {
    let program = |(id, path): (u32, std::path::PathBuf)| {
        let id = Pid::from_raw(id.cast_signed());
        let is_of_job = getpgid(Some(id)).is_ok_and(|group| group.as_raw() > 1);
        (is_of_job && stat(&path).is_some_and(|[_, state, _]| state != "Z")).then_some(id)
    };
    numbered("/proc".as_ref()).filter_map(program).collect()
}
