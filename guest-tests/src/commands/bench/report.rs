//! The figures of a run of the benchmarks.

use std::fmt;

use manasim_qemu::Machine;
use serde::Serialize;

/// Each round has the subject and then its baseline, so that both meet the same noise.
pub const ROUNDS: usize = 5;

#[derive(Serialize)]
pub struct Report {
    version: u32,
    kernel: String,
    accel: String,
    results: Vec<Comparison>,
}

impl Report {
    pub fn new(machine: &Machine, results: Vec<Comparison>) -> Self {
        Self {
            version: 1,
            kernel: machine.kernel.release.clone(),
            accel: machine.accel.to_string(),
            results,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            out,
            "Linux {} under {}, medians of alternating rounds",
            self.kernel, self.accel
        )?;
        for Comparison {
            name,
            unit,
            subject,
            baseline,
            ratio,
        } in &self.results
        {
            let [subject, baseline] = [subject, baseline].map(|series| {
                let decimals = if series.median < 100.0 { 2 } else { 0 };
                format!("{} {:.decimals$} {unit}", series.name, series.median)
            });
            writeln!(out, "{name}: {subject}, {baseline}, ratio {ratio:.2}")?;
        }
        Ok(())
    }
}

#[derive(Serialize)]
pub struct Comparison {
    name: &'static str,
    unit: &'static str,
    subject: Series,
    baseline: Series,
    /// The median over the rounds of subject divided by baseline.
    ratio: f64,
}

impl Comparison {
    pub fn new(name: &'static str, unit: &'static str, subject: Series, baseline: Series) -> Self {
        let pairs = subject.samples.iter().zip(&baseline.samples);
        let ratio = median(
            pairs
                .map(|(subject, baseline)| subject / baseline)
                .collect(),
        );
        Self {
            name,
            unit,
            subject,
            baseline,
            ratio,
        }
    }
}

#[derive(Clone, Serialize)]
pub struct Series {
    name: &'static str,
    median: f64,
    samples: Vec<f64>,
}

impl Series {
    pub fn new(name: &'static str, samples: Vec<f64>) -> Self {
        let median = median(samples.clone());
        Self {
            name,
            median,
            samples,
        }
    }
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}
