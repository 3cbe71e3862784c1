//! What the targets share.

use std::fs::File;
use std::io::Write;

use arbitrary::{Result, Unstructured};
use manasim_device::Config;
use manasim_device::exercise::fuzz::{busy_device, number};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::memory::{Permissions, Source, survive_missing_pages};
use crate::nic::SharedNic;
use crate::wire::{Cabling, Network};

pub fn ram_with(bytes: &[u8]) -> File {
    let mut file = File::from(memfd_create("ram", MFdFlags::MFD_CLOEXEC).unwrap());
    file.write_all(bytes).unwrap();
    file
}

/// A device in full use, with its guest's memory.
pub fn busy_nic(wires: &[Cabling]) -> SharedNic {
    survive_missing_pages().unwrap();
    let nic = SharedNic::new(Config::default(), Network::new(2, wires).unwrap());
    let (device, memory) = busy_device();
    let source = Source {
        file: &ram_with(&memory),
        offset: 0,
        is_shared: &|_, _| true,
    };
    let permissions = Permissions {
        read: true,
        write: true,
    };
    let mut locked = nic.lock();
    (locked.bus.memory)
        .map(0, memory.len() as u64, permissions, Some(source))
        .unwrap();
    locked.device = device;
    drop(locked);
    nic
}

/// A number for each of the `widths`, in bytes. Now and then the whole has another length.
pub fn fields(input: &mut Unstructured, widths: &[usize]) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for &width in widths {
        bytes.extend(&number(input)?.to_le_bytes()[..width]);
    }
    if input.ratio(1, 16)? {
        bytes.resize(input.int_in_range(0..=80)?, input.arbitrary()?);
    }
    Ok(bytes)
}
