//! A kernel's log, as entries of a timeline.

use super::entry::{Entry, Lane};
use crate::kernel_log::{KernelLog, Stamp, find_splats, is_marker, label_in};

/// An emulated clock drifts, so it is compared with the host's this near to each line.
const NEAR_SECONDS: f64 = 2.0;
const NEAR_LINES: usize = 200;
const SHOWN_BOOT_LINES: usize = 40;
const SHOWN_SPLAT_LINES: usize = 300;

pub fn entries(log: &KernelLog) -> Vec<Entry> {
    let times = host_times(&log.stamps);
    let text = |lines: std::ops::Range<usize>| {
        lines
            .map(|line| log.decoded(line))
            .collect::<Vec<_>>()
            .join("\n")
    };
    let mut splats = find_splats(&log.lines).into_iter().peekable();
    let mut entries = Vec::new();

    let mut lines = log.lines.iter();
    let boot_end = lines
        .position(|line| label_in(line).is_some())
        .unwrap_or(log.lines.len());
    if let Some(&time) = times.first() {
        let detail = text(boot_end.saturating_sub(SHOWN_BOOT_LINES)..boot_end);
        entries.push(Entry {
            detail,
            ..Entry::new(time, Lane::Step, "the guest boots".into())
        });
    }
    let mut told_up_to = boot_end;
    for (index, (line, &time)) in log.lines.iter().zip(&times).enumerate() {
        if let Some(splat) = splats.next_if(|splat| splat.lines.start == index) {
            let end = splat.lines.end.min(index + SHOWN_SPLAT_LINES);
            told_up_to = told_up_to.max(end);
            entries.push(Entry {
                detail: text(index + 1..end),
                ..Entry::new(time, Lane::Splat, splat.title)
            });
        } else if let Some(label) = label_in(line) {
            entries.push(Entry::new(time, Lane::Step, label.to_owned()));
        } else if index >= told_up_to && !is_marker(line) && !line.is_empty() {
            entries.push(Entry::new(time, Lane::Kernel, log.decoded(index)));
        }
    }
    entries
}

/// A line arrives late while the console is busy. The least delay nearby is
/// taken for the difference between the two clocks.
fn host_times(stamps: &[Stamp]) -> Vec<f64> {
    let mut latest = f64::MIN;
    let time = |(index, stamp): (usize, &Stamp)| {
        let near = stamps[index.saturating_sub(NEAR_LINES)..]
            .iter()
            .take(2 * NEAR_LINES);
        let near = near.filter(|other| {
            (other.logged - stamp.logged).abs() <= NEAR_SECONDS
                && (other.arrived - stamp.arrived).abs() <= 2.0 * NEAR_SECONDS
        });
        let offset = near
            .map(|other| other.arrived - other.logged)
            .fold(f64::INFINITY, f64::min);
        latest = latest.max(stamp.logged + offset);
        latest
    };
    stamps.iter().enumerate().map(time).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_console_and_a_reboot_do_not_move_a_line() {
        let stamps = [(1.0, 101.0), (1.5, 102.5), (1.75, 103.0), (1.0, 120.0)];
        let stamps = stamps.map(|(logged, arrived)| Stamp { logged, arrived });
        assert_eq!(host_times(&stamps), [101.0, 101.5, 101.75, 120.0]);
    }
}
