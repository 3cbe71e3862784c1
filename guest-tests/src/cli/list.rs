//! `manatest list`.

use anyhow::Result;

use crate::scenario::{self, Scenario, Trigger};

const DEFECTS: &str = "defects/";

pub fn scenarios() -> Result<String> {
    let line = |one: Scenario| format!("{:<32}{}\n", one.name, one.content.summary);
    Ok(scenario::all_built_in()?.into_iter().map(line).collect())
}

/// As a table in Markdown.
pub fn defects() -> Result<String> {
    let mut table =
        "| Scenario | Trigger | Trace | Cause | Confirmed by |\n|---|---|---|---|---|\n".to_owned();
    for one in scenario::all_built_in()? {
        let (Some(name), Some(bug)) = (one.name.strip_prefix(DEFECTS), one.content.bug) else {
            continue;
        };
        let field = if matches!(bug.trigger, Trigger::Field) {
            "Field: "
        } else {
            ""
        };
        let words = [bug.when, bug.trace, bug.cause, bug.confirmed_by];
        let words = words.map(|it| it.unwrap_or_default().replace('|', "\\|"));
        table += &format!("| `{name}` | {field}{} |\n", words.join(" | "));
    }
    Ok(table)
}

#[test]
fn each_defect_has_its_words_and_the_manual_has_their_table() {
    for one in scenario::all_built_in().unwrap() {
        if one.name.starts_with(DEFECTS) {
            let bug = one.content.bug.expect(&one.name);
            assert!(
                bug.when.and(bug.trace).and(bug.cause).is_some(),
                "{}",
                one.name
            );
        }
    }
    let name_and_trace = |row: &str| {
        let cells = Vec::from_iter(row.split('|'));
        format!("|{}|{}|\n", cells[1], cells[3])
    };
    let table = String::from_iter(defects().unwrap().lines().map(name_and_trace));
    assert!(
        include_str!("../../../docs/bugs.md").contains(&table),
        "put `manatest list --defects | cut -d'|' -f1,2,4,7` into docs/bugs.md"
    );
}
