//! Frames that rules have taken off their course.

use std::collections::BTreeMap;
use std::time::Duration;

use super::effects::Effects;
use crate::host::Route;
use crate::journal::Journal;

/// More are lost.
const MAX_FRAMES: usize = 4096;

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

    /// Keeps what `effects` make of a frame. Returns whether it also goes on as it is.
    pub fn divert(
        &mut self,
        journal: &mut Journal,
        course: Course,
        frame: &[u8],
        effects: &Effects,
    ) -> bool {
        let passes = !effects.drop
            && effects.corrupt.is_none()
            && effects.delay.is_zero()
            && !effects.reorder;
        if passes {
            self.overtake(journal.now, course);
        }
        for _ in usize::from(passes)..effects.copies() {
            let mut copy = frame.to_vec();
            effects.corrupt(journal, &mut copy);
            let slot = self.keep(journal.now.saturating_add(effects.wait()), course, copy);
            self.yielding
                .extend(slot.filter(|_| effects.reorder).map(|slot| (course, slot)));
        }
        passes
    }

    #[inline]
    pub fn overtake(&mut self, now: Duration, course: Course) {
        if self.yielding.is_empty() {
            return;
        }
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
