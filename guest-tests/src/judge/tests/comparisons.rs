//! Sorting what two sides have shown, with as many runs as that asks for.

use std::collections::BTreeSet;

use crate::judge::{
    Check, Comparer, Comparison, Judgement, Look, Pair, Problem, Ruling, Side, Sides, Signature,
    Want, Witness,
};
use crate::verdict::Verdict;

/// A run of two steps. Each word is a problem:
///
/// - `W f`: a warning in f. `BUG f`: a crash in the second step, and `EARLY f` one in the first.
/// - `leak`, or `leak*9` for nine. `step`: the first step fails.
/// - `@id` after any of these makes it a known defect's, which the scenario `id` shows too.
///
/// But `?` is a mishap, `doubt` a ledger that could not look, `limit` one of the device, and `=x` a report of x.
/// `skip` skips the run, `no-audit` blinds the audit, and `no-site` is a rule that finds none.
/// `generated` says that of its case.
fn look(words: &str) -> Look {
    let mut run = Judgement {
        verdict: Verdict::Passed,
        checks: vec![Check::new("step", Ruling::Passed); 3],
        ..Judgement::default()
    };
    for word in words.split(',').filter(|word| !word.is_empty()) {
        let (word, id) = word
            .split_once('@')
            .map_or((word, None), |(word, id)| (word, Some(id.to_owned())));
        let (word, count) = word.split_once('*').unwrap_or((word, "1"));
        let problem = |witness, text: &str| Problem {
            count: count.parse().unwrap(),
            label: id.clone(),
            resembles: id.clone(),
            ..Problem::new(witness, Signature::from_text(text), Vec::new())
        };
        let (step, problem) = match word.split_once(' ') {
            Some(("W", path)) => (2, problem(Witness::Kernel, &format!("WARNING: {path}"))),
            Some((when, path)) => {
                let death = Problem {
                    follows: Some("a panic".into()),
                    ..problem(Witness::Step, "death")
                };
                run.checks[usize::from(when == "BUG")].problems.push(death);
                (2, problem(Witness::Kernel, &format!("BUG: {path}")))
            }
            None if word == "leak" => (2, problem(Witness::Ledger, word)),
            None if word == "step" => (0, problem(Witness::Step, word)),
            None => {
                match word {
                    "?" => run.add_mishap("QEMU has died".into()),
                    "doubt" => run.checks[2].skip_for("in doubt".into()),
                    "no-audit" => {
                        run.checks[2].name = crate::judge::device::AUDIT.into();
                        run.checks[2].skip_for("the HWC is dead".into());
                    }
                    "generated" => {}
                    "skip" => run.verdict = Verdict::Skipped,
                    "no-site" => run.missing_sites.push("it is gone".into()),
                    "limit" => run.limits.push("the device does not know it".into()),
                    _ => {
                        (run.checks[0].is_report, run.checks[0].notes) =
                            (true, vec![word[1..].into()])
                    }
                }
                continue;
            }
        };
        run.checks[step].problems.push(problem);
    }
    let mut look = Look::of_run("s", &run);
    look.is_generated = words.contains("generated");
    look
}

/// Each side's runs go round its list. In other cases the base has shown a warning in `old` and a
/// leak, and both sides have one in `kept` if they are asked for the scenario `k`.
fn check(base: &[&str], patched: &[&str]) -> (Comparison, [usize; 2]) {
    let (mut comparer, mut granted) = (Comparer::new(true), BTreeSet::new());
    comparer.note(Side::Base, &look("W old,leak"));
    let lists = Sides { base, patched };
    let mut pair = Pair {
        name: "s".into(),
        runs: Sides {
            base: vec![look(base[0])],
            patched: vec![look(patched[0])],
        },
    };
    while let Some(want) = comparer.wants(&pair, |_| true, &granted) {
        match &want {
            Want::Repeat(side) => {
                let (looks, list) = (pair.runs.get_mut(*side), lists.get(*side));
                looks.push(look(list[looks.len() % list.len()]));
            }
            Want::Scenario(side, name) => {
                comparer.note(*side, &look(if name == "k" { "W kept" } else { "" }));
            }
        }
        granted.insert(want);
    }
    let runs = [pair.runs.base.len(), pair.runs.patched.len()];
    (comparer.compare(&[pair]), runs)
}

/// Returns how many runs each side has had.
#[track_caller]
fn expect(base: &[&str], patched: &[&str], items: &str, status: u8) -> [usize; 2] {
    let (comparison, runs) = check(base, patched);
    let sorted = comparison
        .items
        .iter()
        .map(|item| format!("{} {}", item.kind, item.id));
    let untested = comparison.untested.iter().map(|_| "untested".to_owned());
    let sorted = Vec::from_iter(sorted.chain(untested))
        .join("; ")
        .replace("WARNING: ", "")
        .replace("BUG: ", "");
    assert_eq!(
        (&*sorted, comparison.verdict().exit_status()),
        (items, status)
    );
    runs
}

#[test]
fn a_warning_is_not_fixed_where_lockdep_has_turned_itself_off() {
    let (comparison, _) = check(&["W a"], &["W possible recursive locking detected: b"]);
    let kinds = Vec::from_iter(comparison.items.iter().map(|item| item.kind.to_string()));
    assert_eq!(kinds, ["new"]);
}

#[test]
fn another_errno_is_only_a_difference_and_a_lost_one_is_new() {
    expect(&["=x:EINVAL"], &["=x:ERANGE"], "", 0);
    let pair = |patched| Pair {
        name: "s".into(),
        runs: Sides {
            base: vec![look("=x:EINVAL")],
            patched: vec![look(patched)],
        },
    };
    assert_eq!(
        pair("=x:ERANGE").differences()[0].values.patched,
        ["x:ERANGE"]
    );
    assert!(pair("=x:ERANGE,EARLY f").differences().is_empty());
    assert_eq!(
        check(&["=x:EINVAL"], &["=x:done"]).0.verdict(),
        Verdict::Failed
    );
}

#[test]
fn what_is_new_is_repeated_on_both_sides_before_it_is_blamed() {
    assert_eq!(expect(&["W a"], &["W a"], "unchanged a", 0), [1, 1]);
    assert_eq!(
        expect(&["W a"], &["W a,W b"], "new b; unchanged a", 1),
        [4, 4]
    );
    expect(&[""], &["W old"], "new old", 1);
    expect(&["", "", "W b"], &["W b"], "unchanged b", 0);
}

#[test]
fn a_race_needs_more_runs_and_a_rare_one_gives_no_answer() {
    expect(&[""], &["W b", ""], "new b", 1);
    assert_eq!(
        expect(&[""], &["W b", "", "", "", ""], "unconfirmed b", 125),
        [12, 8]
    );
    expect(&[""], &["W old", ""], "new old", 1);
}

#[test]
fn more_of_the_same_is_new_whatever_its_label() {
    expect(&["leak@d"], &["leak*9@d"], "new d", 1);
    expect(&["W a*2@k"], &["W a*2@k,W a@k"], "new k", 1);
    expect(&["leak*9"], &["leak"], "unchanged leak", 0);
    expect(&["W a*3", "W a*7"], &["W a*5"], "unchanged a", 0);
}

#[test]
fn a_label_changes_no_verdict() {
    expect(&["W a@k"], &["W a"], "unchanged a", 0);
    expect(&["W a@d"], &["W b@d"], "new d", 1);
    expect(&[""], &["W kept@k"], "new k", 1);
}

#[test]
fn a_twin_that_comes_by_another_path_is_new() {
    let items = "new mana_f < mana_mtu; fixed mana_f < mana_open";
    expect(
        &["W mana_f < mana_open"],
        &["W mana_f < mana_mtu"],
        items,
        1,
    );
}

#[test]
fn nothing_is_fixed_by_chance_by_an_earlier_end_or_by_a_mishap() {
    assert_eq!(expect(&["W a"], &[""], "fixed a", 0), [2, 2]);
    expect(&["W a", ""], &[""], "unchanged a", 0);
    expect(&["W a"], &["", "W a"], "unchanged a", 0);
    expect(&["W a"], &["step"], "new step", 1);
    expect(&["leak,step@s"], &["BUG b"], "new b; fixed s", 1);
    expect(&["W a"], &["?"], "untested", 125);
    expect(&["W a"], &["no-site"], "", 0);
    expect(&["BUG a@s"], &["skip"], "untested", 125);
    expect(&["W a"], &["skip"], "new s is skipped: ", 1);
}

#[test]
fn a_check_that_could_not_look_neither_praises_nor_blames() {
    expect(&["?"], &["W b"], "unconfirmed b; untested", 125);
    expect(&["leak"], &["doubt"], "untested", 125);
    expect(&[""], &["doubt"], "untested", 125);
    expect(&["no-audit"], &["no-audit"], "untested", 125);
    expect(&["doubt"], &["leak"], "unconfirmed leak", 125);
    assert_eq!(check(&["doubt"], &["doubt"]).0.partly_checked, ["s"]);
}

#[test]
fn what_ends_early_on_both_sides_is_untested_unless_a_known_defect_ends_it() {
    expect(&["step"], &["step"], "unchanged step; untested", 125);
    expect(&["BUG a"], &["BUG a"], "unchanged a; untested", 125);
    expect(&["BUG a@s"], &["BUG a@s"], "unchanged s", 0);
}

#[test]
fn on_the_path_that_a_fix_opens_only_a_trace_that_the_base_has_elsewhere_is_not_new() {
    expect(&["EARLY a@s"], &["leak"], "new leak; fixed s", 1);
    expect(&["EARLY a@s"], &["W b"], "new b; fixed s", 1);
    expect(&["EARLY a@s"], &["W b@gone"], "new gone; fixed s", 1);
    expect(&["EARLY a@s"], &["W old"], "unchanged old; fixed s", 0);
    expect(
        &["step@s,W kept@k"],
        &["W kept*2@k"],
        "unchanged k; fixed s",
        0,
    );
    expect(&["step@s"], &["W kept@k"], "unchanged k; fixed s", 0);
    expect(&["step@s,W kept@k"], &[""], "unchanged k; fixed s", 0);
}

#[test]
fn a_crash_is_undecided_where_a_race_of_the_base_may_end_anywhere() {
    expect(&["BUG a"], &["BUG b"], "new b", 1);
    expect(&["BUG a", "BUG c"], &["BUG b"], "unconfirmed b", 125);
    expect(&["BUG a", "BUG c"], &["EARLY b"], "new b", 1);
}

#[test]
fn only_an_observation_that_differs_steadily_is_told() {
    expect(&["=1"], &["=1"], "", 0);
    expect(&["=1"], &["=2"], "new s: step: 2; fixed s: step: 1", 1);
    expect(&["=1", "=2", "=3"], &["=4", "=5", "=6"], "", 0);
}

#[test]
fn a_limit_of_the_device_explains_an_observation_but_no_splat() {
    expect(&["=1"], &["=2,limit"], "untested", 125);
    expect(&[""], &["W a,limit"], "new a", 1);
}

#[test]
fn nothing_is_new_where_a_generated_case_is_too_much_for_the_base() {
    let sorted = |base: &str, patched: &str| {
        let (comparison, _) = check(&[base], &[patched]);
        let kinds = comparison.items.iter().map(|item| item.kind.to_string());
        let untested = comparison.untested.len();
        (
            String::from_iter(kinds),
            untested,
            comparison.without_oracle,
        )
    };
    assert_eq!(sorted("generated", "generated,BUG f"), ("new".into(), 0, 0));
    let crash = "generated,BUG f";
    assert_eq!(sorted(crash, crash), ("unchanged".into(), 0, 1));
    assert_eq!(
        sorted(crash, "generated,BUG f,leak"),
        ("unchanged".into(), 0, 1)
    );
    assert_eq!(sorted(crash, "generated"), ("fixed".into(), 0, 1));
    assert_eq!(sorted("BUG f", "BUG f").1, 1);
    // A base that could not be tested excuses no crash.
    let (_, untested, excused) = sorted("generated,?", crash);
    assert_eq!((untested, excused), (1, 0));
    assert_eq!(sorted("generated,?", "generated,?"), (String::new(), 0, 1));
}
