//! What the ports are cabled to.

mod capture;
mod network;
mod spec;
mod stream;
mod switch;
mod tap;
mod vhost_user;

use std::ops::Range;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

pub use self::capture::Capture;
pub use self::network::{Network, WireStatus};
pub use self::spec::{Cabling, WireSpec};

/// An Ethernet header, and the most that QEMU passes in one piece.
const FRAME_SIZES: std::ops::RangeInclusive<usize> = 14..=69_632;
/// How much may wait for a peer that is slow. More is dropped.
const BACKLOG: usize = 4 << 20;

/// A cable to something outside. No method blocks, whatever the peer does.
trait Wire: AsRawFd + Send {
    /// Queues a frame for the peer. Returns whether there was room for it.
    fn send(&mut self, frame: &[u8]) -> bool;

    /// Hands on what has been queued.
    fn flush(&mut self) {}

    /// Does a bounded amount of work once the descriptor is readable.
    fn receive(&mut self, inbound: &mut Inbound);

    fn is_connected(&self) -> bool;
}

/// What a wire has to report.
#[derive(Default)]
struct Inbound {
    frames: FrameQueue,
    /// Messages that were no frame.
    garbage: u64,
    /// Frames that it had accepted for the peer, and then had to drop.
    undelivered: u64,
    /// Frames that the peer sent faster than they were taken.
    overrun: u64,
}

impl Inbound {
    fn add(&mut self, frame: &[u8]) {
        match FRAME_SIZES.contains(&frame.len()) {
            true => self.frames.push(0, frame),
            false => self.garbage += 1,
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct WireCounters {
    pub sent: u64,
    pub received: u64,
    /// Because the peer was slow, too fast or gone.
    pub dropped: u64,
    pub garbage: u64,
}

fn open(spec: &WireSpec) -> Result<Box<dyn Wire>> {
    let wire = || -> Result<Box<dyn Wire>> {
        Ok(match spec {
            WireSpec::Tap(name) => Box::new(tap::Tap::open(name)?),
            WireSpec::Listen(path) => Box::new(stream::Stream::listen(path)?),
            WireSpec::Connect(path) => Box::new(stream::Stream::connect(path)?),
            WireSpec::VhostUser(path) => Box::new(vhost_user::VhostUser::listen(path)?),
        })
    };
    wire().with_context(|| format!("cannot open the wire {spec}"))
}

/// Frames with their ports, in one buffer that is used again and again.
#[derive(Default)]
pub struct FrameQueue {
    bytes: Vec<u8>,
    frames: Vec<(usize, Range<usize>)>,
}

impl FrameQueue {
    pub fn push(&mut self, port: usize, frame: &[u8]) {
        let start = self.bytes.len();
        self.bytes.extend(frame);
        self.frames.push((port, start..self.bytes.len()));
    }

    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &[u8])> {
        self.frames
            .iter()
            .map(|(port, range)| (*port, &self.bytes[range.clone()]))
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.frames.clear();
    }
}
