//! One vfio-user client: from its byte stream to messages and back.

use std::collections::VecDeque;
use std::io::{ErrorKind, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use anyhow::{Result, ensure};
use event_manager::EventOps;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, getsockopt, recvmsg, sockopt};
use zerocopy::{FromBytes, IntoBytes};

use super::decoder::Decoder;
use super::function::Function;
use super::message::{HEADER_SIZE, Header, MAX_MESSAGE_SIZE, Request};
use crate::nic::SharedNic;
use crate::outbox::Outbox;

const READ_SIZE: usize = 16 * 1024;
/// The most that the decoder takes with one message.
const MAX_FDS: usize = 16;
/// The most that Linux passes at once. With less room it would drop some.
const SCM_MAX_FD: usize = 253;

pub struct Connection {
    stream: UnixStream,
    inbox: Inbox,
    outbox: Outbox,
    decoder: Decoder,
    nic: SharedNic,
}

impl Connection {
    pub fn new(stream: UnixStream, nic: SharedNic) -> Result<Self> {
        let client_pid = getsockopt(&stream, sockopt::PeerCredentials)?.pid();
        Ok(Self {
            decoder: Decoder::start(Function::new(nic.clone(), client_pid))?,
            stream,
            inbox: Inbox::default(),
            outbox: Outbox::default(),
            nic,
        })
    }

    pub fn has_hung_up(&self) -> bool {
        let mut fds = [PollFd::new(self.stream.as_fd(), PollFlags::empty())];
        poll(&mut fds, PollTimeout::ZERO) == Ok(1)
    }

    /// Serves what has arrived. Returns whether the client is still there.
    pub fn serve(&mut self, ops: &EventOps) -> Result<bool> {
        let served = self.exchange();
        let kind = served
            .as_ref()
            .err()
            .and_then(|error| error.downcast_ref().map(std::io::Error::kind));
        if matches!(
            kind,
            Some(ErrorKind::ConnectionReset | ErrorKind::BrokenPipe)
        ) {
            return Ok(false);
        }
        self.outbox.watch(&self.stream, ops)?;
        served
    }

    fn exchange(&mut self) -> Result<bool> {
        if self.outbox.is_empty() && !self.inbox.fill(&self.stream)? {
            return Ok(false);
        }
        loop {
            self.outbox.flush(&self.stream)?;
            if !self.outbox.is_empty() {
                return Ok(true);
            }
            let Some(Message {
                header,
                payload,
                fds,
            }) = self.inbox.next()?
            else {
                return Ok(true);
            };
            let reply = match Request::check(&header, payload) {
                Ok(Request::PostedWrite {
                    region,
                    offset,
                    data,
                }) => {
                    self.nic.lock().device.write(region, offset, data);
                    continue;
                }
                Ok(Request::Other(payload)) => {
                    // A read must find the writes before it done.
                    self.nic.lock().run();
                    self.decoder.exchange(&header, &payload, &fds)?
                }
                Err(errno) => Err(errno),
            };
            let reply = reply.unwrap_or_else(|errno| {
                log::warn!(
                    "refused vfio-user command {}: {}",
                    header.command,
                    errno.desc()
                );
                header.error_reply(errno).as_bytes().to_vec()
            });
            if header.wants_reply() {
                self.outbox.push(&reply);
            }
        }
    }
}

impl AsRawFd for Connection {
    fn as_raw_fd(&self) -> RawFd {
        self.stream.as_raw_fd()
    }
}

struct Message<'a> {
    header: Header,
    payload: &'a [u8],
    fds: Vec<OwnedFd>,
}

#[derive(Default)]
struct Inbox {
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
    fn fill(&mut self, stream: &UnixStream) -> Result<bool> {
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

    fn next(&mut self) -> Result<Option<Message<'_>>> {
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
