//! JSON files that have a `version`.

use std::fs;
use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::output::write_file;

pub fn load<T: DeserializeOwned>(path: &Path, wanted: u32) -> Result<T> {
    load_any(path, wanted..=wanted)
}

pub fn load_any<T: DeserializeOwned>(path: &Path, versions: RangeInclusive<u32>) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }

    let bytes = fs::read(path)?;
    let Versioned { version } = serde_json::from_slice(&bytes)?;
    ensure!(
        versions.contains(&version),
        "this release reads format version {}, not {version}",
        versions.end()
    );
    Ok(serde_json::from_slice(&bytes)?)
}

pub fn save(path: &Path, value: &impl Serialize) -> Result<()> {
    write_file(path, &serde_json::to_string(value)?)
}
