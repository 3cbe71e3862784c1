//! Where results and logs go.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use manasim_qemu::Host;

/// How many folders `runs/` keeps. Those named with `--out` are never removed.
const KEPT_RUNS: usize = 200;

/// Writes to standard output. A reader that has left changes no verdict.
pub fn print(text: &str) {
    let mut out = io::stdout().lock();
    let _ = out.write_all(text.as_bytes()).and_then(|()| out.flush());
}

pub fn say(text: &str) {
    let _ = writeln!(io::stderr(), "manatest: {text}");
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
