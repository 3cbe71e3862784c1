//! Writing to the terminal and to files.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Mutex;
use std::time::SystemTime;

use anyhow::{Context, Result};
use manasim_subject::above_bars;
pub use manasim_subject::say;

pub use crate::made::{create_folder, write_file};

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

pub fn copy_into(file: &Path, folder: &Path) -> Result<()> {
    create_folder(folder)?;
    let bytes = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    write_file(&folder.join(file.file_name().unwrap_or_default()), &bytes)
}

/// It leaves out folders and links.
pub fn copy_files(from: &Path, to: &Path) -> Result<()> {
    let files = fs::read_dir(from).with_context(|| format!("cannot read {}", from.display()))?;
    files
        .flatten()
        .filter(|file| file.file_type().is_ok_and(|kind| kind.is_file()))
        .try_for_each(|file| copy_into(&file.path(), to))
}
