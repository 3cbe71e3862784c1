//! The few lines at the end of a run.

use std::collections::{BTreeMap, BTreeSet};

use super::record::Record;
use crate::output::printable;
use crate::verdict::Verdict;

pub fn tally(records: &[Record]) -> String {
    let tally = Verdict::tally(records.iter().map(|record| record.judgement.verdict));
    if records.iter().any(|record| record.round.is_some()) {
        return format!("{tally}, {} flaky", flaky(records).len());
    }
    tally
}

/// A line for each scenario whose repeated runs disagree.
pub fn flaky(records: &[Record]) -> Vec<String> {
    let mut verdicts = BTreeMap::<_, BTreeMap<_, usize>>::new();
    for record in records.iter().filter(|record| record.round.is_some()) {
        *verdicts
            .entry((&record.name, &record.guest))
            .or_default()
            .entry(record.judgement.verdict)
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
        .filter(|record| record.judgement.verdict >= Verdict::CouldNotTest)
    {
        let causes = record.judgement.causes();
        let signatures: Vec<_> = record
            .judgement
            .problems()
            .map(|problem| problem.signature.as_str())
            .collect();
        // With no problem to go by, another cause is news.
        let reasons = Some(causes.clone()).filter(|_| signatures.is_empty());
        if !told.insert((&record.name, record.judgement.verdict, signatures, reasons)) {
            continue;
        }
        lines.push(format!("{}: {}", record.title(), record.judgement.verdict));
        lines.extend(causes.iter().map(|cause| format!("    {cause}")));
        lines.push(format!("    again: {}", record.again));
    }
    let mut caveats = BTreeMap::<_, BTreeSet<_>>::new();
    for record in records {
        for caveat in &record.judgement.caveats {
            caveats
                .entry(caveat)
                .or_default()
                .insert(record.name.as_str());
        }
    }
    lines.extend(
        caveats
            .into_iter()
            .map(|(caveat, names)| format!("{}: {caveat}", Vec::from_iter(names).join(", "))),
    );
    lines.extend(flaky(records));
    let defects: BTreeSet<_> = records
        .iter()
        .flat_map(|record| &record.judgement.defects)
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
    use crate::judge::Judgement;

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
            judgement: Judgement {
                verdict,
                ..Judgement::default()
            },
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
