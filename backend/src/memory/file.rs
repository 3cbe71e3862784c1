//! A file of guest RAM, mapped once however many parts of it the client names.
//!
//! The client can shorten the file under us. That raises SIGBUS, which here
//! costs the access and the mapping, not the process.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering, compiler_fence};

use anyhow::{Context, Result};
use nix::libc::siginfo_t;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction, signal};
use vm_memory::VolatileSlice;

thread_local! {
    /// The mapping that this thread is reading or writing.
    static IN_USE: Cell<*const MappedFile> = const { Cell::new(std::ptr::null()) };
}

pub struct MappedFile {
    start: NonZeroUsize,
    size: NonZeroUsize,
    is_writable: bool,
    is_lost: AtomicBool,
}

impl MappedFile {
    /// Maps the first `size` bytes. The descriptor is not needed afterwards.
    pub fn new(file: &File, size: u64, is_writable: bool) -> Result<Self> {
        static HANDLER: Once = Once::new();
        HANDLER.call_once(|| {
            let action = SigAction::new(
                SigHandler::SigAction(on_bus_error),
                SaFlags::SA_ONSTACK,
                SigSet::empty(),
            );
            // SAFETY: the handler makes only system calls.
            let _ = unsafe { sigaction(Signal::SIGBUS, &action) };
        });
        let size = NonZeroUsize::new(size.try_into()?).context("its file is empty")?;
        let mut protection = ProtFlags::PROT_READ;
        protection.set(ProtFlags::PROT_WRITE, is_writable);
        // SAFETY: a new mapping at a place of the kernel's choice changes no other.
        let start = unsafe {
            mmap(
                None,
                size,
                protection,
                MapFlags::MAP_SHARED | MapFlags::MAP_NORESERVE,
                file,
                0,
            )
        }?;
        Ok(Self {
            start: start.expose_provenance(),
            size,
            is_writable,
            is_lost: false.into(),
        })
    }

    pub fn serves(&self, end: u64, is_written: bool) -> bool {
        end <= self.size.get() as u64
            && (self.is_writable || !is_written)
            && !self.is_lost.load(Ordering::Relaxed)
    }

    /// Lends a part to `access`. Returns whether all of it was there.
    pub fn with_part(
        &self,
        offset: u64,
        size: usize,
        is_written: bool,
        access: impl FnOnce(VolatileSlice),
    ) -> bool {
        if !offset
            .checked_add(size as u64)
            .is_some_and(|end| self.serves(end, is_written))
        {
            return false;
        }
        let start = std::ptr::with_exposed_provenance_mut(self.start.get() + offset as usize);
        IN_USE.set(self);
        compiler_fence(Ordering::SeqCst);
        // SAFETY: the part lies within the mapping, which outlives the call.
        access(unsafe { VolatileSlice::new(start, size) });
        compiler_fence(Ordering::SeqCst);
        IN_USE.set(std::ptr::null());
        !self.is_lost.load(Ordering::Relaxed)
    }
}

impl Drop for MappedFile {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no slice of it outlives `with_part`.
        let _ = unsafe {
            munmap(
                NonNull::with_exposed_provenance(self.start),
                self.size.get(),
            )
        };
    }
}

/// Puts blank memory in the place of the file, so that the access can end.
extern "C" fn on_bus_error(_: c_int, _: *mut siginfo_t, _: *mut c_void) {
    let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_FIXED | MapFlags::MAP_NORESERVE;
    // SAFETY: the pointer is null outside `with_part`, which borrows the mapping.
    let is_mended = unsafe { IN_USE.get().as_ref() }.is_some_and(|file| {
        file.is_lost.store(true, Ordering::Relaxed);
        // SAFETY: this replaces only that mapping.
        unsafe {
            mmap_anonymous(
                Some(file.start),
                file.size,
                ProtFlags::PROT_READ | ProtFlags::PROT_WRITE,
                flags,
            )
        }
        .is_ok()
    });
    if !is_mended {
        // SAFETY: the access is repeated, and then ends the process as it should.
        let _ = unsafe { signal(Signal::SIGBUS, SigHandler::SigDfl) };
    }
}
