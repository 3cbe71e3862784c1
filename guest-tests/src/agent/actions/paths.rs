//! Writing and reading files, as of sysfs and debugfs.

use std::fs::{self, OpenOptions};
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::libc::O_NONBLOCK;
use walkdir::WalkDir;

/// Some files of debugfs are whole rings.
const MOST_BYTES: u64 = 4096;
/// It must fit a message to the host.
const MOST_OUTPUT: usize = 1 << 20;

/// An action cannot be killed, so a pipe or a log that merely has nothing to give must not block it.
fn without_waiting() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.custom_flags(O_NONBLOCK);
    options
}

pub fn write(path: impl AsRef<Path>, text: &str) -> Result<()> {
    let mut file = without_waiting()
        .write(true)
        .create(true)
        .truncate(true)
        .open(path)?;
    Ok(file.write_all(format!("{text}\n").as_bytes())?)
}

/// Fails if there is none.
pub fn matching(pattern: &str) -> Result<Vec<PathBuf>> {
    let paths = Vec::from_iter(glob::glob(pattern)?.flatten());
    if paths.is_empty() {
        return Err(Errno::ENOENT).context(pattern.to_owned());
    }
    Ok(paths)
}

pub fn read(pattern: &str, output: &mut Vec<u8>) -> Result<()> {
    read_all(matching(pattern)?, output)
}

pub fn read_tree(top: &str) -> Result<()> {
    fs::metadata(top)?;
    let entries = WalkDir::new(top).into_iter().flatten();
    let files = entries.filter(|entry| entry.file_type().is_file());
    read_all(
        files.map(|file| file.into_path()).collect(),
        &mut Vec::new(),
    )
}

/// Goes on after a failure, and returns the first.
fn read_all(paths: Vec<PathBuf>, output: &mut Vec<u8>) -> Result<()> {
    let mut result = Ok(());
    for path in paths {
        output.truncate(MOST_OUTPUT);
        output.reserve(MOST_BYTES as usize);
        let file = without_waiting().read(true).open(&path);
        let read = file.and_then(|file| file.take(MOST_BYTES).read_to_end(output));
        result = result.and(read.map(drop).with_context(|| path.display().to_string()));
    }
    result
}
