//! The program: its commands, and its exit status.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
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
    /// Inspect a running device, or inject events and faults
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
            let _ = io::stderr().write_all(complaint(&error).as_bytes());
            ExitCode::FAILURE
        }
    }
}

fn complaint(error: &anyhow::Error) -> String {
    format!("manasim: {error:#}\n")
}

/// Runs `manasim ctl` for another process, whose environment has `control_path`. Returns the exit
/// status, and the text for standard output if that is 0, or else for standard error.
pub fn run_ctl(args: Vec<OsString>, control_path: Option<PathBuf>) -> (u8, String) {
    let answer = match Cli::try_parse_from(args).map(|cli| cli.command) {
        Ok(Command::Ctl(mut ctl)) => {
            ctl.control_path = ctl.control_path.or(control_path);
            ctl.answer()
        }
        Ok(_) => Err(anyhow::anyhow!("only ctl can be run for another process")),
        Err(error) => return (error.exit_code() as u8, error.render().to_string()),
    };
    match answer {
        Ok(lines) => (0, lines.into_iter().map(|line| line + "\n").collect()),
        Err(error) => (1, complaint(&error)),
    }
}
