//! Surviving a client or a peer whose file of RAM is shorter than it has said.
//!
//! Touching a page past a file's end raises SIGBUS. That must cost the access, not the process.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::num::NonZeroUsize;
use std::sync::atomic::{Ordering, compiler_fence};

use nix::libc::{BUS_ADRERR, siginfo_t};
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction, signal};

/// A huge page can be replaced only whole.
const PAGE_SIZES: [usize; 3] = [4 << 10, 2 << 20, 1 << 30];

thread_local! {
    static HAS_FAULTED: Cell<bool> = const { Cell::new(false) };
}

/// From now on a page that is missing reads as zeros.
pub fn survive_missing_pages() -> nix::Result<()> {
    let action = SigAction::new(
        SigHandler::SigAction(on_bus_error),
        SaFlags::SA_ONSTACK,
        SigSet::empty(),
    );
    // SAFETY: the handler makes only system calls.
    unsafe { sigaction(Signal::SIGBUS, &action) }.map(drop)
}

/// Runs `access`, and returns what it gives unless it has met a missing page.
pub fn unless_missing<T>(access: impl FnOnce() -> T) -> Option<T> {
    compiler_fence(Ordering::SeqCst);
    let outcome = access();
    compiler_fence(Ordering::SeqCst);
    (!HAS_FAULTED.take()).then_some(outcome)
}

extern "C" fn on_bus_error(_: c_int, info: *mut siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`.
    let (code, address) = unsafe { ((*info).si_code, (*info).si_addr().addr()) };
    let replace = |size: usize| {
        let (start, size) =
            NonZeroUsize::new(address / size * size).zip(NonZeroUsize::new(size))?;
        let (rights, flags) = (
            ProtFlags::PROT_READ | ProtFlags::PROT_WRITE,
            MapFlags::MAP_PRIVATE | MapFlags::MAP_FIXED,
        );
        // SAFETY: nothing is behind this page. Only for a huge one does a smaller size give EINVAL.
        let replaced =
            unsafe { mmap_anonymous(Some(start), size, rights, flags | MapFlags::MAP_NORESERVE) };
        (replaced != Err(nix::Error::EINVAL)).then_some(replaced.is_ok())
    };
    HAS_FAULTED.set(true);
    if code != BUS_ADRERR || PAGE_SIZES.into_iter().find_map(replace) != Some(true) {
        // SAFETY: this sets no handler.
        let _ = unsafe { signal(Signal::SIGBUS, SigHandler::SigDfl) }.and(raise(Signal::SIGBUS));
    }
}
