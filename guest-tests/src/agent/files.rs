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

/// The tasks in a folder of `/proc`.
pub fn numbered(folder: &Path) -> impl Iterator<Item = (u32, PathBuf)> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.path())))
}

/// A task's name, state and parent.
pub fn stat(task: &Path) -> Option<[String; 3]> {
    let text = text_of(task.join("stat"));
    let (name, rest) = text.split_once('(')?.1.rsplit_once(") ")?;
    let mut fields = rest.split(' ');
    Some([name, fields.next()?, fields.next()?].map(str::to_owned))
}
