//! The evidence of a whole run, and `evidence.json`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::drivers::Drivers;
use super::guest::GuestEvidence;
use super::released::resets_told_by;
use super::step::StepRun;
use crate::json_file;
use crate::scenario::TimeChoice;

pub const FILE: &str = "evidence.json";
const VERSION: u32 = 1;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Evidence {
    /// As the scenario has them.
    pub name: String,
    pub family: String,
    pub source: String,
    /// The kernel and the accelerator.
    pub machine: String,
    pub drivers: Drivers,
    pub is_emulated: bool,
    /// With `skip`, all times here are those of the shared clock.
    pub time: Option<TimeChoice>,
    /// The first guest has started from a saved one.
    pub is_restored: bool,
    pub boot: StepRun,
    /// One for each of the scenario's.
    pub steps: Vec<StepRun>,
    pub audit: Audit,
    /// The first guest, and then the peer.
    pub guests: Vec<GuestEvidence>,
    pub mishaps: Vec<Mishap>,
}

/// Having the drivers let go of the devices, so that their ledgers look for leaks.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Audit {
    pub run: StepRun,
    /// How many requests each device had taken just before, guest by guest.
    pub requests_before: Vec<u64>,
}

/// The failure of something that manatest has started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mishap {
    /// In seconds of Unix time. What went wrong from then on may be its effect.
    pub time: f64,
    pub text: String,
}

impl Mishap {
    /// A reason may first say what the mishap has prevented, such as the boot.
    pub fn is_told_by(&self, why: &str) -> bool {
        why.ends_with(&self.text)
    }
}

#[derive(Serialize)]
struct Versioned<'a> {
    version: u32,
    #[serde(flatten)]
    evidence: &'a Evidence,
}

impl Evidence {
    pub fn skips_time(&self) -> bool {
        self.time == Some(TimeChoice::Skip)
    }

    pub fn save(&self, folder: &Path) -> Result<()> {
        json_file::save(
            &folder.join(FILE),
            &Versioned {
                version: VERSION,
                evidence: self,
            },
        )
    }

    pub fn load(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        let load = || {
            let file: serde_json::Value = json_file::load(&path, VERSION)?;
            let mut evidence = Self::deserialize(&file)?;
            if file["guests"][0]["resets"].is_null() {
                for guest in &mut evidence.guests {
                    guest.resets = resets_told_by(&guest.log);
                }
            }
            let mut logs = evidence.guests.iter().map(|guest| &guest.log);
            ensure!(
                logs.all(|log| log.lines.len() == log.stamps.len()),
                "a line of its kernel log has no time"
            );
            ensure!(
                (1..=2).contains(&evidence.guests.len()),
                "it has neither one guest nor two"
            );
            Ok(evidence)
        };
        load().with_context(|| format!("cannot read the evidence {}", path.display()))
    }
}
