//! What a point of a sweep costs.

use anyhow::{Context, Result};
use manasim_subject::ScratchFolder;

use super::child::{PLAIN, out_in, run_manatest};
use super::report::{Comparison, Series};
use crate::output::say;
use crate::results::{Record, Results};

pub fn measure() -> Result<[Comparison; 2]> {
    let (usual, plain) = (points(&[])?, points(&PLAIN)?);
    let each = |points: &Record| vec![points.seconds / points.judgement.checks.len() as f64];
    Ok([
        Comparison::new(
            "sweep",
            "s of CPU",
            Series::new("a point", vec![usual.point_cpu_seconds]),
            Series::new("a boot", vec![usual.boot_cpu_seconds]),
        ),
        Comparison::new(
            "sweep-time",
            "s",
            Series::new("a point", each(&usual)),
            Series::new("with --time real --cold", each(&plain)),
        ),
    ])
}

fn points(options: &[&str]) -> Result<Record> {
    let faults = "--faults=fail,drop,reset,rdma-suspend";
    let words = [&["link-up", "--max-nth", "1", faults], options].concat();
    say(&format!("sweeping {}", words.join(" ")));
    let out = ScratchFolder::new()?;
    let swept = run_manatest("sweep", &out, &words);
    // A finding fails the sweep, and spoils no figure.
    let mut results = Results::load(&out_in(&out)).or_else(|error| swept.and(Err(error)))?;
    let points = results.records.pop();
    let points = points.filter(|record| record.point_cpu_seconds > 0.0);
    points.context("the workload link-up does not pass")
}
