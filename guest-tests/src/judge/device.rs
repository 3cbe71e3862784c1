//! The checks of what the devices tell: their ledgers and their fault rules.

use manasim::Finding;
use manasim_device::State;

use super::hearing::Hearing;
use super::judgement::{Check, Problem, Ruling, Witness};
use super::signature::Signature;
use crate::evidence::DeviceReport;
use crate::kernel_log::without_numbers;

/// Signatures in baselines contain this name, so it cannot change.
pub const AUDIT: &str = "the driver lets go of the device for the leak audit";
const SHOWN_FINDINGS: usize = 10;

fn devices<'a>(hearing: &Hearing<'a>) -> impl Iterator<Item = (&'a DeviceReport, &'static str)> {
    hearing
        .guests()
        .flat_map(|(guest, whose)| guest.devices.iter().map(move |device| (device, whose)))
}

fn add_some(notes: &mut Vec<String>, lines: Vec<String>) {
    let more = lines.len() > SHOWN_FINDINGS;
    notes.extend(lines.into_iter().take(SHOWN_FINDINGS));
    notes.extend(more.then(|| "there are more in device.log".into()));
}

pub fn ledgers(hearing: &Hearing) -> Check {
    let mut check = Check::new("the device finds no mistake of the driver", Ruling::Passed);
    let (mut findings, mut doubts, mut gaps) = (Vec::new(), Vec::new(), Vec::new());
    for (device, whose) in devices(hearing) {
        for finding in device.findings() {
            if hearing.scenario.content.tolerate.contains(&finding.kind) {
                findings.push(format!("{whose}tolerated finding: {}", finding.text));
                continue;
            }
            let text = format!("{whose}finding: {}", finding.text);
            findings.push(text.clone());
            check.problems.push(Problem::new(
                Witness::Ledger,
                signature(finding),
                vec![text],
            ));
        }
        match device {
            DeviceReport::Silent { why, .. } => {
                gaps.push(format!("{whose}the device gave no report: {why}"))
            }
            DeviceReport::Status(status) => {
                doubts.extend(
                    status
                        .doubts
                        .iter()
                        .map(|doubt| format!("{whose}in doubt: {}", doubt.text)),
                );
                let lost = status.findings_lost;
                gaps.extend(
                    (lost > 0)
                        .then(|| format!("{whose}the ledger had no room for {lost} more findings")),
                );
            }
        }
    }
    if !doubts.is_empty() {
        let why = format!(
            "the ledger is in doubt of {} things that a fault hid from the driver",
            doubts.len()
        );
        check.skip_for(why);
    }
    add_some(&mut check.notes, findings);
    add_some(&mut check.notes, doubts);
    gaps.into_iter().for_each(|why| check.could_not_look(why));
    check
}

fn signature(finding: &Finding) -> Signature {
    let number = finding
        .made_by
        .as_ref()
        .map(|origin| format!(" (request {})", origin.number));
    let text = number.map_or_else(
        || finding.text.clone(),
        |number| finding.text.replace(&number, ""),
    );
    Signature::plain(format!("finding: {}", without_numbers(&text)))
}

/// With `is_excusable`, a rule that never fired is noted and is no error.
pub fn faults(hearing: &Hearing, is_excusable: bool) -> Check {
    let mut check = Check::new("every fault fired", Ruling::Passed);
    for (device, whose) in devices(hearing) {
        let Some(status) = device.status() else {
            // The ledger's check has the error.
            return Check::new(
                &check.name,
                Ruling::Skipped("the device gave no report".into()),
            );
        };
        let idle = status
            .faults
            .iter()
            .filter(|fault| fault.fired == 0 && !fault.rule.is_optional());
        check
            .notes
            .extend(idle.map(|fault| format!("{whose}this fault never fired: {}", fault.rule)));
    }
    if !check.notes.is_empty() {
        let outcome = if is_excusable {
            Ruling::Skipped
        } else {
            Ruling::Error
        };
        check.outcome = outcome("a fault never fired".into());
    }
    check
}

/// Once the functions have been removed: whether each ledger has looked for leaks.
pub fn confirm_audit(hearing: &Hearing, check: &mut Check) {
    let (mut was_used, mut blind) = (false, None);
    for ((device, whose), &before) in devices(hearing).zip(&hearing.evidence.audit.requests_before)
    {
        let Some(status) = device.status() else {
            blind = Some("the device gave no report");
            continue;
        };
        was_used |= status.generation > 0;
        if status.audited_generation == status.generation {
            continue;
        }
        if status.state == State::Running && status.requests > before {
            let text = "the driver has let go of the device, and left its HWC running";
            check.notes.push(format!("{whose}{text}"));
            check.problems.push(Problem::new(
                Witness::Ledger,
                Signature::plain(text.into()),
                vec![format!("{whose}{text}")],
            ));
        } else {
            blind =
                Some("the last driver did not destroy a live HWC, so the ledger could not look");
        }
    }
    if let Some(why) = blind.or((!was_used).then_some("no driver has used the device")) {
        check.skip_for(why.into());
    }
}
