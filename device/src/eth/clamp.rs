//! The bandwidth clamp of a vPort.

use std::time::Duration;

/// How far sending may fall behind and still catch up. Timers fire late.
const SLACK: Duration = Duration::from_millis(2);

pub struct Clamp {
    pub mbps: u32,
    /// When all that was sent would have left at that rate.
    free_at: Duration,
}

impl Clamp {
    pub fn new(mbps: u32) -> Self {
        let free_at = Duration::ZERO;
        Self { mbps, free_at }
    }

    pub fn blocks_until(&self, now: Duration) -> Option<Duration> {
        (self.free_at > now).then_some(self.free_at)
    }

    pub fn charge(&mut self, now: Duration, bytes: usize) {
        let nanoseconds = bytes as u64 * 8 * 1000 / u64::from(self.mbps);
        let start = self.free_at.max(now.saturating_sub(SLACK));
        self.free_at = start.saturating_add(Duration::from_nanos(nanoseconds));
    }
}
