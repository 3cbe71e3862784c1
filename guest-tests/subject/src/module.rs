//! A module that a guest gets from the host, and not from its kernel's own files.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use crate::binary::Binary;
use crate::cache::sha256;

const MAX_SIZE: u64 = 64 << 20;

#[derive(Clone)]
pub struct Module {
    pub name: String,
    /// The modules that must be loaded first.
    pub depends: Vec<String>,
    pub sha256: String,
    /// With its debug information, if it has any.
    pub file: Arc<[u8]>,
    /// What the guest loads.
    pub image: Arc<[u8]>,
}

impl fmt::Debug for Module {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.ko {}", self.name, self.sha256)
    }
}

fn is_plain(name: &str) -> bool {
    !name.is_empty()
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
}

impl Module {
    pub fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        File::open(path)?
            .take(MAX_SIZE + 1)
            .read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() as u64 <= MAX_SIZE,
            "a module can have {} MiB",
            MAX_SIZE >> 20
        );
        let binary = Binary::parse(&bytes).context("it is not an uncompressed module")?;
        let name = binary.info("name").filter(|name| is_plain(name));
        let depends = binary.info("depends").unwrap_or_default();
        let depends = depends.split(',').filter(|name| is_plain(name));
        let (depends, file) = (depends.map(str::to_owned).collect(), Arc::from(&bytes[..]));
        Ok(Self {
            name: name.context("it is not a kernel module")?,
            depends,
            sha256: sha256(&bytes),
            image: Arc::clone(&file),
            file,
        })
    }
}
