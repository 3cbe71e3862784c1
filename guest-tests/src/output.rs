//! Where results and logs go.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
pub use manasim_qemu::say;
use manasim_qemu::{Host, above_bars};

/// How many folders `runs/` keeps. Those named with `--out` are never removed.
const KEPT_RUNS: usize = 200;

/// Writes to standard output. A reader that has left changes no verdict.
pub fn print(text: &str) {
    above_bars(|| {
        let mut out = io::stdout().lock();
        let _ = out.write_all(text.as_bytes()).and_then(|()| out.flush());
    });
}

/// Keeps a guest's text from starting a line, steering a terminal or breaking XML.
pub fn printable(text: &str) -> String {
    let is_unfit = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
    text.replace('\t', " ").replace(is_unfit, "\u{fffd}")
}

/// The clock that the host shares with the devices' traces.
pub fn unix_time() -> f64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs_f64()
}

pub fn write_file(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

/// The folder for a command's logs: the chosen one, or a new one in the cache.
pub fn log_folder(host: &Host, chosen: Option<PathBuf>) -> Result<PathBuf> {
    let folder = chosen.unwrap_or_else(|| {
        let runs = host.cache_root().join("runs");
        remove_old_runs(&runs);
        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        runs.join(format!("{}-{}", now.replace(':', ""), std::process::id()))
    });
    create_folder(&folder)?;
    Ok(folder)
}

pub fn create_folder(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)
        .with_context(|| format!("cannot make the folder {}", folder.display()))
}

fn remove_old_runs(runs: &Path) {
    let entries = fs::read_dir(runs).into_iter().flatten().flatten();
    let mut folders: Vec<_> = entries.map(|entry| entry.path()).collect();
    folders.sort();
    for folder in folders.iter().rev().skip(KEPT_RUNS - 1) {
        let _ = fs::remove_dir_all(folder);
    }
}
