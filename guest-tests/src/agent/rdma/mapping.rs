//! Pages that are apart from the agent's heap, since a device may write to them at any time.

use std::ffi::c_void;
use std::fs::File;
use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::sync::atomic::{Ordering, fence};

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

    pub fn has(&self, address: u64) -> bool {
        (self.address..self.address + self.size as u64).contains(&address)
    }

    fn at(&self, address: u64, size: usize) -> *mut u8 {
        assert!(self.has(address) && self.has(address + size as u64 - 1));
        address as _
    }

    pub fn write(&self, address: u64, bytes: &[u8]) {
        // SAFETY: the range is mapped, and nothing refers to it.
        unsafe {
            self.at(address, bytes.len())
                .copy_from(bytes.as_ptr(), bytes.len())
        }
    }

    pub fn read(&self, address: u64, size: usize) -> Vec<u8> {
        let mut bytes = vec![0; size];
        // SAFETY: the range is mapped, and any bytes are valid.
        unsafe { self.at(address, size).copy_to(bytes.as_mut_ptr(), size) };
        bytes
    }

    /// In one access, after all earlier writes. The address must be aligned.
    pub fn store(&self, address: u64, value: u64) {
        fence(Ordering::SeqCst);
        // SAFETY: the range is mapped, and nothing refers to it.
        unsafe { self.at(address, 8).cast::<u64>().write_volatile(value) }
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
