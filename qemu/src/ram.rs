//! A guest's RAM. QEMU would touch every page to save it, so it is saved from here.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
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

    pub fn restore(&self, path: &Path) -> Result<()> {
        let restored = File::open(path)
            .and_then(|file| for_each_extent(&file, |extent| copy(&file, &self.file, extent)));
        restored.with_context(|| format!("cannot read {}", path.display()))
    }
}

impl AsFd for Ram {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// Leaves out the holes.
fn for_each_extent(file: &File, work: impl Fn(Range<u64>) -> io::Result<()>) -> io::Result<()> {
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
