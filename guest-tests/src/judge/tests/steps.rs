//! Steps, the audit, and checks that could not look.

use super::{KERNEL, LEDGER, saved};
use crate::evidence::{DeviceReport, End, LeakScan};
use crate::judge::Ruling;
use crate::judge::device::AUDIT;
use crate::verdict::Verdict::{CouldNotTest, Failed, Passed, Skipped};

#[test]
fn a_failing_exit_trap_is_not_blamed_on_the_command_before_it() {
    let judgement = saved("exit-trap").judged();
    judgement.expect(Failed, &["it cleans up: the EXIT trap failed"]);
}

#[test]
fn a_step_must_print_for_itself() {
    let causes = ["the MTU is 9000: the step did not print"];
    saved("output").judged().expect(Failed, &causes);
}

#[test]
fn a_skip_gives_its_reason() {
    let causes = ["this guest has no such thing"];
    saved("skip").judged().expect(Skipped, &causes);
}

#[test]
fn a_time_limit_in_a_starved_guest_could_not_test() {
    let run = saved("starved");
    run.judged().expect(CouldNotTest, &["starved of CPU"]);

    let mut fed = run.clone();
    fed.evidence.steps[0].starved = 0.0;
    fed.judged().expect(Failed, &["`timeout 4"]);
}

#[test]
fn starvation_explains_nothing_but_time_limits() {
    for name in ["exit-trap", "hang", "leak", "oops"] {
        let mut run = saved(name);
        let step = &mut run.evidence.steps[0];
        step.finish = step.finish.max(step.start + 10.0);
        step.starved = step.finish - step.start;
        assert_eq!(run.judged().verdict, Failed, "{name}");
    }
}

#[test]
fn the_audit_finds_a_leak_beside_a_delay() {
    let judgement = saved("leak").judged().expect(Failed, &["DMA region"]);
    assert_eq!(judgement.check(AUDIT).outcome, Ruling::Passed);
    assert!(judgement.caveats.is_empty());
}

#[test]
fn a_ledger_in_doubt_blames_nobody_and_says_so() {
    for name in ["lost-completion", "overridden-status"] {
        let judgement = saved(name).judged().expect(Passed, &[]);
        assert_eq!(judgement.check(LEDGER).outcome.verdict(), Skipped);
        assert!(judgement.caveats[0].contains("the ledger is in doubt"));
    }
}

#[test]
fn an_audit_that_did_not_happen_is_not_ok() {
    let mut run = saved("known-warning");
    let DeviceReport::Status(status) = &mut run.guest().devices[0] else {
        panic!("the device was silent");
    };
    status.audited_generation -= 1;
    let judgement = run.judged();
    assert_eq!(judgement.check(AUDIT).outcome.verdict(), Skipped);
    assert!(judgement.caveats[0].contains("could not look"));

    run.evidence.audit.run.end = End::NotReached;
    let judgement = run.with_keys("no-audit = 'it cannot'").judged();
    let outcome = Ruling::Skipped("it cannot".into());
    assert_eq!(judgement.check(AUDIT).outcome, outcome);
}

#[test]
fn a_log_with_a_gap_is_no_pass() {
    let judgement = saved("flood").judged();
    assert!(judgement.verdict >= CouldNotTest);
    judgement.check(KERNEL).expect_notes(&["has dropped"]);
    let causes = ["the time ran out", "the console was flooded"];
    saved("overflow").judged().expect(Failed, &causes);

    let mut run = saved("known-warning");
    let log = &mut run.guest().log.lines;
    let warning = log.iter_mut().rfind(|line| line.starts_with("WARNING"));
    warning.unwrap().clear();
    run.judged().expect(CouldNotTest, &["the kernel counts"]);
}

#[test]
fn a_scan_that_was_refused_is_no_pass() {
    let mut run = saved("scan-refused");
    run.judged().expect(CouldNotTest, &["the scan was refused"]);
    run.guest().leak_scan = LeakScan::SwitchedOff;
    let judgement = run.judged().expect(Passed, &[]);
    assert!(judgement.caveats[0].contains("kmemleak is switched off"));
}
