//! The agent's life, from the boot to serving the host.

use std::fmt::Display;
use std::fs::File;
use std::io::{BufReader, Write};
use std::process::{self, ExitCode};
use std::time::SystemTime;

use anyhow::{Result, bail, ensure};
use nix::sys::wait::wait;
use nix::unistd::{ForkResult, fork};

use super::actions::{Threads, bound_functions};
use super::port::Port;
use super::{
    calls, control, cpus, debrief, deputy, diagnose, disks, furnish, job, leftovers, pools,
    programs, replace, root, workers,
};
use crate::channel::{AGENT_PORT, FromGuest, Furnishing, Sender, ToGuest, control_port, receive};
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
    calls::WANTED.get_or_init(|| setup.symbols.iter().cloned().collect());
    super::modprobe::DRIVERS.get_or_init(|| setup.drivers.clone());
    let proxy = |nic| control::Proxy::new(nic, Port::open(&control_port(nic))?);
    let set_up = || {
        let changes = root::enter(&setup)?;
        setup.late_cpus.then(cpus::start_all).transpose()?;
        anyhow::Ok((
            changes,
            (0..setup.nics).map(proxy).collect::<Result<Vec<_>>>()?,
        ))
    };
    let outcome = set_up();
    host.send(&ready(outcome.as_ref().map(drop)))?;
    let (changes, proxies) = outcome?;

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
            deputy::start()?;
            serve(port, &host, &changes)
        }
    }
}

fn ready(outcome: Result<(), impl Display>) -> FromGuest {
    FromGuest::Ready(outcome.map_err(|error| format!("{error:#}")))
}

/// The agent goes on serving meanwhile, so that the host can ask why the answer does not come.
fn answer_later(
    job: u32,
    host: &Sender,
    threads: &Threads,
    answer: impl FnOnce() -> FromGuest + Send + 'static,
) -> Result<()> {
    let host = host.clone();
    threads.answer(move || {
        host.send(&answer())?;
        job::exit(job, 0).map(FromGuest::Exited)
    })
}

fn serve(port: Port, host: &Sender, changes: &File) -> Result<()> {
    let mut port = BufReader::new(port);
    let (mut input, threads) = (None, Threads::new(host));
    let (mut boot, mut furnished) = (SystemTime::now(), Furnishing::default());
    loop {
        match (receive(&mut port)?, &mut input) {
            (
                ToGuest::Furnish {
                    furnishing,
                    unix_time,
                    rescans,
                },
                _,
            ) => {
                let outcome = furnish::furnish(&furnishing, unix_time, rescans);
                (boot, furnished) = (SystemTime::now(), furnishing);
                host.send(&ready(outcome))?;
            }
            (ToGuest::ModulePart { name, bytes }, _) => replace::receive(&name, &bytes)?,
            (ToGuest::Tidy, _) => host.send(&ready(leftovers::tidy()))?,
            (ToGuest::Map, _) => host.send(&FromGuest::Map(calls::map()))?,
            (ToGuest::Survey, _) => host.send(&FromGuest::State(leftovers::survey(changes)))?,
            (ToGuest::Run(job), _) => {
                let (number, group);
                (number, (input, group)) = (job.number, job::start(job, host, &furnished)?);
                group.inspect(|&group| programs::note(number, group));
            }
            (ToGuest::Act { job, action }, _) => threads.act(job, action, &furnished)?,
            (ToGuest::End { job }, _) => job::finish(job, 0, host)?,
            (ToGuest::Input(bytes), _) if bytes.is_empty() => input = None,
            // A job need not read its input.
            (ToGuest::Input(bytes), Some(file)) => drop(file.write_all(&bytes)),
            (ToGuest::Resize(window), Some(terminal)) => terminal::resize(terminal, window),
            (ToGuest::Kill { job }, _) => programs::kill_jobs_from(job),
            (ToGuest::Diagnose { job }, _) => {
                let host = host.clone();
                std::thread::spawn(move || diagnose::diagnose(job, boot, &host));
            }
            (ToGuest::AwaitWorkers { job }, _) => answer_later(job, host, &threads, move || {
                workers::wait_until_idle();
                let bound = bound_functions().len();
                FromGuest::WorkersIdle { job, bound }
            })?,
            (ToGuest::AwaitPools { job }, _) => answer_later(job, host, &threads, || {
                FromGuest::PoolsSeen(pools::report_stalled().map_err(|why| format!("{why:#}")))
            })?,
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
