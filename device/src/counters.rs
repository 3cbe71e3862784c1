//! The counts and records that outlive resets.

use std::fmt;

use crate::journal::{Entry, Journal};
use crate::ledger::{Activity, Ledger};
use crate::limit::Novelty;
use crate::limits_met::LimitsMet;
use crate::refusal::Refusal;
use crate::status::PortCounters;

#[derive(Default)]
pub(crate) struct Counters {
    pub service_resets: u64,
    pub requests: u64,
    pub refusals: u64,
    pub last_refusal: Option<String>,
    pub ports: Vec<PortCounters>,
    pub ledger: Ledger,
    pub limits: LimitsMet,
    pub journal: Journal,
}

impl Counters {
    /// Every refusal passes through here.
    pub fn report(&mut self, activity: Activity, what: fmt::Arguments<'_>, refusal: &Refusal) {
        let text = match refusal {
            Refusal::Limit(novelty) => format!("{what}: {}", novelty.text(activity)),
            _ => format!("{what}: {refusal}"),
        };
        log::warn!("refused {text}");
        self.refusals += 1;
        // A queue or a buffer can fail for every frame.
        if self.last_refusal.as_ref() != Some(&text) || matches!(activity, Activity::Request(_)) {
            self.journal
                .record(|| Entry::Refusal { text: text.clone() });
        }
        self.last_refusal = Some(text);
        self.attribute(activity, refusal);
    }

    /// Puts a refusal down to the model or to the driver.
    pub fn attribute(&mut self, activity: Activity, refusal: &Refusal) {
        if let Refusal::Limit(novelty) = *refusal {
            self.note_limit(activity, novelty, true);
        }
        self.ledger.judge(&mut self.journal, activity, refusal);
    }

    pub fn note_limit(&mut self, activity: Activity, novelty: Novelty, is_refused: bool) {
        (self.limits).note(&mut self.journal, novelty.text(activity), is_refused);
    }
}
