//! One party's view of the clock.

use std::io;
use std::num::NonZeroUsize;
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use nix::libc::{FUTEX_WAIT, SYS_futex, syscall};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use nix::sys::signal::Signal;
use nix::sys::stat::fstat;
use nix::sys::time::{TimeSpec, TimeValLike};
use nix::time::ClockId;

use crate::page::{self, BUSY, NEVER, Page, Place};

/// A process with a seat gets it when the clock has jumped near its deadline.
pub const WAKE_SIGNAL: Signal = Signal::SIGURG;
const _: () = assert!(WAKE_SIGNAL as i32 == page::SIGNAL);

pub(crate) fn host_time() -> i64 {
    let now = ClockId::CLOCK_MONOTONIC.now();
    now.map_or(0, |now| now.num_nanoseconds())
}

pub(crate) fn nanos(time: Duration) -> i64 {
    time.as_nanos().try_into().unwrap_or(NEVER)
}

fn duration(nanos: i64) -> Duration {
    Duration::from_nanos(nanos.try_into().unwrap_or_default())
}

pub(crate) fn variable() -> &'static str {
    page::VARIABLE.to_str().unwrap_or_default()
}

pub(crate) struct Mapping(NonNull<Page>);

// SAFETY: a page has only atomics.
unsafe impl Send for Mapping {}
// SAFETY: likewise.
unsafe impl Sync for Mapping {}

impl Mapping {
    const SIZE: NonZeroUsize = NonZeroUsize::new(size_of::<Page>()).unwrap();

    pub fn of(file: impl AsFd) -> io::Result<Self> {
        if fstat(&file)?.st_size != Self::SIZE.get() as i64 {
            return Err(io::Error::other("it is not a clock"));
        }
        let rights = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: a new mapping at a place of the kernel's choice disturbs nothing.
        let place = unsafe { mmap(None, Self::SIZE, rights, MapFlags::MAP_SHARED, file, 0) }?;
        Ok(Self(place.cast()))
    }

    /// Returns early if the bell no longer shows `rings`.
    pub fn await_bell(&self, rings: u32, limit: Duration) {
        let (bell, limit) = (self.bell.as_ptr(), TimeSpec::from(limit));
        // SAFETY: the call reads the word and the time, which both outlive it.
        unsafe { syscall(SYS_futex, bell, FUTEX_WAIT, rings, limit.as_ref()) };
    }
}

impl Deref for Mapping {
    type Target = Page;

    fn deref(&self) -> &Page {
        // SAFETY: it is mapped while this lives, and was all zeros at first, which is a valid page.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: no borrow outlives this.
        let _ = unsafe { munmap(self.0.cast(), Self::SIZE.get()) };
    }
}

#[derive(Clone)]
pub struct Seat {
    pub(crate) page: Arc<Mapping>,
    pub(crate) number: usize,
}

impl Seat {
    /// The one that this process was given, if any. Call it before a file is opened.
    pub fn inherited() -> io::Result<Option<Self>> {
        let Ok(ticket) = std::env::var(variable()) else {
            return Ok(None);
        };
        let refusal = || io::Error::other(format!("{} names no clock", variable()));
        let ticket = page::parse_ticket(&ticket).filter(|&(fd, _)| fd >= 0);
        let (fd, number) = ticket.ok_or_else(refusal)?;
        // SAFETY: a descriptor that is not open only fails the calls on it.
        let page = Mapping::of(unsafe { BorrowedFd::borrow_raw(fd) }).map_err(|_| refusal())?;
        page.seats.get(number).ok_or_else(refusal)?;
        let page = page.into();
        Ok(Some(Self { page, number }))
    }

    pub(crate) fn place(&self) -> &Place {
        &self.page.seats[self.number]
    }

    /// From the clock's start.
    pub fn now(&self) -> Duration {
        duration(self.page.now(host_time))
    }

    /// The Unix time of the clock's start.
    pub fn birth(&self) -> Duration {
        duration(self.page.birth.load(SeqCst))
    }

    pub fn unix_time(&self) -> Duration {
        self.birth() + self.now()
    }

    /// Lets the clock jump as far as `deadline`, whenever this party sleeps.
    pub fn rest_until(&self, deadline: Option<Duration>) {
        let deadline = deadline.map_or(NEVER, nanos).max(BUSY + 1);
        self.place().deadline.store(deadline, SeqCst);
    }

    /// Tells that this party is about to take up all that has been sent to it so far.
    pub fn begin_round(&self) {
        let now = self.page.now(host_time);
        self.place().last_round.store(now, SeqCst);
    }

    /// Forbids jumps, as at first.
    pub fn resume(&self) {
        self.place().deadline.store(BUSY, SeqCst);
    }

    /// Whether a QEMU at this seat has taken the clock.
    pub fn is_hooked(&self) -> bool {
        self.place().is_hooked.load(SeqCst)
    }

    /// What the guest of a QEMU at this seat reads.
    pub fn guest_time(&self) -> Duration {
        duration(self.page.now(host_time) + self.place().lead.load(SeqCst))
    }

    /// For a QEMU that is stopped, or yet to start.
    pub fn set_guest_time(&self, time: Duration) {
        let lead = nanos(time) - self.page.now(host_time);
        self.place().lead.store(lead, SeqCst);
    }
}
