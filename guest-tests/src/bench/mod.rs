//! `manatest bench`: figures as ratios to baselines from the same run.

mod report;
mod startup;
mod traffic;

use anyhow::Result;
use manasim_qemu::{Host, KernelChoice};

use self::report::Report;
use crate::output::print;

/// Each has the subject and then its baseline, so that both meet the same noise.
const ROUNDS: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Benchmark {
    StartUp,
    Tcp,
    Dpdk,
    Rdma,
}

/// With no benchmark `chosen`, runs them all.
pub fn bench(host: &Host, chosen: &[Benchmark], json: bool) -> Result<()> {
    let machine = host.machine(host.qemu()?, host.kernel(&KernelChoice::default())?);
    let mut results = Vec::new();
    for &benchmark in <Benchmark as clap::ValueEnum>::value_variants() {
        match benchmark {
            _ if !chosen.is_empty() && !chosen.contains(&benchmark) => {}
            Benchmark::StartUp => results.extend(startup::measure(&machine)?),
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
