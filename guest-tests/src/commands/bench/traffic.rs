//! Traffic between two MANA ports, beside two of QEMU's igb in the same guest, and beside what the
//! guest's CPU does with no NIC at all.

use anyhow::{Context, Result};
use manasim_qemu::{Host, OtherNic};
use manasim_subject::Changes;

use super::report::{Comparison, ROUNDS, Series};
use crate::guest::{Guest, Plan};
use crate::out_folder::OutFolder;
use crate::output::say;

const SCRIPT: &str = include_str!("traffic.sh");

pub struct Traffic {
    /// The script has a function for this, and one for each of the figures.
    setup: &'static str,
    /// Names and units.
    figures: &'static [(&'static str, &'static str)],
    baseline: &'static str,
    /// The comparison's name, and what stands in for the NIC.
    bound: Option<(&'static str, &'static str)>,
    packages: &'static [&'static str],
}

pub const TCP: Traffic = Traffic {
    setup: "tcp",
    figures: &[("tcp", "Mbit/s")],
    baseline: "igb",
    bound: Some(("tcp-share", "veth")),
    packages: &[],
};
pub const DPDK: Traffic = Traffic {
    setup: "dpdk",
    figures: &[("dpdk", "packets/s")],
    baseline: "igb",
    // Over veth, each of DPDK's packets would pass through the kernel, and be slower than ours.
    bound: Some(("dpdk-share", "ring")),
    packages: &["?name(^librte-net-ring[0-9]+$)"],
};
pub const RDMA: Traffic = Traffic {
    setup: "rdma",
    figures: &[("rdma-write", "MiB/s"), ("rdma-write-latency", "us")],
    baseline: "Soft-RoCE on igb",
    bound: None,
    packages: &[],
};

pub fn measure(host: &Host, changes: &Changes, traffic: &Traffic) -> Result<Vec<Comparison>> {
    let out = OutFolder::chosen_or_new(host, None)?;
    let plan = Plan {
        changes: changes.clone(),
        // Poison would be much of what is measured.
        kernel_args: vec!["slub_debug=-".into()],
        other_nics: vec![OtherNic::IgbPair],
        packages: traffic.packages.iter().map(|&name| name.into()).collect(),
        device: toml::from_str(&format!(
            "capabilities.rdma-multi-port = {}",
            traffic.setup == "rdma"
        ))?,
        ..Plan::default()
    };
    let mut guest = Guest::start(host, &plan, &out)?;
    let mut compare = || {
        guest.bring_up()?;
        guest.call(SCRIPT, &[&format!("prepare_{}", traffic.setup)])?;
        let mut comparisons = Vec::new();
        for &(name, unit) in traffic.figures {
            let nics = [Some("mana"), Some("igb"), traffic.bound.map(|(_, nic)| nic)];
            let [mana, igb, none] = rounds(&mut guest, name, nics)?;
            let (mana, igb) = (
                Series::new("mana", mana),
                Series::new(traffic.baseline, igb),
            );
            comparisons.push(Comparison::new(name, unit, mana.clone(), igb));
            let share = |(name, nic)| Comparison::new(name, unit, mana, Series::new(nic, none));
            comparisons.extend(traffic.bound.map(share));
        }
        anyhow::Ok(comparisons)
    };
    compare().with_context(|| format!("the logs are in {}", out.display()))
}

fn rounds(guest: &mut Guest, name: &str, nics: [Option<&str>; 3]) -> Result<[Vec<f64>; 3]> {
    let mut samples = [const { Vec::new() }; 3];
    let function = format!("measure_{}", name.replace('-', "_"));
    for round in 1..=ROUNDS {
        say(&format!("{name}, round {round} of {ROUNDS}"));
        for (nic, samples) in nics.into_iter().flatten().zip(&mut samples) {
            let figure = guest.call(SCRIPT, &[&function, nic])?;
            let number = figure.trim().parse();
            samples.push(number.with_context(|| format!("{figure:?} is no figure"))?);
        }
    }
    Ok(samples)
}
