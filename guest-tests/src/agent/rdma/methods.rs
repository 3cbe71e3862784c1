//! The verbs that only the ioctl of `rdma/ib_user_ioctl_cmds.h` has.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use anyhow::{Context as _, Result};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::context::{Context, MR_SIZE};
use crate::agent::native::{self, Argument, Call};

const RDMA_VERBS_IOCTL: u64 = 0xc018_1b01;
const UDMABUF: &str = "/dev/udmabuf";
const UDMABUF_CREATE: u64 = 0x4018_7542;
const DRIVER_MANA: u32 = 20;
/// An object and its method.
const DM_FREE: [u16; 2] = [14, 1];
const HEADER_SIZE: usize = 24;
const ATTRIBUTE_SIZE: usize = 16;

/// They are numbered in the order in which they are given.
#[derive(Clone, Copy)]
pub enum Attribute {
    /// That of a new object is 0.
    Handle(u32),
    Short(u32),
    Long(u64),
    /// Room for a key, which is not needed.
    Key,
}

use Attribute::{Handle, Key, Long, Short};

pub fn free_dm(context: &Context, dm: u32) -> Result<()> {
    invoke(context, DM_FREE, &[Handle(dm)])
        .map(drop)
        .context("FreeDm")
}

pub fn has_dma_bufs() -> bool {
    Path::new(UDMABUF).exists()
}

pub fn make_dma_buf() -> Result<OwnedFd> {
    const CLOSE_ON_EXEC: u32 = 1;
    let maker = File::open(UDMABUF).context(UDMABUF)?;
    let flags = MFdFlags::MFD_ALLOW_SEALING | MFdFlags::MFD_CLOEXEC;
    let memory = File::from(memfd_create("buffer", flags)?);
    memory.set_len(MR_SIZE)?;
    fcntl(&memory, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK))?;
    native::lend(memory.as_fd(), |memory| {
        let mut request = fields![memory as u32, CLOSE_ON_EXEC, 0u64, MR_SIZE];
        let arguments = [
            Argument::File(maker.as_fd()),
            Argument::Number(UDMABUF_CREATE),
            Argument::Number(native::address_of(&request)),
        ];
        // SAFETY: the call reads the request, and returns a new descriptor.
        unsafe { native::open(Call::Ioctl, &arguments, &mut request) }
    })
}

/// Returns the first attribute's handle.
pub fn invoke(context: &Context, method: [u16; 2], attributes: &[Attribute]) -> Result<u32> {
    const MANDATORY: u16 = 1;
    let size = HEADER_SIZE + ATTRIBUTE_SIZE * attributes.len();
    let mut buffer = vec![0; size + 4];
    let base = native::address_of(&buffer);
    let mut request = fields![
        size as u16,
        method,
        attributes.len() as u16,
        0u64,
        DRIVER_MANA,
        0u32
    ];
    for (id, attribute) in (0u16..).zip(attributes) {
        let (length, data) = match *attribute {
            Handle(handle) => (0, handle.into()),
            Short(value) => (4, value.into()),
            Long(value) => (8, value),
            Key => (4, base + size as u64),
        };
        request.extend(fields![[id, length, MANDATORY, 0], data]);
    }
    buffer[..size].copy_from_slice(&request);
    let arguments = [
        Argument::File(context.file.as_fd()),
        Argument::Number(RDMA_VERBS_IOCTL),
        Argument::Number(base),
    ];
    // SAFETY: all addresses are within the buffer.
    unsafe { native::call(Call::Ioctl, &arguments, &mut buffer) }?;
    Ok(u32::from_ne_bytes(
        buffer[HEADER_SIZE + 8..].as_chunks().0[0],
    ))
}
