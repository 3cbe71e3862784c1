//! Work for benchmarks with no VM. It is no part of the API.

use std::fs::File;

pub use manasim_device::exercise::{
    FrameLoop, ResetLoop, WriteLoop, crowd_of_mrs, crowd_of_queue_pairs,
};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::memory::{GuestMemory, Permissions, Source};

/// Returns work that maps `count` pages one by one, as for an IOMMU, writes to each, and unmaps them.
pub fn crowd_of_mappings(count: usize) -> impl FnMut() {
    const PAGE: u64 = 4096;
    let file = File::from(memfd_create("ram", MFdFlags::MFD_CLOEXEC).unwrap());
    file.set_len(PAGE).unwrap();
    move || {
        let (mut memory, addresses) = (
            GuestMemory::default(),
            (0..count as u64).map(|page| 2 * page * PAGE),
        );
        for address in addresses.clone() {
            let source = Source {
                file: &file,
                offset: 0,
                is_shared: &|_, _| true,
            };
            memory
                .map(
                    address,
                    PAGE,
                    Permissions {
                        read: true,
                        write: true,
                    },
                    Some(source),
                )
                .unwrap();
        }
        addresses
            .clone()
            .for_each(|address| memory.write(address, &[1; 64]).unwrap());
        addresses.for_each(|address| memory.unmap(address, PAGE).unwrap());
    }
}
