//! A device's trace, as entries of a timeline.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::entry::{Entry, Lane};
use crate::evidence::Span;

const MAX_LINES: usize = 200_000;
/// `GDMA_STATUS_MORE_ENTRIES`, with which a long request is to be continued.
const MORE_ENTRIES: u32 = 0x105;

/// The fields of all kinds of record.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TraceLine {
    #[serde(rename = "type")]
    pub kind: String,
    /// In seconds of Unix time.
    pub time: f64,
    pub name: String,
    pub fields: BTreeMap<String, Value>,
    start: f64,
    number: u64,
    pub status: u32,
    pub count: u64,
    detail: u32,
    pub text: String,
    pub rule: String,
    effect: Option<Value>,
}

pub fn read_trace(path: &Path) -> Vec<TraceLine> {
    let lines = File::open(path)
        .into_iter()
        .flat_map(|file| BufReader::new(file).lines());
    let lines = lines.map_while(Result::ok);
    // What `--trace-queues` adds would crowd out the rest.
    let is_of_queue = |line: &TraceLine| {
        ["doorbell", "completion"].contains(&line.kind.as_str()) || line.name == "COMPLETION"
    };
    let lines = lines.flat_map(|line| serde_json::from_str(&line));
    let mut trace: Vec<_> = lines
        .filter(|line| !is_of_queue(line))
        .take(MAX_LINES)
        .collect();
    let start = trace.first().map_or(0.0, |header| header.start);
    trace.iter_mut().for_each(|line| line.time += start);
    trace
}

struct Exchange {
    name: String,
    entry: usize,
    /// When, and with what status.
    reply: Option<(f64, u32)>,
}

#[derive(Default)]
pub struct DeviceHistory {
    pub entries: Vec<Entry>,
    exchanges: Vec<Exchange>,
}

impl DeviceHistory {
    pub fn new(trace: &[TraceLine]) -> Self {
        let mut history = Self::default();
        trace.iter().for_each(|line| history.add(line));
        for Exchange { entry, reply, .. } in &history.exchanges {
            let entry = &mut history.entries[*entry];
            entry.is_bad = !matches!(reply, Some((_, 0 | MORE_ENTRIES)));
            if entry.is_bad {
                entry.text += &format!(": {}", outcome(*reply));
            }
        }
        history
    }

    fn add(&mut self, line: &TraceLine) {
        let fields = line
            .fields
            .iter()
            .map(|(name, value)| format!("{name}={}", value.to_string().trim_matches('"')));
        let fields = fields.collect::<Vec<_>>().join(" ");
        let entry = |lane, text| Entry::new(line.time, lane, text);
        let name = &line.name;
        self.entries.push(match line.kind.as_str() {
            "request" => {
                let name = format!("{name} (request {})", line.number);
                self.exchanges.push(Exchange {
                    name: name.clone(),
                    entry: self.entries.len(),
                    reply: None,
                });
                Entry {
                    detail: format!("request: {fields}"),
                    ..entry(Lane::Request, name)
                }
            }
            "reply" => {
                if let Some(exchange) = self.exchanges.last_mut() {
                    exchange.reply = Some((line.time, line.status));
                    self.entries[exchange.entry].detail +=
                        &format!("\nreply:   status={:#x} {fields}", line.status);
                }
                return;
            }
            "shared-memory" => {
                let text = format!("{name} in shared memory: status {}", line.status);
                Entry {
                    is_bad: line.status != 0,
                    ..entry(Lane::Request, text)
                }
            }
            // There are a dozen of these for each HWC.
            "event" if name == "HWC_INIT_DATA" => return,
            "event" => entry(
                Lane::Event,
                format!("EQE {name}, detail {:#x}", line.detail),
            ),
            "service" => entry(Lane::Fault, format!("service event: {name}")),
            "refusal" => entry(Lane::Event, format!("refused {}", line.text)),
            "fault" => Entry {
                detail: line.effect.iter().map(Value::to_string).collect(),
                ..entry(Lane::Fault, line.rule.clone())
            },
            "doubt" => entry(Lane::Event, format!("in doubt: {}", line.text)),
            "finding" => entry(Lane::Finding, line.text.clone()),
            _ => return,
        });
    }
}

fn outcome(reply: Option<(f64, u32)>) -> String {
    match reply {
        None => "never answered".into(),
        Some((_, 0 | MORE_ENTRIES)) => "answered".into(),
        Some((_, status)) => format!("failed with {status:#x}"),
    }
}

/// Tells of the last request before `time`, and of the last that went wrong.
pub fn in_flight(histories: &[DeviceHistory], resets: &[Span], time: f64) -> String {
    let timed = histories.iter().flat_map(|history| {
        history
            .exchanges
            .iter()
            .map(|exchange| (&history.entries[exchange.entry], exchange))
    });
    let mut earlier: Vec<_> = timed.filter(|(entry, _)| entry.time <= time).collect();
    earlier.sort_by(|a, b| b.0.time.total_cmp(&a.0.time));
    let tell = |(entry, exchange): &(&Entry, &Exchange)| {
        format!(
            "{}, sent {:.0} ms earlier, {}.",
            exchange.name,
            (time - entry.time) * 1e3,
            outcome(exchange.reply)
        )
    };
    let Some(last) = earlier.first() else {
        return "No request had been sent.".into();
    };
    let is_pending = last.1.reply.is_none_or(|(answered, _)| answered > time);
    let mut text = format!(
        "{}: {}",
        if is_pending {
            "In flight"
        } else {
            "Last request"
        },
        tell(last)
    );
    if let Some(bad) = earlier
        .iter()
        .find(|(entry, _)| entry.is_bad)
        .filter(|_| !last.0.is_bad)
    {
        text += &format!(" Last to go wrong: {}", tell(bad));
    }
    if let Some(reset) = resets.iter().find(|reset| reset.contains(time)) {
        text += &format!(
            " The device's reset had begun {:.0} ms earlier.",
            (time - reset.start) * 1e3
        );
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_splat_is_told_which_request_was_in_flight() {
        let trace = r#"[
            {"type": "request", "time": 1.0, "name": "A", "number": 1},
            {"type": "reply", "time": 1.0, "status": 5},
            {"type": "request", "time": 2.0, "name": "B", "number": 2},
            {"type": "reply", "time": 2.0},
            {"type": "request", "time": 3.0, "name": "C", "number": 3}]"#;
        let histories = [DeviceHistory::new(
            &serde_json::from_str::<Vec<_>>(trace).unwrap(),
        )];
        assert_eq!(in_flight(&histories, &[], 0.5), "No request had been sent.");
        assert_eq!(
            in_flight(&histories, &[], 2.5),
            "Last request: B (request 2), sent 500 ms earlier, answered. \
             Last to go wrong: A (request 1), sent 1500 ms earlier, failed with 0x5."
        );
        assert_eq!(
            in_flight(&histories, &[], 3.25),
            "In flight: C (request 3), sent 250 ms earlier, never answered."
        );
    }
}
