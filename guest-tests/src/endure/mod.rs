//! `manatest endure`: long runs that look for faults of the device itself.

mod kills;
mod resets;

use std::num::{NonZeroU16, NonZeroU32};
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use manasim::Footprint;
use manasim::exercise::ResetLoop;
use manasim_qemu::Host;

use crate::cli::FAILED;
use crate::options::GuestOptions;
use crate::output::{print, printable};

/// The ledger remembers names that are gone, up to about this.
const MAX_GROWTH_KIB: u64 = 3 << 10;
const MAX_MEMORY_KIB: u64 = 30 << 10;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Trial {
    /// 100,000 resets at random points, with no VM
    Model,
    /// 200 resets in guests, under TCP and RDMA traffic
    Resets,
    /// QEMU killed and started again 50 times, against one device
    Qemu,
    /// The peers of a stream and a vhost-user wire killed 5 times under traffic
    Peer,
}

#[derive(clap::Args)]
pub struct Choices {
    trial: Trial,
    /// Another number of resets or kills
    #[arg(long, value_name = "N")]
    count: Option<NonZeroU32>,
    /// For model, the seed of its random numbers
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// For resets, how many guests share them
    #[arg(long, short, value_name = "N", default_value = "4")]
    jobs: NonZeroU16,
}

/// What was seen, or else what went wrong.
type Outcome = Result<String>;

pub fn endure(host: &Host, options: &GuestOptions, choices: &Choices, out: &Path) -> Result<u8> {
    let count = |usual| choices.count.map_or(usual, NonZeroU32::get);
    let outcome = match choices.trial {
        Trial::Model => model(count(100_000), choices.seed),
        Trial::Resets => return resets::run(host, options, count(200), choices.jobs, out),
        Trial::Qemu => kills::of_qemu(host, options, count(50), out)?,
        Trial::Peer => kills::of_peer(host, options, count(5), out)?,
    };
    let (line, status) = match outcome {
        Ok(seen) => (format!("passed: {seen}"), 0),
        Err(error) => (format!("failed: {error:#}"), FAILED),
    };
    print(&format!("{}\n", printable(&line)));
    Ok(status)
}

fn model(count: u32, seed: u64) -> Outcome {
    let (mut resets, mut footprints) = (ResetLoop::new(seed), Vec::new());
    for round in 1..=count {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| resets.round()));
        outcome.map_err(|_| anyhow!("reset {round} of seed {seed}"))?;
        footprints.extend((round % count.div_ceil(100) == 0).then(Footprint::of_this_process));
    }
    Ok(format!(
        "{count} resets, {} of them amid a transfer; {} completed transfers are intact; {}",
        resets.interruptions,
        resets.transfers,
        check_flat(&footprints)?
    ))
}

/// The first tenth is for warming up.
fn check_flat(footprints: &[Footprint]) -> Outcome {
    let warm = &footprints[footprints.len() / 10..];
    let (first, last) = warm
        .first()
        .zip(warm.last())
        .ok_or(anyhow!("nothing was measured"))?;
    let seen = format!(
        "memory went from {} to {} KiB, and descriptors from {} to {}",
        first.memory_kib, last.memory_kib, first.descriptors, last.descriptors
    );
    let most = MAX_MEMORY_KIB.min(first.memory_kib + MAX_GROWTH_KIB);
    ensure!(
        (1..=most).contains(&last.memory_kib) && last.descriptors <= first.descriptors,
        seen
    );
    Ok(seen)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_fails() {
        let is_flat = |samples: [(u64, usize); 2]| {
            check_flat(&samples.map(|(memory_kib, descriptors)| Footprint {
                memory_kib,
                descriptors,
            }))
            .is_ok()
        };
        assert!(is_flat([(5000, 9), (5100, 9)]));
        assert!(
            !is_flat([(5000, 9), (9000, 9)])
                && !is_flat([(5000, 9), (5000, 10)])
                && !is_flat([(0, 0); 2])
        );
    }
}
