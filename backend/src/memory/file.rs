//! A file of guest RAM, mapped once however many parts of it the client names.

use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use nix::libc::{MAP_NORESERVE, MAP_SHARED, PROT_READ, PROT_WRITE};
use vm_memory::{FileOffset, MmapRegion, VolatileMemory, VolatileSlice};

use super::bus_error::unless_missing;

pub struct MappedFile {
    region: MmapRegion,
    /// The client has shortened the file.
    is_lost: AtomicBool,
}

impl MappedFile {
    /// Maps the first `size` bytes, and keeps a descriptor of its own.
    pub fn new(file: &File, size: u64, is_writable: bool) -> Result<Self> {
        ensure!(size > 0, "its file is empty");
        let region = MmapRegion::build(
            Some(FileOffset::new(file.try_clone()?, 0)),
            size.try_into()?,
            PROT_READ | if is_writable { PROT_WRITE } else { 0 },
            MAP_SHARED | MAP_NORESERVE,
        )?;
        Ok(Self {
            region,
            is_lost: false.into(),
        })
    }

    pub fn serves(&self, end: u64, is_written: bool) -> bool {
        end <= self.region.size() as u64 && self.allows(is_written)
    }

    fn allows(&self, is_written: bool) -> bool {
        let is_writable = self.region.prot() & PROT_WRITE != 0;
        (is_writable || !is_written) && !self.is_lost.load(Ordering::Relaxed)
    }

    /// Lends a part to `access`. Returns whether all of it was there.
    pub fn with_part(
        &self,
        offset: u64,
        size: usize,
        is_written: bool,
        access: impl FnOnce(VolatileSlice),
    ) -> bool {
        let part = usize::try_from(offset)
            .ok()
            .and_then(|offset| self.region.get_slice(offset, size).ok());
        let Some(part) = part.filter(|_| self.allows(is_written)) else {
            return false;
        };
        let was_there = unless_missing(|| access(part)).is_some();
        self.is_lost.store(!was_there, Ordering::Relaxed);
        was_there
    }
}
