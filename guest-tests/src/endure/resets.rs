//! Reset after reset in guests, as a scenario that is made for the purpose.

use std::num::NonZeroU16;
use std::path::Path;

use anyhow::{Context, Result};
use manasim_qemu::Host;
use toml::{Table, Value};

use super::{MAX_GROWTH_KIB, MAX_MEMORY_KIB};
use crate::options::GuestOptions;
use crate::output::write_file;
use crate::run::{self, Runner, Schedule};
use crate::scenario;

/// Those whose functions and files it uses.
const DONORS: [&str; 2] = ["reset/tcp", "reset/rdma"];

pub fn run(
    host: &Host,
    options: &GuestOptions,
    count: u32,
    jobs: NonZeroU16,
    out: &Path,
) -> Result<u8> {
    let file = out.join("endure-resets.toml");
    write_file(&file, &text(count.div_ceil(jobs.get().into()))?)?;
    let schedule = Schedule {
        jobs: jobs.into(),
        repeat: Some(jobs),
        shard: None,
    };
    run::run(
        &Runner::new(host, options)?,
        &scenario::select(&[file])?,
        &schedule,
        out,
    )
}

fn text(resets: u32) -> Result<String> {
    let mut scenario: Table = include_str!("resets.toml").parse()?;
    let mut prelude = format!("MOST_GROWTH={MAX_GROWTH_KIB} MOST_MEMORY={MAX_MEMORY_KIB}\n");
    for name in DONORS {
        let mut donor: Table = scenario::built_in_text(name)?.parse()?;
        prelude.extend(donor["prelude"].as_str());
        scenario.extend(donor.remove_entry("files"));
    }
    prelude.extend(scenario["prelude"].as_str());
    scenario["prelude"] = prelude.into();
    let steps = scenario["step"].as_array_mut().context("it has steps")?;
    let reset = steps.remove(1);
    let numbered = (1..=resets).map(|number| {
        let mut step = reset.clone();
        step["name"] = Value::from(format!("reset {number}"));
        step
    });
    steps.splice(1..1, numbered);
    Ok(toml::to_string(&scenario)?)
}
