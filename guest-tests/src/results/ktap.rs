//! Results in the Kernel Test Anything Protocol, version 1.

use super::record::Record;
use crate::judge::{Judgement, Ruling};
use crate::output::printable;
use crate::verdict::Verdict;

const INDENT: &str = "  ";

pub fn header(tests: usize) -> String {
    format!("KTAP version 1\n1..{tests}\n")
}

/// A record as test `number`, with its checks as subtests.
pub fn test(number: usize, record: &Record) -> String {
    let mut text = String::new();
    let mut indent = "";
    if !record.judgement.checks.is_empty() {
        indent = INDENT;
        let (name, count) = (description(&record.title()), record.judgement.checks.len());
        text += &format!("{indent}KTAP version 1\n{indent}# Subtest: {name}\n{indent}1..{count}\n");
    }
    text += &notes(indent, [&record.setting()]);
    text += &notes(indent, &Vec::from_iter(record.drivers.lines()));
    for (number, check) in (1..).zip(&record.judgement.checks) {
        text += &notes(indent, &check.notes);
        text += &result(indent, number, &check.name, &check.outcome);
    }
    let Judgement {
        headline,
        more_causes,
        caveats,
        notes: others,
        ..
    } = &record.judgement;
    text += &notes(
        indent,
        headline
            .iter()
            .chain(more_causes)
            .chain(caveats)
            .chain(others),
    );
    let took = format!(
        "took {:.0} s; the logs are in {}",
        record.seconds,
        record.folder.display()
    );
    text += &notes(indent, [&took]);
    let outcome = match record.judgement.verdict {
        Verdict::Skipped => Ruling::Skipped("it does not apply to this guest".into()),
        Verdict::Passed if record.judgement.problems().next().is_some() => Ruling::Expected,
        Verdict::Passed => Ruling::Passed,
        Verdict::Failed => Ruling::Failed,
        Verdict::CouldNotTest => Ruling::Error("could not test".into()),
    };
    text + &result("", number, &record.title(), &outcome)
}

fn notes<'a>(indent: &str, notes: impl IntoIterator<Item = &'a String>) -> String {
    let lines = notes.into_iter().flat_map(|note| note.lines());
    // A parser would take "# Subtest:" for the start of one.
    let note = |line| printable(line).replacen("Subtest:", "Subtest -", 1);
    lines
        .map(|line| format!("{indent}# {}\n", note(line)))
        .collect()
}

fn result(indent: &str, number: usize, name: &str, outcome: &Ruling) -> String {
    let (word, directive) = match outcome {
        Ruling::Passed => ("ok", String::new()),
        Ruling::Failed => ("not ok", String::new()),
        Ruling::Expected => ("ok", " # XFAIL".into()),
        Ruling::TimedOut => ("not ok", " # TIMEOUT".into()),
        Ruling::Skipped(why) => ("ok", format!(" # SKIP {}", printable(why))),
        Ruling::Error(why) => ("not ok", format!(" # ERROR {}", printable(why))),
    };
    format!("{indent}{word} {number} {}{directive}\n", description(name))
}

/// A `#` would begin a directive.
fn description(name: &str) -> String {
    printable(name).replace('#', "_")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_can_forge_neither_a_result_nor_a_directive() {
        let name = super::description("a # SKIP\nok 2 b\r\x1b[2J");
        assert_eq!(name, "a _ SKIP\u{fffd}ok 2 b\u{fffd}\u{fffd}[2J");
    }
}
