//! Saving a booted guest, so that many can start from it without a boot.
//!
//! QEMU saves nothing of a vfio-user device. So the guest gives its NICs up
//! before it is saved, and each copy finds fresh ones by a rescan.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use manasim_qemu::{Host, ScratchFolder};

use super::plan::{Plan, Snapshot};
use super::running::Guest;
use crate::kernel_log::find_splats;

const DEADLINE: Duration = Duration::from_secs(120);
/// Puts what nearly every step needs into the page cache.
const WARM_UP: &str = "ip -V; grep -V; ping -V; ibv_devinfo; manasim --version; true";

/// No guest can be had, with or without a snapshot.
#[derive(Debug, thiserror::Error)]
#[error("the guest did not boot: {0}")]
pub struct BootFailure(String);

/// Boots a guest by `plan`, with its logs in `out`, and saves it.
pub fn take_snapshot(host: &Host, plan: &Plan, out: &Path) -> Result<Snapshot> {
    let folder = ScratchFolder::new()?;
    let file = folder.path().join("snapshot");
    let mut guest = Guest::start(host, plan, out)?;
    let booted = guest.wait_for_boot(&mut |_, _| ());
    booted.map_err(|stop| BootFailure(stop.to_string()))?;
    let saved = save(&mut guest, &file);
    let boot_cpu = guest.boot_cpu().context("the guest did not boot")?;
    guest
        .check_health()
        .map_err(|mishap| BootFailure(mishap.text))?;
    let evidence = guest.finish();
    saved?;
    // The copies would not tell of it.
    let is_clean = find_splats(&evidence.log.lines).is_empty() && evidence.warn_counts.is_empty();
    ensure!(is_clean, "the kernel reports trouble in its boot");
    Ok(Snapshot {
        _folder: folder,
        file,
        boot_cpu,
    })
}

fn save(guest: &mut Guest, file: &Path) -> Result<()> {
    let sink = &mut |_, _: &[u8]| ();
    let remove = format!("{}remove_functions", Guest::LET_GO);
    ensure!(
        guest.run("remove the NICs", &["bash", "-c", &remove], sink)? == 0,
        "the NICs cannot be removed"
    );
    ensure!(guest.load_drivers(sink)? == 0, "the drivers did not load");
    guest.run("warm up", &["bash", "-c", WARM_UP], sink)?;
    let deadline = guest.deadline(DEADLINE).instant();
    Ok(guest.command(|vm| vm.save(file, deadline))?)
}
