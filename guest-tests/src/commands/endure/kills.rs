//! Killing what the device is attached to, while it works.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use manasim::Footprint;
use manasim_qemu::Host;
use manasim_subject::ScratchFolder;

use super::footprints::{Endurance, check_flat};
use crate::guest::{DeviceSetup, Guest, Plan, Time};
use crate::kernel_log::find_splats;
use crate::made::begin_logs;
use crate::options::GuestOptions;
use crate::out_folder::OutFolder;
use crate::output::say;
use crate::runner::cable;
use crate::scenario::{Needs, Peer, PeerKind, TimeChoice};

const SCRIPT: &str = include_str!("kills.sh");
/// The script's functions for what a guest is doing when it dies.
const LAST_ACTS: [&str; 3] = ["go_on", "begin_reset", "begin_probe"];

fn plain_guest(options: &GuestOptions) -> Plan {
    Plan {
        // Devices and guests outlive each other here, and so share no clock.
        time: TimeChoice::Real,
        ..options.plan(&Needs::default(), &manasim::Config::default())
    }
}

fn start(host: &Host, plan: &Plan, out: &Path) -> Result<Guest> {
    let mut guest = Guest::start(host, plan, out)?;
    guest.bring_up().map(|()| guest)
}

/// Fails if the device is gone, or has anything to say against its driver.
fn footprint(control: &Path) -> Result<Footprint> {
    let status = manasim::status(control)?;
    let findings = &status.device.findings;
    ensure!(
        findings.is_empty(),
        "the device finds: {}",
        findings[0].text
    );
    Ok(status.process)
}

/// Calls `round` with each number, and judges the footprints that it returns.
fn rounds(count: u32, out: &Path, mut round: impl FnMut(usize) -> Result<Footprint>) -> Endurance {
    let footprints = (0..count as usize).map(|index| {
        say(&format!("kill {} of {count}", index + 1));
        round(index)
            .with_context(|| format!("kill {}, with its logs in {}", index + 1, out.display()))
    });
    let flat = check_flat(&footprints.collect::<Result<Vec<_>>>()?)?;
    Ok(format!(
        "after each of {count} kills the next guest had its traffic; {flat}"
    ))
}

pub fn of_qemu(
    host: &Host,
    options: &GuestOptions,
    count: u32,
    out: &OutFolder,
) -> Result<Endurance> {
    let (mut plan, scratch) = (plain_guest(options), ScratchFolder::new()?);
    out.reserve_logs()?;
    out.reserve_folders(["guest"])?;
    begin_logs(out)?;
    let setup = DeviceSetup::new(&plan, 0, scratch.path(), out)?;
    plan.running_devices = vec![setup.sockets.clone()];
    let device = setup.start(&Time::Real)?;
    Ok(rounds(count, out, |index| {
        let mut guest = start(host, &plan, &out.join("guest"))?;
        guest.call(SCRIPT, &["flood_own_ports"])?;
        let footprint = footprint(&device.control)?;
        guest.call(SCRIPT, &[LAST_ACTS[index % LAST_ACTS.len()]])?;
        guest.finish();
        manasim::status(&device.control).map(|_| footprint)
    }))
}

pub fn of_peer(
    host: &Host,
    options: &GuestOptions,
    count: u32,
    out: &OutFolder,
) -> Result<Endurance> {
    let (mut plan, scratch) = (plain_guest(options), ScratchFolder::new()?);
    out.reserve_folders(["guest", "peer0", "peer1"])?;
    let peers = [(0, PeerKind::Stream), (1, PeerKind::VhostUser)].map(|(port, kind)| {
        cable(
            &mut plan,
            &Peer {
                kind,
                port: Some(port),
            },
            &scratch.path().join(format!("cable{port}")),
        )
    });
    let mut guest = start(host, &plan, &out.join("guest"))?;
    guest.call(SCRIPT, &["raise_ports"])?;
    let outcome = rounds(count, out, |_| {
        let mut running = Vec::new();
        for (port, plan) in ["0", "1"].into_iter().zip(&peers) {
            let mut peer = start(host, plan, &out.join(format!("peer{port}")))?;
            peer.call(SCRIPT, &["flood_from_peer", port])?;
            guest.call(SCRIPT, &["flood_peer", port])?;
            running.push(peer);
        }
        let footprint = footprint(&guest.controls()[0])?;
        drop(running);
        guest.call(SCRIPT, &["end_floods"]).map(|_| footprint)
    });
    let splats = find_splats(&guest.finish().log.lines);
    Ok(outcome.and_then(|seen| match splats.first() {
        Some(splat) => Err(anyhow::anyhow!("the kernel reports: {}", splat.title)),
        None => Ok(seen),
    }))
}
