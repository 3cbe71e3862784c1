//! Whether the host may have yet to see some of the kernel log.

use std::fs::File;
use std::io::{ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use nix::libc::O_NONBLOCK;

/// No record is longer.
const RECORD_SIZE: usize = 8 << 10;

/// Logs `marker`, unless the last one is still the log's last line. Returns whether it has.
///
/// The console is slow, and the host has waited for that one.
pub fn mark_if_grown(marker: &str) -> Result<bool> {
    /// It stands just after the last marker.
    static LOG: Mutex<Option<File>> = Mutex::new(None);
    let mut slot = LOG.lock().unwrap_or_else(PoisonError::into_inner);
    let mut record = [0; RECORD_SIZE];
    let next = slot.as_mut().map(|log| log.read(&mut record));
    if matches!(next, Some(Err(error)) if error.kind() == ErrorKind::WouldBlock) {
        return Ok(false);
    }
    let mut options = File::options();
    let options = options.read(true).write(true).custom_flags(O_NONBLOCK);
    let mut log = slot.take().map_or_else(|| options.open("/dev/kmsg"), Ok)?;
    log.seek(SeekFrom::End(0))?;
    (log.write_all(format!("<6>{marker}\n").as_bytes()))
        .context("cannot write to the kernel log")?;
    while let Ok(size @ 1..) = log.read(&mut record) {
        if record[..size].trim_ascii_end().ends_with(marker.as_bytes()) {
            *slot = Some(log);
            break;
        }
    }
    Ok(true)
}
