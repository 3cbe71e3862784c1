//! The targets for what a run leaves: its guest's console, and its folder.

use std::fs;
use std::path::{Path, PathBuf};

use arbitrary::Unstructured;
use manasim_subject::Frame;
use serde_json::Value;
use tempfile::TempDir;

use super::edits::edit;
use crate::cli;
use crate::commands::compare;
use crate::coverage::{self, Coverage};
use crate::evidence::{self, Evidence};
use crate::judge::{Policy, judge};
use crate::kernel_log::{KernelLog, frame_in};
use crate::results::{Record, Results};
use crate::runner::SCENARIO_FILE;
use crate::scenario::Scenario;
use crate::timeline::Timeline;

const SAVED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/evidence");

fn saved_runs() -> Vec<PathBuf> {
    let entries = fs::read_dir(SAVED).unwrap();
    let mut runs = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    runs.sort();
    runs
}

/// Whatever a guest prints, its run gets a verdict and its files.
pub fn console(input: &[u8]) {
    let (text, mut log) = (String::from_utf8_lossy(input), KernelLog::default());
    for line in text.lines() {
        log.add(line, 1.0);
    }
    for line in &log.lines {
        frame_in(line).and_then(|frame| Frame::parse(frame, false));
    }

    let run = Path::new(SAVED).join("known-warning");
    let mut evidence = Evidence::load(&run).unwrap();
    (evidence.guests[0].log, evidence.guests[0].warn_counts) = (log, Vec::new());
    let text = fs::read(run.join(SCENARIO_FILE)).unwrap();
    let scenario = Scenario::parse("name", "file", &text).unwrap();
    let record = Record {
        judgement: judge(&scenario, &evidence, &Policy::new().unwrap()),
        timeline: Timeline::new(&evidence, &[Vec::new()]),
        ..Record::default()
    };
    let out = TempDir::new().unwrap();
    (Results::new(None, vec![record]).save(out.path(), &Coverage::default())).unwrap();
}

/// A result folder whose files have been changed is refused, or judged, merged and compared.
pub fn results(input: &[u8]) {
    let folder = TempDir::new().unwrap();
    let (out, choices) = (folder.path(), &mut Unstructured::new(input));
    let (mut coverage, trace) = (Coverage::default(), out.join("device.jsonl"));
    for name in coverage::FILES.into_iter().chain(["device.jsonl"]) {
        fs::write(out.join(name), input).unwrap();
    }
    let _ = coverage.add_folder(out);

    let run = choices.choose(&saved_runs()).unwrap().clone();
    fs::copy(run.join(SCENARIO_FILE), out.join(SCENARIO_FILE)).unwrap();
    let changes_evidence = choices.arbitrary().unwrap();
    let mut change = |from: &Path, name: &str, is_wanted: bool| {
        let mut value: Value = serde_json::from_slice(&fs::read(from.join(name)).unwrap()).unwrap();
        is_wanted.then(|| edit(&mut value, choices));
        fs::write(out.join(name), value.to_string()).unwrap();
    };
    change(&run, evidence::FILE, changes_evidence);
    let Ok(mut record) = cli::judge_folder(out, &Policy::new().unwrap()) else {
        return;
    };
    record.timeline = Timeline::new(&Evidence::load(out).unwrap(), &[vec![trace]]);
    let before = Results::new(None, vec![record]);
    before.save(out, &coverage).unwrap();
    change(out, "results.json", !changes_evidence);
    if let Ok(after) = Results::load(out) {
        after.save(out, &coverage).unwrap();
        compare::fuzz_comparison([before.records, after.records]);
    }
}

#[test]
fn any_console_gets_a_verdict() {
    let console_of = |run: &PathBuf| {
        let log = Evidence::load(run).unwrap().guests.remove(0).log;
        String::from_iter(
            log.lines
                .iter()
                .map(|line| format!("[    1.000000] {line}\n")),
        )
    };
    let consoles = Vec::from_iter(saved_runs().iter().map(console_of));
    let samples = consoles.iter().map(String::as_bytes);
    let samples = Vec::from_iter(samples.filter(|text| !text.is_empty()));
    manasim::fuzz::on_mutations(&samples, 1000, console);
}

#[test]
fn any_result_folder_is_read_or_refused() {
    manasim::fuzz::on_noise(1500, results);
}
