//! The trace file: a line with its version, and a line of JSON for each record.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use manasim_device::TraceRecord;
use serde_json::json;

use crate::clock;

const VERSION: u32 = 1;

pub struct Trace {
    /// `None` once it has ended.
    file: Option<BufWriter<File>>,
    /// How many more bytes a guest may cause.
    room: u64,
}

impl Trace {
    /// Tries the path, and leaves what it holds.
    pub fn check(path: &Path) -> Result<()> {
        let opened = File::options().append(true).create(true).open(path);
        opened
            .map(drop)
            .with_context(|| format!("cannot write the trace {}", path.display()))
    }

    /// `epoch` is the zero of the device's clock.
    pub fn create(path: &Path, room: u64, epoch: Duration) -> Result<Self> {
        let create = || {
            let mut file = File::create(path)?;
            let start = clock::unix_time_at(epoch).as_secs_f64();
            let header = json!({"type": "trace", "version": VERSION, "manasim": env!("CARGO_PKG_VERSION"), "start": start});
            writeln!(file, "{header}")?;
            io::Result::Ok(Self {
                file: Some(BufWriter::new(file)),
                room,
            })
        };
        create().with_context(|| format!("cannot write the trace {}", path.display()))
    }

    /// A failure ends the trace, and not the device.
    pub fn write(&mut self, records: &[TraceRecord]) {
        let Some(file) = &mut self.file else { return };
        let written = records.iter().try_for_each(|record| {
            let line = serde_json::to_string(record)? + "\n";
            let room = self.room.checked_sub(line.len() as u64);
            self.room =
                room.ok_or_else(|| io::Error::other("it has reached the size of --trace-limit"))?;
            file.write_all(line.as_bytes())
        });
        if let Err(error) = written.and_then(|()| file.flush()) {
            log::error!("the trace ends here: {error}");
            self.file = None;
        }
    }
}
