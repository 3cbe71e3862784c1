//! The few lines at the end of a run.

use std::collections::{BTreeMap, BTreeSet};

use super::Record;
use crate::output::printable;
use crate::verdict::Verdict;

const SHOWN_CAUSES: usize = 4;

pub fn tally(records: &[Record]) -> String {
    let tally = Verdict::tally(records.iter().map(|record| record.verdict));
    match records.iter().any(|record| record.round.is_some()) {
        true => format!("{tally}, {} flaky", flaky(records).len()),
        false => tally,
    }
}

/// A line for each scenario whose repeated runs disagree.
pub fn flaky(records: &[Record]) -> Vec<String> {
    let mut verdicts = BTreeMap::<_, BTreeMap<_, usize>>::new();
    for record in records.iter().filter(|record| record.round.is_some()) {
        *verdicts
            .entry((&record.name, &record.guest))
            .or_default()
            .entry(record.verdict)
            .or_default() += 1;
    }
    verdicts.retain(|_, counts| counts.len() > 1);
    let line = |((name, _), counts): ((&String, _), BTreeMap<Verdict, usize>)| {
        let counts: Vec<_> = counts
            .iter()
            .map(|(verdict, count)| format!("{count} {verdict}"))
            .collect();
        format!("{name} is flaky: {}", counts.join(", "))
    };
    verdicts.into_iter().map(line).collect()
}

/// What failed, why, and the command that repeats it.
pub fn lines(records: &[Record]) -> Vec<String> {
    let mut lines = Vec::new();
    let mut told = BTreeSet::new();
    for record in records
        .iter()
        .filter(|record| record.verdict >= Verdict::CouldNotTest)
    {
        let causes = record.causes();
        let signatures: Vec<_> = record
            .problems()
            .map(|problem| &problem.signature)
            .collect();
        if !told.insert((&record.name, record.verdict, signatures)) {
            continue;
        }
        lines.push(format!("{}: {}", record.title(), record.verdict));
        lines.extend(
            causes
                .iter()
                .take(SHOWN_CAUSES)
                .map(|cause| format!("    {cause}")),
        );
        if causes.len() > SHOWN_CAUSES {
            lines.push(format!("    and {} more", causes.len() - SHOWN_CAUSES));
        }
        lines.push(format!("    again: {}", record.again));
    }
    lines.extend(flaky(records));
    let defects: BTreeSet<_> = records
        .iter()
        .flat_map(|record| &record.defects)
        .map(String::as_str)
        .collect();
    if !defects.is_empty() {
        lines.push(format!(
            "known defects seen: {}",
            Vec::from_iter(defects).join(", ")
        ));
    }
    lines
        .iter()
        .map(|line| printable(&line.replace('\n', " ")))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scenario_is_flaky_only_if_its_runs_disagree() {
        use Verdict::{Failed, Passed};
        let runs = [
            ("a", Passed),
            ("a", Failed),
            ("a", Passed),
            ("b", Failed),
            ("b", Failed),
        ];
        let records = runs.map(|(name, verdict)| Record {
            name: name.into(),
            verdict,
            round: Some(1),
            ..Record::default()
        });
        assert_eq!(flaky(&records), ["a is flaky: 2 passed, 1 failed"]);
        assert_eq!(
            tally(&records),
            "2 passed, 3 failed, 0 skipped, 0 not tested, 1 flaky"
        );
    }
}
