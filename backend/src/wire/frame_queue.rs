//! Frames that wait to be carried.

use std::ops::Range;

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

    pub fn len(&self) -> usize {
        self.frames.len()
    }

    /// Of all frames together, in bytes.
    pub fn size(&self) -> usize {
        self.bytes.len()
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
