//! The commands and their arguments.

use std::ffi::OsString;
use std::num::{NonZeroU16, NonZeroUsize};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{ArgGroup, Args, CommandFactory, Parser, Subcommand, ValueEnum};
use manasim_qemu::Host;
use manasim_subject::{Depot, Project, Sources, Suite, Version};

use super::{cache, doctor, judge, list, schema, sites, source};
use crate::commands::{self, bench, check, compare, endure, exec, explore, pairs, sweep};
use crate::judge::{Baseline, Policy};
use crate::options::{DriverOptions, GuestOptions, HostOptions, Pace};
use crate::out_folder::OutFolder;
use crate::output::{print, printable, say};
use crate::pool::Shard;
use crate::results::Results;
use crate::runner::{Runner, Schedule};
use crate::verdict::{COULD_NOT_TEST, WRONG_USAGE, WrongUsage};
use crate::{interrupt, patch, report, results, runner, scenario};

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
    List {
        /// Print the open defects with their causes, as a table in Markdown
        #[arg(long)]
        defects: bool,
    },
    /// Print the JSON Schema of a file, for editors and programs
    Schema { format: schema::Format },
    /// Print a built-in scenario or workload, to read it or to start your own from it
    Show { name: String },
    /// Run scenarios and print their verdicts as KTAP
    #[command(after_help = "Exit status: 0 passed, 1 failed, 125 could not test, 2 wrong usage.")]
    Run(Run),
    /// Say what a patch breaks and fixes, and which of its lines ran
    #[command(
        after_help = "Exit status: 0 nothing new, 1 something new, 125 no answer, 2 wrong usage."
    )]
    Check {
        #[command(flatten)]
        choices: check::Choices,
        #[command(flatten)]
        setting: Setting,
    },
    /// Compare the output folders of two earlier runs or sweeps
    #[command(
        after_help = "Exit status: 0 nothing new, 1 something new, 125 no answer, 2 wrong usage."
    )]
    Compare {
        #[arg(value_name = "BEFORE_DIR")]
        before: PathBuf,
        #[arg(value_name = "AFTER_DIR")]
        after: PathBuf,
        /// A folder for check.html and the other result files
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        #[command(flatten)]
        output: report::Output,
    },
    /// Run a workload again and again, with a fault at each of its requests in turn
    #[command(
        after_help = "Exit status: 0 nothing found, 1 something found, 125 could not test, 2 wrong usage."
    )]
    Sweep(Sweep),
    /// Fuzz the drivers with generated scenarios, guided by coverage
    #[command(
        after_help = "Exit status: 0 nothing found, 1 something found, 125 could not test, 2 wrong usage."
    )]
    Explore {
        #[command(flatten)]
        choices: explore::Choices,
        #[command(flatten)]
        excuses: Excuses,
        #[command(flatten)]
        setting: Setting,
    },
    /// Run a scenario, and print a report of its bug for the maintainers; nothing is sent
    #[command(
        after_help = "Exit status: 0 a report is printed, 1 the scenario passes, 125 could not test, 2 wrong usage."
    )]
    Report {
        #[arg(value_name = "NAME_OR_FILE")]
        scenario: PathBuf,
        #[command(flatten)]
        setting: Setting,
    },
    /// Judge earlier runs again from their evidence, with no guest
    #[command(after_help = "Exit status: 0 passed, 1 failed, 125 could not test, 2 wrong usage.")]
    Judge {
        /// Output folders, or the folders of single scenarios in them
        #[arg(value_name = "DIR", required = true)]
        folders: Vec<PathBuf>,
        #[command(flatten)]
        excuses: Excuses,
    },
    /// Make one result of the output folders of several shards, runs or explorations
    Merge {
        #[arg(value_name = "DIR", required = true)]
        folders: Vec<PathBuf>,
        /// The folder for the merged files
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        #[command(flatten, next_help_heading = "For the shards of a check")]
        output: report::Output,
    },
    /// Print a baseline of all that failed in these output folders
    Baseline {
        #[arg(value_name = "DIR", required = true)]
        folders: Vec<PathBuf>,
    },
    /// Write Debian's source of the drivers into a new folder, to make a patch against
    Source {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        /// linux, dpdk or rdma-core
        #[arg(long, value_name = "NAME", default_value = "linux")]
        project: Project,
        /// A Debian kernel, such as 7.3 or 6.12.107 [default: Debian's newest]
        #[arg(long, value_name = "VERSION")]
        kernel: Option<Version>,
        #[command(flatten)]
        host: HostOptions,
    },
    /// List the calls of the two drivers that a rule can fail
    Sites {
        /// List the functions that a rule can wait for instead
        #[arg(long)]
        entries: bool,
        #[command(flatten)]
        setting: Setting,
    },
    /// Print config fragments for building a kernel
    Config {
        #[arg(required = true)]
        fragments: Vec<Fragment>,
    },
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
        /// How many guests run at once [default: one for each core, if the memory allows]
        #[arg(long, short, value_name = "N")]
        jobs: Option<NonZeroUsize>,
        #[command(flatten)]
        pace: Pace,
        #[command(flatten)]
        drivers: DriverOptions,
        #[command(flatten)]
        host: HostOptions,
    },
    /// Run a command in a guest, and pass on its output and exit status
    #[command(
        after_help = "Exit status: the command's; 1 if the guest dies first; 125 if there is no guest."
    )]
    Exec(Exec),
    /// Open a shell in a guest
    Shell {
        /// A scenario to run first, up to the step that fails
        #[arg(value_name = "NAME_OR_FILE")]
        scenario: Option<PathBuf>,
        #[command(flatten)]
        setting: Setting,
    },
    /// Say what this host has, what will be fetched, and where it is cached
    Doctor(HostOptions),
    /// List or clean the cache
    Cache {
        #[command(subcommand)]
        command: cache::CacheCommand,
        /// The cache's folder [default: ~/.cache/manatest]
        #[arg(long, value_name = "DIR", env = "MANATEST_CACHE", global = true)]
        cache: Option<PathBuf>,
    },
    /// Stress-test the emulated device
    #[command(after_help = "Exit status: 0 passed, 1 failed, 125 could not test, 2 wrong usage.")]
    Endure {
        #[command(flatten)]
        choices: endure::Choices,
        #[command(flatten)]
        setting: Setting,
    },
    /// Measure manatest against baselines
    Bench {
        /// Which to run [default: all but points, explore, check and run-all]
        benchmarks: Vec<bench::Benchmark>,
        /// Another build of manatest, as the baseline of points, explore, check and run-all [default: a boot]
        #[arg(long, value_name = "PROGRAM")]
        against: Option<PathBuf>,
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        drivers: DriverOptions,
        #[command(flatten)]
        host: HostOptions,
    },
    /// Measure what each built-in scenario runs and costs, and print the file by which check chooses them
    #[command(hide = true)]
    Reach(Setting),
    #[command(flatten)]
    Manual(manasim::Manual),
}

#[derive(Clone, Copy, ValueEnum)]
enum Fragment {
    /// On top of tinyconfig: all that the scenarios need
    Minimal,
    /// On top of that: KASAN, lockdep, kmemleak, line numbers and gcov
    Debug,
    /// On top of minimal: the machine of an arm64 guest
    Arm64,
}

impl Fragment {
    fn text(self) -> &'static str {
        match self {
            Self::Minimal => include_str!("../../kernel/minimal.config"),
            Self::Debug => include_str!("../../kernel/debug.config"),
            Self::Arm64 => include_str!("../../kernel/arm64.config"),
        }
    }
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

impl Setting {
    fn open(self) -> Result<(Host, GuestOptions, Option<PathBuf>)> {
        review(&self.guest.drivers)?;
        let (host, mut guest) = (self.host.open()?, self.guest);
        if guest.gdb && !guest.dry_run {
            guest.prefer_lines(&host, &Default::default());
        }
        Ok((host, guest, self.out))
    }
}

fn review(drivers: &DriverOptions) -> Result<()> {
    let remarks = patch::review(&drivers.patch).map_err(WrongUsage)?;
    remarks.iter().for_each(|remark| say(&printable(remark)));
    Ok(())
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
    /// How many scenarios run at once [default: one for each core, if the memory allows]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Run each N times, and count those whose verdicts differ
    #[arg(long, value_name = "N")]
    repeat: Option<NonZeroU16>,
    #[command(flatten)]
    judging: Judging,
    #[command(flatten)]
    setting: Setting,
}

fn workloads() -> String {
    let names = String::from_iter(
        scenario::WORKLOADS
            .iter()
            .map(|(name, _)| format!("{name}, ")),
    );
    names + "or a scenario"
}

#[derive(Args)]
struct Sweep {
    #[arg(help = workloads())]
    workload: PathBuf,
    #[command(flatten)]
    choices: sweep::Choices,
    #[command(flatten)]
    judging: Judging,
    #[command(flatten)]
    setting: Setting,
}

#[derive(Args)]
struct Excuses {
    /// Fail on known driver defects too
    #[arg(long)]
    strict: bool,
    /// Do not fail on what this file lists; `manatest baseline` writes one
    #[arg(long, value_name = "FILE", value_parser = Baseline::load)]
    baseline: Option<Baseline>,
}

impl Excuses {
    fn policy(&self) -> Result<Policy> {
        Ok(Policy {
            baseline: self.baseline.clone().unwrap_or_default(),
            strict: self.strict,
            ..Policy::new()?
        })
    }
}

#[derive(Args)]
struct Judging {
    /// Do the Ith of N parts, from 1
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    #[command(flatten)]
    excuses: Excuses,
    /// Write which blocks, functions and lines of the two drivers have run
    #[arg(long)]
    coverage: bool,
}

impl Judging {
    fn runner<'a>(&self, host: &'a Host, options: &'a GuestOptions) -> Result<Runner<'a>> {
        Ok(Runner {
            policy: self.excuses.policy()?,
            ..Runner::new(host, options)?
        })
    }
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
    let args = Vec::from_iter(std::env::args_os());
    let (why, status) = match Cli::try_parse_from(&args) {
        Ok(cli) => match interrupt::clean_up_on_signals().and_then(|()| cli.command.run()) {
            Ok(status) => return ExitCode::from(status),
            Err(error) => (format!("{error:#}"), complain(error)),
        },
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => {
            let _ = error.print();
            (error.to_string(), WRONG_USAGE)
        }
    };
    ExitCode::from(match args.get(1).and_then(|command| command.to_str()) {
        Some("check" | "compare") => report::publish_refusal(&args, &why, status),
        _ => status,
    })
}

fn complain(error: anyhow::Error) -> u8 {
    // A compiler's message quotes the patch.
    let text = format!("{error:#}");
    say(&Vec::from_iter(text.lines().map(printable)).join("\n"));
    if error.is::<WrongUsage>() {
        WRONG_USAGE
    } else {
        COULD_NOT_TEST
    }
}

impl Run {
    fn run(self) -> Result<u8> {
        let scenarios = if self.all {
            scenario::all_built_in()
        } else {
            scenario::select(&self.scenarios)
        };
        let scenarios = scenarios.map_err(WrongUsage)?;
        let (host, guest, out) = self.setting.open()?;
        let mut runner = self.judging.runner(&host, &guest)?;
        scenarios
            .iter()
            .try_for_each(|scenario| runner.vet(scenario))?;
        let out = OutFolder::chosen_or_new(&host, out)?;
        let schedule = Schedule {
            jobs: self.jobs,
            repeat: self.repeat,
            shard: self.judging.shard,
        };
        out.spare(scenarios.iter().map(|scenario| &scenario.argument));
        if guest.dry_run {
            out.reserve_logs()?;
        } else {
            schedule.clear(&scenarios, &out)?;
        }
        runner.prepare(&scenarios, self.judging.coverage)?;
        if guest.dry_run {
            return scenarios
                .iter()
                .try_for_each(|scenario| runner.dry_run(scenario, &out))
                .map(|()| 0);
        }
        runner::run(&runner, &scenarios, &schedule, &out)
    }
}

impl Command {
    fn run(self) -> Result<u8> {
        match self {
            Self::List { defects } => {
                print(&if defects {
                    list::defects()
                } else {
                    list::scenarios()
                }?);
                Ok(0)
            }
            Self::Schema { format } => {
                print(&format.schema());
                Ok(0)
            }
            Self::Report { scenario, setting } => {
                let scenario = scenario::select_one(&scenario).map_err(WrongUsage)?;
                let (host, mut guest, out) = setting.open()?;
                if guest.dry_run {
                    return Err(WrongUsage(anyhow::anyhow!("report has no dry run")).into());
                }
                guest.prefer_lines(&host, &scenario.content.guest);
                let mut runner = Runner::new(&host, &guest)?;
                runner.policy.strict = true;
                runner.vet(&scenario)?;
                commands::report::report(runner, &scenario, &OutFolder::chosen_or_new(&host, out)?)
            }
            Self::Show { name } => {
                print(scenario::built_in_text(&name).map_err(WrongUsage)?);
                Ok(0)
            }
            Self::Run(args) => args.run(),
            Self::Check { choices, setting } => {
                let (host, guest, out) = setting.open()?;
                check::check(&host, guest, &choices, out)
            }
            Self::Compare {
                before,
                after,
                out,
                output,
            } => compare::compare([&before, &after], &output, out),
            Self::Sweep(args) => {
                let workload = scenario::select_workload(&args.workload).map_err(WrongUsage)?;
                let (host, guest, out) = args.setting.open()?;
                let runner = args.judging.runner(&host, &guest)?;
                runner.vet(&workload)?;
                let Judging {
                    coverage, shard, ..
                } = args.judging;
                sweep::sweep(runner, workload, coverage, &args.choices, shard, out)
            }
            Self::Explore {
                choices,
                excuses,
                setting,
            } => {
                let (host, guest, out) = setting.open()?;
                explore::explore(&host, guest, || excuses.policy(), &choices, out)
            }
            Self::Doctor(host) => Ok(doctor::doctor(&host.open()?)),
            Self::Cache { command, cache } => command
                .run(&Depot::new(Sources {
                    cache,
                    ..Sources::default()
                })?)
                .map(|()| 0),
            Self::Judge { folders, excuses } => judge::judge_again(&folders, &excuses.policy()?),
            Self::Merge {
                folders,
                out,
                output,
            } if folders.iter().any(|it| check::is_shard(it)) => {
                check::merge(&folders, &output, &out)
            }
            Self::Merge { folders, out, .. }
                if folders.iter().any(|it| explore::is_exploration(it)) =>
            {
                explore::merge(&folders, &out)
            }
            Self::Merge { folders, out, .. } => results::merge(&folders, &out),
            Self::Baseline { folders } => {
                let results: Result<Vec<_>> =
                    folders.iter().map(|folder| Results::load(folder)).collect();
                let results = results.map_err(WrongUsage)?;
                let records = results.iter().flat_map(|results| &results.records);
                print(&Baseline::record(
                    records.map(|record| (&record.name, &record.judgement)),
                ));
                Ok(0)
            }
            Self::Source {
                folder,
                project,
                kernel,
                host,
            } => source::write_source(&host.open()?, project, kernel.unwrap_or_default(), &folder)
                .map(|()| 0),
            Self::Sites { entries, setting } => {
                let (host, guest, _) = setting.open()?;
                sites::list_sites(&host, &guest, entries).map(|()| 0)
            }
            Self::Config { fragments } => {
                fragments.iter().for_each(|fragment| print(fragment.text()));
                Ok(0)
            }
            Self::Pairs {
                scenarios,
                out,
                jobs,
                pace,
                drivers,
                host,
            } => {
                review(&drivers)?;
                let mut options = GuestOptions::default();
                (options.pace, options.drivers) = (pace, drivers);
                let scenarios = scenario::select(&scenarios).map_err(WrongUsage)?;
                pairs::check(&scenarios).map_err(WrongUsage)?;
                let host = host.open()?;
                pairs::run(
                    &host,
                    &scenarios,
                    &options,
                    jobs,
                    &OutFolder::chosen_or_new(&host, out)?,
                )
            }
            Self::Exec(args) => {
                let (host, guest, out) = args.setting.open()?;
                exec::exec(&host, &guest, out, args.command, args.timeout)
            }
            Self::Shell { scenario, setting } => {
                let scenario = scenario.as_deref().map(scenario::select_one);
                let scenario = scenario.transpose().map_err(WrongUsage)?;
                let (mut host, guest, out) = setting.open()?;
                // A scenario's rules may need the plugin.
                if scenario.is_none() {
                    host.prefer_kvm();
                }
                exec::shell(&host, &guest, out, scenario.as_ref())
            }
            Self::Endure { choices, setting } => {
                let (host, guest, out) = setting.open()?;
                if guest.dry_run {
                    return Err(WrongUsage(anyhow::anyhow!("endure has no dry run")).into());
                }
                endure::endure(
                    &host,
                    &guest,
                    &choices,
                    &OutFolder::chosen_or_new(&host, out)?,
                )
            }
            Self::Reach(setting) => {
                let (host, guest, _) = setting.open()?;
                check::measure_reach(&host, &guest)
            }
            Self::Manual(manual) => manual.run(Cli::command()).map(|()| 0),
            Self::Bench {
                benchmarks,
                against,
                json,
                drivers,
                host,
            } => {
                review(&drivers)?;
                let mut host = host.open()?;
                host.prefer_kvm();
                bench::bench(
                    &host,
                    &benchmarks,
                    &drivers.changes(Suite::default()),
                    against.as_deref(),
                    json,
                )
                .map(|()| 0)
            }
        }
    }
}
