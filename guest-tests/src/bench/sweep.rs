//! What a point of a sweep costs, beside a boot.

use anyhow::{Context, Result};
use manasim_qemu::ScratchFolder;

use super::child::run_manatest;
use super::report::{Comparison, Series};
use crate::output::say;
use crate::results::Results;

pub fn measure() -> Result<Comparison> {
    say("sweeping link-up");
    let out = ScratchFolder::new()?;
    let swept = run_manatest("sweep", out.path(), &["link-up", "--max-nth", "1"]);
    // A finding fails the sweep, and spoils no figure.
    let results = Results::load(out.path()).or_else(|error| swept.and(Err(error)))?;
    let points = results
        .records
        .last()
        .filter(|record| record.point_cpu_seconds > 0.0);
    let points = points.context("the workload link-up does not pass")?;
    Ok(Comparison::new(
        "sweep",
        "s of CPU",
        Series::new("a point", vec![points.point_cpu_seconds]),
        Series::new("a boot", vec![points.boot_cpu_seconds]),
    ))
}
