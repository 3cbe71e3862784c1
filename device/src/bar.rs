//! The function's address spaces, and the map of BAR0.

use std::ops::Range;

use zerocopy::{FromZeros, IntoBytes};

use crate::config::Function;
use crate::protocol::bootstrap::{PfRegisters, Registers, SmcMessage};
use crate::protocol::{DoorbellPage, Field, Layout, PAGE_SIZE};

pub const CONFIG_SIZE: usize = 4096;
pub const SHM_OFFSET: u64 = 0x1000;
pub const DOORBELL_OFFSET: u64 = 0x1_0000;
const BAR0_SIZE: u64 = 8 << 20;
pub const DOORBELL_PAGES: u32 = ((BAR0_SIZE - DOORBELL_OFFSET) / PAGE_SIZE) as u32;

/// An address space of the PCI function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Region {
    /// Configuration space.
    Config,
    /// Registers, shared memory and doorbell pages.
    Bar0,
    /// The MSI-X table and pending bits, which the host emulates.
    Bar2,
}

impl Region {
    /// Its size in bytes.
    pub fn size(self) -> u64 {
        match self {
            Self::Config => CONFIG_SIZE as u64,
            Self::Bar0 => BAR0_SIZE,
            Self::Bar2 => 0x4000,
        }
    }
}

/// Splits a BAR0 offset into a doorbell page and the offset within it.
pub fn doorbell_address(offset: u64) -> Option<(DoorbellPage, u16)> {
    let offset = offset.checked_sub(DOORBELL_OFFSET)?;
    let page = DoorbellPage((offset / PAGE_SIZE).try_into().ok()?);
    Some((page, (offset % PAGE_SIZE) as u16))
}

pub const REGISTERS: Registers = Registers {
    reserved1: 0,
    db_page_offset: DOORBELL_OFFSET,
    db_page_size: PAGE_SIZE as u16,
    reserved2: [0; 6],
    shm_offset: SHM_OFFSET,
    shm_size: size_of::<SmcMessage>() as u16,
    reserved3: [0; 6],
};

/// The start of BAR0, which has the same `values` elsewhere on a PF.
pub fn registers(function: Function, values: Registers) -> Vec<u8> {
    let Registers {
        db_page_offset,
        db_page_size,
        shm_offset,
        ..
    } = values;
    if function == Function::Pf {
        let registers = PfRegisters {
            db_page_offset,
            db_page_size,
            shm_offset,
            ..FromZeros::new_zeroed()
        };
        registers.as_bytes().to_vec()
    } else {
        values.as_bytes().to_vec()
    }
}

/// Where the register of that name lies.
pub fn register_place(function: Function, name: &str) -> Option<Range<usize>> {
    let fields = if function == Function::Pf {
        PfRegisters::FIELDS
    } else {
        Registers::FIELDS
    };
    fields
        .iter()
        .find(|field| field.name == name)
        .map(Field::bytes)
}

/// Copies what `window` holds from `offset` on, and leaves the rest of `data`.
pub fn read_window(window: &[u8], offset: u64, data: &mut [u8]) {
    let rest = usize::try_from(offset).ok().and_then(|at| window.get(at..));
    for (byte, value) in data.iter_mut().zip(rest.unwrap_or_default()) {
        *byte = *value;
    }
}
