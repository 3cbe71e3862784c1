//! The limits of the model that a driver has met.

use crate::journal::{Entry, Journal};
use crate::limit::Limit;

const MAX_LIMITS: usize = 100;

/// The first limits that the driver has met, each once.
#[derive(Default)]
pub struct LimitsMet(pub Vec<Limit>);

impl LimitsMet {
    pub fn note(&mut self, journal: &mut Journal, text: String, is_refused: bool) {
        let limit = Limit { text, is_refused };
        let place = self.0.iter().position(|known| known.text == limit.text);
        match place {
            Some(place) if is_refused && !self.0[place].is_refused => {
                self.0[place].is_refused = true;
            }
            None if self.0.len() < MAX_LIMITS => self.0.push(limit.clone()),
            _ => return,
        }
        log::warn!("limit: {}", limit.text);
        journal.record(|| Entry::Limit(limit));
    }
}
