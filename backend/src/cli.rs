//! The command line.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::os::fd::RawFd;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args, CommandFactory, Parser, Subcommand};
use log::LevelFilter;
use manasim_attach as attach;
use manasim_device::{Config, PortCount};

use crate::ctl::Ctl;
use crate::manual::Manual;
use crate::serve::{self, Endpoint, ReadyFd, Setup};
use crate::wire::Cabling;
use crate::{config_file, logger};

/// An emulated Microsoft Azure Network Adapter (MANA) for QEMU
#[derive(Parser)]
#[command(name = "manasim", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the device over vfio-user until SIGTERM or SIGINT
    Serve(Serve),
    /// Print the QEMU options that attach the device
    QemuArgs(QemuArgs),
    /// Inspect or disturb a running device
    Ctl(Ctl),
    #[command(flatten)]
    Manual(Manual),
}

#[derive(Args)]
#[command(group = ArgGroup::new("endpoint").required(true))]
struct Serve {
    /// Listen for QEMU on this Unix socket
    #[arg(long, value_name = "PATH", group = "endpoint")]
    socket_path: Option<PathBuf>,
    /// Use this inherited Unix socket, listening or connected
    #[arg(long, value_name = "N", group = "endpoint", value_parser = clap::value_parser!(RawFd).range(0..))]
    fd: Option<RawFd>,
    /// Listen for `manasim ctl` on this Unix socket
    #[arg(long, value_name = "PATH")]
    control_path: Option<PathBuf>,
    /// Write a newline to this inherited descriptor and close it, once all sockets listen
    #[arg(long, value_name = "FD", value_parser = clap::value_parser!(RawFd).range(0..))]
    ready_fd: Option<RawFd>,
    /// Read the device's settings from this TOML file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The number of Ethernet ports [default: the config file's, or 2]
    #[arg(long, value_name = "N")]
    ports: Option<PortCount>,
    /// Cable a port to a wire instead of the switch, or add a wire to the switch.
    /// WIRE is tap:NAME, listen:PATH, connect:PATH or vhost-user:PATH
    #[arg(long, value_name = "PORT|switch=WIRE")]
    wire: Vec<Cabling>,
    /// Write what the ports send and receive to this pcapng file
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
    /// Write requests, replies, events, faults and findings to this file, as JSON lines
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// End the trace at this size
    #[arg(long, value_name = "MIB", default_value_t = 256)]
    trace_limit: u32,
    /// How much to log on standard error: off, error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

#[derive(Args)]
struct QemuArgs {
    /// The socket that `manasim serve` listens on
    #[arg(long, value_name = "PATH")]
    socket_path: PathBuf,
    /// The size of the guest's RAM, which must agree with QEMU's -m
    #[arg(long, value_name = "SIZE", default_value = "2G")]
    memory: attach::MemorySize,
    /// Leave out the RAM options, for a guest whose RAM is shared already
    #[arg(long, conflicts_with = "memory")]
    no_memory: bool,
    /// Tells apart several devices of one guest
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u8).range(..255))]
    index: u8,
    /// Quote the options for pasting or `eval`, as is done on a terminal.
    /// Otherwise they suit an unquoted $(manasim qemu-args ...)
    #[arg(long)]
    quote: bool,
}

/// Runs `manasim` with these arguments, the first of which is its name.
pub fn main(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    let outcome = match Cli::parse_from(args).command {
        Command::Serve(args) => args.run(),
        Command::QemuArgs(args) => args.run(),
        Command::Ctl(args) => args.run(),
        Command::Manual(manual) => manual.run(Cli::command()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "manasim: {error:#}");
            ExitCode::FAILURE
        }
    }
}

impl Serve {
    fn run(self) -> Result<()> {
        logger::install(self.log_level);
        ensure!(
            self.fd.is_none() || self.fd != self.ready_fd,
            "--fd and --ready-fd must be different descriptors"
        );
        let ready = self.ready_fd.map(ReadyFd::inherit).transpose()?;
        let mut config = match &self.config {
            Some(path) => config_file::load(path)?,
            None => Config::default(),
        };
        config.ports = self.ports.unwrap_or(config.ports);
        let endpoint = self.fd.map(Endpoint::Inherited);
        let endpoint = endpoint.or(self.socket_path.map(Endpoint::Path));
        let endpoint = endpoint.context("give --socket-path or --fd")?;
        serve::run(Setup {
            config,
            endpoint,
            control_path: self.control_path,
            wires: self.wire,
            pcap: self.pcap,
            trace: self.trace,
            trace_limit: u64::from(self.trace_limit) << 20,
            ready,
        })
    }
}

impl QemuArgs {
    fn run(self) -> Result<()> {
        let mut args = Vec::new();
        if !self.no_memory {
            args.extend(attach::shared_memory(&self.memory));
        }
        args.extend(attach::device(
            self.index,
            &std::path::absolute(self.socket_path)?,
        )?);
        if self.quote || io::stdout().is_terminal() {
            return print(&attach::shell_words(&args));
        }
        print(&args.join(" "))
    }
}

pub fn print(text: &str) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        // The reader, `grep -q` perhaps, has seen enough.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}
