//! Whether the driver hears the replies of the HWC.
//!
//! A driver has one request out under each message id, and gives a reply's buffer back once
//! it has read it. So the doorbells and the time tell when it has given up on
//! a reply. Linux then waits only 1 ms for later ones, and not at all while it
//! resets, until it is told a new timeout.

use std::time::Duration;

use super::book::Changes;
use super::doubt::{Delivery, Doubt};

/// That of the drivers, until they are told another.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// A guest's timer can end one tick early.
const TICK: Duration = Duration::from_millis(10);
const MAX_AWAITED: usize = 64;

/// A reply that the driver is not yet known to have read.
struct Awaited {
    changes: Changes,
    id: u16,
    /// When the device sends it.
    due: Duration,
    /// When the driver may stop waiting for it.
    deadline: Duration,
    is_hindered: bool,
}

pub struct Channel {
    timeout: Duration,
    /// When the driver rang for its latest request.
    asked_at: Duration,
    /// The number of the latest request that was served.
    served: u64,
    /// Requests may overlap.
    pub is_deep: bool,
    /// The latest is last.
    awaited: Vec<Awaited>,
    /// The value of `served` when the driver gave up.
    gave_up_at: Option<u64>,
    /// The same when a request last went missing.
    lost_at: Option<u64>,
    /// A reply has come, or is to come, that the driver does not expect.
    has_strays: bool,
    /// One has come twice, so the driver may have been given one name for two objects.
    has_repeats: bool,
}

impl Default for Channel {
    fn default() -> Self {
        Self {
            timeout: DEFAULT_TIMEOUT,
            asked_at: Duration::ZERO,
            served: 0,
            is_deep: false,
            awaited: Vec::new(),
            gave_up_at: None,
            lost_at: None,
            has_strays: false,
            has_repeats: false,
        }
    }
}

/// Where a method returns changes, the driver may not have heard of them.
impl Channel {
    /// Begins anew, with another HWC.
    pub fn reset(&mut self) {
        *self = Self {
            served: self.served,
            ..Self::default()
        };
    }

    pub fn set_timeout(&mut self, timeout: Duration) {
        (self.timeout, self.gave_up_at) = (timeout, None);
    }

    pub fn give_up(&mut self) -> Vec<Changes> {
        self.gave_up_at.get_or_insert(self.served);
        self.awaited
            .drain(..)
            .map(|awaited| awaited.changes)
            .collect()
    }

    /// A second request in a buffer overwrites one that is unread.
    pub fn lose_request(&mut self) -> Vec<Changes> {
        self.lost_at = Some(self.served);
        self.give_up()
    }

    /// The device has served the request with the message id `id`, and sends the reply at `due`.
    pub fn answer(&mut self, changes: Changes, id: u16, due: Duration) -> Vec<Changes> {
        let mut unheard = Vec::new();
        if self.is_deep {
            // Only the id tells which request the driver has moved on from.
            unheard = self.leave(|awaited| awaited.id == id);
        }
        if !self.is_deep || self.awaited.len() == MAX_AWAITED {
            unheard.extend(self.awaited.drain(..).map(|awaited| awaited.changes));
        }
        self.served = changes.request.number;
        // The device sees both doorbells some time after the driver has rung them.
        let patience = (self.timeout - self.timeout / 10).saturating_sub(TICK);
        self.awaited.push(Awaited {
            changes,
            id,
            due,
            deadline: self.asked_at.saturating_add(patience),
            is_hindered: false,
        });
        unheard
    }

    /// A fault has met the latest reply, or its CQE, EQE or interrupt.
    pub fn deliver(&mut self, delivery: Delivery) -> Vec<Changes> {
        match delivery {
            Delivery::Prompt => Vec::new(),
            Delivery::Hindered => {
                if let Some(awaited) = self.awaited.last_mut() {
                    awaited.is_hindered = true;
                }
                Vec::new()
            }
            // The first copy is heard. The driver may be out of step from then on.
            Delivery::Repeated => {
                (self.has_strays, self.has_repeats) = (true, true);
                if self.gave_up_at.is_none() {
                    self.awaited.pop();
                }
                self.give_up()
            }
            Delivery::Lost => self.give_up(),
        }
    }

    /// The driver has given a buffer back.
    pub fn take_buffer(&mut self, now: Duration) -> Vec<Changes> {
        // A reply that has been overtaken is sent before it is due.
        let sent = (self.awaited.iter().enumerate())
            .filter(|(_, awaited)| self.is_deep || awaited.due <= now);
        let Some((place, awaited)) = sent.min_by_key(|(_, awaited)| awaited.due) else {
            return Vec::new();
        };
        if self.gave_up_at.is_some() || now >= awaited.deadline {
            return self.give_up();
        }
        self.awaited.remove(place);
        Vec::new()
    }

    /// The driver has rung for another request.
    pub fn move_on(&mut self, now: Duration) -> Vec<Changes> {
        self.asked_at = now;
        if self.is_deep {
            Vec::new()
        } else {
            self.close()
        }
    }

    /// The driver waits for no reply any more.
    pub fn close(&mut self) -> Vec<Changes> {
        self.leave(|_| true)
    }

    fn leave(&mut self, is_left: impl Fn(&Awaited) -> bool) -> Vec<Changes> {
        if self.gave_up_at.is_some() && self.awaited.iter().any(&is_left) {
            // What the device has read may have been this request already.
            self.has_strays = true;
            self.lose_request()
        } else if (self.awaited.iter()).any(|awaited| is_left(awaited) && awaited.is_hindered) {
            self.has_strays = true;
            self.give_up()
        } else {
            // An older Linux wakes the caller before it gives the buffer back.
            self.awaited.retain(|awaited| !is_left(awaited));
            Vec::new()
        }
    }

    /// Of everything that is left, while the driver does not wait for replies.
    pub fn doubt_of_teardown(&self) -> Option<Doubt> {
        self.gave_up_at.map(Doubt::GaveUp)
    }

    /// Of an object that the driver has not named since request `number`.
    pub fn doubt_since(&self, number: u64) -> Option<Doubt> {
        self.lost_at
            .filter(|&lost_at| number <= lost_at)
            .map(Doubt::LostRequest)
    }

    /// Of a name that is gone, or that the device never gave out.
    pub fn doubt_of_name(&self, was_given: bool) -> Option<Doubt> {
        (self.has_repeats || (self.has_strays && !was_given)).then_some(Doubt::StrayReply)
    }
}
