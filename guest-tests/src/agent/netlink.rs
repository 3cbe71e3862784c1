//! Requests to the kernel over netlink.

use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::{Context, Result};
use netlink_packet_core::{
    NLA_F_NESTED, NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NetlinkBuffer, NlaBuffer, NlasIterator,
};
use nix::errno::Errno;
use nix::libc::{self, genlmsghdr, nlmsghdr};
use nix::sys::socket::{MsgFlags, recv, send};

use super::native::{self, Argument, Call};

/// The kernel sends no larger part of a dump unless it is offered more, and no answer here is larger.
const BUFFER_SIZE: usize = 8 << 10;

/// The low 32 bits of each attribute, by its type.
pub type Numbers = BTreeMap<u16, u32>;

pub fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let header = [value.len() as u16 + 4, kind].map(u16::to_ne_bytes);
    let mut bytes = [header.as_flattened(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

pub fn number(kind: u16, value: u32) -> Vec<u8> {
    attribute(kind, &value.to_ne_bytes())
}

pub fn text(kind: u16, value: &str) -> Vec<u8> {
    attribute(kind, &[value.as_bytes(), &[0]].concat())
}

pub fn nest(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | NLA_F_NESTED, &attributes.concat())
}

pub struct Socket(OwnedFd);

impl Socket {
    pub fn route() -> Result<Self> {
        Self::open(libc::NETLINK_ROUTE)
    }

    fn open(protocol: i32) -> Result<Self> {
        let arguments = [
            libc::AF_NETLINK,
            libc::SOCK_RAW | libc::SOCK_CLOEXEC,
            protocol,
        ];
        let arguments = arguments.map(|number| Argument::Number(number as u64));
        // SAFETY: the call takes no memory, and returns a new descriptor.
        unsafe { native::open(Call::Socket, &arguments, &mut []) }.map(Self)
    }

    /// Returns the payload of each reply.
    pub fn ask(&self, kind: u16, flags: u16, payload: &[u8]) -> Result<Vec<Vec<u8>>> {
        let mut request = [&[0; size_of::<nlmsghdr>()], payload].concat();
        let length = u32::try_from(request.len())?;
        request[..4].copy_from_slice(&length.to_ne_bytes());
        let mut header = NetlinkBuffer::new(&mut request)?;
        header.set_message_type(kind);
        // A dump has its own end.
        let ack = if flags == NLM_F_DUMP { 0 } else { NLM_F_ACK };
        header.set_flags(NLM_F_REQUEST | flags | ack);
        send(self.0.as_raw_fd(), &request, MsgFlags::empty())?;

        let (mut replies, mut buffer) = (Vec::new(), [0; BUFFER_SIZE]);
        loop {
            let size = recv(self.0.as_raw_fd(), &mut buffer, MsgFlags::empty())?;
            let mut rest = &buffer[..size];
            while !rest.is_empty() {
                let message = NetlinkBuffer::new(rest)?;
                // An acknowledgement, an error and the end of a dump all begin with a status.
                if [libc::NLMSG_ERROR, libc::NLMSG_DONE].contains(&message.message_type().into()) {
                    return match low_bits(message.payload()).cast_signed() {
                        0 => Ok(replies),
                        status => Err(Errno::from_raw(-status).into()),
                    };
                }
                replies.push(message.payload().to_vec());
                let length = (message.length() as usize).next_multiple_of(4);
                rest = rest.get(length..).unwrap_or_default();
            }
        }
    }
}

/// One of generic netlink.
pub struct Family {
    socket: Socket,
    id: u16,
}

impl Family {
    pub fn open(name: &str) -> Result<Self> {
        let controller = Self {
            socket: Socket::open(libc::NETLINK_GENERIC)?,
            id: libc::GENL_ID_CTRL as u16,
        };
        let request = [text(libc::CTRL_ATTR_FAMILY_NAME as u16, name)];
        let found = match controller.ask(libc::CTRL_CMD_GETFAMILY as u8, &request) {
            Err(error) if error.downcast_ref() == Some(&Errno::ENOENT) => {
                return Err(Errno::EOPNOTSUPP).context(format!("netlink has no family {name}"));
            }
            found => found?,
        };
        let id = found
            .first()
            .and_then(|family| family.get(&(libc::CTRL_ATTR_FAMILY_ID as u16)));
        Ok(Self {
            id: *id.context("the family has no id")? as u16,
            ..controller
        })
    }

    pub fn ask(&self, command: u8, attributes: &[Vec<u8>]) -> Result<Vec<Numbers>> {
        self.exchange(command, 0, attributes)
    }

    pub fn dump(&self, command: u8) -> Result<Vec<Numbers>> {
        self.exchange(command, NLM_F_DUMP, &[])
    }

    fn exchange(&self, command: u8, flags: u16, attributes: &[Vec<u8>]) -> Result<Vec<Numbers>> {
        let request = [vec![command, 1, 0, 0], attributes.concat()].concat();
        let numbers = |reply: &Vec<u8>| {
            let attributes = reply.get(size_of::<genlmsghdr>()..).unwrap_or_default();
            let number = |it: NlaBuffer| (it.kind_bare(), low_bits(it.value()));
            Ok(NlasIterator::new(attributes)?.map(number).collect())
        };
        let replies = self.socket.ask(self.id, flags, &request)?;
        replies.iter().map(numbers).collect()
    }
}

/// Both architectures of a guest are little-endian.
fn low_bits(value: &[u8]) -> u32 {
    let bytes = value.iter().take(4).rev();
    bytes.fold(0, |number, &byte| number << 8 | u32::from(byte))
}
