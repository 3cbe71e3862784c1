//! What rules do to the thing that fired them.

use std::time::Duration;

use super::values::Setting;
use crate::journal::{Journal, RecordId, Value};
use crate::ledger::Delivery;
use crate::protocol::message::StatusCode;

/// How long a reordered thing waits for another to overtake it.
const REORDER_PATIENCE: Duration = Duration::from_millis(10);
const ETHERNET_HEADER_SIZE: usize = etherparse::Ethernet2Header::LEN;

/// What the rules that fired want done with one request, completion or frame.
#[derive(Default)]
pub struct Effects {
    pub fail: Option<StatusCode>,
    pub drop: bool,
    pub delay: Duration,
    pub repeats: usize,
    /// Each with its rule's record in the trace, as is `corrupt`.
    pub overrides: Vec<(Setting, RecordId)>,
    pub hold: bool,
    /// A random number that chooses the bit to flip.
    pub corrupt: Option<(u64, RecordId)>,
    pub reorder: bool,
}

impl Effects {
    /// Applies the overrides. Returns whether they have changed anything.
    pub fn alter(&self, journal: &mut Journal, bytes: &mut [u8]) -> bool {
        let mut is_altered = false;
        for &(Setting { field, bits, value }, record) in &self.overrides {
            let Some(before) = bits.get(bytes) else {
                log::warn!(
                    "cannot override {}: this driver's reply is too short for it",
                    field.name
                );
                continue;
            };
            if before == value {
                continue;
            }
            is_altered = true;
            let effect = journal
                .effect(record)
                .map(|effect| (effect, Value::of(field, bytes)));
            bits.set(bytes, value);
            if let Some((effect, from)) = effect {
                effect.note_change(field.name, from, Value::of(field, bytes));
            }
        }
        is_altered
    }

    /// Flips a bit past the Ethernet header, if a rule wants that.
    pub fn corrupt(&self, journal: &mut Journal, frame: &mut [u8]) {
        if let Some((random, record)) = self.corrupt
            && let Some(payload @ [_, ..]) = frame.get_mut(ETHERNET_HEADER_SIZE..)
        {
            let (byte, bit) = ((random / 8) as usize % payload.len(), random as usize % 8);
            payload[byte] ^= 1 << bit;
            if let Some(effect) = journal.effect(record) {
                effect.bit = Some(8 * (ETHERNET_HEADER_SIZE + byte) + bit);
            }
        }
    }

    /// What they do to a reply or to its CQE. A driver cannot use one that `is_garbled`.
    pub fn delivery(&self, is_garbled: bool) -> Delivery {
        if self.drop || is_garbled {
            Delivery::Lost
        } else if self.repeats > 0 {
            Delivery::Repeated
        } else if self.hold || !self.wait().is_zero() {
            Delivery::Hindered
        } else {
            Delivery::Prompt
        }
    }

    /// What they do to a reply by meeting the CQE of its request, which comes before its own.
    pub fn delivery_behind(&self, is_garbled: bool) -> Delivery {
        match self.delivery(is_garbled) {
            Delivery::Prompt => Delivery::Prompt,
            _ => Delivery::Hindered,
        }
    }

    /// The longest that the thing is kept back.
    pub fn wait(&self) -> Duration {
        if self.reorder {
            self.delay.max(REORDER_PATIENCE)
        } else {
            self.delay
        }
    }

    /// How many times the thing is to be delivered.
    pub fn copies(&self) -> usize {
        if self.drop { 0 } else { 1 + self.repeats }
    }
}
