//! Running the chosen benchmarks.

use std::path::Path;

use anyhow::Result;
use clap::ValueEnum;
use manasim_qemu::{Accel, Emulation, Host};
use manasim_subject::{Changes, KernelChoice};

use super::child::Benchmark;
use super::report::Report;
use super::searches::Searches;
use super::{model, startup, sweep, traffic, verdict};
use crate::output::{print, say};

/// With no benchmark `chosen`, runs all but the long ones.
pub fn bench(
    host: &Host,
    chosen: &[Benchmark],
    changes: &Changes,
    against: Option<&Path>,
    json: bool,
) -> Result<()> {
    let machine = host.machine(
        host.qemu(Default::default())?,
        host.depot
            .changed_kernel(&KernelChoice::default(), None, changes)?,
        Emulation::Indifferent,
    );
    let times_commands = [Benchmark::Sweep, Benchmark::Verdict, Benchmark::Resets]
        .iter()
        .any(|benchmark| chosen.is_empty() || chosen.contains(benchmark));
    if times_commands && machine.accel == Accel::Kvm && !host.must_use_kvm() {
        say("verdict, resets and sweep time those commands as they are by default, under TCG");
    }
    let mut results = Vec::new();
    for &benchmark in Benchmark::value_variants() {
        match benchmark {
            _ if !chosen.is_empty() && !chosen.contains(&benchmark) => {}
            _ if chosen.is_empty() && benchmark.is_long() => {}
            Benchmark::Points | Benchmark::Explore | Benchmark::Check | Benchmark::RunAll => {
                let kernel = &machine.kernel;
                results.extend(
                    Searches {
                        host,
                        kernel,
                        against,
                    }
                    .measure(benchmark)?,
                );
            }
            Benchmark::StartUp => results.extend(startup::measure(&machine)?),
            Benchmark::Sweep => results.extend(sweep::measure()?),
            Benchmark::Verdict => results.push(verdict::measure("verdict", "service-reset", 3)?),
            Benchmark::Resets => results.push(verdict::measure("resets", "reset", 1)?),
            Benchmark::Model => results.extend(model::rdma_write()),
            Benchmark::IdleRules => results.push(model::idle_rules()),
            Benchmark::Scale => results.extend(model::scale()),
            Benchmark::Tcp => results.extend(traffic::measure(host, changes, &traffic::TCP)?),
            Benchmark::Dpdk => results.extend(traffic::measure(host, changes, &traffic::DPDK)?),
            Benchmark::Rdma => results.extend(traffic::measure(host, changes, &traffic::RDMA)?),
        }
    }
    let report = Report::new(&machine, results);
    print(&if json {
        format!("{}\n", serde_json::to_string(&report)?)
    } else {
        report.to_string()
    });
    Ok(())
}
