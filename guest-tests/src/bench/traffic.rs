//! Traffic between two MANA ports, beside two of QEMU's igb in the same guest.

use std::ffi::OsString;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use manasim_qemu::{Host, OtherNic};

use super::ROUNDS;
use super::report::{Comparison, Series};
use crate::channel::{Input, Stream, WORK_FOLDER};
use crate::guest::{Guest, Plan};
use crate::output::{log_folder, say};

const SCRIPT: &str = include_str!("traffic.sh");
const STEP_DEADLINE: Duration = Duration::from_secs(180);

/// `setup` is one of the script's, and so is each of the `figures`, which come with their units.
pub fn measure(
    host: &Host,
    setup: &str,
    baseline: &'static str,
    figures: &[(&'static str, &'static str)],
) -> Result<Vec<Comparison>> {
    let out = log_folder(host, None)?;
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
        prepare(&mut guest, setup)?;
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

fn prepare(guest: &mut Guest, setup: &str) -> Result<()> {
    let aside = &mut |_, bytes: &[u8]| drop(io::stderr().write_all(bytes));
    guest.wait_for_boot(aside)?;
    ensure!(guest.load_drivers(aside)? == 0, "the drivers did not load");
    call(guest, &[&format!("prepare_{setup}")]).map(drop)
}

fn rounds(guest: &mut Guest, name: &str) -> Result<[Vec<f64>; 2]> {
    let mut samples = [Vec::new(), Vec::new()];
    for round in 1..=ROUNDS {
        say(&format!("{name}, round {round} of {ROUNDS}"));
        for (nic, samples) in ["mana", "igb"].into_iter().zip(&mut samples) {
            let figure = call(
                guest,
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

/// Calls a function of the script, and returns what it prints.
fn call(guest: &mut Guest, words: &[&str]) -> Result<String> {
    let argv = ["bash", "-c", SCRIPT, "traffic.sh"]
        .iter()
        .chain(words)
        .map(OsString::from);
    guest.begin(
        &words.join(" "),
        argv.collect(),
        WORK_FOLDER.as_ref(),
        Input::None,
    );
    let mut output = Vec::new();
    let status =
        guest.wait_for_exit(
            guest.deadline(STEP_DEADLINE),
            &mut |stream, bytes| match stream {
                Stream::Stdout => output.extend(bytes),
                Stream::Stderr => drop(io::stderr().write_all(bytes)),
            },
        )?;
    ensure!(status == 0, "{} failed", words.join(" "));
    Ok(String::from_utf8_lossy(&output).into_owned())
}
