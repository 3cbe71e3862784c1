//! The library that is preloaded into QEMU. It gives the guest the shared clock, and tells the
//! clock's keeper when QEMU's main loop next has something to do.
//!
//! It needs nothing but a few old functions of whichever libc QEMU has.

#![allow(unexpected_cfgs, reason = "build.rs sets it")]
#![cfg_attr(carried, no_std)]

mod cpus;
mod hooks;
mod libc;
#[allow(dead_code, reason = "the keeper uses the rest")]
#[path = "../src/page.rs"]
mod page;

use core::ffi::{CStr, c_int, c_ulong, c_void};
use core::ptr::null_mut;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicI64, AtomicPtr, AtomicUsize};

use self::libc::{SignalSet, Symbol, Timespec};
use self::page::{BUSY, NEVER, Page, Place};

/// While the clock is held, a timer just beyond the horizon must not make the main loop spin.
const SHORTEST_HELD_WAIT: i64 = 500_000;

static PAGE: AtomicPtr<Page> = AtomicPtr::new(null_mut());
static SEAT: AtomicUsize = AtomicUsize::new(0);
static MAIN_THREAD: AtomicUsize = AtomicUsize::new(0);
/// The page's, when the main loop last woke.
static OFFSET_SEEN: AtomicI64 = AtomicI64::new(0);

fn shared() -> Option<(&'static Page, &'static Place)> {
    // SAFETY: it is null, or a mapping that is never taken away.
    let page = unsafe { PAGE.load(SeqCst).as_ref() }?;
    Some((page, page.seats.get(SEAT.load(SeqCst))?))
}

/// Both the virtual clock and the time stamp counter, which so runs at 1 GHz.
extern "C" fn guest_time() -> i64 {
    shared().map_or(0, |(page, place)| {
        page.now(libc::monotonic) + place.lead.load(SeqCst)
    })
}

/// The main loop and each CPU come here before they sleep, and the last one calls the keeper.
fn ring_if_idle() {
    if let Some((page, place)) = shared()
        && place.deadline.load(SeqCst) != BUSY
        && cpus::are_all_halted()
    {
        page.bell.fetch_add(1, SeqCst);
        libc::wake_waiter(&page.bell);
    }
}

/// Leaves the seat unhooked if this QEMU cannot take the clock.
fn join() -> Option<()> {
    // SAFETY: the name is a C string, and so is a value that is not null.
    let ticket = unsafe { CStr::from_ptr(libc::getenv(page::VARIABLE.as_ptr()).as_ref()?) };
    let (fd, seat) = page::parse_ticket(ticket.to_str().ok()?)?;
    SEAT.store(seat, SeqCst);
    PAGE.store(libc::map_shared(fd)?, SeqCst);
    let (_, place) = shared()?;
    hooks::install(guest_time)?;
    cpus::watch();
    libc::catch_and_block(page::SIGNAL);
    MAIN_THREAD.store(libc::pthread_self(), SeqCst);
    place.is_hooked.store(true, SeqCst);
    Some(())
}

/// The main thread comes here for the first CPU when the accelerator is set up, and nothing runs.
///
/// # Safety
/// As for libc's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pthread_create(
    thread: *mut c_void,
    attributes: *const c_void,
    start: *const c_void,
    argument: *mut c_void,
) -> c_int {
    type Real =
        unsafe extern "C" fn(*mut c_void, *const c_void, *const c_void, *mut c_void) -> c_int;
    static REAL: Symbol = Symbol::next(c"pthread_create");
    static HAS_TRIED: AtomicBool = AtomicBool::new(false);
    if hooks::has_a_cpu() && !HAS_TRIED.swap(true, SeqCst) {
        join();
    }
    // SAFETY: that is its type, and the arguments are the caller's.
    unsafe {
        REAL.function::<Real>()
            .map_or(-1, |real| real(thread, attributes, start, argument))
    }
}

/// The main loop sleeps here until its next timer.
///
/// # Safety
/// As for libc's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ppoll(
    fds: *mut c_void,
    count: c_ulong,
    timeout: Option<&Timespec>,
    mask: Option<&SignalSet>,
) -> c_int {
    type Real =
        unsafe extern "C" fn(*mut c_void, c_ulong, Option<&Timespec>, Option<&SignalSet>) -> c_int;
    static REAL: Symbol = Symbol::next(c"ppoll");
    // SAFETY: that is its type, and the descriptors are the caller's.
    let real = |timeout: Option<&Timespec>, mask: Option<&SignalSet>| unsafe {
        REAL.function::<Real>()
            .map_or(-1, |real| real(fds, count, timeout, mask))
    };
    let is_main_loop = MAIN_THREAD.load(SeqCst) == libc::pthread_self();
    let Some((page, place)) = shared().filter(|_| is_main_loop) else {
        return real(timeout, mask);
    };

    let mut wait = timeout.map(Timespec::nanos);
    let now = page.now(libc::monotonic);
    // QEMU may have worked its timeout out before a jump.
    if OFFSET_SEEN.load(SeqCst) != page.offset.load(SeqCst) {
        wait = Some(0);
    }
    let ready = if wait == Some(0) {
        real(Some(&Timespec::from_nanos(0)), mask)
    } else {
        let deadline = wait.map_or(NEVER, |wait| now.saturating_add(wait));
        if deadline > page.horizon.load(SeqCst) {
            wait = wait.map(|wait| wait.max(SHORTEST_HELD_WAIT));
        }
        let mask = mask.copied().unwrap_or_else(SignalSet::blocked);
        place.deadline.store(deadline, SeqCst);
        ring_if_idle();
        let timeout = wait.map(Timespec::from_nanos);
        real(timeout.as_ref(), Some(&mask.without(page::SIGNAL)))
    };
    place.deadline.store(BUSY, SeqCst);
    OFFSET_SEEN.store(page.offset.load(SeqCst), SeqCst);
    ready
}

#[cfg(carried)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        safe fn abort() -> !;
    }
    abort()
}
