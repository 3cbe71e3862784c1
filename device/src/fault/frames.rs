//! Frames that rules have taken off their course.

use std::collections::BTreeMap;
use std::time::Duration;

use zerocopy::IntoBytes;

use super::Faults;
use super::site::{Direction, FrameFacts, Site};
use crate::host::Route;
use crate::journal::Journal;
use crate::rdma::is_roce;

/// More are lost.
const MAX_FRAMES: usize = 4096;
/// How long a frame waits for another to overtake it.
const REORDER_PATIENCE: Duration = Duration::from_millis(10);
const ETHERNET_HEADER_SIZE: usize = etherparse::Ethernet2Header::LEN;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Course {
    Out(usize, Route),
    In(usize),
}

/// When a frame is due, and a serial number that keeps the order.
type Slot = (Duration, u64);

#[derive(Default)]
pub struct Frames {
    waiting: BTreeMap<Slot, (Course, Vec<u8>)>,
    /// Those that wait only until the next frame on their course has passed.
    yielding: Vec<(Course, Slot)>,
    serial: u64,
}

impl Frames {
    fn keep(&mut self, due: Duration, course: Course, frame: Vec<u8>) -> Option<Slot> {
        self.serial += 1;
        let slot = Some((due, self.serial)).filter(|_| self.waiting.len() < MAX_FRAMES)?;
        self.waiting.insert(slot, (course, frame));
        Some(slot)
    }

    fn overtake(&mut self, now: Duration, course: Course) {
        for (_, slot) in self.yielding.extract_if(.., |(own, _)| *own == course) {
            if let Some(frame) = self.waiting.remove(&slot) {
                self.waiting.insert((now, slot.1), frame);
            }
        }
    }

    pub fn earliest(&self) -> Option<Duration> {
        self.waiting.keys().next().map(|&(due, _)| due)
    }

    pub fn pop_due(&mut self, now: Duration) -> Option<(Course, Vec<u8>)> {
        let (slot, frame) = self
            .waiting
            .first_entry()
            .filter(|first| first.key().0 <= now)?
            .remove_entry();
        self.yielding.retain(|&(_, own)| own != slot);
        Some(frame)
    }
}

impl Faults {
    /// Returns whether the frame goes on as it is. Any other form of it comes
    /// out of [`Frames::pop_due`].
    pub fn lets_pass(&mut self, journal: &mut Journal, course: Course, frame: &[u8]) -> bool {
        let (direction, port) = match course {
            Course::Out(port, _) => (Direction::Out, port),
            Course::In(port) => (Direction::In, port),
        };
        let site = Site::Frame(Some(direction));
        if !self.watches(site) {
            self.frames.overtake(journal.now, course);
            return true;
        }
        let facts = FrameFacts {
            port: port as u32,
            length: frame.len() as u32,
            is_roce: is_roce(frame).into(),
        };
        let effects = self.meet(journal, site, facts.as_bytes());
        let passes = !effects.drop
            && effects.corrupt.is_none()
            && effects.delay.is_zero()
            && !effects.reorder;
        if passes {
            self.frames.overtake(journal.now, course);
        }
        let wait = if effects.reorder {
            REORDER_PATIENCE
        } else {
            Duration::ZERO
        }
        .max(effects.delay);
        for _ in usize::from(passes)..effects.copies() {
            let mut copy = frame.to_vec();
            if let Some(random) = effects.corrupt
                && let Some(payload @ [_, ..]) = copy.get_mut(ETHERNET_HEADER_SIZE..)
            {
                payload[(random / 8) as usize % payload.len()] ^= 1 << (random % 8);
            }
            let slot = self
                .frames
                .keep(journal.now.saturating_add(wait), course, copy);
            self.frames
                .yielding
                .extend(slot.filter(|_| effects.reorder).map(|slot| (course, slot)));
        }
        passes
    }
}
