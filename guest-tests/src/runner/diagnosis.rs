//! Asking a guest and its devices what they are at, and `diagnosis.txt`.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use crate::evidence::{Diagnosis, OperationEnd, OperationRun};
use crate::guest::{Guest, Sink};
use crate::output::printable;

pub const FILE: &str = "diagnosis.txt";

/// Also adds it to the file in `out`.
pub fn gather(
    guest: &mut Guest,
    step: &str,
    operations: &[OperationRun],
    out: &Path,
    sink: Sink,
) -> Diagnosis {
    let mut diagnosis = guest.diagnose(sink);
    if !operations.is_empty() {
        let unfinished = operations
            .iter()
            .filter(|it| it.outcome == OperationEnd::Unfinished);
        diagnosis.running = unfinished.map(|it| it.command.clone()).collect();
    }
    let mut lines = vec![format!("=== {step}"), "--- running".into()];
    lines.extend(
        diagnosis
            .running
            .iter()
            .map(|command| format!("line {}: {}", command.line, command.text)),
    );
    lines.push("--- processes: id, parent, state, where it waits, command".into());
    lines.extend(diagnosis.processes.iter().cloned());
    for task in &diagnosis.blocked {
        lines.push(format!("--- blocked: {} (task {})", task.name, task.id));
        lines.extend(task.frames.iter().cloned());
    }
    for (name, text) in &diagnosis.files {
        lines.push(format!("--- the end of {name}"));
        lines.extend(text.iter().cloned());
    }
    for (nic, control) in guest.controls().iter().enumerate() {
        // A device that is silent shows at the end of the run.
        let Ok(status) = manasim::status(control).map(|status| status.device) else {
            continue;
        };
        let refusal = status
            .last_refusal
            .as_ref()
            .map(|last| format!(", the last: {last}"));
        diagnosis.devices.push(format!(
            "NIC {nic}: {:?}, generation {}, {} requests, {} refusals{}",
            status.state,
            status.generation,
            status.requests,
            status.refusals,
            refusal.unwrap_or_default()
        ));
        lines.push(format!("--- the status of NIC {nic}"));
        lines.extend(
            serde_json::to_string_pretty(&status)
                .unwrap_or_default()
                .lines()
                .map(str::to_owned),
        );
    }
    let text: String = lines.iter().map(|line| printable(line) + "\n").collect();
    // The verdict does not depend on this file.
    let file = File::options()
        .append(true)
        .create(true)
        .open(out.join(FILE));
    let _ = file.and_then(|mut file| file.write_all(text.as_bytes()));
    diagnosis
}
