//! Reading files and folders that may be gone, as those of `/proc` and `/sys` can.

use std::fs;
use std::path::{Path, PathBuf};

pub fn paths_in(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

pub fn text_of(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
