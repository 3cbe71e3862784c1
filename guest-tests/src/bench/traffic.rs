//! Traffic between two MANA ports, beside two of QEMU's igb in the same guest.

use std::ffi::OsString;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use manasim_qemu::{Host, OtherNic};

use super::ROUNDS;
use super::report::{Comparison, Series};
use crate::channel::{Input, Stream, WORK_FOLDER};
use crate::guest::{Guest, Plan};
use crate::output::{log_folder, say};

const SCRIPT: &str = include_str!("traffic.sh");
const STEP_DEADLINE: Duration = Duration::from_secs(180);

/// `name` is one of the script's benchmarks, which prints its figure in `unit`.
pub fn measure(host: &Host, name: &'static str, unit: &'static str) -> Result<Comparison> {
    let out = log_folder(host, None)?;
    let plan = Plan {
        other_nics: vec![OtherNic::IgbPair],
        ..Plan::default()
    };
    let mut guest = Guest::start(host, &plan, &out)?;
    let [mana, igb] =
        rounds(&mut guest, name).with_context(|| format!("the logs are in {}", out.display()))?;
    Ok(Comparison::new(
        name,
        unit,
        Series::new("mana", mana),
        Series::new("igb", igb),
    ))
}

fn rounds(guest: &mut Guest, name: &str) -> Result<[Vec<f64>; 2]> {
    let aside = &mut |_, bytes: &[u8]| drop(io::stderr().write_all(bytes));
    guest.wait_for_boot(aside)?;
    ensure!(guest.load_drivers(aside)? == 0, "the drivers did not load");
    call(guest, &[&format!("prepare_{name}")])?;
    let mut samples = [Vec::new(), Vec::new()];
    for round in 1..=ROUNDS {
        say(&format!("{name}, round {round} of {ROUNDS}"));
        for (nic, samples) in ["mana", "igb"].into_iter().zip(&mut samples) {
            let figure = call(guest, &[&format!("measure_{name}"), nic])?;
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
            Instant::now() + STEP_DEADLINE,
            &mut |stream, bytes| match stream {
                Stream::Stdout => output.extend(bytes),
                Stream::Stderr => drop(io::stderr().write_all(bytes)),
            },
        )?;
    ensure!(status == 0, "{} failed", words.join(" "));
    Ok(String::from_utf8_lossy(&output).into_owned())
}
