//! JSON files that have a `version`.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::output::write_file;

pub fn load<T: DeserializeOwned>(path: &Path, wanted: u32) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }

    let bytes = fs::read(path)?;
    let Versioned { version } = serde_json::from_slice(&bytes)?;
    ensure!(
        version == wanted,
        "this release reads format version {wanted}, not {version}"
    );
    Ok(serde_json::from_slice(&bytes)?)
}

pub fn save(path: &Path, value: &impl Serialize) -> Result<()> {
    write_file(path, &serde_json::to_string(value)?)
}
