//! The scenarios of findings that have given way to another. The guess at one cause may be wrong.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use manasim_qemu::digest;

use super::corpus::files_in;
use super::findings::{Finding, MOST_FINDINGS};
use crate::output::{create_folder, write_file};

pub const FOLDER: &str = "variants";

/// Copies the file that `finding` has in `from`, if it has one.
pub fn keep(finding: &Finding, from: &Path, out: &Path) -> Result<()> {
    let file = finding.folder_in(from).with_extension("toml");
    if finding.is_confirmed() && file.exists() {
        add(&file, out)?;
    }
    Ok(())
}

pub fn copy_all(from: &Path, out: &Path) -> Result<()> {
    let folder = from.join(FOLDER);
    let files = folder.is_dir().then(|| files_in(&folder)).transpose()?;
    files.iter().flatten().try_for_each(|file| add(file, out))
}

/// It does nothing if there is no room.
fn add(file: &Path, out: &Path) -> Result<()> {
    let folder = out.join(FOLDER);
    create_folder(&folder)?;
    if files_in(&folder)?.len() >= MOST_FINDINGS {
        return Ok(());
    }
    let text =
        fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    let mut path = folder.join(file.file_name().unwrap_or_default());
    if fs::read_to_string(&path).is_ok_and(|other| other != text) {
        let mark = &digest(std::slice::from_ref(&text))[8..];
        path.set_extension(format!("{mark}.toml"));
    }
    write_file(&path, &text)
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    #[test]
    fn scenarios_of_one_name_are_each_kept_once_up_to_the_limit() {
        let out = TempDir::new().unwrap();
        let count_after = |text: usize| {
            let file = out.path().join("one.toml");
            fs::write(&file, format!("{text} words")).unwrap();
            add(&file, out.path()).unwrap();
            files_in(&out.path().join(FOLDER)).unwrap().len()
        };
        assert_eq!([0, 0, 1, 1].map(count_after), [1, 1, 2, 2]);
        let most = (2..2 * MOST_FINDINGS).map(count_after).max();
        assert_eq!(most, Some(MOST_FINDINGS));
    }
}
