//! The memory that all who share a clock have mapped. Times are in nanoseconds.
//!
//! The library in QEMU has this file too, so it uses `core` alone.

use core::ffi::CStr;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicI64, AtomicU32};

/// It holds the page's descriptor and the number of a seat, as in `7:2`.
pub const VARIABLE: &CStr = c"MANASIM_CLOCK";
/// `SIGURG` tells that the clock has jumped. A process that does not expect it ignores it.
pub const SIGNAL: i32 = 23;
/// As a deadline: its owner has work, and may not be passed by.
pub const BUSY: i64 = 0;
pub const NEVER: i64 = i64::MAX;

#[repr(C)]
pub struct Page {
    /// How far the clock is ahead of the host's monotonic one. It is written before the horizon.
    pub offset: AtomicI64,
    /// The clock stands still here until its keeper moves this on.
    pub horizon: AtomicI64,
    /// The Unix time at which the clock showed 0.
    pub birth: AtomicI64,
    /// A futex that grows when a guest has gone idle, so that the keeper looks at once.
    pub bell: AtomicU32,
    pub seats: [Place; 16],
}

/// What one party tells the others.
#[repr(C)]
pub struct Place {
    /// When it next has something to do, unless another wakes it.
    pub deadline: AtomicI64,
    /// When a device last looked for new work.
    pub last_round: AtomicI64,
    /// How far a guest's own clock is ahead, because it ran before it was saved.
    pub lead: AtomicI64,
    /// QEMU takes its guest's time from here.
    pub is_hooked: AtomicBool,
}

impl Page {
    /// In this order of reads, the time never goes back and nobody needs a lock.
    pub fn now(&self, host_time: impl FnOnce() -> i64) -> i64 {
        let horizon = self.horizon.load(SeqCst);
        let offset = self.offset.load(SeqCst);
        horizon.min(host_time() + offset)
    }
}

/// The descriptor and the seat in a value of [`VARIABLE`].
pub fn parse_ticket(text: &str) -> Option<(i32, usize)> {
    let (fd, seat) = text.split_once(':')?;
    Some((fd.parse().ok()?, seat.parse().ok()?))
}
