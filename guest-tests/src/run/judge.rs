//! Judging what the guests have left: their kernel logs, and their devices' ledgers and rules.

use std::collections::BTreeMap;

use manasim::{Finding, FindingKind};

use crate::guest::Remains;
use crate::results::{Check, Outcome, Problem, Witness};
use crate::verdict::{Defect, KnownDefects, find_splats, without_numbers};

const FAULT_CHECK: &str = "every fault fired";
/// Why that check could not be carried out.
pub const UNFIRED: &str = "a fault never fired";
const SHOWN_FRAMES: usize = 10;
const SHOWN_FINDINGS: usize = 10;
const WHOSE: [&str; 2] = ["", "in the peer: "];

/// Also returns the ids of the known defects that showed.
pub fn kernel_logs(
    guests: &mut [Remains],
    known: &KnownDefects,
    strict: bool,
) -> (Check, Vec<String>) {
    let mut check = Check::new("the kernel reports no trouble", Outcome::Passed);
    let mut seen = BTreeMap::<&str, (&Defect, usize)>::new();
    for (guest, whose) in guests.iter_mut().zip(WHOSE) {
        if guest.log.overflowed {
            let text = "the console was flooded, so the rest of the kernel log is lost";
            check.notes.push(text.into());
            check.fail(Problem {
                witness: Witness::Kernel,
                signature: text.into(),
                evidence: vec![text.into()],
            });
        }
        let mut splats = find_splats(&guest.log.lines);
        splats.retain(|splat| {
            let defect = known.explain(splat);
            defect
                .inspect(|defect| seen.entry(&defect.id).or_insert((defect, 0)).1 += 1)
                .is_none()
        });
        if let Some(first) = splats.first() {
            guest.decode_from(first.lines.start);
        }
        let mut counts = BTreeMap::<_, usize>::new();
        splats
            .iter()
            .for_each(|splat| *counts.entry(splat.signature()).or_default() += 1);
        for splat in splats {
            let Some(count) = counts.remove(&splat.signature()) else {
                continue;
            };
            let frames = splat.stack.iter().map(|frame| {
                let place = guest
                    .log
                    .places
                    .get(&frame.line)
                    .map(|place| format!("  {place}"));
                format!("    {}{}", frame.function, place.unwrap_or_default())
            });
            let evidence: Vec<_> = [format!("{whose}{}", splat.title)]
                .into_iter()
                .chain(frames)
                .collect();
            check
                .notes
                .extend(evidence.iter().take(1 + SHOWN_FRAMES).cloned());
            check
                .notes
                .extend((count > 1).then(|| format!("    and {} more like it", count - 1)));
            check.fail(Problem {
                witness: Witness::Kernel,
                signature: splat.signature(),
                evidence,
            });
        }
    }
    for (id, (defect, count)) in &seen {
        let title = format!("known defect {id}, in {count} warnings");
        check.notes.push(format!("{title}:"));
        check
            .notes
            .extend(defect.explanation.lines().map(|line| format!("    {line}")));
        if strict {
            check.fail(Problem {
                witness: Witness::Kernel,
                signature: format!("known defect {id}"),
                evidence: vec![title],
            });
        }
    }
    (check, seen.into_keys().map(str::to_owned).collect())
}

/// Whether the first trouble, known defects aside, is the emulated CPU's own.
pub fn cpu_has_erred(guests: &[Remains], known: &KnownDefects) -> bool {
    let is_cpus_fault = |guest: &Remains| {
        let splats = find_splats(&guest.log.lines);
        let first = splats.iter().find(|splat| known.explain(splat).is_none());
        first.map(|splat| splat.is_of_stale_code(&guest.log.lines))
    };
    let all = guests
        .iter()
        .filter_map(is_cpus_fault)
        .reduce(|a, b| a && b);
    all.unwrap_or(false)
}

pub fn ledgers(guests: &[Remains], tolerated: &[FindingKind]) -> Check {
    let mut check = Check::new("the device finds no mistake of the driver", Outcome::Passed);
    for (guest, whose) in guests.iter().zip(WHOSE) {
        for finding in guest
            .devices
            .iter()
            .flatten()
            .flat_map(|status| &status.findings)
        {
            let is_tolerated = tolerated.contains(&finding.kind);
            let label = if is_tolerated {
                "tolerated finding"
            } else {
                "finding"
            };
            let text = format!("{whose}{label}: {}", finding.text);
            check.notes.push(text.clone());
            if !is_tolerated {
                check.fail(Problem {
                    witness: Witness::Ledger,
                    signature: signature(finding),
                    evidence: vec![text],
                });
            }
        }
    }
    if check.notes.len() > SHOWN_FINDINGS {
        check.notes.truncate(SHOWN_FINDINGS);
        check.notes.push("there are more in device.log".into());
    }
    check
}

fn signature(finding: &Finding) -> String {
    let number = finding
        .made_by
        .as_ref()
        .map(|origin| format!(" (request {})", origin.number));
    let text = number.map_or_else(
        || finding.text.clone(),
        |number| finding.text.replace(&number, ""),
    );
    format!("finding: {}", without_numbers(&text))
}

/// It is an error that a rule never fired, or that a device cannot tell.
pub fn faults(guests: &[Remains]) -> Check {
    let mut check = Check::new(FAULT_CHECK, Outcome::Passed);
    for (guest, whose) in guests.iter().zip(WHOSE) {
        for status in &guest.devices {
            match status {
                Ok(status) => {
                    let idle = status
                        .faults
                        .iter()
                        .filter(|fault| fault.fired == 0 && !fault.rule.is_optional());
                    check.notes.extend(
                        idle.map(|fault| format!("{whose}this fault never fired: {}", fault.rule)),
                    );
                }
                Err(error) => check
                    .notes
                    .push(format!("{whose}the device gave no report: {error:#}")),
            }
        }
    }
    if !check.notes.is_empty() {
        let have_reported = guests
            .iter()
            .flat_map(|guest| &guest.devices)
            .all(Result::is_ok);
        check.outcome = Outcome::Error(
            if have_reported {
                UNFIRED
            } else {
                "could not test"
            }
            .into(),
        );
    }
    check
}
