//! The `manasim serve` process of a guest.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use manasim::{Cabling, WireSpec};
use manasim_qemu::{Process, copy_to_log};

use super::Plan;
use crate::DEVICE_ROLE;
use crate::output::write_file;

const START_DEADLINE: Duration = Duration::from_secs(60);
const READY: &str = "INFO  serving ";

#[derive(Clone)]
pub struct Sockets {
    pub vfio: PathBuf,
    pub control: PathBuf,
}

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
        command.arg("--config").arg(config_file);
        command.arg("--trace").arg(files.with_extension("jsonl"));
        command.args(
            wires(plan, nic, scratch)
                .iter()
                .map(|cabling| format!("--wire={cabling}")),
        );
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

    /// Returns once its sockets listen. `on_exit` is called when it is gone.
    pub fn start(self, on_exit: impl FnOnce() + Send + 'static) -> Result<Device> {
        let Self {
            sockets: Sockets { control, .. },
            mut command,
            files,
            ..
        } = self;
        let mut log = File::create(files.with_extension("log"))?;
        let mut process =
            Process::spawn(command.stdout(Stdio::null()).stderr(Stdio::piped()), &[])?;

        let mut lines = BufReader::new(process.take_stderr()?);
        let (sender, started) = mpsc::channel();
        std::thread::spawn(move || {
            let mut text = String::new();
            while !text.contains(READY) && lines.read_line(&mut text).is_ok_and(|count| count > 0) {
            }
            let _ = log.write_all(text.as_bytes());
            let _ = sender.send(text);
            copy_to_log(lines, log);
            on_exit();
        });
        let text = started
            .recv_timeout(START_DEADLINE)
            .context("the device did not start")?;
        ensure!(
            text.contains(READY),
            "the device did not start: {}",
            text.trim()
        );
        Ok(Device {
            control,
            trace: files.with_extension("jsonl"),
            process,
        })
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
