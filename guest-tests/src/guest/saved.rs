//! The files of a saved guest. Only the program that wrote them reads them, so they have no version.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

const FACTS_FILE: &str = "facts";

pub struct Saved {
    /// It has the VM's own files too.
    pub folder: PathBuf,
    pub facts: Facts,
}

/// What a copy must know to go on where the guest has stopped.
#[derive(Serialize, Deserialize)]
pub struct Facts {
    pub console: Vec<u8>,
    /// What the boot has cost, which sets the pace of the copies.
    pub boot_cpu: Duration,
    pub guest_time: Duration,
    pub jobs: u32,
}

impl Facts {
    pub fn write(&self, folder: &Path) -> Result<()> {
        Ok(fs::write(
            folder.join(FACTS_FILE),
            postcard::to_stdvec(self)?,
        )?)
    }
}

impl Saved {
    pub fn read(folder: &Path) -> Result<Self> {
        Ok(Self {
            folder: folder.to_owned(),
            facts: postcard::from_bytes(&fs::read(folder.join(FACTS_FILE))?)?,
        })
    }
}
