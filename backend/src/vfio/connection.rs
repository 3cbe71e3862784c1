//! One vfio-user client: its requests, and the replies to them.

use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use anyhow::Result;
use event_manager::EventOps;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{getsockopt, sockopt};
use zerocopy::IntoBytes;

use super::decoder::Decoder;
use super::function::Function;
use super::inbox::{Inbox, Message};
use super::message::{Header, Request};
use crate::nic::SharedNic;
use crate::outbox::Outbox;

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
            .and_then(|error| error.downcast_ref().map(io::Error::kind));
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
                // Doorbells come this way. A run of them is worked off together.
                Ok(Request::Write(region, access, data)) if !header.wants_reply() => {
                    self.nic.lock().device.write(region, access.offset, data);
                    continue;
                }
                Ok(request) => {
                    // A read must find the writes before it done.
                    self.nic.lock().run();
                    answer(&header, request, &fds, &self.nic, &mut self.decoder)?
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

/// A vCPU waits for each access to a register, so those stay on this thread.
fn answer(
    header: &Header,
    request: Request,
    fds: &[OwnedFd],
    nic: &SharedNic,
    decoder: &mut Decoder,
) -> Result<Result<Vec<u8>, Errno>> {
    Ok(match request {
        Request::Read(region, access) => {
            let mut data = vec![0; access.count as usize];
            nic.lock().device.read(region, access.offset, &mut data);
            Ok(header.reply(access.as_bytes(), &data))
        }
        Request::Write(region, access, data) => {
            nic.lock().device.write(region, access.offset, data);
            Ok(header.reply(access.as_bytes(), &[]))
        }
        Request::Other(payload) => decoder.exchange(header, &payload, fds)?,
    })
}

impl Drop for Connection {
    /// Closing with unread data would reset the connection, and QEMU aborts on that. An end
    /// of file it survives.
    fn drop(&mut self) {
        if self.stream.shutdown(Shutdown::Read).is_ok() {
            let _ = io::copy(&mut self.stream, &mut io::sink());
        }
    }
}

impl AsRawFd for Connection {
    fn as_raw_fd(&self) -> RawFd {
        self.stream.as_raw_fd()
    }
}
