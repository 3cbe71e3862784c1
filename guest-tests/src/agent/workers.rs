//! Waiting until no worker of the kernel is in the drivers' code.
//!
//! A worker's stack names the module of each frame, whatever the driver calls its functions or
//! writes to the log.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::thread::sleep;
use std::time::Duration;

use super::files::{numbered, text_of};
use super::modprobe::drivers;

/// Idle time is skipped from one look to the next, so fewer looks make a reset cheaper.
const PAUSES: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(250)];
/// One piece of work can hand over to a worker that a pass has seen already.
const CLEAN_PASSES: usize = 2;
const KTHREADD: u32 = 2;
/// A worker's name has this sign while it is within some work.
const WITHIN_WORK: u8 = b'+';

/// Opening a file of `/proc` costs more than reading it, so the files are kept.
#[derive(Default)]
struct Tasks {
    /// How many there were at the last listing, and the id that was last given out.
    census: String,
    /// Each by its id, with its files if it may be a worker.
    files: BTreeMap<u32, Option<Worker>>,
}

struct Worker {
    comm: File,
    stat: File,
}

impl Tasks {
    /// Returns whether the caller is the only one that runs.
    fn refresh(&mut self) -> bool {
        let load = text_of("/proc/loadavg");
        let (running, census) = load.split_once('/').unwrap_or_default();
        let is_alone = running.ends_with(" 1");
        if !census.is_empty() && census == self.census {
            return is_alone;
        }
        self.census = census.to_owned();
        let mut known = std::mem::take(&mut self.files);
        for (id, task) in numbered("/proc".as_ref()) {
            let open = || {
                let stat = File::open(task.join("stat")).ok()?;
                let (name, _) = name_and_state(&stat)?;
                // A new thread of the kernel's has its parent's name at first.
                let is_new = name == "kthreadd" && id != KTHREADD;
                (name.starts_with("kworker/") || is_new).then_some(())?;
                let comm = File::open(task.join("comm")).ok()?;
                Some(Worker { comm, stat })
            };
            self.files
                .insert(id, known.remove(&id).unwrap_or_else(open));
        }
        false
    }
}

pub fn wait_until_idle() {
    // A wait that never ends keeps them, and the next begins anew.
    static KEPT: Mutex<Option<Tasks>> = Mutex::new(None);
    let kept = || KEPT.lock().unwrap_or_else(PoisonError::into_inner);
    let mut tasks = kept().take().unwrap_or_default();
    let mut clean_passes = 0;
    while clean_passes < CLEAN_PASSES {
        clean_passes += 1;
        let is_alone = tasks.refresh();
        for (&id, worker) in &tasks.files {
            // A name is much cheaper to read than a state.
            let Some(worker) = worker
                .as_ref()
                .filter(|it| !is_alone || is_within_work(&it.comm))
            else {
                continue;
            };
            let [mut pause, longest] = PAUSES;
            while may_be_in_driver(id, &worker.stat) {
                sleep(pause);
                (pause, clean_passes) = (longest.min(pause * 2), 0);
            }
        }
    }
    *kept() = Some(tasks);
}

fn is_within_work(comm: &File) -> bool {
    let mut name = [0; 128];
    comm.read_at(&mut name, 0).is_ok() && name.contains(&WITHIN_WORK)
}

/// There are none for a task that has ended.
fn name_and_state(stat: &File) -> Option<(String, char)> {
    let mut start = [0; 128];
    let size = stat.read_at(&mut start, 0).ok()?;
    let text = String::from_utf8_lossy(&start[..size]);
    let (name, rest) = text.split_once('(')?.1.rsplit_once(')')?;
    Some((name.to_owned(), rest.chars().nth(1)?))
}

fn may_be_in_driver(id: u32, stat: &File) -> bool {
    let worker = name_and_state(stat).filter(|(name, _)| name.starts_with("kworker/"));
    let Some((name, state)) = worker else {
        return false;
    };
    // One that runs shows no stack, and one that has just been woken has yet to take its work.
    if state == 'R' {
        return true;
    }
    if !name.contains(char::from(WITHIN_WORK)) {
        return false;
    }
    let stack = text_of(format!("/proc/{id}/stack"));
    stack.is_empty()
        || drivers()
            .iter()
            .any(|name| stack.contains(&format!("[{name}]")))
        || is_built_in()
}

/// The frames of a driver that is built in name no module, so any work may be its own.
fn is_built_in() -> bool {
    Path::new("/sys/bus/pci/drivers/mana").exists()
        && !Path::new("/sys/module/mana/initstate").exists()
}
