//! The ring of an SQ or an RQ, which the driver fills and the device empties.

use zerocopy::{FromZeros, IntoBytes};

use super::limits::MAX_RING_SIZE;
use super::region::DmaRegion;
use crate::host::Host;
use crate::protocol::PAGE_SIZE;
use crate::protocol::queue::{
    INLINE_OOB_EXTRA_LARGE, INLINE_OOB_LARGE_SIZE, INLINE_OOB_SMALL_SIZE, MAX_SQE_SIZE, Move, Sge,
    WQE_BU_SIZE, WqeFlags, WqeFormat, WqeHeader,
};
use crate::refusal::{Refusal, require};

const HEADER_SIZE: u32 = size_of::<WqeHeader>() as u32;
const SGE_SIZE: u32 = size_of::<Sge>() as u32;
const MAX_SGES: usize = (MAX_SQE_SIZE / SGE_SIZE) as usize - 1;

/// A work queue entry, copied out of guest memory.
pub struct Wqe {
    /// Its free-running position in bytes.
    pub offset: u32,
    /// In bytes.
    pub size: u32,
    pub format: WqeFormat,
    pub flags: WqeFlags,
    /// A small OOB is padded with zeros.
    pub oob: [u8; INLINE_OOB_LARGE_SIZE as usize],
    /// What an extra large OOB has beyond a large one.
    pub extra_oob: [u8; SGE_SIZE as usize],
    sges: [Sge; MAX_SGES],
}

/// The SGEs of a WQE that is still being worked on.
pub type SgeList = arrayvec::ArrayVec<Sge, MAX_SGES>;

impl Wqe {
    pub fn sge_list(&self) -> SgeList {
        self.sges().iter().copied().collect()
    }

    pub fn sges(&self) -> &[Sge] {
        &self.sges[..(self.flags.num_sge() - self.format.num_pad_sge()).into()]
    }
}

pub struct WorkRing {
    region: DmaRegion,
    size: u32,
    max_wqe_size: u32,
    // Both positions count bytes and wrap at 2^32.
    head: u32,
    tail: u32,
    /// After a WQE that cannot be read, nothing tells where the next one starts.
    halted: bool,
    /// It ignores doorbells.
    closed: bool,
}

impl WorkRing {
    pub fn check_size(size: u64, region_length: u64) -> Result<u32, Refusal> {
        let most = region_length.min(MAX_RING_SIZE.into());
        let valid = (PAGE_SIZE..=most).contains(&size) && size.is_power_of_two();
        require(valid, "queue size", size).map(|()| size as u32)
    }

    pub fn new(region: DmaRegion, size: u32, max_wqe_size: u32) -> Self {
        Self {
            region,
            size,
            max_wqe_size,
            head: 0,
            tail: 0,
            halted: false,
            closed: false,
        }
    }

    pub fn has_work(&self) -> bool {
        self.head != self.tail && !self.halted
    }

    pub fn tail(&self) -> u32 {
        self.tail
    }

    /// Starts over, as a QP's rings do in the RESET state.
    pub fn rewind(&mut self) {
        (self.head, self.tail, self.halted, self.closed) = (0, 0, false, false);
    }

    /// Drops its work and takes no more, as a QP's rings do in the error state.
    pub fn close(&mut self) {
        (self.tail, self.closed) = (self.head, true);
    }

    pub fn ring(&mut self, head: Move) -> Result<(), Refusal> {
        if self.closed {
            return Ok(());
        }
        let head = match head {
            Move::To(position) => position,
            Move::By(bytes) => self.head.wrapping_add(bytes),
        };
        require(head.is_multiple_of(WQE_BU_SIZE), "producer position", head)?;
        if head.wrapping_sub(self.tail) > self.size {
            return Err(Refusal::Overrun(
                "the producer position passes WQEs that the device has not read",
            ));
        }
        self.head = head;
        Ok(())
    }

    pub fn pop(&mut self, host: &mut dyn Host) -> Result<Option<Wqe>, Refusal> {
        if !self.has_work() {
            return Ok(None);
        }
        let wqe = self.read_next(host).inspect_err(|_| self.halted = true)?;
        self.tail = self.tail.wrapping_add(wqe.size);
        Ok(Some(wqe))
    }

    fn read_next(&self, host: &mut dyn Host) -> Result<Wqe, Refusal> {
        let mut header = WqeHeader::new_zeroed();
        self.read(host, 0, header.as_mut_bytes())?;
        let WqeHeader { format, flags, .. } = header;
        let (oob_size, extra_size) = match flags.inline_oob_size_div4() * 4 {
            INLINE_OOB_EXTRA_LARGE => (INLINE_OOB_LARGE_SIZE, SGE_SIZE),
            size => (size, 0),
        };
        if !matches!(oob_size, INLINE_OOB_SMALL_SIZE | INLINE_OOB_LARGE_SIZE) {
            return Err(Refusal::unexpected("inline OOB size", oob_size, &[]));
        }
        require(
            flags.num_sge() > format.num_pad_sge(),
            "the number of SGEs",
            0u8,
        )?;
        let sgl_offset = HEADER_SIZE + oob_size + extra_size;
        let sgl_size = u32::from(flags.num_sge()) * SGE_SIZE;
        let size = (sgl_offset + sgl_size).next_multiple_of(WQE_BU_SIZE);
        let posted = self.head.wrapping_sub(self.tail);
        require(size <= self.max_wqe_size.min(posted), "WQE size", size)?;

        let mut wqe = Wqe {
            offset: self.tail,
            size,
            format,
            flags,
            oob: FromZeros::new_zeroed(),
            extra_oob: FromZeros::new_zeroed(),
            sges: FromZeros::new_zeroed(),
        };
        self.read(host, HEADER_SIZE, &mut wqe.oob[..oob_size as usize])?;
        self.read(
            host,
            HEADER_SIZE + oob_size,
            &mut wqe.extra_oob[..extra_size as usize],
        )?;
        let sgl = &mut wqe.sges.as_mut_bytes()[..sgl_size as usize];
        self.read(host, sgl_offset, sgl)?;
        Ok(wqe)
    }

    /// Reads from `skip` bytes past the tail, wrapping at the ring's end.
    fn read(&self, host: &mut dyn Host, skip: u32, data: &mut [u8]) -> Result<(), Refusal> {
        let start = self.tail.wrapping_add(skip) % self.size;
        let (first, rest) = data.split_at_mut(data.len().min((self.size - start) as usize));
        self.region.read(host, start.into(), first)?;
        self.region.read(host, 0, rest)
    }
}
