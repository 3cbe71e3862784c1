//! What the device has seen of a trial's work.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::kernel_log::without_numbers;
use crate::timeline::TraceLine;

/// A timer sends it, whatever the work.
pub const POLLED: &str = "QUERY_GF_STAT";
/// `GDMA_DRV_CAP_FLAG_1_SELF_RESET_ON_EQE`, in the first of the driver's flags.
const SELF_RESET_ON_EQE: u64 = 1 << 14;

/// The value of each field of each request's first reply.
pub type Replies = BTreeMap<String, BTreeMap<String, u64>>;

/// How something comes at which a rule can aim.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Route {
    Hwc,
    SharedMemory,
    Call,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Behaviour {
    /// Its requests, and the calls that a rule has counted, in their order.
    pub triggers: Vec<(Route, String)>,
    /// The rules that have fired at any time of the trial, as their options.
    pub fired: BTreeSet<String>,
    /// Each names a state that the device has been in.
    pub states: BTreeSet<String>,
    pub replies: Replies,
    /// The driver has told the device that it acts on a reset request.
    pub handles_resets: bool,
}

impl Behaviour {
    pub fn of(trace: &[TraceLine], window: Range<f64>) -> Self {
        let flags = trace
            .iter()
            .filter_map(|line| line.fields.get("gd_drv_cap_flags")?.as_str()?.get(..16));
        let mut flags = flags.flat_map(|bytes| u64::from_str_radix(bytes, 16));
        let faults = trace.iter().filter(|line| line.kind == "fault");
        let mut seen = Self {
            fired: faults
                .map(|line| line.rule.replace(" --optional", ""))
                .collect(),
            handles_resets: flags.any(|flags| flags.swap_bytes() & SELF_RESET_ON_EQE != 0),
            ..Self::default()
        };
        let mut last = "nothing";
        for line @ TraceLine { name, .. } in trace.iter().filter(|line| window.contains(&line.time))
        {
            let state = match line.kind.as_str() {
                // One that the device does not know has no name for a rule.
                kind @ ("request" | "shared-memory") if !name.contains("0x") => {
                    let route = if kind == "request" {
                        Route::Hwc
                    } else {
                        Route::SharedMemory
                    };
                    seen.triggers.push((route, name.clone()));
                    last = if name == POLLED { last } else { name };
                    format!("request {name}")
                }
                "call" => {
                    seen.triggers.push((Route::Call, name.clone()));
                    continue;
                }
                "reply" if line.status == 0 => {
                    let numbers = line.fields.iter().filter_map(|(field, value)| {
                        Some((field.clone(), value.as_u64()?)).filter(|_| field != "hwc_msg_id")
                    });
                    (seen.replies.entry(name.clone())).or_insert_with(|| numbers.collect());
                    continue;
                }
                "service" => format!("{name} after {last}"),
                kind @ ("refusal" | "finding") => format!("{kind} {}", without_numbers(&line.text)),
                _ => continue,
            };
            seen.states.insert(state);
        }
        seen
    }

    /// With how often each has come.
    pub fn requests(&self) -> BTreeMap<String, u32> {
        let mut counts = BTreeMap::new();
        for (_, name) in self
            .triggers
            .iter()
            .filter(|(route, _)| *route != Route::Call)
        {
            *counts.entry(name.clone()).or_default() += 1;
        }
        counts
    }
}
