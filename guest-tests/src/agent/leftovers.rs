//! What one run can leave behind for the next in the same guest.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use nix::libc::klogctl;
use nix::mount::{MntFlags, umount2};
use walkdir::WalkDir;

use super::files::{paths_in, text_of};
use crate::channel::WORK_FOLDER;

const SCRATCH_FOLDERS: [&str; 4] = [WORK_FOLDER, "/tmp", "/dev/shm", "/dev/hugepages"];
const NAMESPACES: &str = "/run/netns";
const SYSLOG_ACTION_CLEAR: i32 = 5;
/// The kernel has warned. The judge has seen that, and has taken it for a known defect.
const TAINT_WARN: u64 = 1 << 9;
const MAX_FILES: usize = 1000;

fn taint() -> u64 {
    let taint = text_of("/proc/sys/kernel/tainted");
    taint.trim().parse().unwrap_or_default()
}

pub fn tidy() -> Result<()> {
    // This takes the mounts that keep the namespaces with it.
    if umount2(NAMESPACES, MntFlags::MNT_DETACH).is_ok() {
        fs::remove_dir_all(NAMESPACES).context("cannot remove the network namespaces")?;
    }
    for path in SCRATCH_FOLDERS.into_iter().flat_map(paths_in) {
        let removed = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
        removed.with_context(|| format!("cannot remove {}", path.display()))?;
    }
    // This also arms the messages that come only once, which leave no taint.
    let armed = fs::write("/sys/kernel/debug/clear_warn_once", "1");
    if taint() & TAINT_WARN != 0 {
        armed.context("a warning that comes only once would not come again")?;
    }
    // Steps look at dmesg.
    // SAFETY: this action takes no buffer.
    unsafe { klogctl(SYSLOG_ACTION_CLEAR, std::ptr::null_mut(), 0) };
    Ok(())
}

/// `changes` has what was written to the root.
pub fn survey(changes: &File) -> BTreeSet<String> {
    let mut state = BTreeSet::from([format!("taint {}", taint() & !TAINT_WARN)]);
    for module in text_of("/proc/modules").lines() {
        let words: Vec<_> = module.split(' ').collect();
        if let [name, _, users, ..] = words[..] {
            state.insert(format!("module {name} with {users} users"));
        }
    }
    let mounts = text_of("/proc/mounts");
    state.extend(mounts.lines().map(|line| format!("mount {line}")));
    for port in paths_in("/sys/class/net") {
        let [flags, mtu] = ["flags", "mtu"].map(|name| text_of(port.join(name)).trim().to_owned());
        state.insert(format!(
            "{} with flags {flags} and MTU {mtu}",
            port.display()
        ));
    }
    for module in super::modprobe::drivers() {
        let parameters = paths_in(format!("/sys/module/{module}/parameters"));
        state.extend(parameters.map(|path| format!("{} {}", path.display(), text_of(&path))));
    }
    let lists = [
        "/sys/class/infiniband",
        "/sys/bus/auxiliary/devices",
        "/sys/bus/pci/drivers/mana",
        "/run",
        // A second setup leaves files here whose data has been freed.
        "/sys/kernel/debug/mana",
        "/sys/kernel/debug/mana/0000:01:00.0",
    ];
    let listed = lists.into_iter().flat_map(paths_in);
    state.extend(listed.map(|path| path.display().to_string()));
    for file in [
        "/sys/devices/system/cpu/online",
        "/proc/sys/vm/nr_hugepages",
        // These checkers count down the reports that they will still make, or give up.
        "/proc/sys/kernel/hung_task_warnings",
        "/sys/kernel/debug/dma-api/num_errors",
        "/sys/kernel/debug/dma-api/disabled",
    ] {
        state.insert(format!("{file} {}", text_of(file).trim()));
    }
    // lockdep also turns itself off with no report, as when its tables are full.
    let lockdep = text_of("/proc/lockdep_stats");
    let switch = lockdep.lines().find(|line| line.contains("debug_locks:"));
    state.extend(switch.map(str::to_owned));

    let root = PathBuf::from(format!("/proc/self/fd/{}", changes.as_raw_fd()));
    for entry in WalkDir::new(&root).into_iter().flatten().take(MAX_FILES) {
        let file = entry.metadata().ok().filter(|file| !file.is_dir());
        let date = file.map(|file| (file.ctime(), file.ctime_nsec()));
        let name = entry.path().strip_prefix(&root).unwrap_or(entry.path());
        state.insert(format!("file /{} {date:?}", name.display()));
    }
    state
}
