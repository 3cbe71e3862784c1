//! Cutting a client's byte stream into messages, each with its descriptors.

use std::collections::VecDeque;
use std::io::IoSliceMut;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use anyhow::{Result, ensure};
use nix::errno::Errno;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use zerocopy::FromBytes;

use super::message::{HEADER_SIZE, Header, MAX_MESSAGE_SIZE};

const READ_SIZE: usize = 16 * 1024;
/// The most that the decoder takes with one message.
const MAX_FDS: usize = 16;
/// The most that Linux passes at once. With less room it would drop some.
const SCM_MAX_FD: usize = 253;

pub struct Message<'a> {
    pub header: Header,
    pub payload: &'a [u8],
    pub fds: Vec<OwnedFd>,
}

#[derive(Default)]
pub struct Inbox {
    /// Unread bytes lie at `start..end`.
    bytes: Vec<u8>,
    start: usize,
    end: usize,
    /// Descriptors, each with the end of the read that brought it. Linux ends
    /// a read with the data that carried descriptors, so they belong to the
    /// message that holds its last byte.
    fds: VecDeque<(usize, OwnedFd)>,
    control: Vec<u8>,
}

impl Inbox {
    /// Reads once. Returns whether the stream is still open.
    pub fn fill(&mut self, stream: &UnixStream) -> Result<bool> {
        self.bytes.copy_within(self.start..self.end, 0);
        self.fds.iter_mut().for_each(|(end, _)| *end -= self.start);
        (self.start, self.end) = (0, self.end - self.start);
        self.bytes
            .resize(self.bytes.len().max(self.end + READ_SIZE), 0);
        self.control
            .resize(nix::sys::socket::cmsg_space::<[RawFd; SCM_MAX_FD]>(), 0);

        let mut buffer = [IoSliceMut::new(&mut self.bytes[self.end..][..READ_SIZE])];
        let flags = MsgFlags::MSG_CMSG_CLOEXEC;
        let received = match recvmsg::<()>(
            stream.as_raw_fd(),
            &mut buffer,
            Some(&mut self.control),
            flags,
        ) {
            Err(Errno::EAGAIN | Errno::EINTR) => return Ok(true),
            received => received.map_err(std::io::Error::from)?,
        };
        self.end += received.bytes;
        for message in received.cmsgs()? {
            if let ControlMessageOwned::ScmRights(fds) = message {
                // SAFETY: the kernel has just opened these for this process.
                let own = |fd| (self.end, unsafe { OwnedFd::from_raw_fd(fd) });
                self.fds.extend(fds.into_iter().map(own));
            }
        }
        ensure!(
            self.fds.len() <= 2 * MAX_FDS,
            "it sent too many descriptors"
        );
        Ok(received.bytes > 0)
    }

    pub fn next(&mut self) -> Result<Option<Message<'_>>> {
        let unread = &self.bytes[self.start..self.end];
        let Ok((header, _)) = Header::read_from_prefix(unread) else {
            return Ok(None);
        };
        let size = header.size as usize;
        let possible = (HEADER_SIZE..=MAX_MESSAGE_SIZE).contains(&size);
        ensure!(
            possible,
            "it sent a message that claims to have {size} bytes"
        );
        let Some(payload) = unread.get(HEADER_SIZE..size) else {
            return Ok(None);
        };
        self.start += size;
        let count = self
            .fds
            .iter()
            .take_while(|(end, _)| *end <= self.start)
            .count();
        ensure!(count <= MAX_FDS, "it sent too many descriptors");
        let fds = self.fds.drain(..count).map(|(_, fd)| fd).collect();
        Ok(Some(Message {
            header,
            payload,
            fds,
        }))
    }
}
