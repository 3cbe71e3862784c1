//! Results as JUnit XML: a suite for each scenario, and a case for each check.

use std::time::Duration;

use anyhow::Result;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::record::Record;
use crate::judge::{Check, Problem, Ruling};
use crate::output::printable;
use crate::verdict::Verdict;

pub fn render(records: &[Record]) -> Result<String> {
    let mut report = Report::new("manatest");
    report.add_test_suites(records.iter().map(suite));
    Ok(report.to_string()?)
}

fn suite(record: &Record) -> TestSuite {
    let name = printable(&record.title());
    let mut cases: Vec<_> = record.judgement.checks.iter().map(case).collect();
    // What went wrong outside every check must not go missing.
    if record.judgement.verdict >= Verdict::CouldNotTest
        && !record
            .judgement
            .checks
            .iter()
            .any(|check| check.outcome.verdict() == record.judgement.verdict)
    {
        let outcome = match record.judgement.verdict {
            Verdict::Failed => Ruling::Failed,
            _ => Ruling::Error(record.judgement.causes().join("; ")),
        };
        cases.push(case(&Check {
            notes: record.judgement.causes(),
            ..Check::new("the run as a whole", outcome)
        }));
    }
    for case in &mut cases {
        case.set_classname(name.as_str());
    }
    let mut suite = TestSuite::new(name);
    suite.set_time(Duration::try_from_secs_f64(record.seconds).unwrap_or_default());
    suite.add_property(("guest", printable(&record.guest).as_str()));
    if let Some(time) = record.time {
        suite.add_property(("time", time.to_string().as_str()));
    }
    suite.add_property(("again", printable(&record.again).as_str()));
    suite.add_test_cases(cases);
    suite
}

fn case(check: &Check) -> TestCase {
    let headline = check
        .new_problems()
        .chain(&check.problems)
        .next()
        .map_or("", Problem::headline);
    let (mut status, message) = match &check.outcome {
        Ruling::Passed => (TestCaseStatus::success(), String::new()),
        Ruling::Failed | Ruling::TimedOut => (
            TestCaseStatus::non_success(NonSuccessKind::Failure),
            headline.into(),
        ),
        Ruling::Error(why) => (
            TestCaseStatus::non_success(NonSuccessKind::Error),
            why.clone(),
        ),
        Ruling::Expected => (
            TestCaseStatus::skipped(),
            format!("expected to fail: {headline}"),
        ),
        Ruling::Skipped(why) => (TestCaseStatus::skipped(), why.clone()),
    };
    let notes: Vec<_> = check
        .notes
        .iter()
        .flat_map(|note| note.lines())
        .map(printable)
        .collect();
    status
        .set_message(printable(&message))
        .set_description(notes.join("\n"));
    let mut case = TestCase::new(printable(&check.name), status);
    if check.outcome == Ruling::Passed && !notes.is_empty() {
        case.set_system_out(notes.join("\n"));
    }
    case
}
