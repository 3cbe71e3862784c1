//! A Unix stream socket with the framing of QEMU's `-netdev stream`: each frame
//! follows its length as a big-endian 32-bit number.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::socket::connect;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use super::interface::{BACKLOG, FRAME_SIZES, Inbound, Wire};
use crate::outbox::Outbox;
use crate::socket::{self, Listener};

const RECONNECT_PERIOD: Duration = Duration::from_millis(200);
const READ_SIZE: usize = 128 * 1024;
const PREFIX_SIZE: usize = size_of::<u32>();

enum Role {
    Listen(Listener),
    Connect(nix::sys::socket::UnixAddr, TimerFd),
}

pub struct Stream {
    role: Role,
    peer: Option<Peer>,
    /// The peer's socket, and the listener or the timer.
    events: Epoll,
    undelivered: u64,
}

struct Peer {
    socket: UnixStream,
    /// It holds `filled` bytes: the start of a frame.
    inbox: Vec<u8>,
    filled: usize,
    outbox: Outbox,
    /// The sizes of the latest frames for the outbox, to count those it loses.
    queued: VecDeque<usize>,
    queued_bytes: usize,
    watching_output: bool,
}

impl Stream {
    pub fn listen(path: &Path) -> Result<Self> {
        Self::new(Role::Listen(Listener::bind(path)?))
    }

    /// Keeps trying for as long as nobody listens.
    pub fn connect(path: &Path) -> Result<Self> {
        let timer = TimerFd::new(
            ClockId::CLOCK_MONOTONIC,
            TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC,
        )?;
        start(&timer, Duration::from_nanos(1));
        Self::new(Role::Connect(socket::address(path)?, timer))
    }

    fn new(role: Role) -> Result<Self> {
        let events = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let readable = EpollEvent::new(EpollFlags::EPOLLIN, 0);
        match &role {
            Role::Listen(listener) => events.add(listener, readable)?,
            Role::Connect(_, timer) => events.add(timer, readable)?,
        }
        Ok(Self {
            role,
            peer: None,
            events,
            undelivered: 0,
        })
    }

    fn find_peer(&mut self) {
        let socket = match &self.role {
            Role::Listen(listener) => listener.accept(),
            // It runs only while there is no peer.
            Role::Connect(_, timer) if timer.wait().is_err() => None,
            Role::Connect(address, timer) => {
                let socket = socket::unconnected().ok();
                let socket = socket.filter(|socket| connect(socket.as_raw_fd(), address).is_ok());
                if socket.is_none() {
                    start(timer, RECONNECT_PERIOD);
                }
                socket.map(UnixStream::from)
            }
        };
        let Some(socket) = socket else { return };
        // A new peer replaces the old, which may be a VM that hangs.
        self.drop_peer("another has connected");
        if self
            .events
            .add(&socket, EpollEvent::new(EpollFlags::EPOLLIN, 0))
            .is_ok()
        {
            log::info!("a stream wire has found its peer");
            self.peer = Some(Peer {
                socket,
                inbox: vec![0; READ_SIZE + PREFIX_SIZE + FRAME_SIZES.end()],
                filled: 0,
                outbox: Outbox::default(),
                queued: VecDeque::new(),
                queued_bytes: 0,
                watching_output: false,
            });
        }
    }

    fn drop_peer(&mut self, why: impl std::fmt::Display) {
        if let Some(peer) = self.peer.take() {
            log::info!("a stream wire has lost its peer: {why}");
            self.undelivered += peer.queued.len() as u64;
            if let Role::Connect(_, timer) = &self.role {
                start(timer, RECONNECT_PERIOD);
            }
        }
    }
}

fn start(timer: &TimerFd, wait: Duration) {
    // This fails only for a bad descriptor or time.
    let _ = timer.set(Expiration::OneShot(wait.into()), TimerSetTimeFlags::empty());
}

impl Peer {
    fn read(&mut self, inbound: &mut Inbound) -> io::Result<()> {
        match (&self.socket).read(&mut self.inbox[self.filled..][..READ_SIZE]) {
            Ok(0) => return Err(io::Error::other("it has hung up")),
            Ok(count) => self.filled += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        let mut rest = &self.inbox[..self.filled];
        while let Some((&prefix, after)) = rest.split_first_chunk() {
            let size = u32::from_be_bytes(prefix) as usize;
            if size > *FRAME_SIZES.end() {
                // Nothing tells where the next frame would begin.
                inbound.garbage += 1;
                return Err(io::Error::other(format!(
                    "it announced a frame of {size} bytes"
                )));
            }
            let Some((frame, after)) = after.split_at_checked(size) else {
                break;
            };
            inbound.add(frame);
            rest = after;
        }
        let left = rest.len();
        self.inbox.copy_within(self.filled - left..self.filled, 0);
        self.filled = left;
        Ok(())
    }

    fn write(&mut self, events: &Epoll) -> io::Result<()> {
        self.outbox.flush(&self.socket)?;
        while let Some(&size) = self
            .queued
            .front()
            .filter(|&size| self.queued_bytes - size >= self.outbox.len())
        {
            self.queued.pop_front();
            self.queued_bytes -= size;
        }
        if self.watching_output == self.outbox.is_empty() {
            self.watching_output = !self.outbox.is_empty();
            let mut interest = EpollFlags::EPOLLIN;
            interest.set(EpollFlags::EPOLLOUT, self.watching_output);
            events.modify(&self.socket, &mut EpollEvent::new(interest, 0))?;
        }
        Ok(())
    }
}

impl AsRawFd for Stream {
    fn as_raw_fd(&self) -> RawFd {
        self.events.0.as_raw_fd()
    }
}

impl Wire for Stream {
    fn send(&mut self, frame: &[u8]) -> bool {
        let Some(peer) = self
            .peer
            .as_mut()
            .filter(|peer| peer.outbox.len() < BACKLOG)
        else {
            return false;
        };
        peer.outbox.push(&(frame.len() as u32).to_be_bytes());
        peer.outbox.push(frame);
        peer.queued.push_back(PREFIX_SIZE + frame.len());
        peer.queued_bytes += PREFIX_SIZE + frame.len();
        true
    }

    /// A socket that has failed is readable too, and is dropped then.
    fn flush(&mut self) {
        if let Some(peer) = &mut self.peer {
            let _ = peer.write(&self.events);
        }
    }

    fn receive(&mut self, inbound: &mut Inbound) {
        let served = self
            .peer
            .as_mut()
            .map(|peer| peer.read(inbound).and_then(|()| peer.write(&self.events)));
        if let Some(Err(error)) = served {
            self.drop_peer(error);
        }
        self.find_peer();
        inbound.undelivered += std::mem::take(&mut self.undelivered);
    }

    fn is_connected(&self) -> bool {
        self.peer.is_some()
    }
}
