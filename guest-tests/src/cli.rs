//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{ArgGroup, Args, Parser, Subcommand};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::options::{GuestOptions, HostOptions};
use crate::output::{print, say};
use crate::{bench, exec, pairs, run, scenario, terminal};

pub const FAILED: u8 = 1;
const WRONG_USAGE: u8 = 2;
/// What `git bisect run` takes as "skip".
pub const COULD_NOT_TEST: u8 = 125;

/// Runs stock Linux guests on an emulated Microsoft Azure Network Adapter
#[derive(Parser)]
#[command(name = "manatest", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List the built-in scenarios
    List,
    /// Print a built-in scenario, to read it or to start your own from it
    Show { name: String },
    /// Run scenarios and print their verdicts as KTAP
    #[command(after_help = "Exit status: 0 passed, 1 failed, 125 could not test, 2 wrong usage.")]
    Run(Run),
    /// Run bug scenarios on a version with the bug and on one with its fix, and print a table
    #[command(
        after_help = "Exit status: 0 all pairs hold, 1 one does not, 125 could not test, 2 wrong usage."
    )]
    Pairs {
        /// Built-in scenarios, groups of them, or scenario files
        #[arg(value_name = "NAME_OR_FILE", default_value = "bugs")]
        scenarios: Vec<PathBuf>,
        /// The folder for the logs [default: a new one under the cache's runs/]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        #[command(flatten)]
        host: HostOptions,
    },
    /// Run a command in a guest, and pass on its output and exit status
    #[command(
        after_help = "Exit status: the command's; 1 if the guest dies first; 125 if there is no guest."
    )]
    Exec(Exec),
    /// Open a shell in a guest
    Shell(Setting),
    /// Measure manatest against baselines
    Bench {
        /// Which to run [default: all]
        benchmarks: Vec<bench::Benchmark>,
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        host: HostOptions,
    },
}

#[derive(Args)]
struct Setting {
    /// The folder for the logs [default: a new one under the cache's runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    guest: GuestOptions,
    #[command(flatten)]
    host: HostOptions,
}

#[derive(Args)]
#[command(group = ArgGroup::new("which").required(true))]
struct Run {
    /// Built-in scenarios, groups of them, or scenario files
    #[arg(value_name = "NAME_OR_FILE", group = "which")]
    scenarios: Vec<PathBuf>,
    /// Run every built-in scenario
    #[arg(long, group = "which")]
    all: bool,
    /// Fail on known driver defects too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    setting: Setting,
}

#[derive(Args)]
struct Exec {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    /// How long the command may take
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = scenario::parse_timeout)]
    timeout: Duration,
    #[command(flatten)]
    setting: Setting,
}

pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let status = clean_up_on_signals().and_then(|()| command.run());
    ExitCode::from(status.unwrap_or_else(|error| complain(&error, COULD_NOT_TEST)))
}

fn complain(error: &anyhow::Error, status: u8) -> u8 {
    say(&format!("{error:#}"));
    status
}

impl Command {
    fn run(self) -> Result<u8> {
        match self {
            Self::List => {
                for scenario in scenario::all_built_in()? {
                    print(&format!("{:<32}{}\n", scenario.name, scenario.summary));
                }
                Ok(0)
            }
            Self::Show { name } => Ok(match scenario::built_in_text(&name) {
                Ok(text) => {
                    print(text);
                    0
                }
                Err(error) => complain(&error, WRONG_USAGE),
            }),
            Self::Run(args) => {
                let scenarios = match args.all {
                    true => scenario::all_built_in(),
                    false => scenario::select(&args.scenarios),
                };
                let Setting { out, guest, host } = args.setting;
                match scenarios {
                    Ok(scenarios) => run::run(&host.open()?, &guest, out, args.strict, &scenarios),
                    Err(error) => Ok(complain(&error, WRONG_USAGE)),
                }
            }
            Self::Pairs {
                scenarios,
                out,
                host,
            } => {
                match scenario::select(&scenarios)
                    .and_then(|chosen| pairs::check(&chosen).map(|()| chosen))
                {
                    Ok(scenarios) => pairs::run(&host.open()?, out, &scenarios),
                    Err(error) => Ok(complain(&error, WRONG_USAGE)),
                }
            }
            Self::Exec(args) => {
                let Setting { out, guest, host } = args.setting;
                exec::exec(&host.open()?, &guest, out, args.command, args.timeout)
            }
            Self::Shell(Setting { out, guest, host }) => exec::shell(&host.open()?, &guest, out),
            Self::Bench {
                benchmarks,
                json,
                host,
            } => bench::bench(&host.open()?, &benchmarks, json).map(|()| 0),
        }
    }
}

fn clean_up_on_signals() -> Result<()> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    std::thread::spawn(move || {
        if let Some(signal) = signals.forever().next() {
            terminal::restore();
            manasim_qemu::abandon_everything();
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    });
    Ok(())
}
