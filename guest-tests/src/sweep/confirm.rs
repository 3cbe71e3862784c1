//! A scenario file for each finding, and the proof that it shows the finding again.

use std::path::Path;

use anyhow::Result;

use super::findings::{FINDING, Finding};
use super::point::Point;
use super::trial::SEQUEL_FOLDER;
use super::workload::Workload;
use crate::judge;
use crate::output::{create_folder, printable, write_file};
use crate::pool::Activity;
use crate::results::Record;
use crate::run::Runner;

/// How many runs are made for one that shows a finding again.
const ATTEMPTS: usize = 3;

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
    let try_point = |predecessors: &[Point], point: &Point| -> Result<Record> {
        let (name, file) = (
            format!("{}/{point}", workload.scenario.name),
            folder.with_extension("toml"),
        );
        let comment = format!("Found by a sweep: {}", printable(signature));
        let content = workload.after(predecessors, point)?;
        let scenario = workload.scenario.derive(&name, &file, &comment, &content)?;
        create_folder(&folder)?;
        write_file(&file, &scenario.text)?;
        Ok(runner.run(&scenario, &folder, activity))
    };
    let (mut record, mut needed) = (Record::default(), &[][..]);
    for (tried, (predecessors, point)) in (1..).zip(attempts(finding)).take(ATTEMPTS) {
        record = try_point(predecessors, point).unwrap_or_else(|error| Record::untested(&error));
        let run = &mut record.judgement;
        if run
            .problems()
            .any(|problem| problem.signature.as_str() == signature)
        {
            run.notes
                .push(format!("confirmed by run {tried} of its file"));
            needed = predecessors;
            break;
        }
        let mut logs = point.folder_in(out);
        logs.extend(predecessors.first().map(|_| SEQUEL_FOLDER));
        run.notes.push(format!(
            "not confirmed in {tried} runs; the sweep's own logs are in {}",
            logs.display()
        ));
    }
    let known = (record.judgement.problems())
        .filter(|problem| problem.signature.as_str() == signature)
        .find_map(|problem| problem.resembles.clone());
    let (points, checks): (Vec<_>, Vec<_>) = finding
        .sightings
        .iter()
        .map(|seen| match seen.predecessors.len() {
            0 => (seen.point.to_string(), seen.check),
            count => (
                format!("{} after {count} others, but not alone", seen.point),
                seen.check,
            ),
        })
        .unzip();
    let mut judgement = judge::finding(signature, &checks, record.judgement);
    judgement
        .notes
        .push(format!("seen at: {}", points.join(", ")));
    if let (Some(headline), [.., last]) = (&mut judgement.headline, needed) {
        *headline += &format!(
            " (only after other points: its file has {}, up to {last})",
            needed.len()
        );
    }
    if let (Some(headline), Some(known)) = (&mut judgement.headline, known) {
        *headline += &format!(" (the symptom of {known})");
    }
    Record {
        name: format!("{}{FINDING}{number}", workload.scenario.name),
        judgement,
        ..record
    }
}

/// Each point with the predecessors to give it: first the last one, and then all.
fn attempts<'a>(finding: &'a Finding) -> impl Iterator<Item = (&'a [Point], &'a Point)> {
    finding.sightings.iter().flat_map(|seen| {
        let all = seen.predecessors;
        let last = (all.len() > 1).then(|| &all[all.len() - 1..]);
        last.into_iter().chain([all]).map(|some| (some, seen.point))
    })
}
