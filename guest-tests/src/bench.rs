//! `manatest bench`: figures as ratios to baselines from the same run.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use manasim_qemu::{Host, KernelChoice, Process, ScratchFolder, bare_boot};
use serde::Serialize;

use crate::output::{print, say};

const ROUNDS: usize = 5;
const BOOT_DEADLINE: Duration = Duration::from_secs(180);

#[derive(Serialize)]
struct Report {
    version: u32,
    kernel: String,
    accel: String,
    results: Vec<Comparison>,
}

#[derive(Serialize)]
struct Comparison {
    name: &'static str,
    unit: &'static str,
    subject: Series,
    baseline: Series,
    /// The median over the rounds of subject divided by baseline.
    ratio: f64,
}

impl Comparison {
    fn new(name: &'static str, unit: &'static str, subject: Series, baseline: Series) -> Self {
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
struct Series {
    name: &'static str,
    median: f64,
    samples: Vec<f64>,
}

impl Series {
    fn new(name: &'static str, samples: Vec<f64>) -> Self {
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

pub fn bench(host: &Host, json: bool) -> Result<()> {
    let machine = host.machine(host.qemu()?, host.kernel(&KernelChoice::default())?);
    let out = ScratchFolder::new()?;
    let exec = || {
        // A process of its own, so that everything that a user waits for counts.
        let mut command = Command::new("/proc/self/exe");
        command.arg("exec").arg("--out").arg(out.path());
        command.args(std::env::args_os().skip(2).filter(|arg| arg != "--json"));
        let start = Instant::now();
        Process::run(
            command.args(["--", "true"]),
            Duration::from_secs(3600),
            |_| {},
        )?;
        anyhow::Ok(start.elapsed().as_secs_f64())
    };
    say("warming the cache");
    exec()?;
    let mut packaged = machine.clone();
    packaged.kernel.image = machine.kernel.compressed_image.clone();
    let boot = |machine| anyhow::Ok(bare_boot(machine, BOOT_DEADLINE)?.as_secs_f64());
    let [mut execs, mut bare, mut uncompressed] = [(); 3].map(|()| Vec::new());
    for round in 1..=ROUNDS {
        say(&format!("start-up, round {round} of {ROUNDS}"));
        execs.push(exec()?);
        bare.push(boot(&packaged)?);
        uncompressed.push(boot(&machine)?);
    }
    let execs = Series::new("manatest exec -- true", execs);
    let report = Report {
        version: 1,
        kernel: machine.kernel.release,
        accel: machine.accel.to_string(),
        results: vec![
            Comparison::new(
                "start-up",
                "s",
                execs.clone(),
                Series::new("bare boot to init", bare),
            ),
            Comparison::new(
                "start-up-uncompressed",
                "s",
                execs,
                Series::new("bare boot of the uncompressed kernel", uncompressed),
            ),
        ],
    };

    if json {
        print(&format!("{}\n", serde_json::to_string(&report)?));
        return Ok(());
    }
    print(&format!(
        "Linux {} under {}, medians of {ROUNDS} alternating rounds\n",
        report.kernel, report.accel
    ));
    for Comparison {
        name,
        unit,
        subject,
        baseline,
        ratio,
    } in report.results
    {
        print(&format!(
            "{name}: {} {:.2} {unit}, {} {:.2} {unit}, ratio {ratio:.2}\n",
            subject.name, subject.median, baseline.name, baseline.median,
        ));
    }
    Ok(())
}
