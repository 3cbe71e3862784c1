//! Protection domains, memory regions and their keys.

mod access;
mod fast;

pub use self::access::{Buffer, total_size};
pub use self::fast::MAX_DESCRIPTION;
use super::device_memory::DeviceMemory;
use super::limits::{KEY_INDICES, MAX_FMR_PAGES, MAX_MRS, MAX_MWS, MAX_PDS, PD_IDS};
use super::region::{DmaRegion, Regions};
use super::table::{Generation, HandleKind, HandleTable, IdTable};
use crate::protocol::gdma::{
    ACCESS_ALL, ACCESS_LOCAL_READ, ACCESS_LOCAL_WRITE, CreateMrReq, MrType, PD_FLAG_ALLOW_FMR_MR,
    PD_FLAG_ALLOW_GPA_MR,
};
use crate::protocol::{DmHandle, MemKey, MrHandle, Name, PdHandle, PdId};
use crate::refusal::{Refusal, require, require_flags};

struct Pd {
    flags: u32,
    /// MRs and QPs, which keep the PD from being destroyed.
    users: u32,
}

struct Mr {
    pd: PdId,
    key: MemKey,
    access: u32,
    backing: Backing,
}

/// What an MR's addresses lead to.
enum Backing {
    /// They are bus addresses.
    Bus,
    Region {
        base: u64,
        region: DmaRegion,
    },
    /// WQEs give it its pages. It has no `base` while it is free.
    Fast {
        base: Option<u64>,
        region: DmaRegion,
    },
    /// They count from 0 at `start`.
    Device {
        dm: DmHandle,
        start: u64,
        length: u64,
    },
    /// A memory window, which no driver can bind.
    Window,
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
    windows: u32,
    pub on_device: DeviceMemory,
}

impl Memory {
    pub fn new(generation: Generation) -> Self {
        Self {
            pds: IdTable::new(generation, PD_IDS, 1),
            pd_handles: HandleTable::new(generation, HandleKind::Pd, MAX_PDS),
            mrs: IdTable::new(generation, KEY_INDICES, 1),
            mr_handles: HandleTable::new(generation, HandleKind::Mr, MAX_MRS),
            next_low_byte: generation.0 as u8,
            windows: 0,
            on_device: DeviceMemory::new(generation),
        }
    }

    pub fn pd_count(&self) -> usize {
        self.pds.values().len()
    }

    pub fn mr_count(&self) -> usize {
        self.mrs.values().len()
    }

    pub fn grant_bus_access(&mut self) -> Result<BusAccess, Refusal> {
        let pd = self.insert_pd(PD_FLAG_ALLOW_GPA_MR)?;
        let key = self.insert_mr(pd, ACCESS_LOCAL_READ | ACCESS_LOCAL_WRITE, Backing::Bus)?;
        Ok(BusAccess { pd, key })
    }

    pub fn revoke_bus_access(&mut self, access: BusAccess) -> Result<(), Refusal> {
        self.mrs.remove(access.key.into())?;
        self.pds.remove(access.pd).map(drop)
    }

    fn insert_pd(&mut self, flags: u32) -> Result<PdId, Refusal> {
        self.pds.insert(Pd { flags, users: 0 })
    }

    pub fn create_pd(&mut self, flags: u32) -> Result<(PdHandle, PdId), Refusal> {
        self.pd_handles.check_room()?;
        let id = self.insert_pd(flags)?;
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

    fn insert_mr(&mut self, pd: PdId, access: u32, backing: Backing) -> Result<MemKey, Refusal> {
        let key = MemKey(self.mrs.vacant()?.0 << 8 | u32::from(self.next_low_byte));
        self.next_low_byte = self.next_low_byte.wrapping_add(1);
        self.hold_pd(pd)?;
        self.mrs.insert(Mr {
            pd,
            key,
            access,
            backing,
        })?;
        Ok(key)
    }

    pub fn create_mr(
        &mut self,
        request: &CreateMrReq,
        regions: &mut Regions,
    ) -> Result<(MrHandle, MemKey), Refusal> {
        let pd = self.pd_id(request.pd_handle)?;
        let pd_flags = self.pds.get(pd)?.flags;
        self.mr_handles.check_room()?;
        let asked = match request.mr_type {
            MrType::ZBVA => request.virtual_address as u32,
            MrType::GVA | MrType::DM => request.access_flags,
            // Other types have no such field, or have it elsewhere.
            _ => 0,
        };
        require_flags("access_flags", asked, ACCESS_ALL)?;
        let mut map_at = |base: u64| {
            let length = regions.usable_length(request.dma_region_handle)?;
            require(
                base.checked_add(length - 1).is_some(),
                "virtual_address",
                base,
            )?;
            let region = regions.table.remove(request.dma_region_handle)?;
            Ok::<_, Refusal>(Backing::Region { base, region })
        };
        let (access, backing) = match request.mr_type {
            MrType::GPA if pd_flags & PD_FLAG_ALLOW_GPA_MR != 0 => {
                (ACCESS_LOCAL_READ | ACCESS_LOCAL_WRITE, Backing::Bus)
            }
            MrType::GPA => return Err(Refusal::WrongState("the PD does not allow GPA MRs")),
            MrType::GVA => (asked, map_at(request.virtual_address)?),
            MrType::ZBVA => (asked, map_at(0)?),
            MrType::FMR if pd_flags & PD_FLAG_ALLOW_FMR_MR != 0 => {
                let both = request.dma_region_handle.0;
                let (page_size, pages) = (both as u32, both >> 32);
                if page_size != 0 {
                    return Err(Refusal::unknown_value("page_size", page_size));
                }
                require(pages <= MAX_FMR_PAGES as u64, "rsvd_pte_count", pages)?;
                let region = regions.reserve(pages as usize)?;
                (0, Backing::Fast { base: None, region })
            }
            MrType::FMR => return Err(Refusal::WrongState("the PD does not allow FMRs")),
            MrType::DM => (asked, self.map_device_memory(request)?),
            MrType::MW1 | MrType::MW2 if self.windows == MAX_MWS => {
                return Err(Refusal::Exhausted("memory window"));
            }
            MrType::MW1 | MrType::MW2 => {
                self.windows += 1;
                (0, Backing::Window)
            }
            other => return Err(Refusal::unexpected("mr_type", other.0, MrType::NAMES)),
        };
        let key = self.insert_mr(pd, access, backing)?;
        Ok((self.mr_handles.insert(key)?, key))
    }

    fn map_device_memory(&mut self, request: &CreateMrReq) -> Result<Backing, Refusal> {
        let (dm, start, length) = (
            DmHandle(request.dma_region_handle.0),
            request.virtual_address,
            request.dm_length,
        );
        let allocation = self.on_device.allocations.get_mut(dm)?;
        let fits = start
            .checked_add(length)
            .is_some_and(|end| end <= allocation.bytes.len() as u64);
        require(fits, "dm_length", length)?;
        allocation.users += 1;
        Ok(Backing::Device { dm, start, length })
    }

    pub fn destroy_mr(&mut self, handle: MrHandle) -> Result<(), Refusal> {
        let key = self.mr_handles.remove(handle)?;
        let mr = self.mrs.remove(key.into())?;
        match mr.backing {
            Backing::Device { dm, .. } => self.on_device.allocations.get_mut(dm)?.users -= 1,
            Backing::Window => self.windows -= 1,
            Backing::Bus | Backing::Region { .. } | Backing::Fast { .. } => {}
        }
        self.release_pd(mr.pd)
    }
}
