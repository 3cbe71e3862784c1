//! From all checks of a run to its verdict.

use super::excuse::{self, Policy};
use super::hearing::Hearing;
use super::judgement::{Check, Judgement, Problem, Ruling, Witness};
use super::series::NOT_CHECKED;
use super::steps::{self, Terms};
use super::{device, kernel, memory, programs};
use crate::evidence::{End, Evidence, StepRun};
use crate::scenario::Scenario;
use crate::verdict::Verdict;

pub fn judge(scenario: &Scenario, evidence: &Evidence, policy: &Policy) -> Judgement {
    let hearing = Hearing::new(scenario, evidence, &policy.known);
    let mut kernel = kernel::logs(&hearing);
    let mut checks = step_checks(&hearing, kernel.panic.as_deref());
    let step_count = checks.len();
    memory::add_leaks(&hearing, &kernel.defects, &mut checks[step_count - 1]);
    let reports = programs::reports(&hearing, &mut checks, &mut kernel.defects);
    checks.extend([kernel.check, device::ledgers(&hearing)]);
    checks.extend(reports);
    checks.extend(kernel::leak_scans(&hearing));
    let shows_bug = excuse::apply(policy, &hearing, &mut checks);
    let limits = hearing.limits();
    for (check, run) in checks.iter_mut().zip(hearing.runs()) {
        allow_for_starvation(&hearing, check, run);
        allow_for_limits(&limits, check, run);
    }
    // Any one of them will do for a comparison.
    if let Some(check) = checks.iter_mut().find(|check| !check.problems.is_empty()) {
        check.functions = hearing.functions.clone();
    }
    // What a check could not see matters beside its problems too.
    let caveat = |check: &Check| match &check.outcome {
        Ruling::Skipped(why) if check.outcome != Ruling::not_reached() => {
            Some(format!("{NOT_CHECKED}{why}"))
        }
        _ => None,
    };
    let mut caveats: Vec<_> = checks[step_count - 1..].iter().filter_map(caveat).collect();
    let gone = evidence.guests.iter().flat_map(|guest| &guest.calls.gone);
    let missing_sites = Vec::from_iter(gone.cloned());
    caveats.extend(
        missing_sites
            .iter()
            .map(|why| format!("{NOT_CHECKED}{why}")),
    );
    let unseen = evidence.guests.iter().flat_map(|guest| &guest.pools_unseen);
    let unseen = Vec::from_iter(unseen.map(|why| format!("no leak check of page pools: {why}")));
    caveats.extend(unseen.iter().map(|why| format!("{NOT_CHECKED}{why}")));
    checks[step_count - 1].gaps.extend(unseen);
    caveats.extend(limits.iter().cloned());
    checks.iter_mut().for_each(excuse::settle);

    let mut audit = checks.remove(step_count - 1);
    if let Some(why) = &scenario.content.no_audit {
        audit.outcome = Ruling::Skipped(why.0.clone());
    } else if let End::Skipped(why) = &evidence.audit.run.end {
        audit.gaps.push(why.clone());
    }
    let is_skipped = evidence
        .steps
        .iter()
        .any(|run| matches!(run.end, End::Skipped(_)));
    let is_cut_short = checks[..step_count - 1]
        .iter()
        .any(|check| matches!(check.outcome, Ruling::Expected | Ruling::Error(_)));
    let faults = device::faults(&hearing, is_skipped || is_cut_short);
    checks.insert(step_count + 1, faults);
    checks.push(audit);

    let worst = checks.iter().map(|check| check.outcome.verdict()).max();
    let mut judgement = Judgement {
        verdict: worst.unwrap_or_default(),
        checks,
        caveats,
        limits,
        missing_sites,
        defects: kernel.defects,
        shows_bug,
        ..Judgement::default()
    };
    for mishap in &hearing.mishaps {
        let mut reasons = judgement
            .checks
            .iter()
            .filter_map(|check| check.notes.last());
        if !reasons.any(|why| mishap.is_told_by(why)) {
            judgement.add_mishap(mishap.text.clone());
        }
    }
    if judgement.verdict == Verdict::Passed && is_skipped {
        judgement.verdict = Verdict::Skipped;
    }
    tell_of_bug(scenario, &mut judgement);
    judgement
}

/// One for each of [`Hearing::runs`].
fn step_checks(hearing: &Hearing, panic: Option<&str>) -> Vec<Check> {
    let Evidence {
        boot,
        steps: runs,
        audit,
        ..
    } = hearing.evidence;
    let mut checks = vec![steps::check(
        hearing,
        "the guest boots",
        boot,
        Terms::default(),
        panic,
    )];
    for (step, run) in hearing.scenario.content.steps.iter().zip(runs) {
        let terms = Terms {
            may_fail: step.may_fail,
            report: step.report,
        };
        checks.push(steps::check(hearing, &step.name, run, terms, panic));
    }
    let mut check = steps::check(hearing, device::AUDIT, &audit.run, Terms::default(), panic);
    if audit.run.end == End::AsExpected {
        device::confirm_audit(hearing, &mut check);
    }
    checks.push(check);
    checks
}

fn allow_for_starvation(hearing: &Hearing, check: &mut Check, run: &StepRun) {
    let is_unexplained = check.new_problems().any(|problem| !problem.is_of_bug);
    if let Some(why) = steps::starvation(hearing, run).filter(|_| is_unexplained) {
        check.problems.clear();
        check.notes.push(why);
        check.outcome = Ruling::Error("the guest was starved of CPU".into());
    }
}

/// Hardware may know what the device does not, and the step may have passed there.
fn allow_for_limits(limits: &[String], check: &mut Check, run: &StepRun) {
    let is_unexplained = |problem: &Problem| problem.witness == Witness::Step && !problem.is_of_bug;
    let has_lived = !matches!(run.end, End::Died(_) | End::NotLoaded { .. });
    if !limits.is_empty() && has_lived && check.new_problems().any(is_unexplained) {
        check.problems.clear();
        check.notes.push(format!(
            "the step has failed, but {}",
            limits.join(", and ")
        ));
        check.outcome = Ruling::Error("the device has met its limit".into());
    }
}

fn tell_of_bug(scenario: &Scenario, judgement: &mut Judgement) {
    let Some(bug) = &scenario.content.bug else {
        return;
    };
    let has_run = matches!(judgement.verdict, Verdict::Passed | Verdict::Failed);
    match (judgement.shows_bug, &bug.fixed) {
        (true, None) => {
            judgement.notes.push(format!(
                "known defect {}: {}",
                scenario.name, scenario.content.summary
            ));
            judgement.defects.push(scenario.name.clone());
        }
        (true, Some(_)) => judgement.notes.push("this is the bug's symptom".into()),
        (false, None) if has_run => judgement
            .caveats
            .push("its open defect did not show".into()),
        (false, _) => {}
    }
}
