//! The guest's serial console. Unlike `dmesg`, it is complete after a panic.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use manasim_qemu::MAX_LOG_SIZE;

use super::time::Time;
use crate::kernel_log::{KernelLog, Stamp};

/// How long the console may lag behind the agent.
pub const CONSOLE_DEADLINE: Duration = Duration::from_secs(30);
const MAX_LINE: u64 = 4096;
const LAST_WORDS: &str = "---[ end Kernel panic - not syncing";

#[derive(Clone)]
pub struct Console {
    log: Arc<Mutex<KernelLog>>,
    /// The stamp of the last line, even if the log has been taken since.
    last: Arc<Mutex<Option<Stamp>>>,
    kernel_file: Arc<File>,
    is_closed: Arc<AtomicBool>,
    /// Whether the kernel has said its last words, if that means that it stays as it is.
    has_halted: Arc<Mutex<Option<bool>>>,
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
            has_halted: Arc::default(),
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
            if log
                .lines
                .last()
                .is_some_and(|last| last.starts_with(LAST_WORDS))
            {
                self.halt()
                    .iter_mut()
                    .for_each(|has_halted| *has_halted = true);
            }
            *self.last.lock().unwrap_or_else(PoisonError::into_inner) = log.stamps.last().copied();
            // The verdict does not depend on this file.
            let _ = (&*self.kernel_file).write_all(format!("{whole}\n").as_bytes());
        }
    }

    pub fn log(&self) -> MutexGuard<'_, KernelLog> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn halt(&self) -> MutexGuard<'_, Option<bool>> {
        self.has_halted
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// For a kernel that is alive, and would not reboot after a panic.
    pub fn expect_halt(&self) {
        *self.halt() = Some(false);
    }

    pub fn has_halted(&self) -> bool {
        *self.halt() == Some(true)
    }

    /// Whether QEMU has ended, and the log is whole.
    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Acquire)
    }
}
