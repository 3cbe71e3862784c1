//! What came of one scenario.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::evidence::Drivers;
use crate::judge::Judgement;
use crate::scenario::Architecture;
use crate::scenario::TimeChoice;
use crate::timeline::Timeline;

/// What follows a workload's name in those of a sweep's records.
pub const POINTS: &str = " points";
pub const FINDING: &str = " finding ";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub name: String,
    /// Which of its `--repeat` runs this is, from 1.
    pub round: Option<u32>,
    pub summary: String,
    /// The kernel and the accelerator.
    pub guest: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arch: Option<Architecture>,
    #[serde(flatten)]
    pub drivers: Drivers,
    /// `real` or `skip`, once a guest has been started.
    pub time: Option<TimeChoice>,
    /// The guest has started from a saved one.
    pub is_restored: bool,
    #[serde(flatten)]
    pub judgement: Judgement,
    pub seconds: f64,
    /// What QEMU had used when the guest was up.
    pub boot_cpu_seconds: f64,
    /// What a sweep has used for each point.
    pub point_cpu_seconds: f64,
    pub folder: PathBuf,
    /// The command that repeats it.
    pub again: String,
    pub timeline: Timeline,
}

impl Record {
    /// Of a run that could not begin.
    pub fn untested(error: &anyhow::Error) -> Self {
        let mut record = Self::default();
        record.judgement.add_mishap(format!("{error:#}"));
        record
    }

    /// The guest, its time and its start, in words.
    pub fn setting(&self) -> String {
        let time = match self.time {
            Some(TimeChoice::Skip) => ", idle time skipped",
            Some(TimeChoice::Real) => ", in real time",
            Some(TimeChoice::Auto) | None => "",
        };
        let start = if self.is_restored {
            ", from a saved guest"
        } else {
            ""
        };
        format!("{}{time}{start}", self.guest)
    }

    pub fn title(&self) -> String {
        match self.round {
            Some(round) => format!("{} (run {round})", self.name),
            None => self.name.clone(),
        }
    }
}
