//! The log on standard error, limited so that a guest cannot flood it.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Mutex;
use std::time::Duration;

use log::{Level, LevelFilter, Log, Metadata, Record};

use crate::clock;

/// Each place in the code may log this many lines in each period.
const BURST: u32 = 50;
const PERIOD: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Allowance {
    period_start: Duration,
    used: u32,
    dropped: u64,
}

impl Allowance {
    /// If a line may be logged, returns how many were dropped before it.
    fn admit(&mut self, now: Duration) -> Option<u64> {
        if now - self.period_start >= PERIOD {
            (self.period_start, self.used) = (now, 0);
        }
        if self.used == BURST {
            self.dropped += 1;
            return None;
        }
        self.used += 1;
        Some(std::mem::take(&mut self.dropped))
    }
}

/// A file and a line of the code.
type Site = (Option<&'static str>, Option<u32>);

struct Logger {
    start: Duration,
    sites: Mutex<HashMap<Site, Allowance>>,
}

impl Log for Logger {
    /// The libraries' messages repeat ours, with less detail.
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("manasim")
    }

    fn log(&self, record: &Record) {
        let (true, Ok(mut sites)) = (self.enabled(record.metadata()), self.sites.lock()) else {
            return;
        };
        let now = clock::now() - self.start;
        let site = (record.file_static(), record.line());
        let dropped = match record.level() {
            // Whoever asks for these wants all of them.
            Level::Debug | Level::Trace => Some(0),
            _ => sites.entry(site).or_default().admit(now),
        };
        let note = match dropped {
            None => return,
            Some(0) => String::new(),
            Some(count) => format!(" ({count} similar lines were dropped)"),
        };
        let (time, level) = (now.as_secs_f64(), record.level());
        let line = format!("[{time:10.6}] {level:<5} {}{note}\n", record.args());
        // The device must go on when nobody reads its log.
        let _ = io::stderr().write_all(line.as_bytes());
    }

    fn flush(&self) {}
}

pub fn install(level: LevelFilter) {
    let logger = Logger {
        start: clock::now(),
        sites: Mutex::default(),
    };
    if log::set_boxed_logger(Box::new(logger)).is_ok() {
        log::set_max_level(level);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_cut_off_and_counted() {
        let mut allowance = Allowance::default();
        let admitted = (0..BURST + 7).filter_map(|_| allowance.admit(Duration::ZERO));
        assert_eq!(admitted.count(), BURST as usize);
        assert_eq!(allowance.admit(PERIOD), Some(7));
        assert_eq!(allowance.admit(PERIOD), Some(0));
    }
}
