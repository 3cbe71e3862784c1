//! The agent's life, from the boot to serving the host.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::{self, ExitCode};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::wait;
use nix::unistd::{ForkResult, fork};

use super::{control, cpus, debrief, diagnose, job, root};
use crate::channel::{AGENT_PORT, FromGuest, Sender, Setup, ToGuest, control_port, receive};
use crate::evidence::LeakScan;
use crate::terminal;

const PORT_DEADLINE: Duration = Duration::from_secs(60);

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
    let mut port = open_port(AGENT_PORT)?;
    let host = Sender::new(port.try_clone()?);
    host.send(&FromGuest::Booted)?;
    let ToGuest::SetUp(setup) = receive(&mut port)? else {
        bail!("the host did not begin with the setup");
    };
    let proxy = |nic| control::Proxy::new(nic, open_port(&control_port(nic))?);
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
            serve(port, &host, &setup)
        }
    }
}

fn serve(mut port: File, host: &Sender, setup: &Setup) -> Result<()> {
    let (mut input, mut group) = (None, None);
    let boot = SystemTime::now();
    loop {
        match (receive(&mut port)?, &mut input) {
            (ToGuest::Run(job), _) => (input, group) = job::start(job, host, setup)?,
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

/// The kernel adds and names ports in the background. Its uevents could have
/// come before init started, so this looks until the port is there.
fn open_port(name: &str) -> Result<File> {
    let deadline = Instant::now() + PORT_DEADLINE;
    loop {
        let ports = fs::read_dir("/sys/class/virtio-ports");
        for port in ports.context("the kernel needs CONFIG_VIRTIO_CONSOLE=y")? {
            let port = port?;
            if fs::read_to_string(port.path().join("name")).is_ok_and(|found| found.trim() == name)
            {
                let device = Path::new("/dev").join(port.file_name());
                return Ok(File::options().read(true).write(true).open(device)?);
            }
        }
        ensure!(
            Instant::now() < deadline,
            "no port {name}; the kernel needs CONFIG_VIRTIO_PCI=y"
        );
        std::thread::sleep(Duration::from_millis(5));
    }
}
