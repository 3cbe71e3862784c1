//! What is known of a guest that has ended.

use std::collections::BTreeSet;

use manasim::{Finding, Status};
use manasim_device::CallSite;
use serde::{Deserialize, Serialize};

use crate::kernel_log::KernelLog;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GuestEvidence {
    pub has_booted: bool,
    pub log: KernelLog,
    pub warn_counts: Vec<WarnCount>,
    pub leak_scan: LeakScan,
    /// Why the audit could not look for page pools that have stalled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pools_unseen: Option<String>,
    #[serde(skip_serializing_if = "MemoryCheck::is_not_made")]
    pub memory: MemoryCheck,
    pub devices: Vec<DeviceReport>,
    pub calls: CallEvidence,
    /// When a reset was under way, by the clock of a line's arrival. Each holds the driver's whole teardown.
    pub resets: Vec<Span>,
    /// An earlier run in the same guest has had a reset.
    pub has_reset: bool,
    /// The function symbols of the drivers' modules, with no suffix of the compiler's. It is empty if
    /// they are unknown, and may be after a run with neither a splat nor a failed step.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub driver_functions: BTreeSet<String>,
}

/// What came of the leak check of the drivers' memory.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MemoryCheck {
    #[default]
    NotMade,
    Blind(String),
    Done(Vec<MemoryLeak>),
}

impl MemoryCheck {
    fn is_not_made(&self) -> bool {
        matches!(self, Self::NotMade)
    }
}

/// Objects from one call of an allocator that outlast the drivers' devices.
#[derive(Clone, Serialize, Deserialize)]
pub struct MemoryLeak {
    pub site: CallSite,
    pub count: u32,
}

/// Of rules on the drivers' code.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CallEvidence {
    /// When they have held a task.
    pub holds: Vec<Span>,
    /// A line for each optional rule whose site this build lacks.
    pub gone: BTreeSet<String>,
}

/// A stretch of time, in seconds of Unix time.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Span {
    pub start: f64,
    /// There is none if it outlasted the run.
    pub end: Option<f64>,
}

impl Span {
    pub fn contains(&self, time: f64) -> bool {
        self.start <= time && self.end.is_none_or(|end| time <= end)
    }
}

/// The kernel's own count of its warnings since it booted.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct WarnCount {
    pub count: u64,
    /// How many lines the log had by then.
    pub lines: usize,
}

/// What came of asking kmemleak, which reports to the log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LeakScan {
    /// The kernel has no kmemleak.
    #[default]
    Absent,
    /// By the kernel's parameters or its config.
    SwitchedOff,
    /// The guest was past asking.
    NotReached,
    Refused(String),
    Done,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DeviceReport {
    Status(Box<Status>),
    /// It gave none. The findings are those in its trace.
    Silent {
        why: String,
        findings: Vec<Finding>,
    },
}

impl DeviceReport {
    pub fn status(&self) -> Option<&Status> {
        match self {
            Self::Status(status) => Some(status),
            Self::Silent { .. } => None,
        }
    }

    pub fn findings(&self) -> &[Finding] {
        match self {
            Self::Status(status) => &status.findings,
            Self::Silent { findings, .. } => findings,
        }
    }
}
