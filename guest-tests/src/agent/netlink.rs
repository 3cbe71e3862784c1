//! Asking a family of generic netlink for numbers.

use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::{Context, Result};
use netlink_packet_core::{
    NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NetlinkBuffer, NlaBuffer, NlasIterator,
};
use nix::errno::Errno;
use nix::libc::{self, genlmsghdr, nlmsghdr};
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket,
};

/// The kernel sends no larger part of a dump.
const BUFFER_SIZE: usize = 32 << 10;

/// The low 32 bits of each attribute, by its type.
pub type Numbers = BTreeMap<u16, u32>;

pub struct Family {
    socket: OwnedFd,
    id: u16,
}

impl Family {
    pub fn open(name: &str) -> Result<Self> {
        let (flags, protocol) = (SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkGeneric);
        let controller = Self {
            socket: socket(AddressFamily::Netlink, SockType::Raw, flags, protocol)?,
            id: libc::GENL_ID_CTRL as u16,
        };
        let header = [name.len() as u16 + 5, libc::CTRL_ATTR_FAMILY_NAME as u16];
        let header = header.map(u16::to_ne_bytes);
        let attribute = [header.as_flattened(), name.as_bytes(), &[0]].concat();
        let found = controller.ask(libc::CTRL_CMD_GETFAMILY as u8, NLM_F_ACK, &attribute)?;
        let id = found
            .first()
            .and_then(|family| family.get(&(libc::CTRL_ATTR_FAMILY_ID as u16)));
        Ok(Self {
            id: *id.context("the family has no id")? as u16,
            ..controller
        })
    }

    pub fn dump(&self, command: u8) -> Result<Vec<Numbers>> {
        self.ask(command, NLM_F_DUMP, &[])
    }

    fn ask(&self, command: u8, flags: u16, attributes: &[u8]) -> Result<Vec<Numbers>> {
        let mut request = [
            &[0; size_of::<nlmsghdr>()],
            &[command, 1, 0, 0][..],
            attributes,
        ]
        .concat();
        request.resize(request.len().next_multiple_of(4), 0);
        let length = u32::try_from(request.len())?;
        request[..4].copy_from_slice(&length.to_ne_bytes());
        let mut header = NetlinkBuffer::new(&mut request)?;
        header.set_message_type(self.id);
        header.set_flags(NLM_F_REQUEST | flags);
        send(self.socket.as_raw_fd(), &request, MsgFlags::empty())?;

        let (mut replies, mut buffer) = (Vec::new(), vec![0; BUFFER_SIZE]);
        loop {
            let size = recv(self.socket.as_raw_fd(), &mut buffer, MsgFlags::empty())?;
            let mut rest = &buffer[..size];
            while !rest.is_empty() {
                let message = NetlinkBuffer::new(rest)?;
                let payload = message.payload();
                // An acknowledgement, an error and the end of a dump all begin with a status.
                if [libc::NLMSG_ERROR, libc::NLMSG_DONE].contains(&message.message_type().into()) {
                    return match low_bits(payload).cast_signed() {
                        0 => Ok(replies),
                        status => Err(Errno::from_raw(-status).into()),
                    };
                }
                let attributes = payload.get(size_of::<genlmsghdr>()..).unwrap_or_default();
                let number = |it: NlaBuffer| (it.kind_bare(), low_bits(it.value()));
                replies.push(NlasIterator::new(attributes)?.map(number).collect());
                let length = (message.length() as usize).next_multiple_of(4);
                rest = rest.get(length..).unwrap_or_default();
            }
        }
    }
}

/// Both architectures of a guest are little-endian.
fn low_bits(value: &[u8]) -> u32 {
    let bytes = value.iter().take(4).rev();
    bytes.fold(0, |number, &byte| number << 8 | u32::from(byte))
}
