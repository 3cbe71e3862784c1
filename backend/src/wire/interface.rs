//! What every kind of wire offers the network.

use std::ops::RangeInclusive;
use std::os::fd::AsRawFd;

use super::frame_queue::FrameQueue;

/// An Ethernet header, and the most that QEMU passes in one piece.
pub const FRAME_SIZES: RangeInclusive<usize> = 14..=69_632;
/// How much may wait for a peer that is slow. More is dropped.
pub const BACKLOG: usize = 4 << 20;

/// A cable to something outside. No method blocks, whatever the peer does.
pub trait Wire: AsRawFd + Send {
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
pub struct Inbound {
    pub frames: FrameQueue,
    /// Messages that were no frame.
    pub garbage: u64,
    /// Frames that it had accepted for the peer, and then had to drop.
    pub undelivered: u64,
    /// Frames that the peer sent faster than they were taken.
    pub overrun: u64,
}

impl Inbound {
    pub fn add(&mut self, frame: &[u8]) {
        if FRAME_SIZES.contains(&frame.len()) {
            self.frames.push(0, frame);
        } else {
            self.garbage += 1;
        }
    }
}
