//! The choice of a trial, and the one that needs no VM.

use std::num::{NonZeroU16, NonZeroU32};

use anyhow::{Result, anyhow};
use manasim::Footprint;
use manasim::exercise::ResetLoop;
use manasim_qemu::Host;

use super::footprints::{Endurance, check_flat};
use super::{kills, resets};
use crate::options::GuestOptions;
use crate::out_folder::OutFolder;
use crate::output::{print, printable};
use crate::verdict::FAILED;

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

pub fn endure(
    host: &Host,
    options: &GuestOptions,
    choices: &Choices,
    out: &OutFolder,
) -> Result<u8> {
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

fn model(count: u32, seed: u64) -> Endurance {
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
