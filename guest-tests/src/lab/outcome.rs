//! What has come of a trial.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use manasim_qemu::plugin::{Blocks, Work};
use manasim_subject::ScratchFolder;
use serde::{Deserialize, Serialize};

use super::behaviour::Behaviour;
use super::facts::facts_of;
use super::point::Point;
use super::renames::Renames;
use super::trial::{Trial, look_at};
use crate::coverage::Coverage;
use crate::judge::{self, Facts, Look, Problem, Topic, Witness};
use crate::made;
use crate::output::copy_files;
use crate::program::Fault;
use crate::results::Record;
use crate::runner::{Observation, blocks_in};
use crate::timeline::{TraceLine, read_trace};
use crate::verdict::Verdict;
use crate::watch::Trail;

// What else a guest does, in instructions that take as long to emulate.
const TRANSLATING_AN_INSTRUCTION: u64 = 700;
const AN_IDLE_SECOND: f64 = 1e6;
const A_REWIND: u64 = 30_000_000;
const A_START: u64 = 150_000_000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Outcome {
    pub record: Record,
    /// Of the drivers, in this trial alone.
    pub blocks: Blocks,
    /// The part of those that has run in its focus.
    pub focused: Blocks,
    /// Where the drivers count for themselves.
    pub counters: Coverage,
    pub behaviour: Behaviour,
    pub(super) facts: Facts,
    pub trail: Option<Trail>,
    /// The guest's work, in instructions. It is 0 where the plugin has not counted it.
    pub cost: u64,
    /// The places of the inputs during which something has gone wrong. A leak shows only later.
    pub suspects: Vec<usize>,
    /// Its guest had been through other trials.
    pub is_warm: bool,
    /// Those, if it has a problem.
    #[serde(skip)]
    pub predecessors: Vec<Trial>,
    /// They are kept for a run with a problem, and for one in a guest of its own.
    #[serde(skip)]
    pub(super) logs: Option<Arc<ScratchFolder>>,
}

fn cost_of(trial: &Trial, seen: &Observation) -> u64 {
    // What a shared guest has to translate, and whether the comeback runs, depends on other trials.
    let is_shared = trial.can_share && trial.ends_with_comeback;
    let count = if is_shared {
        1 + trial.focus.end
    } else {
        usize::MAX
    };
    let (mut work, mut seconds) = (Work::default(), 0.0);
    for (stretch, time) in seen.stretches.iter().zip(seen.seconds()).take(count) {
        work += stretch.work;
        seconds += time;
    }
    if work.executed == 0 {
        return 0;
    }
    let translated = if is_shared { 0 } else { work.translated };
    work.executed
        + if is_shared
            && seen
                .record
                .judgement
                .problems()
                .any(|one| one.witness == Witness::Kernel)
        {
            A_REWIND
        } else {
            0
        }
        + translated * TRANSLATING_AN_INSTRUCTION
        + (seconds * AN_IDLE_SECOND) as u64
        + if is_shared { 0 } else { A_START }
}

fn suspects_in(trial: &Trial, seen: &Observation, trace: &[TraceLine]) -> Vec<usize> {
    if trial.inputs.len() < 2 {
        return Vec::new();
    }
    let findings = trace.iter().filter(|line| line.kind == "finding");
    let mut times = Vec::from_iter(findings.map(|line| line.time));
    for log in seen.evidence.guests.iter().map(|guest| &guest.log) {
        let splats = log.splats().into_iter();
        times.extend(splats.filter_map(|it| Some(log.stamps.get(it.lines.start)?.arrived)));
    }
    let is_suspect = |index: &usize| {
        let steps = &trial.inputs[*index];
        let window = seen.start_of(steps.start)..seen.start_of(steps.end);
        times.iter().any(|time| window.contains(time))
    };
    (0..trial.inputs.len()).filter(is_suspect).collect()
}

impl Outcome {
    pub(super) fn new(trial: &Trial, seen: &Observation, renames: &Renames) -> Self {
        let window = seen.start_of(trial.faulty.start)..seen.start_of(trial.faulty.end);
        let trace = seen.traces.iter().flatten().next();
        let trace = trace.map(|file| read_trace(file)).unwrap_or_default();
        let mut outcome = Self {
            record: seen.record.clone(),
            blocks: blocks_in(&seen.stretches),
            focused: blocks_in(trial.focused(&seen.stretches)),
            counters: seen.counters.clone(),
            behaviour: Behaviour::of(if trial.faulty.is_empty() { &[] } else { &trace }, window),
            facts: facts_of(trial, seen, &trace, renames),
            trail: seen.trail.clone(),
            cost: cost_of(trial, seen),
            suspects: suspects_in(trial, seen, &trace),
            ..Self::default()
        };
        let run = &mut outcome.record.judgement;
        let has_missed = (trial.point.iter().flat_map(Point::rule))
            .any(|rule| !outcome.behaviour.fired.contains(&rule.to_string()));
        if has_missed && run.has_worked() {
            run.verdict = Verdict::Skipped;
            run.headline = Some("the request did not come this time".into());
        }
        if run.verdict == Verdict::Skipped {
            let request = trial
                .point
                .as_ref()
                .filter(|point| point.fault < Fault::Call);
            let count = request.map(|point| outcome.facts.only(Topic::Count(point.on.clone())));
            outcome.facts = count.unwrap_or_default();
        }
        outcome
    }

    pub fn verdict(&self) -> Verdict {
        self.record.judgement.verdict
    }

    pub fn has_worked(&self) -> bool {
        self.record.judgement.has_worked()
    }

    /// Those that nothing excuses, closest to the cause first.
    pub fn problems(&self) -> Vec<Problem> {
        let whole = judge::of_point("", &self.record.judgement);
        whole.new_problems().cloned().collect()
    }

    pub fn look(&self, trial: &Trial) -> Look {
        let (run, point) = (&self.record.judgement, trial.point.as_ref());
        let mut look = look_at(trial.name(), run, point, trial.purpose);
        look.facts.join(&self.facts);
        look
    }

    /// Whether there is nothing in its logs to look up. Known defects do not count.
    pub fn is_plain(&self) -> bool {
        let has_problem = self.record.judgement.problems().next().is_some();
        !has_problem && self.verdict() != Verdict::CouldNotTest
    }

    pub fn has_traces(&self) -> bool {
        let checks = self.record.judgement.checks.iter();
        let mut problems = checks.flat_map(|check| check.problems.iter().chain(&check.known));
        problems.any(|problem| problem.signature.has_trace())
    }

    /// Whether the kernel may not be as it was. A known defect only leaks memory, or lacks a lock.
    pub(super) fn has_upset_kernel(&self) -> bool {
        (self.record.judgement.problems()).any(|problem| problem.witness == Witness::Kernel)
    }

    /// Puts its logs in the place of ours at `folder`, if it has any.
    pub fn keep_logs(&mut self, folder: &Path) -> Result<()> {
        let Some(logs) = &self.logs else {
            return Ok(());
        };
        made::remove(folder);
        self.record.folder = folder.to_owned();
        let peers = Some(logs.path().join("peer")).filter(|peers| peers.is_dir());
        peers.map_or(Ok(()), |peers| copy_files(&peers, &folder.join("peer")))?;
        copy_files(logs.path(), folder)
    }
}
