//! What excuses a problem excuses no other.

use super::{KERNEL, Saved, lenient, saved, strict, with_baseline, with_baseline_of};
use crate::evidence::{DeviceReport, End};
use crate::judge::{Baseline, Policy, Ruling, of_pair, of_point, of_points};
use crate::verdict::Verdict::{CouldNotTest, Failed, Passed, Skipped};

const LEAK: &str = "symptom = ['made by CREATE_DMA_REGION', 'was left']";

fn own_baseline(run: &Saved, policy: fn() -> Policy) -> Policy {
    with_baseline_of(&run.scenario.name, &run.under(&policy()), policy())
}

#[test]
fn a_known_defect_is_named_and_fails_only_if_strict() {
    let run = saved("known-warning");
    let judgement = run.judged().expect(Passed, &[]);
    assert_eq!(judgement.defects, ["mad-pd-leak-on-reset"]);
    run.under(&strict())
        .expect(Failed, &["known defect mad-pd"; 3]);
}

#[test]
fn a_baseline_may_name_a_known_defect() {
    let policy = with_baseline(
        "version = 1\nknown = ['known defect mad-pd-leak-on-reset']",
        strict(),
    );
    saved("known-warning").under(&policy).expect(Passed, &[]);
}

#[test]
fn a_function_that_the_drivers_have_lost_narrows_no_symptom() {
    let shows = |functions: &[&str], symptom| {
        let mut run = saved("device-killed").with_bug(&format!("symptom = [{symptom}]"));
        run.guest().driver_functions = functions.iter().map(|name| name.to_string()).collect();
        run.judged().shows_bug
    };
    let narrow = "['rdma_restrack_clean', 'mana_old']";
    assert!(shows(&["mana_probe"], narrow));
    assert!(!shows(&["mana_old"], narrow) && !shows(&[], narrow));
    assert!(!shows(&["mana_probe"], "['mana_old']"));
}

#[test]
fn a_limit_of_the_device_explains_a_failed_step_but_no_leak() {
    let limit = serde_json::json!({ "text": "the device does not know it", "is_refused": false });
    let with_limit = |name| {
        let mut run = saved(name);
        if let DeviceReport::Status(status) = &mut run.guest().devices[0] {
            status
                .limits
                .push(serde_json::from_value(limit.clone()).unwrap());
        }
        run.judged()
    };
    with_limit("hang").expect(CouldNotTest, &["but the device does not know it"]);
    with_limit("leak").expect(Failed, &["DMA region"]);
    let passed = with_limit("known-warning").expect(Passed, &[]);
    assert_eq!(passed.caveats, ["the device does not know it"]);
}

#[test]
fn only_a_step_that_expects_a_panic_excuses_one() {
    let judged = |expects_panic: bool| {
        let mut run = saved("leak-then-panic");
        let place = run
            .evidence
            .steps
            .iter()
            .position(|step| matches!(step.end, End::Died(_)))
            .unwrap();
        run.evidence.steps[place].end = End::AsExpected;
        let expect = &mut run.scenario.content.steps[place].expect;
        (expect.panic, expect.reboot) = (expects_panic, !expects_panic);
        run.judged()
    };
    judged(false).expect(Failed, &["Kernel panic"]);
    judged(true).expect(Passed, &[]);
}

#[test]
fn an_open_defect_excuses_its_own_problem() {
    let run = saved("leak").with_bug(LEAK);
    let judgement = run.judged().expect(Passed, &[]);
    assert!(judgement.shows_bug && judgement.defects == ["leak"]);
    run.under(&strict()).expect(Failed, &["DMA region"]);
}

#[test]
fn an_open_defect_excuses_no_other() {
    let judgement = saved("leak-then-panic").judged();
    let judgement = judgement.expect(Failed, &["the guest died", "Kernel panic"]);
    assert!(judgement.shows_bug);
}

#[test]
fn a_defect_that_does_not_show_is_told_of() {
    let judgement = saved("known-warning").with_bug(LEAK).judged();
    let judgement = judgement.expect(Passed, &[]);
    assert_eq!(judgement.caveats, ["its open defect did not show"]);
}

#[test]
fn a_steps_name_is_no_symptom_and_faults_are_counted_after_it_fails() {
    let causes = ["`ipp link` failed", "never fired: --on ALLOC_DM"];
    assert!(!saved("typo").judged().expect(Failed, &causes).shows_bug);

    let shows = |symptom| saved("exit-trap").with_bug(symptom).judged().shows_bug;
    assert!(!shows("symptom = ['it cleans up']"));
    assert!(shows("symptom = ['it cleans up', 'EXIT trap']"));
}

#[test]
fn a_step_that_has_printed_a_splat_is_not_excused_with_it() {
    let mut run = saved("checkers").with_bug("symptom = ['blocked for more than']");
    run.evidence.steps[0].end = End::Status { got: 1, wanted: 0 };
    let causes = ["it is provoked", "WARNING", "KASAN", "UBSAN"];
    run.judged().expect(Failed, &causes);
}

#[test]
fn a_symptom_can_describe_several_problems_and_allow_for_more() {
    let (first, second) = ("['ib_mad_port_close']", "['rdma_restrack_clean']");
    let excused = |keys: String| {
        let judgement = saved("device-killed").with_bug(&keys).judged();
        let problems = judgement.problems();
        problems.filter(|problem| problem.excuse.is_some()).count()
    };
    assert_eq!(excused(format!("symptom = [{first}]")), 1);
    assert_eq!(excused(format!("symptom = [{first}, {second}]")), 2);
    assert_eq!(excused(format!("symptom = [{first}, ['absent']]")), 0);
    let also = format!("also = [{second}, ['absent']]");
    assert_eq!(excused(format!("symptom = [{first}], {also}")), 2);
    assert_eq!(excused(format!("symptom = [['absent']], {also}")), 0);
    let instead = format!("instead = [{first}, ['absent']]");
    assert_eq!(excused(format!("symptom = [['absent']], {instead}")), 1);
    assert_eq!(
        excused(format!("symptom = [['x y']], {instead}, {also}")),
        2
    );
    let mixed = "symptom = [['ib_mad_port_close', 'rdma_restrack_clean']]";
    assert_eq!(excused(mixed.into()), 0);
}

#[test]
fn a_symptom_can_name_the_innermost_frame() {
    let shows = |frame| {
        let run = saved("device-killed").with_bug(&format!("symptom = [['WARNING: {frame}']]"));
        run.judged().shows_bug
    };
    assert!(shows("rdma_restrack_clean <"));
    assert!(!shows("mana_rdma_remove"));
}

#[test]
fn the_panic_and_the_death_after_an_oops_are_excused_with_it() {
    let run = saved("kernel-bug").with_bug("symptom = ['kernel BUG at']");
    let judgement = run.judged().expect(Passed, &[]);
    assert_eq!(judgement.check(KERNEL).outcome, Ruling::Expected);
}

#[test]
fn only_the_tolerated_kinds_of_finding_pass() {
    let verdict = |keys| saved("leak").with_keys(keys).judged().verdict;
    assert_eq!(verdict("tolerate = ['leak']"), Passed);
    assert_eq!(verdict("tolerate = ['dma']"), Failed);
}

#[test]
fn a_baseline_lists_all_that_failed() {
    for name in [
        "leak",
        "hang",
        "oops",
        "checkers",
        "leak-then-panic",
        "known-warning",
    ] {
        let run = saved(name);
        for policy in [lenient, strict] {
            run.under(&own_baseline(&run, policy)).expect(Passed, &[]);
        }
    }
    let run = saved("leak").with_bug(LEAK);
    run.under(&own_baseline(&run, strict)).expect(Passed, &[]);
}

#[test]
fn a_baseline_excuses_no_other_problem_and_no_mishap() {
    let policy = own_baseline(&saved("leak"), lenient);
    let causes = [
        "has died",
        "ib_mad_port_close",
        "rdma_restrack_clean",
        "gave no report",
    ];
    let run = saved("device-killed");
    run.under(&policy).expect(Failed, &causes);
    let judgement = run.under(&own_baseline(&run, lenient));
    judgement.expect(CouldNotTest, &["has died", "gave no report"]);
}

#[test]
fn the_signatures_of_the_first_release_still_match() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/known.toml");
    let policy = Policy {
        baseline: Baseline::load(file).unwrap(),
        ..lenient()
    };
    for name in [
        "hang",
        "restart",
        "leak",
        "device-killed",
        "leak-then-panic",
    ] {
        let judgement = saved(name).under(&policy);
        let mut problems = judgement.problems().peekable();
        assert!(problems.peek().is_some());
        for problem in problems {
            assert!(problem.excuse.is_some(), "{}", problem.signature);
        }
    }
}

#[test]
fn a_signature_with_the_interrupted_task_still_matches() {
    let mut run = saved("known-warning");
    let place = run.guest().log.lines.len();
    let trace = " handle_softirqs+0x1/0x2\n mana_open+0x1/0x2\n</TASK>";
    run.log(
        place,
        &format!("WARNING: a.c:1 at mana_poll+0x1/0x2\n{trace}"),
    );
    run.judged().expect(Failed, &["mana_poll"]);
    let text = "version = 1\nknown = ['WARNING: mana_poll < mana_open']";
    let policy = with_baseline(text, lenient());
    run.under(&policy).expect(Passed, &[]);
}

#[test]
fn a_fault_that_never_fired_is_untested() {
    let mut run = saved("typo");
    run.evidence.steps[0].end = End::AsExpected;
    run.judged().expect(CouldNotTest, &["never fired"]);
}

#[test]
fn a_pair_holds_only_with_the_symptom_before_and_a_pass_after() {
    let judged = |name| {
        let bug = format!("{LEAK}, fixed.kernel = '8'");
        saved(name).with_bug(&bug).judged()
    };
    for (before, after, expected) in [
        ("leak", "known-warning", Passed),
        ("leak", "leak", Failed),
        ("hang", "known-warning", Failed),
        ("known-warning", "known-warning", Failed),
        ("leak", "skip", CouldNotTest),
        ("qemu-ended", "known-warning", CouldNotTest),
    ] {
        let verdict = of_pair(&judged(before), &judged(after));
        assert_eq!(verdict, expected, "{before}, {after}");
    }
}

#[test]
fn a_sweep_is_as_bad_as_its_worst_point() {
    let sweep = |names: &[&str]| {
        let point = |name: &&str| of_point(name, &saved(name).judged());
        of_points(names.iter().map(point).collect())
    };
    assert_eq!(sweep(&["known-warning", "skip"]).verdict, Passed);
    assert_eq!(sweep(&["skip"]).verdict, Skipped);
    assert_eq!(sweep(&["lost-completion"]).caveats.len(), 1);
    sweep(&["known-warning", "qemu-ended"]).expect(CouldNotTest, &["1 not tested", "QEMU"]);
    sweep(&["hang", "qemu-ended"]).expect(Failed, &["1 failed", "QEMU"]);
}
