//! The check of what DPDK and rdma-core have reported of themselves.

use super::hearing::Hearing;
use super::judgement::{Check, Excuse, Problem, Ruling, Witness};
use super::known::KNOWN_DEFECT;
use super::signature::Signature;
use crate::kernel_log::{SplatKind, program_reports};

/// There is none unless they were built here. `defects` gets the ids of the known ones.
pub fn reports(hearing: &Hearing, steps: &mut [Check], defects: &mut Vec<String>) -> Option<Check> {
    if hearing.evidence.drivers.user_builds.is_empty() {
        return None;
    }
    let mut check = Check::new("DPDK and rdma-core report no trouble", Ruling::Passed);
    for (guest, whose) in hearing.guests() {
        for report in program_reports(&guest.log.lines) {
            let signature = Signature::of_splat(&report.splat);
            let time = guest.log.stamps[report.splat.lines.start].arrived;
            let later = steps.iter_mut().zip(hearing.runs());
            let later = later.filter(|(_, run)| run.finish >= time);
            let problems =
                later.flat_map(|(step, run)| step.problems.iter_mut().map(move |it| (it, run)));
            let mut follows = None;
            for (failure, run) in problems.filter(|(it, _)| it.witness == Witness::Step) {
                if report.is_fatal() {
                    // A step that waits for the program can only fail.
                    failure.follows.get_or_insert(signature.to_string());
                } else if report.splat.kind == SplatKind::Leak && run.start <= time {
                    // A program that gives up need not clean up.
                    follows = Some(failure.signature.to_string());
                }
            }
            if let Some(twin) = check
                .problems
                .iter_mut()
                .find(|it| it.signature == signature)
            {
                twin.count = twin.count.saturating_add(report.count);
                continue;
            }
            let defect = hearing.known.explain_program(&report.splat);
            let mut evidence = vec![format!("{whose}{}", report.text[0])];
            evidence.extend(report.text[1..].iter().map(|line| format!("    {line}")));
            match defect {
                Some(defect) if defects.contains(&defect.id) => {}
                Some(defect) => {
                    defects.push(defect.id.clone());
                    check.notes.push(format!("{KNOWN_DEFECT}{}:", defect.id));
                    (check.notes)
                        .extend(defect.explanation.lines().map(|line| format!("    {line}")));
                }
                None => check.notes.extend(evidence.iter().cloned()),
            }
            check.problems.push(Problem {
                count: report.count,
                follows: follows.filter(|_| defect.is_none()),
                excuse: defect.map(|_| Excuse::KnownDefect),
                label: defect.map(|defect| defect.id.clone()),
                ..Problem::new(Witness::Program, signature, evidence)
            });
        }
    }
    Some(check)
}
