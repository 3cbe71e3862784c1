//! Running programs in guests, and what is seen of them.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::knowledge::Behaviour;
use super::program::{Frame, Program, Purpose, Rule};
use crate::coverage::Coverage;
use crate::judge::{self, Look, Outcome, Problem, Side};
use crate::results::Record;
use crate::run::{Runner, SCENARIO_FILE, Station};
use crate::scenario::Scenario;
use crate::timeline::read_trace;

/// It bounds a guest's logs. A new guest costs as much as several runs.
const MOST_RUNS_IN_A_GUEST: usize = 200;

pub struct Lab<'a> {
    pub runner: Runner<'a>,
    /// With no patch, if there is one.
    pub base: Option<Runner<'a>>,
    pub frame: Frame,
}

/// Where one worker runs its programs.
pub struct Bench {
    station: Station<()>,
    folder: PathBuf,
}

pub struct Run {
    pub record: Record,
    /// What is not excused, closest to the cause first.
    pub problems: Vec<Problem>,
    pub behaviour: Behaviour,
    /// What its guest has run for the first time.
    pub coverage: Coverage,
}

impl Bench {
    pub fn new(folder: PathBuf) -> Self {
        let station = Station::default();
        Self { station, folder }
    }
}

impl Run {
    fn new(mut record: Record) -> Self {
        let mut coverage = Coverage::default();
        if let Err(error) = coverage.add_folder(&record.folder) {
            record.judgement.add_mishap(format!("{error:#}"));
        }
        let checks = &record.judgement.checks;
        let start = checks.get(1).map_or(f64::MAX, |step| step.start);
        let later = checks.iter().skip(2).map(|check| check.start);
        let end = later.filter(|time| *time > start).fold(f64::MAX, f64::min);
        let trace = read_trace(&record.folder.join("device.jsonl"));
        let whole = judge::of_point("", &record.judgement);
        Self {
            problems: whole.new_problems().cloned().collect(),
            behaviour: Behaviour::of(
                trace
                    .iter()
                    .filter(|line| (start..end).contains(&line.time)),
            ),
            coverage,
            record,
        }
    }

    /// Its program without the rules that did not fire.
    pub fn effective(&self, mut program: Program) -> Program {
        let has_fired = |rule: &Rule| self.behaviour.fired.contains(&rule.to_string());
        program.0.retain(|line| line.rule().is_none_or(has_fired));
        program
    }

    pub fn look(&self) -> Look {
        Look::of_run(&self.record.name, &self.record.judgement)
    }

    fn has_begun(&self) -> bool {
        let boot = self.record.judgement.checks.first();
        boot.is_some_and(|boot| boot.outcome == Outcome::Passed)
    }
}

impl Lab<'_> {
    /// What it finds may be an earlier run's doing, and counts only once a fresh guest shows it.
    pub fn warm(&self, bench: &mut Bench, program: &Program) -> Result<Run> {
        let file = bench.folder.join(SCENARIO_FILE);
        let scenario = self.frame.around(program, Purpose::Search, &file)?;
        let station = &mut bench.station;
        loop {
            station.prepare(bench.folder.clone(), |runs| {
                runs.len() < MOST_RUNS_IN_A_GUEST
            });
            let is_first = station.history.is_empty();
            station.history.push(());
            let run = Run::new(self.runner.run_at(station, &scenario, &|_| ()));
            if run.problems.iter().any(|one| one.signature.is_crash()) {
                station.end_guest();
            }
            // The last run may have left the guest unfit for this one.
            if run.has_begun() || is_first {
                return Ok(run);
            }
            station.end_guest();
        }
    }

    /// With no patch, the two sides are one.
    pub fn fresh_on(&self, side: Side, scenario: &Scenario, folder: &Path) -> Run {
        let base = self.base.as_ref().filter(|_| side == Side::Base);
        Run::new(base.unwrap_or(&self.runner).run(scenario, folder, &|_| ()))
    }
}
