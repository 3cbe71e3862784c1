//! vfio-user messages, and the checks that make one safe for the decoder.

use std::borrow::Cow;

use manasim_device::Region;
use nix::errno::Errno;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::function::region_at;

/// What the decoder advertises as `max_data_xfer_size`.
const MAX_TRANSFER: usize = 1 << 20;
pub const HEADER_SIZE: usize = size_of::<Header>();
pub const MAX_MESSAGE_SIZE: usize = HEADER_SIZE + size_of::<RegionAccess>() + MAX_TRANSFER;

const VERSION: u16 = 1;
const DMA_MAP: u16 = 2;
const DMA_UNMAP: u16 = 3;
const DEVICE_GET_INFO: u16 = 4;
const DEVICE_GET_REGION_INFO: u16 = 5;
const DEVICE_GET_IRQ_INFO: u16 = 7;
const DEVICE_SET_IRQS: u16 = 8;
const REGION_READ: u16 = 9;
const REGION_WRITE: u16 = 10;
const DEVICE_RESET: u16 = 13;

const TYPE_MASK: u32 = 0xf;
const TYPE_REPLY: u32 = 1;
const NO_REPLY: u32 = 1 << 4;
const ERROR: u32 = 1 << 5;

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct Header {
    id: u16,
    pub command: u16,
    /// Of the whole message.
    pub size: u32,
    flags: u32,
    error: u32,
}

impl Header {
    pub fn wants_reply(&self) -> bool {
        self.flags & NO_REPLY == 0
    }

    pub fn is_error(&self) -> bool {
        self.flags & ERROR != 0
    }

    /// This command with another payload, and a reply wanted.
    pub fn with_payload(&self, payload: &[u8]) -> Vec<u8> {
        let header = Self {
            size: (HEADER_SIZE + payload.len()) as u32,
            flags: 0,
            ..*self
        };
        [header.as_bytes(), payload].concat()
    }

    /// The reply to this command, whose payload is these parts.
    pub fn reply(&self, first: &[u8], second: &[u8]) -> Vec<u8> {
        let header = Self {
            size: (HEADER_SIZE + first.len() + second.len()) as u32,
            flags: TYPE_REPLY,
            error: 0,
            ..*self
        };
        [header.as_bytes(), first, second].concat()
    }

    pub fn error_reply(&self, errno: Errno) -> Self {
        Self {
            size: HEADER_SIZE as u32,
            flags: TYPE_REPLY | ERROR,
            error: errno as u32,
            ..*self
        }
    }
}

/// A request to read or write begins with this, and so does its reply.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
pub struct RegionAccess {
    pub offset: u64,
    region: u32,
    pub count: u32,
}

impl RegionAccess {
    fn check(&self) -> Result<Region, Errno> {
        let region = region_at(self.region).ok_or(Errno::EINVAL)?;
        let end = self.offset.checked_add(self.count.into());
        let fits =
            self.count as usize <= MAX_TRANSFER && end.is_some_and(|end| end <= region.size());
        fits.then_some(region).ok_or(Errno::EINVAL)
    }
}

/// A request that has passed the checks.
pub enum Request<'a> {
    Read(Region, RegionAccess),
    Write(Region, RegionAccess, &'a [u8]),
    /// Exactly the payload that the decoder will read.
    Other(Cow<'a, [u8]>),
}

impl<'a> Request<'a> {
    pub fn check(header: &Header, payload: &'a [u8]) -> Result<Self, Errno> {
        if header.flags & TYPE_MASK != 0 {
            return Err(Errno::EINVAL);
        }
        let access = || RegionAccess::read_from_prefix(payload).or(Err(Errno::EINVAL));
        let size = match header.command {
            VERSION => return version(payload).map(Self::Other),
            DMA_MAP | DEVICE_GET_REGION_INFO => 32,
            DMA_UNMAP => 24,
            DEVICE_GET_INFO | DEVICE_GET_IRQ_INFO => 16,
            DEVICE_SET_IRQS => 20,
            DEVICE_RESET => 0,
            REGION_READ => {
                let (access, _) = access()?;
                return Ok(Self::Read(access.check()?, access));
            }
            REGION_WRITE => {
                let (access, data) = access()?;
                if data.len() != access.count as usize {
                    return Err(Errno::EINVAL);
                }
                return Ok(Self::Write(access.check()?, access, data));
            }
            _ => return Err(Errno::ENOTSUP),
        };
        let payload = payload.get(..size).ok_or(Errno::EINVAL)?;
        Ok(Self::Other(payload.into()))
    }
}

/// The decoder panics unless a C string follows the version, although the
/// protocol makes it optional. It uses none of the client's capabilities.
fn version(payload: &[u8]) -> Result<Cow<'static, [u8]>, Errno> {
    let (number @ [major, _minor], json) =
        <[u16; 2]>::read_from_prefix(payload).or(Err(Errno::EINVAL))?;
    let json = json.strip_suffix(b"\0").unwrap_or(json);
    if !json.is_empty() && serde_json::from_slice::<serde::de::IgnoredAny>(json).is_err() {
        return Err(Errno::EINVAL);
    }
    match major {
        0 => Ok([number.as_bytes(), b"{\"capabilities\":{}}\0"]
            .concat()
            .into()),
        _ => Err(Errno::ENOTSUP),
    }
}
