//! What all parts of the judge look at.

use std::collections::BTreeSet;

use super::known::KnownDefects;
use super::signature::Functions;
use crate::evidence::{Evidence, GuestEvidence, Mishap, Span, StepRun};
use crate::kernel_log::{Splat, SplatKind};
use crate::scenario::Scenario;

/// A CPU that got no more time than this leaves can stall with no fault of its own.
const STALLING_SHARE: f64 = 0.8;
/// The seconds from which a hold is enough for one of the kernel's watchdogs.
const STALLING_HOLD: f64 = 9.0;

pub struct Hearing<'a> {
    pub scenario: &'a Scenario,
    pub evidence: &'a Evidence,
    pub known: &'a KnownDefects,
    /// Of the drivers under test.
    pub functions: Functions,
    /// Those that were seen, and those that only the log tells of. The earliest is first.
    pub mishaps: Vec<Mishap>,
}

impl<'a> Hearing<'a> {
    pub fn new(scenario: &'a Scenario, evidence: &'a Evidence, known: &'a KnownDefects) -> Self {
        let functions = evidence
            .guests
            .iter()
            .flat_map(|guest| &guest.driver_functions);
        let mut hearing = Self {
            scenario,
            evidence,
            known,
            functions: Functions(functions.cloned().collect()),
            mishaps: evidence.mishaps.clone(),
        };
        for guest in &evidence.guests {
            let splats = guest.log.splats();
            let ours = splats
                .iter()
                .find_map(|splat| hearing.mishap_behind(guest, splat));
            hearing.mishaps.extend(ours);
        }
        hearing.mishaps.sort_by(|a, b| a.time.total_cmp(&b.time));
        hearing
    }

    fn mishap_behind(&self, guest: &GuestEvidence, splat: &Splat) -> Option<Mishap> {
        let time = guest.log.stamps[splat.lines.start].arrived;
        let is_starved = |run: &StepRun| {
            (run.start..=run.finish).contains(&time) && run.starved_share() >= STALLING_SHARE
        };
        // A console that a held CPU serves lags behind, so the hold may have ended since.
        let is_held = |hold: &Span| {
            let end = hold.end.unwrap_or(time).min(time);
            end - hold.start >= STALLING_HOLD && time - end < STALLING_HOLD
        };
        let text = if self.evidence.is_emulated && splat.is_of_stale_code(&guest.log.lines) {
            "QEMU's fault: its CPU ran an int3 that the kernel had patched away".into()
        } else if guest.has_booted && splat.is_exit_of_init() {
            "manatest's agent in the guest has ended; see console.log".into()
        } else if splat.kind == SplatKind::Stall && self.runs().any(is_starved) {
            format!(
                "the host has starved the guest of CPU, which gave: {}",
                splat.title
            )
        } else if matches!(splat.kind, SplatKind::Stall | SplatKind::HungTask)
            && guest.calls.holds.iter().any(is_held)
        {
            format!(
                "a rule has held a task for so long that it gave: {}",
                splat.title
            )
        } else {
            return None;
        };
        Some(Mishap { time, text })
    }

    pub fn runs(&self) -> impl Iterator<Item = &'a StepRun> {
        let Evidence {
            boot, steps, audit, ..
        } = self.evidence;
        [boot].into_iter().chain(steps).chain([&audit.run])
    }

    /// Each guest, and what is put before a line about it.
    pub fn guests(&self) -> impl Iterator<Item = (&'a GuestEvidence, &'static str)> + Clone {
        self.evidence.guests.iter().zip(["", "in the peer: "])
    }

    /// What the driver has asked for that a device does not know.
    pub fn limits(&self) -> Vec<String> {
        let devices = self.guests().flat_map(|(guest, _)| &guest.devices);
        let limits = devices
            .flat_map(|device| device.status())
            .flat_map(|status| &status.limits);
        Vec::from_iter(BTreeSet::from_iter(limits.map(|limit| limit.text.clone())))
    }

    /// The mishap that may be the cause of what went wrong at `time`.
    pub fn mishap_by(&self, time: f64) -> Option<&Mishap> {
        self.mishaps.first().filter(|mishap| mishap.time <= time)
    }
}
