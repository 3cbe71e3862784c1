//! Judging what a guest has left: its kernel log, and its devices' ledgers and rules.

use std::collections::BTreeMap;

use manasim::FindingKind;

use crate::guest::Remains;
use crate::verdict::{Defect, KnownDefects, find_splats};

const SHOWN_FRAMES: usize = 8;
const SHOWN_FINDINGS: usize = 10;

/// What there is to say on one check.
#[derive(Default)]
pub struct Remarks {
    pub notes: Vec<String>,
    /// What fails the check, in full. It is empty if the check passes.
    pub evidence: Vec<String>,
}

impl Remarks {
    fn fail(&mut self, text: String) {
        self.notes.push(text.clone());
        self.evidence.push(text);
    }
}

pub struct Judge<'a> {
    pub known: &'a KnownDefects,
    pub strict: bool,
    pub tolerated: &'a [FindingKind],
}

/// The known defects that showed, each with how often.
type Seen<'a> = BTreeMap<&'a str, (&'a Defect, usize)>;

impl Judge<'_> {
    pub fn kernel_log(&self, guest: &Remains, whose: &str, remarks: &mut Remarks) {
        if guest.log.overflowed {
            remarks.fail("the console was flooded, so the rest of the kernel log is lost".into());
        }
        let mut seen = Seen::new();
        for splat in find_splats(&guest.log.lines) {
            if let Some(defect) = self.known.explain(&splat) {
                seen.entry(&defect.id).or_insert((defect, 0)).1 += 1;
                continue;
            }
            remarks.fail(format!("{whose}{}", splat.title));
            let frames = splat.stack.iter().map(|frame| format!("    {frame}"));
            remarks.notes.extend(frames.clone().take(SHOWN_FRAMES));
            remarks.evidence.extend(frames);
        }
        self.name_defects(&seen, whose, remarks);
    }

    pub fn ledgers(&self, guest: &Remains, whose: &str, remarks: &mut Remarks) {
        let findings = guest
            .devices
            .iter()
            .flatten()
            .flat_map(|status| &status.findings);
        for (index, finding) in findings.enumerate() {
            let is_tolerated = self.tolerated.contains(&finding.kind);
            let label = if is_tolerated {
                "tolerated finding"
            } else {
                "finding"
            };
            let text = format!("{whose}{label}: {}", finding.text);
            remarks
                .notes
                .extend((index < SHOWN_FINDINGS).then(|| text.clone()));
            remarks
                .notes
                .extend((index == SHOWN_FINDINGS).then(|| "there are more in device.log".into()));
            remarks.evidence.extend((!is_tolerated).then_some(text));
        }
    }

    /// Fails for a rule that never fired, and for a device that cannot tell.
    pub fn faults(guest: &Remains, whose: &str, remarks: &mut Remarks) {
        for status in &guest.devices {
            match status {
                Ok(status) => {
                    let idle = status
                        .faults
                        .iter()
                        .filter(|fault| fault.fired == 0 && !fault.rule.is_optional());
                    idle.for_each(|fault| {
                        remarks.fail(format!("{whose}this fault never fired: {}", fault.rule))
                    });
                }
                Err(error) => remarks.fail(format!("{whose}the device gave no report: {error:#}")),
            }
        }
    }

    fn name_defects(&self, seen: &Seen, whose: &str, remarks: &mut Remarks) {
        for (id, (defect, count)) in seen {
            let title = format!("{whose}known defect {id}, in {count} warnings:");
            remarks.evidence.extend(self.strict.then(|| title.clone()));
            remarks.notes.push(title);
            remarks
                .notes
                .extend(defect.explanation.lines().map(|line| format!("    {line}")));
        }
    }
}
