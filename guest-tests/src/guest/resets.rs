//! When a reset was under way, as a device's trace tells it.
//!
//! The device does not see the driver begin one. It sees what makes the driver do so, which is its
//! own event or a request or reply that a fault loses, and it sees the next HWC. The driver's whole
//! teardown lies between the two.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use serde::Deserialize;

use crate::evidence::Span;

const SERVICE_EVENTS: [&str; 4] = ["reset", "fpga-reconfig", "flr", "hwc-dead"];
const EQES: [&str; 2] = ["HWC_RESET_REQUEST", "HWC_FPGA_RECONFIG"];
/// A fault on the way of a request or its reply may lose that too, or something else.
const WAYS: [&str; 5] = ["doorbell", "hwc-completion", "event", "interrupt", "call"];
const LOSSES: [&str; 3] = ["drop", "hold", "override"];
/// A driver may have given up on a reply that is this many seconds late.
const LATE: f64 = 1.0;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Line {
    #[serde(rename = "type")]
    kind: String,
    /// Only the first line has it, in seconds of Unix time.
    start: f64,
    time: f64,
    name: String,
    status: u32,
    effect: Effect,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Effect {
    #[serde(rename = "do")]
    action: String,
    on: String,
    delay: f64,
}

pub fn in_trace(path: &Path) -> Vec<Span> {
    let lines = File::open(path)
        .into_iter()
        .flat_map(|file| BufReader::new(file).lines());
    let lines = lines.map_while(Result::ok);
    spans(lines.flat_map(|line| serde_json::from_str(&line)))
}

fn spans(trace: impl Iterator<Item = Line>) -> Vec<Span> {
    let (mut spans, mut epoch, mut is_in_request) = (Vec::<Span>::new(), None, false);
    // The first of those faults since the last HWC. It counts only if another HWC follows.
    let mut suspect = None;
    for line in trace {
        let time = *epoch.get_or_insert(line.start) + line.time;
        let (kind, name) = (line.kind.as_str(), line.name.as_str());
        let is_cause = match kind {
            "service" => SERVICE_EVENTS.contains(&name),
            "event" => EQES.contains(&name),
            "fault" => is_in_request && (line.effect.action == "drop" || line.effect.delay >= LATE),
            _ => false,
        };
        let may_lose = LOSSES.contains(&&*line.effect.action) || line.effect.delay >= LATE;
        if may_lose && WAYS.contains(&&*line.effect.on) {
            suspect.get_or_insert(time);
        }
        is_in_request = kind == "request" || (is_in_request && kind == "fault");
        let is_new_hwc = kind == "shared-memory" && name == "ESTABLISH_HWC" && line.status == 0;
        let suspected = suspect.take_if(|_| is_new_hwc);
        match spans.last_mut().filter(|span| span.end.is_none()) {
            Some(span) if is_new_hwc => {
                (span.start, span.end) = (span.start.min(suspected.unwrap_or(time)), Some(time));
            }
            None if is_cause => spans.push(Span {
                start: time,
                end: None,
            }),
            _ => spans.extend(suspected.map(|start| Span {
                start,
                end: Some(time),
            })),
        }
    }
    spans
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reset_lasts_from_its_cause_to_the_next_hwc() {
        let trace = r#"[
            {"type": "header", "start": 100.0},
            {"type": "shared-memory", "time": 1.0, "name": "ESTABLISH_HWC"},
            {"type": "service", "time": 2.0, "name": "link-down"},
            {"type": "fault", "time": 2.0, "effect": {"do": "drop"}},
            {"type": "service", "time": 3.0, "name": "reset"},
            {"type": "shared-memory", "time": 4.0, "name": "DESTROY_HWC"},
            {"type": "shared-memory", "time": 5.0, "name": "ESTABLISH_HWC", "status": 1},
            {"type": "shared-memory", "time": 6.0, "name": "ESTABLISH_HWC"},
            {"type": "fault", "time": 6.25, "effect": {"do": "drop", "on": "rx-frame"}},
            {"type": "fault", "time": 6.5, "effect": {"do": "drop", "on": "hwc-completion"}},
            {"type": "shared-memory", "time": 6.75, "name": "ESTABLISH_HWC"},
            {"type": "fault", "time": 6.75, "effect": {"do": "drop", "on": "interrupt"}},
            {"type": "request", "time": 7.0},
            {"type": "fault", "time": 7.0, "effect": {"do": "delay", "delay": 0.01}},
            {"type": "reply", "time": 7.0},
            {"type": "request", "time": 8.0},
            {"type": "fault", "time": 8.0, "effect": {"do": "drop"}}]"#;
        let spans = spans(serde_json::from_str::<Vec<_>>(trace).unwrap().into_iter());
        let spans = Vec::from_iter(spans.iter().map(|span| (span.start, span.end)));
        assert_eq!(
            spans,
            [(103.0, Some(106.0)), (106.5, Some(106.75)), (108.0, None)]
        );
    }
}
