//! Pages that are apart from the agent's heap, since a device may write to them at any time.

use std::ffi::c_void;
use std::fs::File;
use std::num::NonZeroUsize;
use std::ptr::NonNull;

use nix::errno::Errno;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

pub struct Mapping {
    pub address: u64,
    size: usize,
}

impl Mapping {
    pub fn memory(size: usize) -> nix::Result<Self> {
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel chooses the place.
        Self::new(size, |size| unsafe {
            mmap_anonymous(None, size, access, MapFlags::MAP_PRIVATE)
        })
    }

    /// It must be one page of the kernel's, whose size qemu-user does not tell.
    pub fn doorbell(file: &File) -> nix::Result<Self> {
        let (access, flags) = (ProtFlags::PROT_WRITE, MapFlags::MAP_SHARED);
        // SAFETY: the kernel chooses the place.
        let map = |size| unsafe { mmap(None, size, access, flags, file, 0) };
        let mut tries = [4 << 10, 16 << 10, 64 << 10]
            .into_iter()
            .map(|size| Self::new(size, map));
        (tries.find(|it| !matches!(it, Err(Errno::EINVAL)))).unwrap_or(Err(Errno::EINVAL))
    }

    fn new(
        size: usize,
        map: impl FnOnce(NonZeroUsize) -> nix::Result<NonNull<c_void>>,
    ) -> nix::Result<Self> {
        let address = map(NonZeroUsize::new(size).ok_or(Errno::EINVAL)?)?.as_ptr() as u64;
        Ok(Self { address, size })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: nothing refers to these pages.
        let _ = NonNull::new(self.address as _).map(|start| unsafe { munmap(start, self.size) });
    }
}
