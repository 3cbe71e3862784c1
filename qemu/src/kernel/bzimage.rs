//! The setup header of a bzImage, as the x86 boot protocol describes it.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

const SECTOR: usize = 512;
const SETUP_SECTS: usize = 0x1f1;
const MAGIC: usize = 0x202;
const KERNEL_VERSION: usize = 0x20e;
const PAYLOAD_OFFSET: usize = 0x248;
const PAYLOAD_LENGTH: usize = 0x24c;
const MAX_SIZE: u64 = 1 << 30;

pub struct BzImage(Vec<u8>);

impl BzImage {
    pub fn read(path: &Path) -> Result<Self> {
        let metadata = path.metadata()?;
        let plausible = metadata.is_file() && metadata.len() <= MAX_SIZE;
        let image = Self(if plausible {
            fs::read(path)?
        } else {
            Vec::new()
        });
        ensure!(
            image.field(MAGIC) == Some(*b"HdrS"),
            "it is not an x86 bzImage"
        );
        Ok(image)
    }

    fn field<const SIZE: usize>(&self, offset: usize) -> Option<[u8; SIZE]> {
        self.0.get(offset..)?.first_chunk().copied()
    }

    /// What `uname -r` will say.
    pub fn release(&self) -> Result<String> {
        let release = || {
            let offset = u16::from_le_bytes(self.field(KERNEL_VERSION)?);
            let banner = self.0.get(SECTOR + usize::from(offset)..)?;
            let word = banner.split(|byte| !byte.is_ascii_graphic()).next()?;
            String::from_utf8(word.to_vec())
                .ok()
                .filter(|word| !word.is_empty() && !word.contains('/'))
        };
        release().context("its header names no release")
    }

    /// The compressed vmlinux, without the size that follows it.
    pub fn payload(&self) -> Option<&[u8]> {
        let [setup_sectors] = self.field(SETUP_SECTS)?;
        let offset = u32::from_le_bytes(self.field(PAYLOAD_OFFSET)?) as usize;
        let length = u32::from_le_bytes(self.field(PAYLOAD_LENGTH)?) as usize;
        let start = (usize::from(setup_sectors) + 1) * SECTOR + offset;
        self.0
            .get(start..)?
            .get(..length.checked_sub(size_of::<u32>())?)
    }
}
