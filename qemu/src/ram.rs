//! A guest's RAM. QEMU would touch every page to save it, so it is saved from here.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::{Whence, lseek};

use crate::attach::MemorySize;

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
        let saved = File::create(path).and_then(|file| copy_data(&self.file, &file));
        saved.with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn restore(&self, path: &Path) -> Result<()> {
        let restored = File::open(path).and_then(|file| copy_data(&file, &self.file));
        restored.with_context(|| format!("cannot read {}", path.display()))
    }
}

impl AsFd for Ram {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// Holes stay holes.
fn copy_data(mut from: &File, mut to: &File) -> io::Result<()> {
    let mut end = 0;
    loop {
        let start = match lseek(from, end, Whence::SeekData) {
            Err(Errno::ENXIO) => return Ok(()),
            start => start?,
        };
        end = lseek(from, start, Whence::SeekHole)?;
        from.seek(SeekFrom::Start(start as u64))?;
        to.seek(SeekFrom::Start(start as u64))?;
        io::copy(&mut from.take((end - start) as u64), &mut to)?;
    }
}
