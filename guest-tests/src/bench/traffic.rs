//! Traffic between two MANA ports, beside two of QEMU's igb in the same guest.

use anyhow::{Context, Result};
use manasim_qemu::{Host, OtherNic};

use super::report::{Comparison, ROUNDS, Series};
use crate::guest::{Guest, Plan};
use crate::out_folder::OutFolder;
use crate::output::say;

const SCRIPT: &str = include_str!("traffic.sh");

/// `setup` is one of the script's, and so is each of the `figures`, which come with their units.
pub fn measure(
    host: &Host,
    setup: &str,
    baseline: &'static str,
    figures: &[(&'static str, &'static str)],
) -> Result<Vec<Comparison>> {
    let out = OutFolder::chosen_or_new(host, None)?;
    let plan = Plan {
        other_nics: vec![OtherNic::IgbPair],
        device: toml::from_str(&format!(
            "capabilities.rdma-multi-port = {}",
            setup == "rdma"
        ))?,
        ..Plan::default()
    };
    let mut guest = Guest::start(host, &plan, &out)?;
    let mut compare = || {
        guest.bring_up()?;
        guest.call(SCRIPT, &[&format!("prepare_{setup}")])?;
        let comparison = |&(name, unit): &(&'static str, &'static str)| {
            let [mana, igb] = rounds(&mut guest, name)?;
            Ok(Comparison::new(
                name,
                unit,
                Series::new("mana", mana),
                Series::new(baseline, igb),
            ))
        };
        figures.iter().map(comparison).collect::<Result<_>>()
    };
    compare().with_context(|| format!("the logs are in {}", out.display()))
}

fn rounds(guest: &mut Guest, name: &str) -> Result<[Vec<f64>; 2]> {
    let mut samples = [Vec::new(), Vec::new()];
    for round in 1..=ROUNDS {
        say(&format!("{name}, round {round} of {ROUNDS}"));
        for (nic, samples) in ["mana", "igb"].into_iter().zip(&mut samples) {
            let figure = guest.call(
                SCRIPT,
                &[&format!("measure_{}", name.replace('-', "_")), nic],
            )?;
            samples.push(
                figure
                    .trim()
                    .parse()
                    .with_context(|| format!("{figure:?} is no figure"))?,
            );
        }
    }
    Ok(samples)
}
