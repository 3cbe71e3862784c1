//! The options of `manasim serve`.

use std::os::fd::RawFd;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args};
use log::LevelFilter;
use manasim_device::{Config, PortCount};

use crate::debugger::{Debugger, NO_DEBUGGER};
use crate::serve::{self, Endpoint, ReadyFd, Setup};
use crate::wire::Cabling;
use crate::{clock, config_file, logger};

#[derive(Args)]
#[command(group = ArgGroup::new("endpoint").required(true))]
pub struct Serve {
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
    /// End the capture at this size
    #[arg(long, value_name = "MIB", default_value_t = 1024)]
    pcap_limit: u32,
    /// Write requests, replies, events, faults and findings to this file, as JSON lines
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Add every doorbell, CQE and EQE to the trace
    #[arg(long, requires = "trace")]
    trace_queues: bool,
    /// End the trace at this size
    #[arg(long, value_name = "MIB", default_value_t = 256)]
    trace_limit: u32,
    /// Start anew at each SIGUSR1, with the same client and a new trace
    #[arg(long, hide = true)]
    renewable: bool,
    /// Take rules on the driver's code, and tell this datagram socket when a hold ends
    #[arg(long, hide = true)]
    debugger_path: Option<PathBuf>,
    /// How much to log on standard error: off, error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        clock::join()?;
        logger::install(self.log_level);
        ensure!(
            self.fd.is_none() || self.fd != self.ready_fd,
            "--fd and --ready-fd must be different descriptors"
        );
        let ready = self.ready_fd.map(ReadyFd::inherit).transpose()?;
        let mut config = match &self.config {
            Some(path) => config_file::load_config(path)?,
            None => Config::default(),
        };
        config.ports = self.ports.unwrap_or(config.ports);
        ensure!(
            self.debugger_path.is_some() || !config.has_call_rules(),
            NO_DEBUGGER
        );
        let endpoint = self.fd.map(Endpoint::Inherited);
        let endpoint = endpoint.or(self.socket_path.map(Endpoint::Path));
        let endpoint = endpoint.context("give --socket-path or --fd")?;
        serve::run(Setup {
            config,
            endpoint,
            control_path: self.control_path,
            wires: self.wire,
            pcap: self.pcap,
            pcap_limit: u64::from(self.pcap_limit) << 20,
            trace: self.trace,
            trace_queues: self.trace_queues,
            trace_limit: u64::from(self.trace_limit) << 20,
            ready,
            is_renewable: self.renewable,
            debugger: self.debugger_path.map(Debugger::at).transpose()?,
        })
    }
}
