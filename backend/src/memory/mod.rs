//! The guest's memory, as the vfio-user client has mapped it for DMA.

mod bus_error;
mod file;

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, Weak};

use anyhow::{Context, Result, ensure};
use manasim_device::DmaError;
use vm_memory::VolatileSlice;

pub use self::bus_error::{survive_missing_pages, unless_missing};
use self::file::MappedFile;

/// With an IOMMU each can be a single page, and then these are 4 GiB.
const MAX_MAPPINGS: usize = 1 << 20;
/// QEMU has one for each memory backend.
const MAX_FILES: usize = 256;
/// A writable range this large is RAM, not a display's memory.
const SMALLEST_RAM: u64 = 64 << 20;
const CACHE_LINE: usize = 64;

/// Where in a file a mapping's bytes are.
pub struct Source<'a> {
    pub file: &'a File,
    pub offset: u64,
    /// Asked for a file that is new, with its device and inode.
    pub is_shared: &'a dyn Fn(u64, u64) -> bool,
}

#[derive(Clone, Copy)]
pub struct Permissions {
    pub read: bool,
    pub write: bool,
}

struct Mapping {
    size: u64,
    permissions: Permissions,
    /// QEMU also announces ROM and unshared RAM, with no way to reach them.
    place: Option<(Arc<MappedFile>, u64)>,
}

#[derive(Default)]
pub struct GuestMemory {
    mappings: BTreeMap<u64, Mapping>,
    /// By device and inode. With an IOMMU a file comes again for every page.
    files: Vec<((u64, u64), Weak<MappedFile>)>,
    told_of_unshared_ram: bool,
}

impl GuestMemory {
    pub fn map(
        &mut self,
        address: u64,
        size: u64,
        permissions: Permissions,
        source: Option<Source>,
    ) -> Result<()> {
        let last = last_address(address, size)?;
        ensure!(
            self.find_at_or_before(last)
                .is_none_or(|(_, end)| end < address),
            "it overlaps another"
        );
        ensure!(
            self.mappings.len() < MAX_MAPPINGS,
            "there are {MAX_MAPPINGS} mappings already"
        );
        let place = source
            .map(|source| self.place(&source, size, permissions.write))
            .transpose()?
            .flatten();
        if place.is_none() && permissions.write && size >= SMALLEST_RAM {
            self.tell_of_unshared_ram();
        }
        let mapping = Mapping {
            size,
            permissions,
            place,
        };
        self.mappings.insert(address, mapping);
        Ok(())
    }

    fn place(
        &mut self,
        source: &Source,
        size: u64,
        is_written: bool,
    ) -> Result<Option<(Arc<MappedFile>, u64)>> {
        let metadata = source.file.metadata()?;
        let identity = (metadata.dev(), metadata.ino());
        let end = source
            .offset
            .checked_add(size)
            .filter(|&end| end <= metadata.len() || !metadata.is_file());
        let end = end.context("it passes the end of its file")?;
        self.files.retain(|(_, file)| file.strong_count() > 0);
        let known = self.files.iter().filter(|(known, _)| *known == identity);
        let file = match known
            .filter_map(|(_, file)| file.upgrade())
            .find(|file| file.serves(end, is_written))
        {
            Some(file) => file,
            None if !(source.is_shared)(identity.0, identity.1) => return Ok(None),
            None => {
                ensure!(
                    self.files.len() < MAX_FILES,
                    "there are {MAX_FILES} files of memory already"
                );
                let file = Arc::new(MappedFile::new(
                    source.file,
                    end.max(metadata.len()),
                    is_written,
                )?);
                self.files.push((identity, Arc::downgrade(&file)));
                file
            }
        };
        Ok(Some((file, source.offset)))
    }

    pub fn mapping_count(&self) -> usize {
        self.mappings.len()
    }

    /// Removes the mappings within a range, which must not cut through one.
    pub fn unmap(&mut self, address: u64, size: u64) -> Result<()> {
        let last = last_address(address, size)?;
        let cuts_start = self
            .find_at_or_before(address)
            .is_some_and(|(start, end)| start < address && end >= address);
        let cuts_end = self
            .find_at_or_before(last)
            .is_some_and(|(_, end)| end > last);
        ensure!(!cuts_start && !cuts_end, "it covers only part of a mapping");
        while let Some((&start, _)) = self.mappings.range(address..=last).next() {
            self.mappings.remove(&start);
        }
        Ok(())
    }

    pub fn unmap_all(&mut self) {
        self.mappings.clear();
    }

    /// The first and last address of the last mapping to start by `address`.
    fn find_at_or_before(&self, address: u64) -> Option<(u64, u64)> {
        let (&start, mapping) = self.mappings.range(..=address).next_back()?;
        Some((start, start + (mapping.size - 1)))
    }

    pub fn read(&mut self, address: u64, data: &mut [u8]) -> Result<(), DmaError> {
        self.walk(address, data.len(), false, |slice, part| {
            slice.copy_to(&mut data[part]);
        })
    }

    pub fn write(&mut self, address: u64, data: &[u8]) -> Result<(), DmaError> {
        // An entry's owner bits must not be seen before what they hand over.
        fence(Ordering::Release);
        self.walk(address, data.len(), true, |slice, part| {
            slice.copy_from(&data[part]);
        })
    }

    pub fn prefetch(&mut self, address: u64, length: usize) {
        let _ = self.walk(address, length, false, |slice, _| {
            let start = slice.ptr_guard().as_ptr();
            for line in (0..slice.len()).step_by(CACHE_LINE) {
                branches::prefetch_read_data::<_, 0>(start.wrapping_add(line));
            }
        });
    }

    /// Cuts an access where mappings meet. With an IOMMU each is a single page.
    fn walk(
        &mut self,
        address: u64,
        length: usize,
        is_written: bool,
        mut access: impl FnMut(VolatileSlice, Range<usize>),
    ) -> Result<(), DmaError> {
        let mut done = 0;
        while done < length {
            let address = address
                .checked_add(done as u64)
                .ok_or(DmaError { address })?;
            let fault = DmaError { address };
            let (start, mapping) = self.mappings.range(..=address).next_back().ok_or(fault)?;
            let offset = address - start;
            let Permissions { read, write } = mapping.permissions;
            if offset >= mapping.size || !(if is_written { write } else { read }) {
                return Err(fault);
            }
            let Some((file, base)) = &mapping.place else {
                if write {
                    self.tell_of_unshared_ram();
                }
                return Err(fault);
            };
            let step = (length - done).min((mapping.size - offset) as usize);
            if !file.with_part(base + offset, step, is_written, |slice| {
                access(slice, done..done + step)
            }) {
                log::error!("the client has shortened the file of the guest's RAM at {address:#x}");
                return Err(fault);
            }
            done += step;
        }
        Ok(())
    }

    fn tell_of_unshared_ram(&mut self) {
        if !std::mem::replace(&mut self.told_of_unshared_ram, true) {
            log::error!(
                "the guest's RAM is not shared, so the device cannot do DMA. Start QEMU with \
                 `-object memory-backend-memfd,id=ram,size=SIZE,share=on -machine memory-backend=ram`, \
                 where SIZE is that of -m"
            );
        }
    }
}

fn last_address(address: u64, size: u64) -> Result<u64> {
    let last = size
        .checked_sub(1)
        .and_then(|span| address.checked_add(span));
    last.context("it is empty or passes the end of the address space")
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: u64 = 4096;

    fn map(memory: &mut GuestMemory, address: u64, size: u64, write: bool) -> Result<()> {
        let file = tempfile::tempfile().unwrap();
        file.set_len(2 * PAGE).unwrap();
        memory.map(
            address,
            size,
            Permissions { read: true, write },
            Some(Source {
                file: &file,
                offset: 0,
                is_shared: &|_, _| true,
            }),
        )
    }

    #[test]
    fn an_access_can_span_two_mappings() {
        let mut memory = GuestMemory::default();
        map(&mut memory, PAGE, PAGE, true).unwrap();
        map(&mut memory, 2 * PAGE, PAGE, true).unwrap();
        memory.write(2 * PAGE - 2, b"span").unwrap();
        let mut data = [0; 4];
        memory.read(2 * PAGE - 2, &mut data).unwrap();
        assert_eq!(&data, b"span");

        memory.unmap(2 * PAGE, PAGE).unwrap();
        let fault = DmaError { address: 2 * PAGE };
        assert_eq!(memory.read(2 * PAGE - 2, &mut data), Err(fault));
    }

    #[test]
    fn a_read_only_mapping_refuses_writes() {
        let mut memory = GuestMemory::default();
        map(&mut memory, 0, PAGE, false).unwrap();
        assert_eq!(memory.read(8, &mut [0; 4]), Ok(()));
        assert_eq!(memory.write(8, &[0; 4]), Err(DmaError { address: 8 }));
    }

    #[test]
    fn impossible_ranges_are_refused() {
        let mut memory = GuestMemory::default();
        map(&mut memory, 4 * PAGE, 2 * PAGE, true).unwrap();
        for (address, size) in [
            (0, 0),
            (0, 3 * PAGE),
            (3 * PAGE, 2 * PAGE),
            (5 * PAGE, PAGE),
            (u64::MAX, PAGE),
        ] {
            assert!(
                map(&mut memory, address, size, true).is_err(),
                "{address:#x}+{size:#x}"
            );
        }
        assert!(memory.unmap(4 * PAGE, PAGE).is_err());
        assert!(memory.unmap(5 * PAGE, PAGE).is_err());
        assert_eq!(memory.write(5 * PAGE, b"still there"), Ok(()));
    }
}
