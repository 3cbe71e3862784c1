//! Sorting what two sides have shown, with as many runs as that asks for.

use std::collections::BTreeSet;

use crate::judge::{
    Check, Comparer, Comparison, Judgement, Kind, Look, Outcome, Pair, Problem, Side, Witness,
};
use crate::verdict::Verdict;

/// Each word is a splat. But `?` is a mishap, `!` ends the run early, and `=x` is a report of x.
fn look(words: &str) -> Look {
    let mut run = Judgement {
        verdict: Verdict::Passed,
        checks: vec![Check::new("step", Outcome::Passed); 2],
        ..Judgement::default()
    };
    for word in words.split(',').filter(|word| !word.is_empty()) {
        let first = &mut run.checks[0];
        match word.strip_prefix('=') {
            Some(text) => (first.is_report, first.notes) = (true, vec![text.into()]),
            None if word == "?" => run.add_mishap("QEMU has died".into()),
            None if word == "!" => run.checks[1].outcome = Outcome::not_reached(),
            None => first
                .problems
                .push(Problem::new(Witness::Kernel, word.into(), Vec::new())),
        }
    }
    Look::of_run("s", &run)
}

/// Each side's runs go round its list. The base has shown "old" elsewhere, where it is fixed.
fn check(base: &[&str], patched: &[&str]) -> (Comparison, [usize; 2]) {
    let comparer = Comparer::new([look("old"), look(base[0])].iter(), true);
    let mut pair = Pair {
        name: "s".into(),
        base: vec![look(base[0])],
        patched: vec![look(patched[0])],
    };
    while let Some(side) = comparer.wants(&pair, &BTreeSet::from([(Kind::Fixed, "old".into())])) {
        let (looks, runs) = match side {
            Side::Base => (&mut pair.base, base),
            Side::Patched => (&mut pair.patched, patched),
        };
        looks.push(look(runs[looks.len() % runs.len()]));
    }
    let runs = [pair.base.len(), pair.patched.len()];
    (comparer.compare(&[pair]), runs)
}

#[track_caller]
fn expect(base: &[&str], patched: &[&str], items: &str, status: u8, runs: [usize; 2]) {
    let (comparison, made) = check(base, patched);
    let sorted = comparison
        .items
        .iter()
        .map(|item| format!("{} {}", item.kind, item.id));
    let sorted = Vec::from_iter(sorted).join("; ");
    assert_eq!(
        (&*sorted, comparison.verdict().exit_status(), made),
        (items, status, runs)
    );
}

#[test]
fn what_is_new_is_repeated_on_both_sides_before_it_is_blamed() {
    expect(&["a"], &["a"], "unchanged a", 0, [1, 1]);
    expect(&["a"], &["a,b"], "new b; unchanged a", 1, [3, 3]);
    expect(&[""], &["old"], "new old", 1, [3, 3]);
    expect(&["", "", "b"], &["b"], "unchanged b", 0, [3, 3]);
}

#[test]
fn a_race_needs_more_runs_and_a_rare_one_gives_no_answer() {
    expect(&[""], &["b", ""], "new b", 1, [8, 8]);
    expect(&[""], &["b", "", "", "", ""], "unconfirmed b", 125, [3, 8]);
    expect(&[""], &["old", ""], "unchanged old", 0, [1, 2]);
}

#[test]
fn nothing_is_fixed_by_chance_by_an_earlier_end_or_by_a_mishap() {
    expect(&["a"], &[""], "fixed a", 0, [2, 2]);
    expect(&["a", ""], &[""], "unchanged a", 0, [2, 2]);
    expect(&["a"], &["", "a"], "unchanged a", 0, [1, 2]);
    expect(&["a"], &["b,!"], "new b", 1, [3, 3]);
    expect(&["a"], &["?"], "", 125, [1, 1]);
}

#[test]
fn a_base_that_could_not_look_blames_nobody() {
    expect(&["?"], &["b"], "unconfirmed b", 125, [3, 3]);
    expect(&["a,!"], &["old"], "unchanged old; fixed a", 0, [2, 2]);
}

#[test]
fn other_callers_alone_make_no_new_splat() {
    expect(
        &["W: f < g < h"],
        &["W: f < h"],
        "unchanged W: f < h",
        0,
        [1, 1],
    );
    let both = "new W: f < h; unchanged W: f < g";
    expect(&["W: f < g"], &["W: f < g,W: f < h"], both, 1, [3, 3]);
}

#[test]
fn only_an_observation_that_differs_steadily_is_told() {
    expect(&["=1"], &["=1"], "", 0, [1, 1]);
    expect(
        &["=1"],
        &["=2"],
        "new s: step: 2; fixed s: step: 1",
        1,
        [3, 3],
    );
    assert!(
        check(&["=1", "=2", "=3"], &["=4", "=5", "=6"])
            .0
            .items
            .is_empty()
    );
}

#[test]
fn a_known_defect_on_the_way_that_a_fix_opens_or_closes_is_not_its_doing() {
    expect(
        &["a"],
        &["known defect k"],
        "unchanged k; fixed a",
        0,
        [2, 2],
    );
    expect(&["a,known defect k"], &[""], "fixed a", 0, [2, 2]);
    expect(&[""], &["known defect k"], "new k", 1, [3, 3]);
}

#[test]
fn a_workload_that_goes_on_past_an_error_uncovers_nothing() {
    expect(&["!"], &["old"], "new old", 1, [3, 3]);
}
