//! DMA regions: lists of guest pages that the device sees as one range.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::limits::{MAX_REGION_PAGES, MAX_REGIONS};
use super::table::{Generation, HandleKind, HandleTable};
use crate::host::Host;
use crate::protocol::gdma::CreateDmaRegionReq;
use crate::protocol::{PAGE_SIZE, RegionHandle};
use crate::refusal::{Refusal, require};

pub struct DmaRegion {
    pages: Vec<u64>,
    /// How many pages there will be once the driver has sent them all.
    page_count: usize,
    page_size: u64,
    offset_in_page: u64,
    length: u64,
    /// Follows the region to whichever object takes it over.
    charge: Option<PageCharge>,
}

impl DmaRegion {
    /// One of the HWC's rings.
    pub fn single_page(address: u64) -> Self {
        Self {
            pages: vec![address],
            page_count: 1,
            page_size: PAGE_SIZE,
            offset_in_page: 0,
            length: PAGE_SIZE,
            charge: None,
        }
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn is_complete(&self) -> bool {
        self.pages.len() == self.page_count
    }

    pub fn add_pages(&mut self, pages: &[u64]) -> Result<(), Refusal> {
        let fits = pages.len() <= self.page_count - self.pages.len();
        require(fits, "page_addr_list_len", pages.len() as u64)?;
        for &page in pages {
            require(page % self.page_size == 0, "page address", page)?;
        }
        self.pages.extend(pages);
        Ok(())
    }

    /// Gives a region from [`Regions::reserve`] other pages. They must cover `length`.
    pub fn remap(&mut self, pages: &[u64], page_size: u64, offset_in_page: u64, length: u64) {
        self.pages.clear();
        self.pages.extend(pages);
        (self.page_count, self.page_size) = (pages.len(), page_size);
        (self.offset_in_page, self.length) = (offset_in_page, length);
    }

    /// The most pages that it may have.
    pub fn room(&self) -> usize {
        self.charge.as_ref().map_or(0, |charge| charge.pages)
    }

    pub fn read(&self, host: &mut dyn Host, offset: u64, data: &mut [u8]) -> Result<(), Refusal> {
        self.walk(offset, data.len(), |address, part| {
            Ok(host.dma_read(address, &mut data[part])?)
        })
    }

    pub fn write(&self, host: &mut dyn Host, offset: u64, data: &[u8]) -> Result<(), Refusal> {
        self.walk(offset, data.len(), |address, part| {
            Ok(host.dma_write(address, &data[part])?)
        })
    }

    pub fn prefetch(&self, host: &mut dyn Host, offset: u64, length: usize) {
        let _ = self.walk(offset, length, |address, part| {
            host.dma_prefetch(address, part.len());
            Ok(())
        });
    }

    /// Cuts an access at page boundaries.
    fn walk(
        &self,
        offset: u64,
        length: usize,
        mut access: impl FnMut(u64, Range<usize>) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let end = offset.checked_add(length as u64);
        let inside = self.is_complete() && end.is_some_and(|end| end <= self.length);
        require(inside, "offset in a DMA region", offset)?;
        let mut done = 0;
        while done < length {
            let position = self.offset_in_page + offset + done as u64;
            let page = self.pages[(position >> self.page_size.trailing_zeros()) as usize];
            let in_page = position & (self.page_size - 1);
            let step = (length - done).min((self.page_size - in_page) as usize);
            access(page + in_page, done..done + step)?;
            done += step;
        }
        Ok(())
    }
}

/// 4 KiB to 4 MiB, 1 GiB and 2 GiB.
pub fn page_size(page_type: u32) -> Result<u64, Refusal> {
    let is_known = matches!(page_type, 0..=10 | 18 | 19);
    require(is_known, "gdma_page_type", page_type).map(|()| PAGE_SIZE << page_type)
}

/// A region's share of [`MAX_REGION_PAGES`], returned when the region goes.
struct PageCharge {
    total: Arc<AtomicUsize>,
    pages: usize,
}

impl Drop for PageCharge {
    fn drop(&mut self) {
        self.total.fetch_sub(self.pages, Ordering::Relaxed);
    }
}

/// The regions that no queue or MR has taken over yet.
pub struct Regions {
    pub table: HandleTable<RegionHandle, DmaRegion>,
    total_pages: Arc<AtomicUsize>,
}

impl Regions {
    pub fn new(generation: Generation) -> Self {
        Self {
            table: HandleTable::new(generation, HandleKind::Region, MAX_REGIONS),
            total_pages: Arc::default(),
        }
    }

    pub fn create(
        &mut self,
        request: &CreateDmaRegionReq,
        pages: &[u64],
    ) -> Result<RegionHandle, Refusal> {
        let page_size = page_size(request.gdma_page_type)?;
        let offset_in_page = u64::from(request.offset_in_page);
        require(offset_in_page < page_size, "offset_in_page", offset_in_page)?;
        let room = (u64::from(request.page_count) * page_size).saturating_sub(offset_in_page);
        require(
            (1..=room).contains(&request.length),
            "length",
            request.length,
        )?;

        let page_count = request.page_count as usize;
        let mut region = DmaRegion {
            charge: Some(self.charge(page_count)?),
            pages: Vec::with_capacity(page_count),
            page_count,
            page_size,
            offset_in_page,
            length: request.length,
        };
        region.add_pages(pages)?;
        self.table.insert(region)
    }

    /// An empty region, with room for `pages`.
    pub fn reserve(&self, pages: usize) -> Result<DmaRegion, Refusal> {
        Ok(DmaRegion {
            charge: Some(self.charge(pages)?),
            length: 0,
            ..DmaRegion::single_page(0)
        })
    }

    fn charge(&self, pages: usize) -> Result<PageCharge, Refusal> {
        if self.total_pages.load(Ordering::Relaxed) + pages > MAX_REGION_PAGES {
            return Err(Refusal::Exhausted("DMA region of that many pages"));
        }
        self.total_pages.fetch_add(pages, Ordering::Relaxed);
        let total = Arc::clone(&self.total_pages);
        Ok(PageCharge { total, pages })
    }

    /// The length of a region that is ready to be taken over.
    pub fn usable_length(&self, handle: RegionHandle) -> Result<u64, Refusal> {
        let region = self.table.get(handle)?;
        if !region.is_complete() {
            return Err(Refusal::WrongState("the DMA region still lacks pages"));
        }
        Ok(region.length)
    }
}
