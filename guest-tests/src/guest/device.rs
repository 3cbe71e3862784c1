//! The `manasim serve` process of a guest.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use manasim_qemu::Process;

use crate::DEVICE_ROLE;

const START_DEADLINE: Duration = Duration::from_secs(60);

pub struct Device {
    pub socket: PathBuf,
    pub control: PathBuf,
    pub process: Process,
}

impl Device {
    /// Returns once its sockets listen. `on_exit` is called when it is gone.
    pub fn start(
        config: &manasim::Config,
        scratch: &Path,
        out: &Path,
        on_exit: impl FnOnce() + Send + 'static,
    ) -> Result<Self> {
        let (socket, control) = (scratch.join("vfio"), scratch.join("control"));
        let config_file = out.join("device.toml");
        fs::write(&config_file, manasim::to_config_file(config)?)?;
        let mut log = File::create(out.join("device.log"))?;

        let mut command = Command::new("/proc/self/exe");
        command.arg0("manatest").args([DEVICE_ROLE, "serve"]);
        command
            .arg("--socket-path")
            .arg(&socket)
            .arg("--control-path")
            .arg(&control);
        command.arg("--config").arg(config_file);
        let mut process =
            Process::spawn(command.stdout(Stdio::null()).stderr(Stdio::piped()), &[])?;

        let mut lines = BufReader::new(process.take_stderr()?);
        let (sender, first_line) = mpsc::channel();
        std::thread::spawn(move || {
            let mut line = String::new();
            let _ = lines
                .read_line(&mut line)
                .and_then(|_| log.write_all(line.as_bytes()));
            let _ = sender.send(line);
            // A full disk must not look like the device's end.
            let _ =
                io::copy(&mut lines, &mut log).or_else(|_| io::copy(&mut lines, &mut io::sink()));
            on_exit();
        });
        let line = first_line
            .recv_timeout(START_DEADLINE)
            .context("the device did not start")?;
        ensure!(
            line.contains(" serving "),
            "the device did not start: {}",
            line.trim()
        );
        Ok(Self {
            socket,
            control,
            process,
        })
    }
}
