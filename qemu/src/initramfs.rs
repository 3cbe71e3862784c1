//! Building an initramfs.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use anyhow::{Context, Result};
use cpio::newc::{Builder, ModeFileType, trailer};

pub struct Initramfs {
    archive: BufWriter<File>,
    folders: BTreeSet<String>,
}

impl Initramfs {
    pub fn create(path: &Path) -> Result<Self> {
        Ok(Self {
            archive: BufWriter::new(File::create(path)?),
            folders: BTreeSet::new(),
        })
    }

    /// Adds an executable file at the absolute path `name`.
    pub fn add(&mut self, name: &str, contents: &[u8]) -> Result<()> {
        self.add_from(name, contents.len() as u64, contents)
    }

    pub fn copy(&mut self, name: &str, source: &Path) -> Result<()> {
        let file =
            File::open(source).with_context(|| format!("cannot read {}", source.display()))?;
        self.add_from(name, file.metadata()?.len(), file)
    }

    fn add_from(&mut self, name: &str, size: u64, contents: impl Read) -> Result<()> {
        let name = name.trim_start_matches('/');
        for (end, _) in name.match_indices('/') {
            if self.folders.insert(name[..end].to_owned()) {
                self.entry(&name[..end], ModeFileType::Directory, 0, io::empty())?;
            }
        }
        self.entry(name, ModeFileType::Regular, size, contents)
    }

    fn entry(
        &mut self,
        name: &str,
        kind: ModeFileType,
        size: u64,
        mut contents: impl Read,
    ) -> Result<()> {
        let header = Builder::new(name).mode(0o755).set_mode_file_type(kind);
        let mut writer = header.write(&mut self.archive, size.try_into()?);
        io::copy(&mut contents, &mut writer)?;
        writer.finish()?;
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        Ok(trailer(self.archive)?.flush()?)
    }
}
