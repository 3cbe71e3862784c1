//! The header of an x86 bzImage or of an arm64 Image, as their boot protocols describe it.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use memchr::memmem;

use crate::arch::Flavour;

const SECTOR: usize = 512;
const SETUP_SECTS: usize = 0x1f1;
const MAGIC: usize = 0x202;
const KERNEL_VERSION: usize = 0x20e;
const PAYLOAD_OFFSET: usize = 0x248;
const PAYLOAD_LENGTH: usize = 0x24c;
const ARM64_FLAGS: usize = 24;
const ARM64_MAGIC: usize = 56;
const ARM64_PAGES: u8 = 3 << 1;
const ARM64_16K_PAGES: u8 = 2 << 1;
const BANNER: &[u8] = b"Linux version ";
const MAX_SIZE: u64 = 1 << 30;

pub struct Image {
    bytes: Vec<u8>,
    pub flavour: Flavour,
}

impl Image {
    pub fn read(path: &Path) -> Result<Self> {
        let metadata = path.metadata()?;
        let plausible = metadata.is_file() && metadata.len() <= MAX_SIZE;
        let bytes = if plausible {
            fs::read(path)?
        } else {
            Vec::new()
        };
        let has =
            |at: usize, magic: &[u8]| bytes.get(at..).is_some_and(|rest| rest.starts_with(magic));
        let flavour = if has(MAGIC, b"HdrS") {
            Flavour::X86_64
        } else if !has(ARM64_MAGIC, b"ARM\x64") {
            bail!("it is not an x86 bzImage, nor an uncompressed arm64 Image")
        } else if bytes[ARM64_FLAGS] & ARM64_PAGES == ARM64_16K_PAGES {
            Flavour::Arm64With16k
        } else {
            Flavour::Arm64
        };
        Ok(Self { bytes, flavour })
    }

    fn field<const SIZE: usize>(&self, offset: usize) -> Option<[u8; SIZE]> {
        self.bytes.get(offset..)?.first_chunk().copied()
    }

    /// What `uname -r` will say.
    pub fn release(&self) -> Result<String> {
        let release = || {
            let offset = match self.flavour {
                Flavour::X86_64 => {
                    SECTOR + usize::from(u16::from_le_bytes(self.field(KERNEL_VERSION)?))
                }
                _ => memmem::find(&self.bytes, BANNER)? + BANNER.len(),
            };
            let banner = self.bytes.get(offset..)?;
            let word = banner.split(|byte| !byte.is_ascii_graphic()).next()?;
            String::from_utf8(word.to_vec())
                .ok()
                .filter(|word| !word.is_empty() && !word.contains('/'))
        };
        release().context("its header names no release")
    }

    /// The compressed vmlinux, without the size that follows it. An Image has none.
    pub fn payload(&self) -> Option<&[u8]> {
        if self.flavour != Flavour::X86_64 {
            return Some(&[]);
        }
        let [setup_sectors] = self.field(SETUP_SECTS)?;
        let offset = u32::from_le_bytes(self.field(PAYLOAD_OFFSET)?) as usize;
        let length = u32::from_le_bytes(self.field(PAYLOAD_LENGTH)?) as usize;
        let start = (usize::from(setup_sectors) + 1) * SECTOR + offset;
        self.bytes
            .get(start..)?
            .get(..length.checked_sub(size_of::<u32>())?)
    }
}
