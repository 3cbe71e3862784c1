//! What came of one scenario.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::judge::Judgement;
use crate::timeline::Timeline;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub name: String,
    /// Which of its `--repeat` runs this is, from 1.
    pub round: Option<u32>,
    pub summary: String,
    /// The kernel and the accelerator.
    pub guest: String,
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

    pub fn title(&self) -> String {
        match self.round {
            Some(round) => format!("{} (run {round})", self.name),
            None => self.name.clone(),
        }
    }
}
