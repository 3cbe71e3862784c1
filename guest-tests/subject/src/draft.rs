//! Trying patches on a commit, with an index and new objects that lie outside the checkout.

use std::fs;
use std::process::Command;

use anyhow::Result;

use crate::checkout::{Revision, output_of};
use crate::scratch::ScratchFolder;

pub struct Draft {
    base: Revision,
    folder: ScratchFolder,
}

impl Revision {
    pub fn draft(&self) -> Result<Draft> {
        let draft = Draft {
            base: self.clone(),
            folder: ScratchFolder::new()?,
        };
        let info = draft.folder.path().join("info");
        fs::create_dir(&info)?;
        fs::write(
            info.join("alternates"),
            self.checkout.objects()?.as_os_str().as_encoded_bytes(),
        )?;
        output_of(draft.git().args(["read-tree", &self.commit]))?;
        Ok(draft)
    }
}

impl Draft {
    fn git(&self) -> Command {
        let (mut git, folder) = (self.base.checkout.git(), self.folder.path());
        git.env("GIT_OBJECT_DIRECTORY", folder)
            .env("GIT_INDEX_FILE", folder.join("index"));
        for setting in [
            "core.splitIndex=false",
            "core.fsmonitor=false",
            "core.hooksPath=/dev/null",
        ] {
            git.args(["-c", setting]);
        }
        git
    }

    fn try_with(&self, diff: &str, options: &[&str]) -> Result<Result<Vec<u8>>> {
        let file = self.folder.path().join("patch");
        fs::write(&file, diff)?;
        Ok(output_of(
            self.git()
                .args(["apply", "--cached", "--whitespace=nowarn"])
                .args(options)
                .arg(file),
        ))
    }

    /// Whether it could be reverted, and not applied.
    pub fn has(&self, diff: &str) -> Result<bool> {
        let can = |options| anyhow::Ok(self.try_with(diff, options)?.is_ok());
        Ok(can(&["--check", "--reverse"])? && !can(&["--check"])?)
    }

    /// Returns whether it applies as it is.
    pub fn apply(&self, diff: &str) -> Result<bool> {
        Ok(self.try_with(diff, &[])?.is_ok())
    }

    /// Applies it by a three-way merge, and returns what that has changed.
    pub fn merge(&self, diff: &str) -> Result<String> {
        let text =
            |git: &mut Command| anyhow::Ok(String::from_utf8_lossy(&output_of(git)?).into_owned());
        let before = text(self.git().arg("write-tree"))?;
        self.try_with(diff, &["--3way"])??;
        text(
            self.git()
                .args(["diff-index", "--cached", "--patch", before.trim()]),
        )
    }
}
