//! The guest's serial console. Unlike `dmesg`, it is complete after a panic.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use manasim_qemu::MAX_LOG_SIZE;

use super::time::Time;
use crate::kernel_log::{KernelLog, Stamp};

const MAX_LINE: u64 = 4096;

#[derive(Clone)]
pub struct Console {
    log: Arc<Mutex<KernelLog>>,
    /// The stamp of the last line, even if the log has been taken since.
    last: Arc<Mutex<Option<Stamp>>>,
    kernel_file: Arc<File>,
    is_closed: Arc<AtomicBool>,
}

impl Console {
    /// Records `serial` in `out`, and calls `on_change` as the log changes.
    pub fn record(
        serial: impl Read + Send + 'static,
        out: &Path,
        time: &Time,
        on_change: impl Fn() + Send + 'static,
    ) -> Result<Self> {
        let mut console_file = File::create(out.join("console.log"))?;
        let console = Self {
            log: Arc::default(),
            last: Arc::default(),
            kernel_file: File::create(out.join("kernel.log"))?.into(),
            is_closed: Arc::default(),
        };
        let (shared, clock) = (console.clone(), time.clone());
        time.spawn_listener(move || {
            let mut serial = BufReader::new(serial);
            let (mut line, mut size) = (Vec::new(), 0);
            while let Ok(count @ 1..) = serial.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)
            {
                size += count as u64;
                if size > MAX_LOG_SIZE {
                    shared.log().overflowed = true;
                } else {
                    shared.add(&String::from_utf8_lossy(&line), clock.unix());
                    // The verdict does not depend on this file.
                    let _ = console_file.write_all(&line);
                }
                line.clear();
                on_change();
            }
            shared.is_closed.store(true, Ordering::Release);
            on_change();
        })?;
        Ok(console)
    }

    /// Puts a line of the host's in the log, which spares the slow console.
    pub fn insert(&self, message: &str, now: f64) {
        let last = *self.last.lock().unwrap_or_else(PoisonError::into_inner);
        let logged = last.map_or(0.0, |last| last.logged + (now - last.arrived).max(0.0));
        self.add(&format!("[{logged:12.6}] {message}"), now);
    }

    fn add(&self, line: &str, now: f64) {
        let mut log = self.log();
        if let Some(whole) = log.add(line, now) {
            *self.last.lock().unwrap_or_else(PoisonError::into_inner) = log.stamps.last().copied();
            // The verdict does not depend on this file.
            let _ = (&*self.kernel_file).write_all(format!("{whole}\n").as_bytes());
        }
    }

    pub fn log(&self) -> MutexGuard<'_, KernelLog> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether QEMU has ended, and the log is whole.
    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Acquire)
    }
}
