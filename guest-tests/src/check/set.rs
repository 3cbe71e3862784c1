//! The default set.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Set {
    pub run: Vec<PathBuf>,
    pub leave_out: Vec<String>,
    pub room: u32,
    pub if_room: Vec<(String, u32)>,
    pub max_nth: BTreeMap<PathBuf, u32>,
}

impl Set {
    pub fn read() -> Result<Self> {
        Ok(toml::from_str(include_str!("default.toml"))?)
    }
}
