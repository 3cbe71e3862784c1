//! The time to a verdict, beside that with real time and a boot.

use anyhow::Result;
use manasim_subject::ScratchFolder;

use super::child::{PLAIN, run_manatest};
use super::report::{Comparison, Series};
use crate::output::say;

pub fn measure(name: &'static str, scenarios: &'static str, rounds: usize) -> Result<Comparison> {
    let out = ScratchFolder::new()?;
    let run = |options: &[&str]| {
        let words = [&[scenarios, "--jobs", "1"], options].concat();
        run_manatest("run", &out, &words)
    };
    say("warming the cache");
    run(&[])?;
    let [mut usual, mut plain] = [Vec::new(), Vec::new()];
    for round in 1..=rounds {
        say(&format!("{name}, round {round} of {rounds}"));
        usual.push(run(&[])?);
        plain.push(run(&PLAIN)?);
    }
    let plain = Series::new("with --time real --cold", plain);
    Ok(Comparison::new(
        name,
        "s",
        Series::new(scenarios, usual),
        plain,
    ))
}
