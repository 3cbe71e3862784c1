//! A guest's memory, and the rings in it.

use zerocopy::{FromZeros, IntoBytes};

use crate::protocol::queue::{
    INLINE_OOB_EXTRA_LARGE, Sge, WQE_BU_SIZE, WqeFlags, WqeFormat, WqeHeader,
};
use crate::protocol::{Layout, PAGE_SIZE};
use crate::{DmaError, Host};

pub const PAGE: usize = PAGE_SIZE as usize;

/// Guest memory, and a record of all else that the device does.
pub struct Machine {
    pub memory: Vec<u8>,
    pub accesses: usize,
    pub interrupts: Vec<u16>,
    pub frames: Vec<(usize, Vec<u8>)>,
    pub looped: Vec<Vec<u8>>,
    /// Buffers for `frames`, so that the benchmark does not time the allocator.
    pub spare: Vec<Vec<u8>>,
}

impl Machine {
    pub fn at(&mut self, address: u64, length: usize) -> Result<&mut [u8], DmaError> {
        let rest = self.memory.get_mut(address as usize..);
        rest.and_then(|rest| rest.get_mut(..length))
            .ok_or(DmaError { address })
    }
}

impl Host for Machine {
    fn dma_read(&mut self, address: u64, data: &mut [u8]) -> Result<(), DmaError> {
        self.accesses += 1;
        self.at(address, data.len())
            .map(|source| data.copy_from_slice(source))
    }

    fn dma_write(&mut self, address: u64, data: &[u8]) -> Result<(), DmaError> {
        self.accesses += 1;
        self.at(address, data.len())
            .map(|target| target.copy_from_slice(data))
    }

    fn dma_prefetch(&mut self, address: u64, length: usize) {
        for line in self.at(address, length).unwrap_or_default().chunks(64) {
            branches::prefetch_read_data::<_, 0>(line.as_ptr());
        }
    }

    fn interrupt(&mut self, vector: u16) {
        self.interrupts.push(vector);
    }

    fn transmit(&mut self, port: usize, frame: &[u8]) {
        let mut copy = self.spare.pop().unwrap_or_default();
        frame.clone_into(&mut copy);
        self.frames.push((port, copy));
    }

    fn loop_back(&mut self, _: usize, frame: &[u8]) {
        self.looped.push(frame.to_vec());
    }
}

/// The driver's side of a ring in contiguous memory.
#[derive(Clone, Copy, Default)]
pub struct Ring {
    pub id: u32,
    pub address: u64,
    pub size: u32,
    /// Bytes produced on a work queue, or entries consumed on another.
    pub count: u32,
}

impl Ring {
    pub fn entries<Entry>(self) -> u32 {
        self.size / size_of::<Entry>() as u32
    }

    /// Takes the next entry if its owner bits say that it is new.
    pub fn take<Entry: Layout>(&mut self, machine: &mut Machine) -> Option<Entry> {
        let entries = self.entries::<Entry>();
        let offset = u64::from(self.count % entries) * size_of::<Entry>() as u64;
        let bytes = machine
            .at(self.address + offset, size_of::<Entry>())
            .unwrap();
        let (owner, lap) = (u32::from(bytes[bytes.len() - 1] >> 5), self.count / entries);
        if owner == lap % 8 {
            return None;
        }
        assert_eq!(owner, (lap + 1) % 8, "the ring has overflowed");
        self.count += 1;
        Entry::read_from_bytes(bytes).ok()
    }

    pub fn put(&mut self, machine: &mut Machine, flags: WqeFlags, oob: &[u8], sges: &[Sge]) {
        self.put_as(machine, WqeFormat::new(), flags, oob, sges);
    }

    pub fn put_as(
        &mut self,
        machine: &mut Machine,
        format: WqeFormat,
        flags: WqeFlags,
        oob: &[u8],
        sges: &[Sge],
    ) {
        // The hardware needs at least one.
        let empty = [Sge::new_zeroed()];
        let sges = if sges.is_empty() { &empty } else { sges };
        let flags = flags
            .with_num_sge(sges.len() as u8)
            .with_inline_oob_size_div4(INLINE_OOB_EXTRA_LARGE.min(oob.len() as u32) / 4);
        let header = WqeHeader {
            format,
            flags,
            ..FromZeros::new_zeroed()
        };
        for part in [header.as_bytes(), oob, sges.as_bytes()] {
            let offset = (self.count % self.size) as usize;
            let ring = machine.at(self.address, self.size as usize).unwrap();
            let (first, wrapped) = part.split_at(part.len().min(ring.len() - offset));
            ring[offset..][..first.len()].copy_from_slice(first);
            ring[..wrapped.len()].copy_from_slice(wrapped);
            self.count = self.count.wrapping_add(part.len() as u32);
        }
        self.count = self
            .count
            .wrapping_add(self.count.wrapping_neg() % WQE_BU_SIZE);
    }
}
