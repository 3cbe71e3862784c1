//! A row of a timeline.

use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    /// In seconds from the scenario's start.
    pub time: f64,
    pub lane: Lane,
    /// Empty for the first guest and its first NIC.
    pub source: String,
    pub text: String,
    pub detail: String,
    /// For a splat, the request that was in flight.
    pub context: String,
    pub is_bad: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Lane {
    Step,
    Request,
    Event,
    Fault,
    Finding,
    #[default]
    Kernel,
    Splat,
}

impl Lane {
    pub fn name(self) -> &'static str {
        match self {
            Self::Step => "step",
            Self::Request => "request",
            Self::Event => "event",
            Self::Fault => "fault",
            Self::Finding => "finding",
            Self::Kernel => "kernel",
            Self::Splat => "splat",
        }
    }
}

impl Entry {
    pub(super) fn new(time: f64, lane: Lane, text: String) -> Self {
        let is_bad = matches!(lane, Lane::Finding | Lane::Splat);
        Self {
            time,
            lane,
            text,
            is_bad,
            ..Self::default()
        }
    }
}
