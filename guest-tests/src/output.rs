//! Writing to the terminal and to files.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Mutex;
use std::time::SystemTime;

use anyhow::{Context, Result};
use manasim_qemu::above_bars;
pub use manasim_qemu::say;

/// Writes to standard output. A reader that has left changes no verdict.
pub fn print(text: &str) {
    above_bars(|| {
        let mut out = io::stdout().lock();
        let _ = out.write_all(text.as_bytes()).and_then(|()| out.flush());
    });
}

/// For what each of many guests would say.
pub fn say_once(text: String) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if SAID.lock().is_ok_and(|mut said| said.insert(text.clone())) {
        say(&text);
    }
}

/// Keeps a guest's text from starting a line, steering a terminal or breaking XML.
pub fn printable(text: &str) -> String {
    let is_unfit = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
    text.replace('\t', " ").replace(is_unfit, "\u{fffd}")
}

/// By the host's clock.
pub fn unix_time() -> f64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs_f64()
}

pub fn write_file(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

pub fn create_folder(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)
        .with_context(|| format!("cannot make the folder {}", folder.display()))
}

/// A reader finds the old file or the new one, even if the writer is killed.
pub fn write_whole(path: &Path, text: &str) -> Result<()> {
    let draft = path.with_extension(format!("{}.part", std::process::id()));
    write_file(&draft, text)?;
    fs::rename(draft, path).with_context(|| format!("cannot write {}", path.display()))
}

pub fn copy_into(file: &Path, folder: &Path) -> Result<()> {
    create_folder(folder)?;
    let copied = fs::copy(file, folder.join(file.file_name().unwrap_or_default()));
    copied
        .map(drop)
        .with_context(|| format!("cannot copy {}", file.display()))
}

/// Of a folder with no others in it.
pub fn copy_files(from: &Path, to: &Path) -> Result<()> {
    let files = fs::read_dir(from).with_context(|| format!("cannot read {}", from.display()))?;
    files
        .flatten()
        .try_for_each(|file| copy_into(&file.path(), to))
}
