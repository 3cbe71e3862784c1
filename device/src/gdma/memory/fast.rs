//! MRs that WQEs register and invalidate.

use arrayvec::ArrayVec;
use zerocopy::FromBytes;

use super::{Backing, Memory, Mr};
use crate::gdma::limits::MAX_FMR_PAGES;
use crate::gdma::region::page_size;
use crate::protocol::gdma::{ACCESS_INVALIDATE, FmrMstEntry, MrType, PTE_VALID};
use crate::protocol::{MemKey, PdId};
use crate::refusal::{Refusal, Violation, require};

/// The size of a registration's pages and its entry.
pub const MAX_DESCRIPTION: usize = 8 * MAX_FMR_PAGES + size_of::<FmrMstEntry>();

impl Memory {
    /// The MR with the index of `key`, whatever its low byte.
    fn mr_in(&mut self, pd: PdId, key: MemKey) -> Result<&mut Mr, Refusal> {
        let refuse = |why| Refusal::Protection { key: key.0, why };
        let mr = (self.mrs.get_mut(key.into())).map_err(|_| refuse(Violation::NoMr))?;
        (mr.pd == pd)
            .then_some(mr)
            .ok_or(refuse(Violation::OtherPd))
    }

    /// Makes a free MR valid. From now on it has `key`, whose low byte the driver has chosen.
    pub fn register(&mut self, pd: PdId, key: MemKey, description: &[u8]) -> Result<(), Refusal> {
        let mr = self.mr_in(pd, key)?;
        let Backing::Fast {
            base: base @ None,
            region,
        } = &mut mr.backing
        else {
            return Err(Refusal::WrongState("the MR is not a free FMR"));
        };
        let (table, entry) = FmrMstEntry::read_from_suffix(description)
            .map_err(|_| Refusal::invalid("the registration's size", description.len() as u64))?;
        let kind = MrType(u32::from(entry.addr_type & 3));
        if kind != MrType::GVA {
            return Err(Refusal::unknown_value("addr_type", kind.0));
        }
        let page_size = page_size(u32::from(entry.page_size & 0x1f))?;
        let fits = entry.start_va.checked_add(entry.length).is_some();
        require(fits, "length", entry.length)?;
        let offset = entry.start_va % page_size;
        let count = (offset + entry.length).div_ceil(page_size);
        let (ptes, _) = table.as_chunks();
        if count > region.room().min(ptes.len()) as u64 {
            let why = Violation::Range;
            return Err(Refusal::Protection { key: key.0, why });
        }
        let mut pages = ArrayVec::<_, MAX_FMR_PAGES>::new();
        for pte in ptes[..count as usize]
            .iter()
            .copied()
            .map(u64::from_le_bytes)
        {
            require(pte % page_size == PTE_VALID, "PTE", pte)?;
            pages.push(pte - PTE_VALID);
        }
        region.remap(&pages, page_size, offset, entry.length);
        *base = Some(entry.start_va);
        (mr.key, mr.access) = (key, entry.access_right.into());
        Ok(())
    }

    /// Makes an MR free. One that is free stays so.
    pub fn invalidate(&mut self, pd: PdId, key: MemKey) -> Result<(), Refusal> {
        let refuse = |why| Err(Refusal::Protection { key: key.0, why });
        let mr = self.mr_in(pd, key)?;
        match &mut mr.backing {
            _ if mr.key != key => refuse(Violation::NoMr),
            Backing::Fast { base, .. } if base.is_none() || mr.access & ACCESS_INVALIDATE != 0 => {
                *base = None;
                Ok(())
            }
            _ => refuse(Violation::Rights),
        }
    }
}
