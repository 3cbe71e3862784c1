//! The guest's serial console, and the kernel log that is read from it.
//!
//! Unlike `dmesg`, the console is complete after a panic.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use manasim_qemu::MAX_LOG_SIZE;

use crate::output::unix_time;

const MAX_LINE: u64 = 4096;

#[derive(Default)]
pub struct KernelLog {
    /// Without their timestamps.
    pub lines: Vec<String>,
    /// One for each line.
    pub stamps: Vec<Stamp>,
    /// The source file and line of some lines of call traces.
    pub places: BTreeMap<usize, String>,
    /// Whether lines are missing from the end.
    pub overflowed: bool,
    /// Whether QEMU has ended.
    pub closed: bool,
}

/// When a line was logged by the kernel's clock, and when it arrived by the host's.
pub struct Stamp {
    pub logged: f64,
    pub arrived: f64,
}

impl KernelLog {
    /// A line, with its place in the source if that is known.
    pub fn decoded(&self, line: usize) -> String {
        match self.places.get(&line) {
            Some(place) => format!("{}  {place}", self.lines[line]),
            None => self.lines[line].clone(),
        }
    }
}

#[derive(Clone, Default)]
pub struct Console(Arc<Mutex<KernelLog>>);

impl Console {
    /// Records `serial` in `out`, and calls `on_change` as the log changes.
    pub fn record(
        serial: impl Read + Send + 'static,
        out: &Path,
        on_change: impl Fn() + Send + 'static,
    ) -> Result<Self> {
        let mut console_file = File::create(out.join("console.log"))?;
        let mut kernel_file = File::create(out.join("kernel.log"))?;
        let console = Self::default();
        let shared = console.clone();
        std::thread::spawn(move || {
            let mut serial = BufReader::new(serial);
            let (mut line, mut size) = (Vec::new(), 0);
            while let Ok(count @ 1..) = serial.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)
            {
                size += count as u64;
                if size > MAX_LOG_SIZE {
                    shared.log().overflowed = true;
                } else {
                    // The verdict does not depend on these files.
                    let _ = console_file.write_all(&line);
                    if let Some((whole, logged, message)) =
                        kernel_line(&String::from_utf8_lossy(&line))
                    {
                        let _ = kernel_file.write_all(format!("{whole}\n").as_bytes());
                        let mut log = shared.log();
                        log.lines.push(message.to_owned());
                        log.stamps.push(Stamp {
                            logged,
                            arrived: unix_time(),
                        });
                    }
                }
                line.clear();
                on_change();
            }
            shared.log().closed = true;
            on_change();
        });
        Ok(console)
    }

    pub fn log(&self) -> MutexGuard<'_, KernelLog> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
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
