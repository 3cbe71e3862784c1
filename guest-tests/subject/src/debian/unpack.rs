//! Packages unpacked into a folder, with none of their scripts run.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::owned::Process;
use crate::progress::Progress;
use crate::tool::Tool;

pub(super) const LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";
pub(super) const LOADER: &str = "ld-linux-x86-64.so.2";

/// A cache entry with the files of some packages in `root/`, and their names
/// and versions in `packages`.
pub struct Unpacked {
    entry: PathBuf,
}

impl Unpacked {
    pub fn at(entry: &Path) -> Self {
        let entry = entry.to_owned();
        Self { entry }
    }

    pub fn root(&self) -> PathBuf {
        self.entry.join("root")
    }

    /// A line for each package: its name, a space and its version.
    pub fn packages(&self) -> Result<String> {
        let path = self.entry.join("packages");
        fs::read_to_string(&path).with_context(|| {
            format!(
                "the cache entry {} is damaged; delete it",
                self.entry.display()
            )
        })
    }

    /// A program that runs on the host with the libraries unpacked beside it.
    pub fn tool(&self, program: &str) -> Result<Tool> {
        let root = self.root();
        // Before trixie, packages had the C library and a few others outside /usr.
        let folders = [LIBRARIES, LIBRARIES.trim_start_matches("usr/")].map(|one| root.join(one));
        let loaders = folders.each_ref().map(|folder| folder.join(LOADER));
        let loader = loaders.iter().find(|loader| loader.exists());
        Ok(Tool {
            program: loader.unwrap_or(&loaders[0]).clone(),
            args: vec![
                "--library-path".into(),
                std::env::join_paths(folders).context("the cache's path has a colon")?,
                root.join(program).into(),
            ],
            env: Vec::new(),
            origin: self.packages()?,
        })
    }
}

/// Unpacks packages into the cache entry `entry`.
pub fn unpack(dpkg_deb: &Path, files: &[PathBuf], entry: &Path) -> Result<Unpacked> {
    let unpacked = Unpacked::at(entry);
    let mut progress = Progress::new("unpacking");
    let mut packages = String::new();
    for (done, file) in files.iter().enumerate() {
        let mut show = Command::new(dpkg_deb);
        packages += &Process::output(
            show.args(["--show", "--showformat=${Package} ${Version}"])
                .arg(file),
        )?;
        Process::output(
            Command::new(dpkg_deb)
                .arg("--extract")
                .arg(file)
                .arg(unpacked.root()),
        )?;
        progress.set_percent((100 * (done + 1) / files.len()) as u64);
    }
    clear_set_id_bits(&unpacked.root())?;
    fs::write(entry.join("packages"), packages)?;
    Ok(unpacked)
}

/// A set-user-ID file would lend this user's rights to others on the host, and
/// take root's away in the guest.
pub(super) fn clear_set_id_bits(folder: &Path) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let metadata = entry.metadata()?;
        let mode = metadata.permissions().mode();
        if metadata.is_dir() {
            clear_set_id_bits(&entry.path())?;
        } else if metadata.is_file() && mode & 0o6000 != 0 {
            fs::set_permissions(entry.path(), Permissions::from_mode(mode & 0o777))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_of_a_suite_with_no_merged_usr_finds_its_loader() {
        let entry = tempfile::tempdir().unwrap();
        let folder = entry.path().join("root/lib/x86_64-linux-gnu");
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(LOADER), "").unwrap();
        fs::write(entry.path().join("packages"), "").unwrap();
        let tool = Unpacked::at(entry.path()).tool("usr/bin/bwrap").unwrap();
        assert_eq!(tool.program, folder.join(LOADER));
    }
}
