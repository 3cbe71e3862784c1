//! The `manasim serve` process of a guest.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, bail};
use manasim::{Cabling, WireSpec};
use manasim_qemu::clock::{Keeper, Role, Ticket};
use manasim_qemu::copy_to_log;
use manasim_subject::Process;

use super::plan::{Plan, Sockets};
use super::time::Time;
use crate::evidence::DeviceReport;
use crate::output::write_file;
use crate::role::DEVICE_ROLE;

const START_DEADLINE: Duration = Duration::from_secs(60);
/// The socket, in a guest's scratch folder, on which its first device ends the holds of its rules.
pub(super) const RELEASES: &str = "releases";

/// A device that is yet to be started.
pub struct DeviceSetup {
    pub sockets: Sockets,
    pub command: Command,
    /// Its files in the output folder, but for their extensions.
    files: PathBuf,
}

pub struct Device {
    pub control: PathBuf,
    pub trace: PathBuf,
    pub process: Process,
}

impl DeviceSetup {
    /// Writes its config file.
    pub fn new(plan: &Plan, nic: u8, scratch: &Path, out: &Path) -> Result<Self> {
        let (socket, control) = (
            scratch.join(format!("vfio{nic}")),
            scratch.join(format!("control{nic}")),
        );
        let files = out.join(if nic == 0 {
            "device".into()
        } else {
            format!("device{nic}")
        });
        let config_file = files.with_extension("toml");
        write_file(
            &config_file,
            &manasim::to_config_file(&plan.device.for_device(nic))?,
        )?;

        let mut command = Command::new("/proc/self/exe");
        command.arg0("manatest").args([DEVICE_ROLE, "serve"]);
        command
            .arg("--socket-path")
            .arg(&socket)
            .arg("--control-path")
            .arg(&control);
        command.arg("--config").arg(config_file).arg("--renewable");
        command.arg("--trace").arg(files.with_extension("jsonl"));
        command.args(
            wires(plan, nic, scratch)
                .iter()
                .map(|cabling| format!("--wire={cabling}")),
        );
        if nic == 0 {
            command.arg("--debugger-path").arg(scratch.join(RELEASES));
        }
        command.args(plan.trace_queues.then_some("--trace-queues"));
        if plan.pcap {
            command.arg("--pcap").arg(files.with_extension("pcapng"));
        }
        Ok(Self {
            sockets: Sockets {
                vfio: socket,
                control,
            },
            command,
            files,
        })
    }

    /// Returns once its sockets listen.
    pub fn start(mut self, time: &Time) -> Result<Device> {
        let log_path = self.files.with_extension("log");
        let log = File::create(&log_path)?;
        let (mut ready, devices_end) = UnixStream::pair()?;
        self.command
            .arg(format!("--ready-fd={}", devices_end.as_raw_fd()));
        self.command.stdout(Stdio::null()).stderr(Stdio::piped());
        let invite = |keeper: &Keeper| keeper.invite(&mut self.command);
        let ticket = time.keeper().map(invite).transpose()?;
        let inherited = ticket.iter().flat_map(Ticket::descriptors);
        let inherited: Vec<_> = inherited.chain([devices_end.as_fd()]).collect();
        let mut process = Process::spawn(&mut self.command, &inherited)?;
        drop(devices_end);
        let messages = process.take_stderr()?;
        let logger = std::thread::spawn(move || copy_to_log(messages, log));
        ready.set_read_timeout(Some(START_DEADLINE))?;
        if ready.read_exact(&mut [0]).is_err() {
            let status = process.wait(Duration::from_secs(5))?;
            let _ = logger.join();
            let text = fs::read_to_string(log_path).unwrap_or_default();
            bail!("the device did not start ({status}): {}", text.trim());
        }
        if let Some(keeper) = time.keeper() {
            keeper.admit(process.pid(), Role::Device, ticket.as_ref())?;
        }
        Ok(Device {
            control: self.sockets.control,
            trace: self.files.with_extension("jsonl"),
            process,
        })
    }
}

impl Device {
    /// Makes it as it was at its start, but for its client.
    pub fn renew(&self) -> Result<()> {
        nix::sys::signal::kill(self.process.pid(), manasim::RENEW_SIGNAL)?;
        manasim::status(&self.control).map(drop)
    }

    pub fn report(&self) -> DeviceReport {
        match manasim::status(&self.control) {
            Ok(status) => DeviceReport::Status(status.device.into()),
            Err(error) => {
                let trace = File::open(&self.trace).into_iter();
                let lines = trace
                    .flat_map(|file| BufReader::new(file).lines())
                    .map_while(Result::ok);
                let records =
                    lines.flat_map(|line| serde_json::from_str::<serde_json::Value>(&line));
                let findings = records.filter(|record| record["type"] == "finding");
                DeviceReport::Silent {
                    why: error.root_cause().to_string(),
                    findings: findings.flat_map(serde_json::from_value).collect(),
                }
            }
        }
    }
}

/// The first NIC has the plan's wires, and its switch is joined to the others'.
fn wires(plan: &Plan, nic: u8, scratch: &Path) -> Vec<Cabling> {
    let uplink = |end: fn(PathBuf) -> WireSpec, nic| Cabling {
        port: None,
        wire: end(scratch.join(format!("uplink{nic}"))),
    };
    if nic > 0 {
        return vec![uplink(WireSpec::Connect, nic)];
    }
    let uplinks = (1..plan.nics).map(|nic| uplink(WireSpec::Listen, nic));
    plan.wires.iter().cloned().chain(uplinks).collect()
}
