//! From the points that went wrong to findings, each with a file that has been seen to show it.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

use crate::judge::{self, Signature};
use crate::lab::{Outcome, Point, Subject, Trial, Workload};
use crate::output::{create_folder, printable, write_file};
use crate::pool::Activity;
use crate::program::Privilege;
use crate::results::{FINDING, Record};
use crate::triage::{Key, Program, leading, measure, with_predecessors};

/// How many runs are made for one that shows a finding alone.
const ATTEMPTS: usize = 3;

/// The points at which the same thing went wrong first. What follows that, after memory has been
/// corrupted for instance, differs from run to run.
pub struct Finding<'a> {
    signature: Signature,
    /// Those with the least other trouble come first.
    sightings: Vec<(&'a Point, &'a Outcome)>,
}

pub fn group<'a>(points: &'a [Point], outcomes: &'a [Outcome]) -> Vec<Finding<'a>> {
    let mut groups = BTreeMap::new();
    for (point, outcome) in points.iter().zip(outcomes) {
        if let Some(first) = leading(&outcome.problems()).first() {
            let key = Key::new(&first.signature, &Program(point.lines()));
            let finding = groups
                .entry((first.witness, key))
                .or_insert_with(|| Finding {
                    signature: first.signature.clone(),
                    sightings: Vec::new(),
                });
            finding.sightings.push((point, outcome));
        }
    }
    let mut findings = Vec::from_iter(groups.into_values());
    for finding in &mut findings {
        finding
            .sightings
            .sort_by_cached_key(|(_, outcome)| outcome.problems().len());
    }
    findings
}

impl Finding<'_> {
    /// Each with the trials that come before it in its file.
    fn attempts(&self, workload: &Workload) -> Result<Vec<(Trial, &[Trial])>> {
        let mut attempts = Vec::new();
        for (point, _) in self.sightings.iter().take(ATTEMPTS) {
            attempts.push((workload.showing(point)?, &[][..]));
        }
        let (alone, (_, first)) = (attempts[0].0.clone(), self.sightings[0]);
        for others in with_predecessors(&first.predecessors) {
            attempts.push((alone.after(others)?, others));
        }
        Ok(attempts)
    }

    /// Puts its file and its logs under `out`.
    pub fn confirm(
        &self,
        subject: &Subject,
        workload: &Workload,
        number: usize,
        out: &Path,
        activity: Activity,
    ) -> Result<Record> {
        let (attempts, signature) = (self.attempts(workload)?, self.signature.as_str());
        let trials = attempts.iter().map(|(trial, _)| trial);
        let mut rate = measure(
            subject,
            &self.signature,
            trials,
            |rate| rate.shown == 0,
            activity,
        );
        let (trial, needed) = &attempts[if rate.shown > 0 {
            rate.runs as usize - 1
        } else {
            0
        }];

        let folder = out.join(format!("findings/{number}"));
        let file = folder.with_extension("toml");
        create_folder(&folder)?;
        write_file(
            &file,
            &format!(
                "# Found by a sweep: {}\n{}",
                printable(signature),
                trial.scenario.text
            ),
        )?;
        rate.example.keep_logs(&folder)?;

        let (point, first) = self.sightings[0];
        let checks = self
            .sightings
            .iter()
            .map(|(point, seen)| judge::of_point(&point.to_string(), &seen.record.judgement));
        let mut record = rate.example.record;
        let mut judgement = judge::finding(
            signature,
            &Vec::from_iter(checks),
            rate.shown > 0,
            record.judgement,
        );
        judgement.notes.push(match rate.shown {
            0 => {
                let logs = out.join("points").join(point.to_string());
                format!(
                    "not confirmed in {} runs; the sweep's own logs are in {}",
                    rate.runs,
                    logs.display()
                )
            }
            _ => format!("confirmed by run {} of its file", rate.runs),
        });
        (judgement.notes).extend(
            Privilege::of(trial.inputs()).map(|it| it.sentence(self.signature.has_trace()).into()),
        );
        let points = Vec::from_iter(self.sightings.iter().map(|(point, _)| point.to_string()));
        judgement
            .notes
            .push(format!("seen at: {}", points.join(", ")));
        let headline = judgement.headline.get_or_insert_default();
        if let [.., last] = needed {
            *headline += &format!(
                " (only after other points: its file has {}, up to {})",
                needed.len(),
                last.name()
            );
        }
        let sightings = rate
            .sightings
            .into_iter()
            .chain(first.sightings_of(&self.signature));
        headline.extend(
            sightings
                .filter_map(|one| one.resembles)
                .map(|known| format!(" (the symptom of {known})"))
                .take(1),
        );
        record.name = format!("{}{FINDING}{number}", workload.scenario.name);
        (record.judgement, record.again) = (judgement, subject.command(&file));
        Ok(record)
    }
}
