//! The points of a sweep: a kind of fault at one of a workload's requests.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::timeline::TraceLine;

/// `GDMA_DRV_CAP_FLAG_1_SELF_RESET_ON_EQE`, in the first of the driver's flags.
const SELF_RESET_ON_EQE: u64 = 1 << 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// Fail the request
    Fail,
    /// Carry it out, and lose the reply
    Drop,
    /// Reset the device there
    Reset,
    /// Suspend RDMA there
    RdmaSuspend,
    /// Fail one of the driver's own calls, such as an allocation
    Call,
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value()
            .map_or(Ok(()), |value| out.write_str(value.get_name()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Point {
    /// Or the site of a call.
    pub request: String,
    /// Counted for each name, so that the driver's own polling moves no other point.
    pub nth: u32,
    pub kind: Kind,
}

impl fmt::Display for Point {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        // It names a folder, and CI services refuse a colon there.
        let request = self.request.replace(':', "-");
        write!(out, "{}-{request}-{}", self.kind, self.nth)
    }
}

impl Point {
    pub fn is_call(&self) -> bool {
        self.kind == Kind::Call
    }

    pub fn rule(&self) -> String {
        let action = if self.is_call() {
            Kind::Fail
        } else {
            self.kind
        };
        format!("--on {} --nth {} --do {action}", self.request, self.nth)
    }

    /// Where a sweep in `out` keeps its logs.
    pub fn folder_in(&self, out: &Path) -> PathBuf {
        out.join("points").join(self.to_string())
    }

    /// Decides its shard. Each shard learns the requests for itself, so a place in a list would not do.
    pub fn shard_key(&self) -> usize {
        self.request.bytes().map(usize::from).sum::<usize>()
            + self.nth as usize
            + self.kind as usize
    }
}

/// The points for the requests that `trace` has in `window`.
pub fn learn(trace: &[TraceLine], window: Range<f64>, kinds: &[Kind], max_nth: u32) -> Vec<Point> {
    let mut counts = BTreeMap::<_, u32>::new();
    let mut points = Vec::new();
    for line in trace.iter().filter(|line| window.contains(&line.time)) {
        let applies = |kind: &Kind| match line.kind.as_str() {
            "request" => *kind != Kind::Call,
            // There is no HWC to tell of an event.
            "shared-memory" => *kind <= Kind::Drop,
            "call" => *kind == Kind::Call,
            _ => false,
        };
        let kinds: Vec<_> = kinds.iter().copied().filter(applies).collect();
        if kinds.is_empty() {
            continue;
        }
        let count = counts.entry(&line.name).or_default();
        *count += 1;
        // A request that the device does not know has no name for a rule.
        let has_name = line
            .name
            .chars()
            .all(|c| c.is_ascii_uppercase() || c == '_');
        if *count <= max_nth && (has_name || kinds == [Kind::Call]) {
            points.extend(kinds.into_iter().map(|kind| Point {
                request: line.name.clone(),
                nth: *count,
                kind,
            }));
        }
    }
    points
}

/// Whether the driver has told the device that it acts on a reset request.
pub fn driver_handles_resets(trace: &[TraceLine]) -> bool {
    let flags = trace
        .iter()
        .filter_map(|line| line.fields.get("gd_drv_cap_flags")?.as_str()?.get(..16));
    flags
        .flat_map(|bytes| u64::from_str_radix(bytes, 16))
        .any(|flags| flags.swap_bytes() & SELF_RESET_ON_EQE != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn points_count_each_name_from_the_windows_start() {
        let trace: Vec<TraceLine> = serde_json::from_str(
            r#"[{"type": "request", "time": 0.5, "name": "A", "fields": {"gd_drv_cap_flags": "0040000000000000"}},
                {"type": "shared-memory", "time": 1.0, "name": "S"},
                {"type": "request", "time": 1.1, "name": "A"},
                {"type": "reply", "time": 1.1, "name": "A"},
                {"type": "request", "time": 1.2, "name": "A"},
                {"type": "request", "time": 1.3, "name": "A"},
                {"type": "request", "time": 2.5, "name": "B"}]"#,
        )
        .unwrap();
        let points = learn(&trace, 1.0..2.0, &[Kind::Fail, Kind::Reset], 2);
        let names: Vec<_> = points.iter().map(Point::to_string).collect();
        assert_eq!(
            names,
            ["fail-S-1", "fail-A-1", "reset-A-1", "fail-A-2", "reset-A-2"]
        );
        assert!(driver_handles_resets(&trace) && !driver_handles_resets(&trace[1..]));
    }
}
