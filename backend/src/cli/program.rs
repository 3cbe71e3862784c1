//! The program: its commands, and its exit status.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use super::qemu_args::QemuArgs;
use super::serve::Serve;
use crate::ctl::Ctl;
use crate::manual::Manual;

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
