//! Memory on the device, which only an MR can reach.

use super::limits::{DEVICE_MEMORY_SIZE, MAX_MWS};
use super::table::{Generation, HandleKind, HandleTable};
use crate::protocol::gdma::AllocDmReq;
use crate::protocol::{DmHandle, Name};
use crate::refusal::{Refusal, require};

pub struct Allocation {
    pub bytes: Vec<u8>,
    /// The MRs on it.
    pub users: u32,
}

pub struct DeviceMemory {
    pub allocations: HandleTable<DmHandle, Allocation>,
    free: u64,
}

impl DeviceMemory {
    pub fn new(generation: Generation) -> Self {
        Self {
            allocations: HandleTable::new(generation, HandleKind::Dm, MAX_MWS),
            free: DEVICE_MEMORY_SIZE,
        }
    }

    /// Every allocation has addresses of its own from 0, so any alignment holds.
    pub fn allocate(&mut self, request: &AllocDmReq) -> Result<DmHandle, Refusal> {
        require(request.length > 0, "length", request.length)?;
        let free = self
            .free
            .checked_sub(request.length)
            .ok_or(Refusal::Exhausted("allocation of that size"))?;
        let bytes = vec![0; request.length as usize];
        let handle = self.allocations.insert(Allocation { bytes, users: 0 })?;
        self.free = free;
        Ok(handle)
    }

    pub fn destroy(&mut self, handle: DmHandle) -> Result<(), Refusal> {
        if self.allocations.get(handle)?.users > 0 {
            let (kind, id) = (DmHandle::KIND, handle.0);
            return Err(Refusal::InUse { kind, id });
        }
        self.free += self.allocations.remove(handle)?.bytes.len() as u64;
        Ok(())
    }
}
