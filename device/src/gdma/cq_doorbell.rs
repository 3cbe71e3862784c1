//! The hardware's rules for the doorbells of a CQ.

use crate::protocol::queue::OWNER_LAPS;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CqKind {
    /// Made by `CREATE_CQ`. Only of these is it said that tails must stay near each other:
    /// Linux's Ethernet driver rings once it has passed four lengths.
    Rnic,
    Other,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reception {
    Taken,
    /// It is the same as the last, and ignored.
    Repeated,
    /// It moves the tail, and does not arm.
    Distant,
}

pub struct CqDoorbells {
    kind: CqKind,
    entries: u32,
    /// The tail and the arm bit.
    last: Option<(u32, bool)>,
    /// The CQEs since the last doorbell.
    posted: u32,
    has_lost_arm: bool,
}

impl CqDoorbells {
    pub fn new(kind: CqKind, entries: u32) -> Self {
        Self {
            kind,
            entries,
            last: None,
            posted: 0,
            has_lost_arm: false,
        }
    }

    fn span(&self) -> u32 {
        self.entries * OWNER_LAPS
    }

    pub fn receive(&mut self, tail: u32, arm: bool, is_armed: bool) -> Reception {
        // After all eight laps the same tail is a new one.
        let is_repeated = self.last == Some((tail, arm)) && !self.is_stalled();
        self.has_lost_arm = is_repeated && arm && !is_armed;
        if is_repeated {
            return Reception::Repeated;
        }
        self.posted = 0;
        let distance = self
            .last
            .replace((tail, arm))
            .map(|(last, _)| (tail + self.span() - last) % self.span());
        if self.kind == CqKind::Rnic && distance.is_some_and(|distance| distance >= self.span() / 2)
        {
            Reception::Distant
        } else {
            Reception::Taken
        }
    }

    pub fn count_cqe(&mut self) {
        self.posted = self.posted.saturating_add(1);
    }

    /// One that has never been rung goes on for ever: DPDK polls so on hardware.
    pub fn is_stalled(&self) -> bool {
        self.last.is_some() && self.posted >= self.span()
    }

    /// Whether the last doorbell was to arm the CQ, and has not.
    pub fn has_lost_arm(&self) -> bool {
        self.has_lost_arm
    }
}
