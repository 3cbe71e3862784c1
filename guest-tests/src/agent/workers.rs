//! Waiting until no worker of the kernel is in the `mana` driver's code.
//!
//! A worker's stack names the module of each frame, whatever the driver calls its functions or
//! writes to the log.

use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use super::files::{numbered, paths_in, stat, text_of};

/// Idle time is skipped from one look to the next, so fewer looks make a reset cheaper.
const PAUSES: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(250)];
/// One piece of work can hand over to a worker that a pass has seen already.
const CLEAN_PASSES: usize = 2;

pub fn wait_until_idle() {
    // The frames of a driver that is built in name no module, so any work may be its own.
    let is_built_in = Path::new("/sys/bus/pci/drivers/mana").exists()
        && !Path::new("/sys/module/mana/initstate").exists();
    let is_busy = |task: &PathBuf| may_be_in_driver(task, is_built_in);
    let mut clean_passes = 0;
    while clean_passes < CLEAN_PASSES {
        clean_passes += 1;
        for (_, task) in numbered("/proc".as_ref()) {
            let [mut pause, longest] = PAUSES;
            while is_busy(&task) {
                sleep(pause);
                (pause, clean_passes) = (longest.min(pause * 2), 0);
            }
        }
    }
}

/// How many PCI functions the driver has.
pub fn bound_functions() -> usize {
    let links = paths_in("/sys/bus/pci/drivers/mana");
    links.filter(|link| link.join("vendor").exists()).count()
}

fn may_be_in_driver(task: &Path, is_built_in: bool) -> bool {
    let Some([name, state, _]) = stat(task).filter(|[name, ..]| name.starts_with("kworker/"))
    else {
        return false;
    };
    // One that runs shows no stack, and one that has just been woken has yet to take its work.
    if state == "R" {
        return true;
    }
    // The name has this sign while the worker is within some work.
    if !name.contains('+') {
        return false;
    }
    let stack = text_of(task.join("stack"));
    is_built_in || stack.is_empty() || stack.contains("[mana]")
}
