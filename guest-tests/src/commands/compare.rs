//! `manatest compare`: the same sorting, of the results of two earlier commands.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::evidence::Drivers;
use crate::judge::{Comparer, Kind, Look, Pair};
use crate::lab::{Purpose, look_at};
use crate::out_folder::{OutFolder, unused_name};
use crate::report::{Output, Repeat, Report};
use crate::results::{FINDING, POINTS, Record, Results};
use crate::runner::SCENARIO_FILE;
use crate::verdict::WrongUsage;

pub fn compare(folders: [&Path; 2], output: &Output, out: Option<PathBuf>) -> Result<u8> {
    let [before, after] = folders.map(|folder| Results::load(folder).map_err(WrongUsage));
    let sides = [before?.records, after?.records];
    let out = out.map(OutFolder::take).transpose()?;
    out.iter().try_for_each(OutFolder::clear_comparison)?;
    Ok(output.publish(report_of(sides, out.as_deref()), out.as_deref()))
}

#[cfg(any(test, feature = "fuzz"))]
pub fn fuzz_comparison(sides: [Vec<Record>; 2]) {
    crate::report::fuzz_formats(&report_of(sides, None));
}

fn report_of(sides: [Vec<Record>; 2], out: Option<&Path>) -> Report {
    let mut report = Report::new(Default::default());
    report.setting.arch = sides[1].iter().find_map(|record| record.arch);
    for (side, records) in sides.iter().enumerate() {
        report.setting.sides.push(setting(records));
        for record in records {
            report.setting.private.add(&record.folder);
            report
                .setting
                .private
                .add_words(shlex::split(&record.again).unwrap_or_default());
        }
        for (name, look) in looks(records) {
            let place = report
                .pairs
                .iter()
                .position(|pair| pair.name == name)
                .unwrap_or_else(|| {
                    report.pairs.push(Pair {
                        name,
                        ..Pair::default()
                    });
                    report.pairs.len() - 1
                });
            let pair = &mut report.pairs[place];
            [&mut pair.runs.base, &mut pair.runs.patched][side].push(look);
        }
    }
    let mut comparer = Comparer::new(false);
    report.pairs.iter().for_each(|pair| comparer.note_all(pair));
    report.comparison = comparer.compare(&report.pairs);
    for pair in &report.pairs {
        if comparer
            .answer(pair)
            .0
            .iter()
            .all(|item| item.kind == Kind::Unchanged)
        {
            report.setting.add_differences(pair.differences());
        }
    }
    report.tell_limits();
    let news = report
        .comparison
        .items
        .iter()
        .filter(|item| item.kind <= Kind::Unconfirmed);
    for (number, item) in (1..).zip(news) {
        let is_its = |record: &&Record| {
            record.name == item.pair
                || record
                    .judgement
                    .problems()
                    .any(|one| one.signature == item.sign.signature)
        };
        if let Some(record) = sides[1].iter().find(is_its) {
            let text = fs::read_to_string(record.folder.join(SCENARIO_FILE)).ok();
            let repeat = Repeat {
                privilege: None,
                command: record.again.clone(),
                file: text.map(|text| (unused_name(out, Repeat::file_name, number), text)),
            };
            report.repeats.insert(item.id.clone(), repeat);
        }
    }
    report
}

fn setting(records: &[Record]) -> (String, Drivers) {
    let started = records.iter().filter(|record| !record.guest.is_empty());
    let kernels: BTreeSet<_> = started
        .clone()
        .map(|record| record.guest.as_str())
        .collect();
    let drivers = started.map(|record| record.drivers.clone()).next();
    (
        Vec::from_iter(kernels).join(" and "),
        drivers.unwrap_or_default(),
    )
}

/// Two sweeps number their findings differently, so those of a workload are taken together.
fn looks(records: &[Record]) -> Vec<(String, Look)> {
    let sweeps: Vec<_> = records
        .iter()
        .filter_map(|record| record.name.strip_suffix(POINTS))
        .collect();
    let is_finding =
        |record: &Record, sweep: &str| record.name.starts_with(&format!("{sweep}{FINDING}"));
    let mut looks = Vec::new();
    for record in records {
        if let Some(sweep) = record.name.strip_suffix(POINTS) {
            for point in &record.judgement.checks {
                let name = format!("sweep/{sweep}/{}", point.name);
                looks.push((name.clone(), Look::of_point(&name, point)));
            }
            let findings = records.iter().filter(|record| is_finding(record, sweep));
            let runs = findings.map(|record| &record.judgement);
            let name = format!("sweep/{sweep}/findings");
            looks.push((name.clone(), Look::of_findings(&name, runs)));
        } else if !sweeps.iter().any(|sweep| is_finding(record, sweep)) {
            looks.push((
                record.name.clone(),
                look_at(&record.name, &record.judgement, None, Purpose::Test),
            ));
        }
    }
    looks
}
