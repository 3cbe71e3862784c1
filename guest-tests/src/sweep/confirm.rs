//! A scenario file for each finding, and the proof that it shows the finding again.

use std::path::Path;

use anyhow::Result;

use super::findings::Finding;
use super::point::Point;
use super::workload::Workload;
use crate::judge::{self, Judgement};
use crate::output::{create_folder, printable, write_file};
use crate::pool::Activity;
use crate::results::Record;
use crate::run::Runner;
use crate::scenario::{self, Scenario};

/// How many of a finding's points are tried for one that shows it again.
const CANDIDATES: usize = 3;

/// Puts its file and its logs under `out`.
pub fn confirm(
    runner: &Runner,
    workload: &Workload,
    out: &Path,
    (number, finding): &(usize, Finding),
    activity: Activity,
) -> Record {
    let signature = finding.signature;
    let folder = out.join(format!("findings/{number}"));
    let try_point = |point: &Point| -> Result<Record> {
        let (name, file) = (
            format!("{}/{point}", workload.scenario.name),
            folder.with_extension("toml"),
        );
        let comment = format!("Found by a sweep: {}", printable(signature));
        let scenario = workload.at(Some(point), &name, &file, &comment)?;
        create_folder(&folder)?;
        write_file(&file, &scenario.text)?;
        Ok(runner.run(&scenario, &folder, activity))
    };
    let mut record = Record::default();
    for (tried, &(point, _)) in (1..).zip(&finding.points).take(CANDIDATES) {
        record = try_point(point).unwrap_or_else(|error| Record::untested(&error));
        let run = &mut record.judgement;
        if run.problems().any(|problem| problem.signature == signature) {
            run.notes
                .push(format!("confirmed by run {tried} of its file"));
            break;
        }
        let logs = point.folder_in(out);
        run.notes.push(format!(
            "not confirmed in {tried} runs; the sweep's own logs are in {}",
            logs.display()
        ));
    }
    let known = known_as(&record.judgement, signature);
    let (points, checks): (Vec<_>, Vec<_>) = finding
        .points
        .iter()
        .map(|&(point, check)| (point.to_string(), check))
        .unzip();
    let mut judgement = judge::finding(signature, &checks, record.judgement);
    judgement
        .notes
        .push(format!("seen at: {}", points.join(", ")));
    if let (Some(headline), Some(known)) = (&mut judgement.headline, known) {
        *headline += &format!(" (the symptom of {known})");
    }
    Record {
        name: format!("{} finding {number}", workload.scenario.name),
        judgement,
        ..record
    }
}

/// The name of a built-in scenario whose bug describes the problem with `signature`.
fn known_as(run: &Judgement, signature: &str) -> Option<String> {
    let problems: Vec<_> = run.problems().collect();
    let has_symptom = |known: &Scenario| {
        known
            .content
            .bug
            .as_ref()
            .is_some_and(|bug| judge::bug_shows(bug, &problems, signature))
    };
    Some(
        scenario::all_built_in()
            .ok()?
            .into_iter()
            .find(has_symptom)?
            .name,
    )
}
