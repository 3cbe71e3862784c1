//! Protection domains, memory regions, and access to SGEs through their keys.

use super::limits::{KEY_INDICES, MAX_MRS, MAX_PDS, PD_IDS};
use super::region::{DmaRegion, Regions};
use super::table::{Generation, HandleKind, HandleTable, IdTable};
use crate::host::Host;
use crate::protocol::gdma::{ACCESS_LOCAL_READ, ACCESS_LOCAL_WRITE, CreateMrReq, MrType};
use crate::protocol::queue::Sge;
use crate::protocol::{MemKey, MrHandle, Name, PdHandle, PdId};
use crate::refusal::{Refusal, require};

struct Pd {
    allows_gpa_mr: bool,
    /// MRs and QPs, which keep the PD from being destroyed.
    users: u32,
}

struct Mr {
    pd: PdId,
    key: MemKey,
    access: u32,
    /// Without one, addresses are bus addresses.
    mapping: Option<Mapping>,
}

struct Mapping {
    base: u64,
    region: DmaRegion,
}

/// The part of a key that finds its MR. The low byte tells apart the MRs that
/// have had the same index.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct KeyIndex(u32);

impl Name for KeyIndex {
    type Raw = u32;
    const KIND: &str = "MR";

    fn new(raw: u32) -> Self {
        Self(raw)
    }

    fn raw(self) -> u32 {
        self.0
    }
}

impl From<MemKey> for KeyIndex {
    fn from(key: MemKey) -> Self {
        Self(key.0 >> 8)
    }
}

/// The PD and key with which the kernel driver uses bus addresses.
#[derive(Clone, Copy)]
pub struct BusAccess {
    pub pd: PdId,
    pub key: MemKey,
}

pub struct Memory {
    pds: IdTable<PdId, Pd>,
    pd_handles: HandleTable<PdHandle, PdId>,
    mrs: IdTable<KeyIndex, Mr>,
    mr_handles: HandleTable<MrHandle, MemKey>,
    next_low_byte: u8,
}

impl Memory {
    pub fn new(generation: Generation) -> Self {
        Self {
            pds: IdTable::new(generation, PD_IDS, 1),
            pd_handles: HandleTable::new(generation, HandleKind::Pd, MAX_PDS),
            mrs: IdTable::new(generation, KEY_INDICES, 1),
            mr_handles: HandleTable::new(generation, HandleKind::Mr, MAX_MRS),
            next_low_byte: generation.0 as u8,
        }
    }

    pub fn pd_count(&self) -> usize {
        self.pds.values().len()
    }

    pub fn mr_count(&self) -> usize {
        self.mrs.values().len()
    }

    pub fn grant_bus_access(&mut self) -> Result<BusAccess, Refusal> {
        let pd = self.insert_pd(true)?;
        let key = self.insert_mr(pd, ACCESS_LOCAL_READ | ACCESS_LOCAL_WRITE, None)?;
        Ok(BusAccess { pd, key })
    }

    pub fn revoke_bus_access(&mut self, access: BusAccess) -> Result<(), Refusal> {
        self.mrs.remove(access.key.into())?;
        self.pds.remove(access.pd).map(drop)
    }

    fn insert_pd(&mut self, allows_gpa_mr: bool) -> Result<PdId, Refusal> {
        self.pds.insert(Pd {
            allows_gpa_mr,
            users: 0,
        })
    }

    pub fn create_pd(&mut self, allows_gpa_mr: bool) -> Result<(PdHandle, PdId), Refusal> {
        self.pd_handles.check_room()?;
        let id = self.insert_pd(allows_gpa_mr)?;
        Ok((self.pd_handles.insert(id)?, id))
    }

    pub fn destroy_pd(&mut self, handle: PdHandle) -> Result<(), Refusal> {
        let pd = self.pd_id(handle)?;
        if self.pds.get(pd)?.users > 0 {
            let (kind, id) = (PdHandle::KIND, handle.0);
            return Err(Refusal::InUse { kind, id });
        }
        self.pd_handles.remove(handle)?;
        self.pds.remove(pd).map(drop)
    }

    pub fn pd_id(&self, handle: PdHandle) -> Result<PdId, Refusal> {
        self.pd_handles.get(handle).copied()
    }

    pub fn check_pd(&self, pd: PdId) -> Result<(), Refusal> {
        self.pds.get(pd).map(drop)
    }

    pub fn hold_pd(&mut self, pd: PdId) -> Result<(), Refusal> {
        self.pds.get_mut(pd).map(|pd| pd.users += 1)
    }

    pub fn release_pd(&mut self, pd: PdId) -> Result<(), Refusal> {
        self.pds.get_mut(pd).map(|pd| pd.users -= 1)
    }

    fn insert_mr(
        &mut self,
        pd: PdId,
        access: u32,
        mapping: Option<Mapping>,
    ) -> Result<MemKey, Refusal> {
        let key = MemKey(self.mrs.vacant()?.0 << 8 | u32::from(self.next_low_byte));
        self.next_low_byte = self.next_low_byte.wrapping_add(1);
        self.hold_pd(pd)?;
        self.mrs.insert(Mr {
            pd,
            key,
            access,
            mapping,
        })?;
        Ok(key)
    }

    pub fn create_mr(
        &mut self,
        request: &CreateMrReq,
        regions: &mut Regions,
    ) -> Result<(MrHandle, MemKey), Refusal> {
        let pd = self.pd_id(request.pd_handle)?;
        self.mr_handles.check_room()?;
        let mut map_at = |base: u64| {
            let length = regions.usable_length(request.dma_region_handle)?;
            require(
                base.checked_add(length - 1).is_some(),
                "virtual_address",
                base,
            )?;
            let region = regions.table.remove(request.dma_region_handle)?;
            Ok::<_, Refusal>(Some(Mapping { base, region }))
        };
        let (access, mapping) = match request.mr_type {
            MrType::GPA if self.pds.get(pd)?.allows_gpa_mr => {
                (ACCESS_LOCAL_READ | ACCESS_LOCAL_WRITE, None)
            }
            MrType::GPA => return Err(Refusal::WrongState("the PD does not allow GPA MRs")),
            MrType::GVA => (request.access_flags, map_at(request.virtual_address)?),
            MrType::ZBVA => (request.virtual_address as u32, map_at(0)?),
            MrType::DM => return Err(Refusal::Unsupported("device memory")),
            MrType::MW1 | MrType::MW2 => return Err(Refusal::Unsupported("a memory window")),
            other => return Err(Refusal::invalid("mr_type", other.0)),
        };
        let key = self.insert_mr(pd, access, mapping)?;
        Ok((self.mr_handles.insert(key)?, key))
    }

    pub fn destroy_mr(&mut self, handle: MrHandle) -> Result<(), Refusal> {
        let key = self.mr_handles.remove(handle)?;
        let mr = self.mrs.remove(key.into())?;
        self.release_pd(mr.pd)
    }

    /// Checks an SGE's key, PD, rights and range, and says where it leads.
    fn resolve(&self, pd: PdId, sge: &Sge, access: u32) -> Result<Target<'_>, Refusal> {
        let key = sge.mem_key;
        let refuse = |why| Refusal::Protection { key: key.0, why };
        let mr = self.mrs.get(key.into()).ok().filter(|mr| mr.key == key);
        let mr = mr.ok_or_else(|| refuse("belongs to no MR"))?;
        if mr.pd != pd {
            return Err(refuse("belongs to another PD"));
        }
        if mr.access & access != access {
            return Err(refuse("does not permit the access"));
        }
        let Some(Mapping { base, region }) = &mr.mapping else {
            return Ok(Target::Bus(sge.address));
        };
        let last_start = region.length().checked_sub(sge.size.into());
        match sge.address.checked_sub(*base).zip(last_start) {
            Some((offset, last_start)) if offset <= last_start => {
                Ok(Target::Region(region, offset))
            }
            _ => Err(refuse("does not cover the buffer")),
        }
    }

    /// Appends the contents of `sges` to `data`. The caller bounds their size.
    pub fn gather(
        &self,
        host: &mut dyn Host,
        pd: PdId,
        sges: &[Sge],
        data: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        for sge in sges.iter().filter(|sge| sge.size > 0) {
            let target = self.resolve(pd, sge, ACCESS_LOCAL_READ)?;
            let start = data.len();
            data.resize(start + sge.size as usize, 0);
            match target {
                Target::Bus(address) => host.dma_read(address, &mut data[start..])?,
                Target::Region(region, offset) => region.read(host, offset, &mut data[start..])?,
            }
        }
        Ok(())
    }

    /// Spreads `data` over `sges`. If any of them is refused, none is written.
    pub fn scatter(
        &self,
        host: &mut dyn Host,
        pd: PdId,
        sges: &[Sge],
        mut data: &[u8],
    ) -> Result<(), Refusal> {
        let room = total_size(sges);
        require(data.len() as u64 <= room, "buffer size", room)?;
        let sges = sges.iter().filter(|sge| sge.size > 0);
        for sge in sges.clone().skip(1) {
            self.resolve(pd, sge, ACCESS_LOCAL_WRITE)?;
        }
        for sge in sges {
            let (part, rest) = data.split_at(data.len().min(sge.size as usize));
            match self.resolve(pd, sge, ACCESS_LOCAL_WRITE)? {
                Target::Bus(address) => host.dma_write(address, part)?,
                Target::Region(region, offset) => region.write(host, offset, part)?,
            }
            data = rest;
        }
        Ok(())
    }
}

enum Target<'a> {
    Bus(u64),
    Region(&'a DmaRegion, u64),
}

pub fn total_size(sges: &[Sge]) -> u64 {
    sges.iter().map(|sge| u64::from(sge.size)).sum()
}
