//! What the kernel's checkers tell only when asked.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use manasim_subject::DRIVER_FOLDERS;

use crate::channel::{Counters, FromGuest, Sender};
use crate::evidence::LeakScan;

const KMEMLEAK: &str = "/sys/kernel/debug/kmemleak";
const GCOV: &str = "/sys/kernel/debug/gcov";
/// kmemleak reports no object that is younger.
const MIN_AGE: Duration = Duration::from_secs(5);

/// The leaks go to the kernel log, by `kmemleak.verbose`.
pub fn scan_for_leaks() -> LeakScan {
    if !Path::new(KMEMLEAK).exists() {
        return LeakScan::Absent;
    }
    // An object counts once two scans have found it unchanged.
    let scanned = fs::write(KMEMLEAK, "scan").and_then(|()| {
        std::thread::sleep(MIN_AGE);
        fs::write(KMEMLEAK, "scan")
    });
    scanned.map_or_else(
        |error| LeakScan::Refused(error.to_string()),
        |()| LeakScan::Done,
    )
}

pub fn send_counters(host: &Sender) -> Result<()> {
    // They lie under the path at which the kernel was built.
    let mut folders = vec![Path::new(GCOV).to_owned()];
    while let Some(folder) = folders.pop() {
        let driver = DRIVER_FOLDERS
            .iter()
            .position(|(_, source)| folder.ends_with(source));
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if entry.file_type()?.is_dir() {
                folders.push(entry.path());
            } else if let (Some(driver), Some(object)) = (driver, name.strip_suffix(".gcda")) {
                let data = fs::read(entry.path())?;
                host.send(&FromGuest::Counters(Counters {
                    driver,
                    object: object.to_owned(),
                    data,
                }))?;
            }
        }
    }
    Ok(())
}
