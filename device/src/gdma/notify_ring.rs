//! The ring of an EQ or a CQ, which the device fills and the driver empties.

use std::marker::PhantomData;

use super::limits::MAX_RING_SIZE;
use super::region::DmaRegion;
use crate::host::Host;
use crate::protocol::Layout;
use crate::protocol::queue::{Move, OWNER_LAPS, OWNER_SHIFT};
use crate::refusal::{Refusal, require};

pub struct NotifyRing<Entry> {
    region: DmaRegion,
    entries: u32,
    // Both positions count entries, modulo eight laps.
    producer: u32,
    /// As of the last doorbell. A polling consumer may be far past it.
    consumer: u32,
    armed: bool,
    entry: PhantomData<Entry>,
}

impl<Entry: Layout> NotifyRing<Entry> {
    const ENTRY_SIZE: u32 = size_of::<Entry>() as u32;

    /// The size need not be a power of two: DPDK's CQs are not.
    pub fn check_size(size: u64, region_length: u64) -> Result<u32, Refusal> {
        let most = region_length.min(MAX_RING_SIZE.into());
        let valid = (1..=most).contains(&size) && size.is_multiple_of(Self::ENTRY_SIZE.into());
        require(valid, "queue size", size).map(|()| size as u32)
    }

    pub fn new(region: DmaRegion, size: u32, armed: bool) -> Self {
        let entries = size / Self::ENTRY_SIZE;
        Self {
            region,
            entries,
            // The first lap is lap 1, so that zeroed memory reads as empty.
            producer: entries,
            consumer: entries,
            armed,
            entry: PhantomData,
        }
    }

    pub fn entries(&self) -> u32 {
        self.entries
    }

    fn span(&self) -> u32 {
        self.entries * OWNER_LAPS
    }

    /// Entries that the last doorbell did not cover. rdma-core can arm ahead
    /// of the producer, which counts as none.
    pub fn unconsumed(&self) -> u32 {
        let distance = (self.producer + self.span() - self.consumer) % self.span();
        if distance <= self.span() / 2 {
            distance
        } else {
            0
        }
    }

    /// Only meaningful where the consumer rings after every batch, as on an EQ.
    pub fn is_full(&self) -> bool {
        self.unconsumed() >= self.entries
    }

    /// Writes an entry. Returns whether the consumer is due a notification.
    pub fn push(&mut self, host: &mut dyn Host, entry: &Entry) -> Result<bool, Refusal> {
        let offset = u64::from(self.producer % self.entries * Self::ENTRY_SIZE);
        let (body, last) = entry
            .as_bytes()
            .split_last_chunk()
            .unwrap_or((&[], &[0; 4]));
        let last = u32::from_le_bytes(*last) | (self.producer / self.entries) << OWNER_SHIFT;
        // The owner bits hand the entry over, so they go last.
        self.region.write(host, offset, body)?;
        self.region
            .write(host, offset + body.len() as u64, &last.to_le_bytes())?;
        self.producer = (self.producer + 1) % self.span();
        Ok(std::mem::take(&mut self.armed))
    }

    pub fn is_armed(&self) -> bool {
        self.armed
    }

    /// Where a doorbell puts the consumer.
    pub fn position(&self, tail: Move) -> u32 {
        let position = match tail {
            Move::To(position) => position,
            Move::By(entries) => self.consumer + entries,
        };
        position % self.span()
    }

    /// Takes a doorbell. Returns whether the consumer is due a notification,
    /// which it is when it arms with entries still unread.
    pub fn ring(&mut self, tail: Move, arm: bool) -> bool {
        self.consumer = self.position(tail);
        if !arm {
            return false;
        }
        self.armed = self.unconsumed() == 0;
        !self.armed
    }
}
