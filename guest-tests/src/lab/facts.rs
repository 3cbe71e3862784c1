//! The facts of a trial, with all that depends on where its memory lies left out.

use std::ops::Range;

use manasim_device::names_object;
use nix::errno::Errno;
use serde_json::Value;

use super::behaviour::POLLED;
use super::renames::Renames;
use super::trial::Trial;
use crate::evidence::{DeviceReport, End, OperationEnd, StepRun};
use crate::judge::{Facts, SUCCESS, Topic};
use crate::kernel_log::{with_numbers_as_n, without_numbers};
use crate::runner::Observation;
use crate::timeline::TraceLine;

/// The beginnings of the names of fields that hold addresses, random numbers or the kernel's own version.
const BY_CHANCE: [&str; 13] = [
    "gdma_page_type",
    "page_count",
    "page_addr_list",
    "hashkey",
    "rq_psn",
    "sq_psn",
    "dest_qpn",
    "ah_attr",
    "src_port",
    "flow_label",
    "os_ver",
    // Adaptive moderation follows the host's speed.
    "value",
    "body",
];
/// Of these, only the place within a page is the same in each run.
const ADDRESSES: [&str; 2] = ["virtual_address", "offset_in_page"];
const PAGE: u64 = 4096;
/// Timers, the stack's own work and the layout of memory decide how often these are sent.
const UNCOUNTED: [&str; 2] = [POLLED, "DMA_REGION_ADD_PAGES"];

/// The RDMA core logs it from a worker, unless the link has changed again by then.
const LINK_EVENT: &str = "Port: ";

/// Of the steps in its focus, or else of its whole run. Functions get the names that the base has.
pub fn facts_of(
    trial: &Trial,
    seen: &Observation,
    trace: &[TraceLine],
    renames: &Renames,
) -> Facts {
    let is_framed = !trial.focus.is_empty();
    let (steps, window) = if is_framed {
        (
            trial.focus.clone(),
            seen.start_of(trial.focus.start)..seen.start_of(trial.focus.end),
        )
    } else {
        (0..usize::MAX, 0.0..f64::MAX)
    };
    let mut facts = Facts::default();
    facts.has_all_counts = true;
    add_requests(&mut facts, trace, &window, is_framed);
    let runs = trial
        .scenario
        .content
        .steps
        .iter()
        .zip(&seen.evidence.steps);
    for (step, run) in runs.take(steps.end).skip(steps.start) {
        add_step(&mut facts, &step.name, run, seen.evidence.skips_time());
    }
    add_drops(&mut facts, seen);
    let logs = seen.evidence.guests.iter().map(|guest| &guest.log);
    for line in logs.flat_map(|log| log.drivers_messages(window.start..=window.end)) {
        let message = line.split_once(": ").map_or(line, |(_, message)| message);
        if message.starts_with(LINK_EVENT) {
            continue;
        }
        let text = renames.as_on_base(&with_numbers_as_n(message));
        // A probe tells its result in no other way.
        let words = message.split([' ', ',', '=', ':', '(', ')']);
        let errnos = words.filter_map(|word| word.strip_prefix('-')?.parse::<u8>().ok());
        for errno in errnos.map(|errno| Errno::from_raw(errno.into())) {
            facts.add_values(Topic::Errno(text.clone()), [format!("{errno:?}")]);
        }
        facts.add_amount(Topic::Message(text), 1);
    }
    facts
}

/// TCP sends again, so such a loss need not fail anything.
fn add_drops(facts: &mut Facts, seen: &Observation) {
    let statuses = (seen.evidence.guests.iter()).flat_map(|guest| &guest.devices);
    for port in statuses
        .filter_map(DeviceReport::status)
        .flat_map(|it| &it.ports)
    {
        let counters = &port.counters;
        for (why, count) in [
            ("sends of another port's", counters.tx_bad_vport),
            ("sends that are too long", counters.tx_too_long),
            ("sends whose offloads do not fit", counters.tx_bad_oob),
            ("sends whose buffers cannot be read", counters.tx_bad_buffer),
        ] {
            if count > 0 {
                facts.add_amount(Topic::Drops(why.into()), count);
            }
        }
    }
}

/// A scenario's programs and faults may take another course in each run, so only a workload's are counted.
fn add_requests(facts: &mut Facts, trace: &[TraceLine], window: &Range<f64>, counts: bool) {
    for line in trace.iter().filter(|line| window.contains(&line.time)) {
        let is_request = ["request", "shared-memory"].contains(&line.kind.as_str());
        if counts && line.kind == "repeats" {
            facts.add_amount(Topic::Work(line.name.clone()), line.count);
        }
        if !is_request && line.kind != "shape" {
            continue;
        }
        if is_request && counts && !UNCOUNTED.contains(&line.name.as_str()) {
            facts.add_amount(Topic::Count(line.name.clone()), 1);
        }
        for (field, value) in &line.fields {
            if !BY_CHANCE.iter().any(|start| field.starts_with(start)) {
                let values = comparable(&line.name, field, value);
                let (request, field) = (line.name.clone(), field.clone());
                facts.add_values(Topic::Field { request, field }, values);
            }
        }
    }
}

fn comparable(request: &str, field: &str, value: &Value) -> Vec<String> {
    let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
    if let Some(bytes) = hex::decode(&text)
        .ok()
        .filter(|_| value.is_string() && field.ends_with("flags"))
    {
        let bits = (0..8 * bytes.len()).filter(|bit| bytes[bit / 8] >> (bit % 8) & 1 == 1);
        return bits.map(|bit| format!("bit {bit}")).collect();
    }
    if ADDRESSES.contains(&field) {
        let long = || u64::from_str_radix(text.strip_prefix("0x")?, 16).ok();
        let offset = value.as_u64().or_else(long).map(|address| address % PAGE);
        return Vec::from_iter(offset.map(|offset| format!("{offset} past a page")));
    }
    // One more object would move the names of all later ones.
    let is_none = ["0x0", "0xffffffffffffffff", "4294967295"].contains(&text.as_str());
    vec![if names_object(request, field) && !is_none {
        "an object".into()
    } else {
        text
    }]
}

fn add_step(facts: &mut Facts, name: &str, run: &StepRun, is_timed: bool) {
    if is_timed && run.end != End::NotReached {
        facts.add_amount(
            Topic::Time(name.into()),
            ((run.finish - run.start) * 1e3) as u64,
        );
    }
    for operation in &run.operations {
        let result = match &operation.outcome {
            OperationEnd::Done => SUCCESS.into(),
            OperationEnd::Failed {
                errno: Some(errno), ..
            } => format!("{:?}", Errno::from_raw(*errno)),
            OperationEnd::Failed { text, .. } => without_numbers(text),
            OperationEnd::Exited(status) => format!("status {status}"),
            OperationEnd::Unfinished => "no end".into(),
        };
        facts.add_values(Topic::Operation(operation.command.text.clone()), [result]);
    }
}
