//! A scenario file for each finding, and the proof that it shows the finding again.

use std::collections::BTreeSet;

use anyhow::Result;

use super::Sweep;
use super::findings::Finding;
use crate::output::{create_folder, printable, write_file};
use crate::pool::Activity;
use crate::results::{Record, Witness};
use crate::scenario::{self, Scenario};
use crate::verdict::Verdict;

/// How many of a finding's points are tried for one that shows it again.
const CANDIDATES: usize = 3;

impl Sweep<'_> {
    /// The record fails either way, since the finding did show once.
    pub(super) fn confirm(
        &self,
        number: usize,
        finding: &Finding,
        activity: Activity,
    ) -> Result<Record> {
        let signature = finding.signature;
        let folder = self.out.join(format!("findings/{number}"));
        let file = folder.with_extension("toml");
        create_folder(&folder)?;
        let mut record = Record::default();
        for (tried, &(point, _)) in (1..).zip(&finding.points).take(CANDIDATES) {
            let text = format!(
                "# Found by a sweep: {}\n{}",
                printable(signature),
                self.workload.text(Some(point))?
            );
            write_file(&file, &text)?;
            let name = format!("{}/{point}", self.workload.scenario.name);
            record = self.runner.run(
                &self.workload.parse(&name, &file, &text)?,
                &folder,
                activity,
            );
            let is_confirmed = record
                .problems()
                .any(|problem| problem.signature == signature);
            record.notes.push(match is_confirmed {
                true => format!("confirmed by run {tried} of its file"),
                false => format!(
                    "not confirmed in {tried} runs; the sweep's own logs are in {}",
                    self.folder_of(point).display()
                ),
            });
            record.headline = Some(format!(
                "{}{signature}",
                if is_confirmed { "" } else { "not confirmed: " }
            ));
            if is_confirmed {
                break;
            }
        }
        record.verdict = Verdict::Failed;
        record.name = format!("{} finding {number}", self.workload.scenario.name);
        let problems = finding.points.iter().flat_map(|(_, check)| &check.problems);
        let others: BTreeSet<_> = problems
            .map(|problem| &problem.signature)
            .filter(|other| *other != signature)
            .collect();
        record
            .notes
            .extend(others.iter().map(|other| format!("seen with it: {other}")));
        let names: Vec<_> = finding
            .points
            .iter()
            .map(|(point, _)| point.to_string())
            .collect();
        record.notes.push(format!("seen at: {}", names.join(", ")));
        // What followed the first splat could have any symptom.
        let problems = finding.points[0].1.problems.iter();
        let telling = problems
            .filter(|problem| problem.signature == signature || problem.witness == Witness::Ledger);
        let has_symptom = |known: &Scenario| {
            known
                .bug
                .as_ref()
                .is_some_and(|bug| bug.shows_in(telling.clone()))
        };
        if let (Some(headline), Some(known)) = (
            &mut record.headline,
            scenario::all_built_in()?.into_iter().find(has_symptom),
        ) {
            *headline += &format!(" (the symptom of {})", known.name);
        }
        Ok(record)
    }
}
