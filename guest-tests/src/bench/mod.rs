//! `manatest bench`: figures as ratios to baselines from the same run.

mod model;
mod report;
mod startup;
mod sweep;
mod traffic;

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use manasim_qemu::{Host, KernelChoice, Process};

use self::report::Report;
use crate::output::print;

/// Each has the subject and then its baseline, so that both meet the same noise.
const ROUNDS: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Benchmark {
    StartUp,
    Tcp,
    Dpdk,
    Rdma,
    Sweep,
    Model,
    IdleRules,
    Scale,
}

/// With no benchmark `chosen`, runs them all.
pub fn bench(host: &Host, chosen: &[Benchmark], json: bool) -> Result<()> {
    let machine = host.machine(host.qemu()?, host.kernel(&KernelChoice::default())?);
    let mut results = Vec::new();
    for &benchmark in Benchmark::value_variants() {
        match benchmark {
            _ if !chosen.is_empty() && !chosen.contains(&benchmark) => {}
            Benchmark::StartUp => results.extend(startup::measure(&machine)?),
            Benchmark::Sweep => results.push(sweep::measure()?),
            Benchmark::Model => results.extend(model::rdma_write()),
            Benchmark::IdleRules => results.push(model::idle_rules()),
            Benchmark::Scale => results.extend(model::scale()),
            Benchmark::Tcp => {
                results.extend(traffic::measure(host, "tcp", "igb", &[("tcp", "Mbit/s")])?)
            }
            Benchmark::Dpdk => results.extend(traffic::measure(
                host,
                "dpdk",
                "igb",
                &[("dpdk", "packets/s")],
            )?),
            Benchmark::Rdma => {
                let figures = [("rdma-write", "MiB/s"), ("rdma-write-latency", "us")];
                results.extend(traffic::measure(
                    host,
                    "rdma",
                    "Soft-RoCE on igb",
                    &figures,
                )?);
            }
        }
    }
    let report = Report::new(&machine, results);
    print(&match json {
        true => format!("{}\n", serde_json::to_string(&report)?),
        false => report.to_string(),
    });
    Ok(())
}

/// In a process of its own with this one's options for the host, so that all that a user waits for counts.
fn run_manatest(subcommand: &str, out: &Path, words: &[&str]) -> Result<()> {
    // The first run may have to fetch a guest.
    const DEADLINE: Duration = Duration::from_secs(3600);
    let is_own = |arg: &str| arg == "--json" || Benchmark::from_str(arg, false).is_ok();
    let host_options = std::env::args_os()
        .skip(2)
        .filter(|arg| !arg.to_str().is_some_and(is_own));
    let mut command = Command::new("/proc/self/exe");
    command
        .args([subcommand, "--out"])
        .arg(out)
        .args(host_options)
        .args(words);
    Process::run(&mut command, DEADLINE, |_| {})
}
