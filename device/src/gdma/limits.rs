//! How many objects the device holds. Real hardware's limits are not public.

use std::ops::Range;

use crate::bar::DOORBELL_PAGES;

// Queue ids stay below 4096, which is all that a 32-bit doorbell can name.
pub const EQ_IDS: Range<u32> = 1..1024;
pub const CQ_IDS: Range<u32> = 1..4096;
/// RDMA keeps a subtype in the low two bits, and ids below 4 for itself.
pub const WQ_IDS: Range<u32> = 4..4096;
pub const WQ_ID_STEP: u32 = 4;
/// These fit the 16 bits that a short PD number has.
pub const PD_IDS: Range<u32> = 1..0x8000;
/// The part of a memory key above its low byte. The HWC's key must fit 24 bits.
pub const KEY_INDICES: Range<u32> = 1..0x1_0000;
pub const DOORBELL_IDS: Range<u32> = 0..DOORBELL_PAGES;

// What the device advertises leaves room for the HWC's and the kernel's own.
pub const MAX_EQS: u32 = 1000;
pub const MAX_CQS: u32 = 4000;
pub const MAX_WQS: u32 = 1000;
pub const MAX_PDS: u32 = 0x6000;
pub const MAX_MRS: u32 = 0xf000;
/// Memory windows, which count as MRs too.
pub const MAX_MWS: u32 = 4096;
pub const DEVICE_MEMORY_SIZE: u64 = 1 << 20;
pub const MAX_REGIONS: u32 = 0x1_0000;
/// Of all DMA regions together: 16 GiB in small pages, which costs 32 MiB here.
pub const MAX_REGION_PAGES: usize = 1 << 22;
pub const MAX_RING_SIZE: u32 = 1 << 26;
/// Of an MR for fast registration. With the entry that describes it, their addresses fill a page.
pub const MAX_FMR_PAGES: usize = 504;
