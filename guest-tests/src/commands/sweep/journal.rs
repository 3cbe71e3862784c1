//! The mark of a sweep that has not ended. It names the part of the store that has its outcomes.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::made;
use crate::output::write_file;

pub const FILE: &str = "unfinished.jsonl";

#[derive(Serialize, Deserialize)]
pub struct Journal {
    /// A digest of all that the results depend on.
    identity: String,
    /// No other sweep has it, so none answers from this one's outcomes.
    pub name: String,
    #[serde(skip)]
    path: PathBuf,
    #[serde(skip)]
    pub is_new: bool,
}

impl Journal {
    /// That of an unfinished sweep with this identity, or else a new one.
    pub fn open(out: &Path, identity: String) -> Result<Self> {
        let path = out.join(FILE);
        let earlier = serde_json::from_slice::<Self>(&std::fs::read(&path).unwrap_or_default());
        if let Some(earlier) = earlier.ok().filter(|earlier| earlier.identity == identity) {
            return Ok(Self { path, ..earlier });
        }
        let journal = Self {
            identity,
            name: format!("{:032x}", fastrand::u128(..)),
            path,
            is_new: true,
        };
        write_file(&journal.path, &(serde_json::to_string(&journal)? + "\n"))?;
        Ok(journal)
    }

    /// The next sweep in this folder starts anew.
    pub fn close(self) {
        made::remove(&self.path);
    }
}
