//! The lines of a kernel's log, as its console has given them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

const BOOT_BANNER: &str = "Linux version ";
/// The last words of a kernel that was booted only to bring a hibernated one back.
const RESTORED: &str = "PM: Image loading done";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct KernelLog {
    /// Without their timestamps.
    pub lines: Vec<String>,
    /// One for each line.
    pub stamps: Vec<Stamp>,
    /// The source file and line of some lines of call traces.
    pub places: BTreeMap<usize, String>,
    /// Why a driver's frames have none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unplaced: Vec<String>,
    /// The drivers' modules besides `mana` and `mana_ib`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub more_modules: Vec<String>,
    /// How many messages the kernel says that it has kept off the console.
    pub dropped: u64,
    /// The console gave more than is kept.
    pub overflowed: bool,
    /// The console had yet to show the end of the last job that ended.
    pub lagged: bool,
}

/// When a line was logged by the kernel's clock, and when it arrived by the host's.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Stamp {
    pub logged: f64,
    pub arrived: f64,
}

impl KernelLog {
    /// Takes a line of the console. Returns the part that is the kernel's, with its timestamp.
    pub fn add<'a>(&mut self, line: &'a str, arrived: f64) -> Option<&'a str> {
        let Some((whole, logged, message)) = kernel_line(line) else {
            self.dropped = self.dropped.saturating_add(dropped_count(line)?);
            return Some(line.trim_end());
        };
        self.lines.push(message.to_owned());
        self.stamps.push(Stamp { logged, arrived });
        Some(whole)
    }

    /// A line, with its place in the source if that is known.
    pub fn decoded(&self, line: usize) -> String {
        match self.places.get(&line) {
            Some(place) => format!("{}  {place}", self.lines[line]),
            None => self.lines[line].clone(),
        }
    }

    /// Those that have arrived within `time`, and whose prefix names one of the drivers' devices.
    pub fn drivers_messages(&self, time: RangeInclusive<f64>) -> impl Iterator<Item = &str> {
        let lines = self.lines.iter().zip(&self.stamps);
        let lines = lines.filter(move |(_, stamp)| time.contains(&stamp.arrived));
        lines.map(|(line, _)| line.as_str()).filter(|line| {
            let line = line.strip_prefix("infiniband ").unwrap_or(line);
            ["mana ", "mana:", "mana_", "gdma"]
                .iter()
                .any(|start| line.starts_with(start))
        })
    }

    /// Where the boot begins in which line `end` was yet to come.
    pub fn boot_before(&self, end: usize) -> usize {
        let (mut current, mut hibernated) = (0, 0);
        for (number, line) in self.lines.iter().enumerate().take(end) {
            if line.starts_with(BOOT_BANNER) {
                (current, hibernated) = (number, current);
            } else if line.starts_with(RESTORED) {
                current = hibernated;
            }
        }
        current
    }
}

fn dropped_count(line: &str) -> Option<u64> {
    let (before, _) = line.split_once(" printk messages dropped **")?;
    before.rsplit_once("** ")?.1.parse().ok()
}

/// Finds a kernel message, even behind a program's unfinished line. Returns it
/// whole, its time, and what follows the time and the caller id.
fn kernel_line(line: &str) -> Option<(&str, f64, &str)> {
    let line = line.trim_end_matches(['\r', '\n']);
    line.match_indices('[').find_map(|(start, _)| {
        let (time, rest) = line[start + 1..].split_once(']')?;
        let (seconds, micros) = time.trim_start().split_once('.')?;
        (seconds.parse::<u64>().is_ok() && micros.len() == 6 && micros.parse::<u32>().is_ok())
            .then_some(())?;
        let after_caller = rest
            .strip_prefix('[')
            .and_then(|rest| Some(rest.split_once(']')?.1));
        let message = after_caller.unwrap_or(rest);
        Some((
            &line[start..],
            time.trim_start().parse().ok()?,
            message.strip_prefix(' ').unwrap_or(message),
        ))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_restored_kernel_goes_on_with_its_own_boot() {
        let mut log = super::KernelLog::default();
        let banner = super::BOOT_BANNER;
        for line in ["x", banner, "x", banner, super::RESTORED, "x"] {
            log.add(&format!("[    1.000000] {line}7\r\n"), 0.0);
        }
        assert_eq!([4, 6].map(|end| log.boot_before(end)), [3, 1]);
    }

    #[test]
    fn dropped_messages_are_counted() {
        let mut log = super::KernelLog::default();
        log.add("** 12 printk messages dropped **\r\n", 0.0);
        log.add("[    1.000000] ** 5 printk messages dropped **\r\n", 0.0);
        assert_eq!((log.dropped, log.lines.len()), (12, 1));
    }

    #[test]
    fn kernel_messages_are_told_from_other_text() {
        let message = |line| super::kernel_line(line).map(|(.., message)| message);
        assert_eq!(
            message("[    4.100200] BUG: x [mana]\r\n"),
            Some("BUG: x [mana]")
        );
        assert_eq!(
            message("[12345.100200][  T42]  frame+0x1/0x2"),
            Some(" frame+0x1/0x2")
        );
        assert_eq!(message("\x1b[2Jprompt> [    4.100200] Oops"), Some("Oops"));
        assert_eq!(message("SeaBIOS [version 1.17]"), None);
    }
}
