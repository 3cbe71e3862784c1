//! The guest's serial console. Unlike `dmesg`, it is complete after a panic.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use manasim_qemu::MAX_LOG_SIZE;

use super::time::Time;
use crate::kernel_log::KernelLog;

const MAX_LINE: u64 = 4096;

#[derive(Clone, Default)]
pub struct Console {
    log: Arc<Mutex<KernelLog>>,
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
        let mut kernel_file = File::create(out.join("kernel.log"))?;
        let console = Self::default();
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
                    let text = String::from_utf8_lossy(&line);
                    let kernels = shared.log().add(&text, clock.unix());
                    // The verdict does not depend on these files.
                    let _ = console_file.write_all(&line);
                    let _ =
                        kernels.map(|whole| kernel_file.write_all(format!("{whole}\n").as_bytes()));
                }
                line.clear();
                on_change();
            }
            shared.is_closed.store(true, Ordering::Release);
            on_change();
        })?;
        Ok(console)
    }

    pub fn log(&self) -> MutexGuard<'_, KernelLog> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether QEMU has ended, and the log is whole.
    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Acquire)
    }
}
