//! A file of guest RAM, mapped once however many parts of it the client names.

use std::fs::File;
use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use vm_memory::VolatileSlice;

use super::bus_error::unless_missing;

pub struct MappedFile {
    start: NonZeroUsize,
    size: NonZeroUsize,
    is_writable: bool,
    /// The client has shortened the file.
    is_lost: AtomicBool,
}

impl MappedFile {
    /// Maps the first `size` bytes. The descriptor is not needed afterwards.
    pub fn new(file: &File, size: u64, is_writable: bool) -> Result<Self> {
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
        // SAFETY: the part lies within the mapping, which outlives the call.
        let was_there =
            unless_missing(|| access(unsafe { VolatileSlice::new(start, size) })).is_some();
        self.is_lost.store(!was_there, Ordering::Relaxed);
        was_there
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
