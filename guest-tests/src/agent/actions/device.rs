//! The NIC's functions and its drivers, as sysfs shows them.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Result, ensure};

use super::paths::{matching, write};
use crate::agent::control::control_path;
use crate::agent::files::{paths_in, text_of};

const DRIVER: &str = "/sys/bus/pci/drivers/mana";
const RDMA_DRIVER: &str = "/sys/bus/auxiliary/drivers/mana_ib*";
const EXPEDITED_RCU: &str = "/sys/kernel/rcu_expedited";
const MICROSOFT: &str = "0x1414\n";

fn name_of(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default();
    name.to_string_lossy().into_owned()
}

/// Those that the driver has, in the order of their addresses.
pub fn bound_functions() -> Vec<PathBuf> {
    let mut links = Vec::from_iter(paths_in(DRIVER).filter(|link| name_of(link).contains(':')));
    links.sort();
    links
}

pub fn ports_of(function: &Path) -> Vec<String> {
    let mut names = Vec::from_iter(paths_in(function.join("net")).map(|port| name_of(&port)));
    names.sort_by_key(|name| (name.len(), name.clone()));
    names
}

pub fn check_ports(wanted: usize) -> Result<()> {
    let found = (bound_functions().first()).map_or(0, |first| ports_of(first).len());
    if found != wanted {
        let ports = manasim::status(control_path(0).as_ref())?
            .device
            .ports
            .len();
        ensure!(found == ports, "the NIC has {found} of its {ports} ports");
    }
    Ok(())
}

pub fn check_carrier() -> Result<()> {
    let carrier = std::fs::read("/sys/class/net/eth0/carrier")?;
    ensure!(carrier == b"1\n", "eth0 has no carrier");
    Ok(())
}

pub fn has_rdma_driver() -> bool {
    matching(RDMA_DRIVER).is_ok()
}

pub fn can_unload() -> bool {
    Path::new("/sys/module/mana/refcnt").exists()
}

pub fn unbind() -> Result<()> {
    write(Path::new(DRIVER).join("unbind"), "0000:01:00.0")
}

/// Fails as the last of the devices does, which is the one for RDMA.
pub fn tell_rdma_driver(order: &str) -> Result<()> {
    let file = matching(RDMA_DRIVER)?[0].join(order);
    let mut result = Ok(());
    for device in matching("/sys/bus/auxiliary/devices/mana.*")? {
        result = write(&file, &name_of(&device));
    }
    result
}

pub fn remove_functions() -> Result<()> {
    let mut functions = Vec::from_iter(paths_in("/sys/bus/pci/devices"));
    functions.retain(|function| text_of(function.join("vendor")) == MICROSOFT);
    functions.sort();
    // Each tick of a normal grace period would have to be emulated.
    let usual = text_of(EXPEDITED_RCU);
    let _ = write(EXPEDITED_RCU, "1");
    let removed = (functions.iter()).try_for_each(|function| write(function.join("remove"), "1"));
    let _ = write(EXPEDITED_RCU, usual.trim());
    removed
}

pub fn suspend() -> Result<()> {
    write("/sys/power/pm_test", "devices")?;
    write("/sys/power/pm_async", "0")?;
    // The root refuses to freeze, after the NIC has been suspended.
    let _ = write("/sys/power/state", "freeze");
    Ok(())
}

/// Does nothing on a kernel that does not look for hung tasks.
pub fn limit_hung_tasks(seconds: Option<u32>) -> Result<()> {
    const LIMIT: &str = "/proc/sys/kernel/hung_task_timeout_secs";
    static FIRST: OnceLock<Option<u32>> = OnceLock::new();
    match *FIRST.get_or_init(|| text_of(LIMIT).trim().parse().ok()) {
        Some(first) => write(LIMIT, &seconds.unwrap_or(first).to_string()),
        None => Ok(()),
    }
}
