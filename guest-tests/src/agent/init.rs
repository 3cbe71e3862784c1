//! The agent's life, from the boot to serving the host.

use std::io::Write;
use std::process::{self, ExitCode};
use std::time::SystemTime;

use anyhow::{Result, bail, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::wait;
use nix::unistd::{ForkResult, fork};

use super::port::Port;
use super::{control, cpus, debrief, diagnose, disks, furnish, job, root};
use crate::channel::{AGENT_PORT, FromGuest, Sender, ToGuest, control_port, receive};
use crate::evidence::LeakScan;
use crate::terminal;

/// Returns only on a failure, which the kernel then turns into a panic.
pub fn main() -> ExitCode {
    if let Err(error) = init() {
        eprintln!("manatest's agent has failed: {error:#}");
    }
    ExitCode::FAILURE
}

fn init() -> Result<()> {
    ensure!(process::id() == 1, "it is meant to be a guest's init");
    root::mount_kernel_file_systems()?;
    let restored = disks::restore_any_image();
    let mut port = Port::open(AGENT_PORT)?;
    let host = Sender::new(port.clone());
    if let Err(error) = restored {
        host.send(&FromGuest::NotRestored(format!("{error:#}")))?;
    }
    host.send(&FromGuest::Booted)?;
    let ToGuest::SetUp(setup) = receive(&mut port)? else {
        bail!("the host did not begin with the setup");
    };
    let proxy = |nic| control::Proxy::new(nic, Port::open(&control_port(nic))?);
    let ready = root::enter(&setup)
        .and_then(|()| {
            if setup.late_cpus {
                cpus::start_all()
            } else {
                Ok(())
            }
        })
        .and_then(|()| (0..setup.nics).map(proxy).collect());
    let outcome = ready
        .as_ref()
        .map(drop)
        .map_err(|error| format!("{error:#}"));
    host.send(&FromGuest::Ready(outcome))?;
    let proxies: Vec<_> = ready?;

    // Init has to reap every orphan, which would steal the jobs' statuses.
    // SAFETY: this process has only one thread.
    match unsafe { fork() }? {
        ForkResult::Parent { child } => {
            while wait()?.pid() != Some(child) {}
            bail!("it has been killed")
        }
        ForkResult::Child => {
            for proxy in proxies {
                std::thread::spawn(move || proxy.serve());
            }
            serve(port, &host)
        }
    }
}

fn serve(mut port: Port, host: &Sender) -> Result<()> {
    let (mut input, mut group) = (None, None);
    let (mut boot, mut share) = (SystemTime::now(), None);
    loop {
        match (receive(&mut port)?, &mut input) {
            (
                ToGuest::Furnish {
                    furnishing,
                    unix_time,
                    is_restored,
                },
                _,
            ) => {
                let outcome = furnish::furnish(&furnishing, unix_time, is_restored);
                (boot, share) = (SystemTime::now(), furnishing.share);
                host.send(&FromGuest::Ready(
                    outcome.map_err(|error| format!("{error:#}")),
                ))?;
            }
            (ToGuest::Run(job), _) => (input, group) = job::start(job, host, share.as_deref())?,
            (ToGuest::Input(bytes), _) if bytes.is_empty() => input = None,
            // A job need not read its input.
            (ToGuest::Input(bytes), Some(file)) => drop(file.write_all(&bytes)),
            (ToGuest::Resize(window), Some(terminal)) => terminal::resize(terminal, window),
            (ToGuest::Kill, _) => drop(group.map(|group| killpg(group, Signal::SIGKILL))),
            (ToGuest::Diagnose { job }, _) => {
                let host = host.clone();
                std::thread::spawn(move || diagnose::diagnose(job, boot, &host));
            }
            (
                ToGuest::Debrief {
                    job,
                    scan,
                    coverage,
                },
                _,
            ) => {
                let scanned = if scan {
                    debrief::scan_for_leaks()
                } else {
                    LeakScan::Absent
                };
                if coverage {
                    debrief::send_counters(host)?;
                }
                host.send(&FromGuest::Debriefed(scanned))?;
                job::finish(job, 0, host)?;
            }
            _ => {}
        }
    }
}
