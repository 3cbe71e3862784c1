//! QEMU's log of the code that a guest has run, and where its modules were.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use manasim_qemu::{Arch, Block, ScratchFolder};

use crate::kernel_log::{KernelLog, Placement, find_placements};

pub struct BlockLog {
    folder: ScratchFolder,
    arch: Arch,
    taken: u64,
    pub placements: Vec<Placement>,
}

impl BlockLog {
    pub(super) fn new(arch: Arch) -> Result<Self> {
        Ok(Self {
            folder: ScratchFolder::new()?,
            arch,
            taken: 0,
            placements: Vec::new(),
        })
    }

    pub(super) fn file(&self) -> PathBuf {
        self.folder.path().join("blocks")
    }

    /// The blocks that have first run since the last call. `log` is of the same time.
    pub fn take(&mut self, log: &KernelLog) -> Result<Vec<Block>> {
        self.placements.extend(find_placements(&log.lines));
        let (mut file, mut text) = (File::open(self.file())?, String::new());
        file.seek(SeekFrom::Start(self.taken))?;
        file.read_to_string(&mut text)
            .context("cannot read QEMU's log of blocks")?;
        // QEMU may be in the middle of one.
        text.truncate(text.rfind("\n\n").unwrap_or(0));
        self.taken += text.len() as u64;
        let blocks: Vec<_> = Block::all_in(&text, self.arch).collect();
        ensure!(
            text.is_empty() || !blocks.is_empty(),
            "coverage needs a QEMU that can disassemble, with Capstone"
        );
        Ok(blocks)
    }
}
