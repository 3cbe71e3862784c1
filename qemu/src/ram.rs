//! A guest's RAM. QEMU would touch every page to save it, so it is saved from here.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use manasim_plugin::PAGE_SIZE;
use memmap2::{Advice, MmapMut, MmapOptions, MmapRaw};
use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::{Whence, lseek};

use crate::attach::MemorySize;

/// The shortest run that becomes a hole.
static ZEROS: [u8; 32 << 10] = [0; 32 << 10];

/// QEMU must inherit it.
pub(crate) struct Ram {
    file: File,
    size: MemorySize,
}

impl Ram {
    pub fn new(size: &MemorySize) -> Result<Self> {
        let file = File::from(memfd_create("ram", MFdFlags::MFD_CLOEXEC)?);
        let sized = file.set_len(size.mib() << 20);
        sized.context("cannot make the guest's RAM")?;
        let size = size.clone();
        Ok(Self { file, size })
    }

    pub fn add_to(&self, command: &mut Command) {
        let (size, fd) = (&self.size, self.file.as_raw_fd());
        let backend =
            format!("memory-backend-file,id=ram,size={size},share=on,mem-path=/proc/self/fd/{fd}");
        command.args(["-object", &backend, "-machine", "memory-backend=ram"]);
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        let saved = File::create(path).and_then(|file| {
            for_each_extent(&self.file, |extent| {
                copy_all_but_zeros(&self.file, &file, extent)
            })
        });
        saved.with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn bytes(&self) -> u64 {
        self.size.mib() << 20
    }

    pub fn copy(&self) -> io::Result<RamCopy> {
        let now = MmapRaw::map_raw(&self.file)?;
        let then = MmapOptions::new()
            .len(now.len())
            .no_reserve_swap()
            .map_anon()?;
        // Only speed depends on it.
        let _ = then.advise(Advice::HugePage);
        let mut copy = RamCopy { then, now };
        for_each_extent(&self.file, |extent| {
            let (then, now) = copy.both(extent);
            then.copy_from_slice(now);
            Ok(())
        })?;
        Ok(copy)
    }

    /// Returns the offsets of the pages that had changed.
    pub fn revert(&self, copy: &mut RamCopy) -> io::Result<Vec<u64>> {
        let mut changed = Vec::new();
        for_each_extent(&self.file, |extent| {
            let offsets = extent.clone().step_by(PAGE_SIZE);
            let (then, now) = copy.both(extent);
            let pages = then.chunks(PAGE_SIZE).zip(now.chunks_mut(PAGE_SIZE));
            for (offset, (then, now)) in offsets.zip(pages).filter(|(_, (then, now))| then != now) {
                now.copy_from_slice(then);
                changed.push(offset);
            }
            Ok(())
        })?;
        Ok(changed)
    }

    pub fn restore(&self, path: &Path) -> Result<()> {
        let restored = File::open(path)
            .and_then(|file| for_each_extent(&file, |extent| copy(&file, &self.file, extent)));
        restored.with_context(|| format!("cannot read {}", path.display()))
    }
}

/// What a RAM has held. It takes memory only for what the guest had touched.
pub(crate) struct RamCopy {
    then: MmapMut,
    now: MmapRaw,
}

impl RamCopy {
    /// For a guest that is stopped.
    fn both(&mut self, extent: Range<u64>) -> (&mut [u8], &mut [u8]) {
        // SAFETY: it is mapped while this lives, and nothing else writes to it meanwhile.
        let now = unsafe { std::slice::from_raw_parts_mut(self.now.as_mut_ptr(), self.now.len()) };
        let extent = extent.start as usize..extent.end as usize;
        (&mut self.then[extent.clone()], &mut now[extent])
    }
}

impl AsFd for Ram {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// Leaves out the holes.
fn for_each_extent(
    file: &File,
    mut work: impl FnMut(Range<u64>) -> io::Result<()>,
) -> io::Result<()> {
    let mut end = 0;
    loop {
        let start = match lseek(file, end, Whence::SeekData) {
            Err(Errno::ENXIO) => return Ok(()),
            start => start?,
        };
        end = lseek(file, start, Whence::SeekHole)?;
        work(start as u64..end as u64)?;
    }
}

fn copy(mut from: &File, mut to: &File, extent: Range<u64>) -> io::Result<()> {
    from.seek(SeekFrom::Start(extent.start))?;
    to.seek(SeekFrom::Start(extent.start))?;
    io::copy(&mut from.take(extent.end - extent.start), &mut to).map(drop)
}

/// `to` gets holes in their place, which cost a restore nothing.
fn copy_all_but_zeros(from: &File, to: &File, extent: Range<u64>) -> io::Result<()> {
    let mut buffer = [0; ZEROS.len()];
    for start in extent.clone().step_by(ZEROS.len()) {
        let block = &mut buffer[..ZEROS.len().min((extent.end - start) as usize)];
        from.read_exact_at(block, start)?;
        if !ZEROS.starts_with(block) {
            to.write_all_at(block, start)?;
        }
    }
    Ok(())
}
