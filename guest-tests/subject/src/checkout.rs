//! The user's git checkout. Only git's plumbing runs in it, and nothing is written there.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::drivers::{DRIVER_PARTS, SourceTree};
use crate::project::Project;

const SHORT_HASH: usize = 12;

#[derive(Clone, Debug)]
pub struct Checkout {
    /// As the user has named it.
    pub folder: PathBuf,
    pub project: Project,
}

/// A tree in some repository.
pub struct Tree {
    pub objects: PathBuf,
    pub name: String,
}

#[derive(Clone, Debug)]
pub struct Revision {
    pub checkout: Checkout,
    /// Its whole hash.
    pub commit: String,
}

/// One file of a commit.
pub struct Entry {
    pub mode: String,
    pub blob: String,
    pub path: PathBuf,
}

pub(crate) fn output_of(git: &mut Command) -> Result<Vec<u8>> {
    let output = git
        .stdin(Stdio::null())
        .output()
        .context("cannot run git")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{}", complaint.trim());
    Ok(output.stdout)
}

impl Checkout {
    /// `folder` may lie anywhere in it.
    pub fn open(folder: &Path) -> Result<Self> {
        let within = Self {
            folder: folder.to_owned(),
            project: Project::Linux,
        };
        let up = within.text(&["rev-parse", "--show-cdup"]);
        let up = up.with_context(|| format!("{} is no git checkout", folder.display()))?;
        let folder = PathBuf::from_iter(folder.join(up).components());
        let project = Project::of_checkout(&folder).with_context(|| {
            format!(
                "{} is no checkout of Linux, DPDK or rdma-core",
                folder.display()
            )
        })?;
        Ok(Self { folder, project })
    }

    /// Fails if it is another project's.
    pub fn of(self, project: Project) -> Result<Self> {
        let (folder, own) = (self.folder.display(), self.project);
        ensure!(
            own == project,
            "{folder} is a checkout of {own}, not of {project}"
        );
        Ok(self)
    }

    pub(crate) fn git(&self) -> Command {
        let mut git = Command::new("git");
        git.arg("-C").arg(&self.folder).arg("--no-optional-locks");
        git
    }

    fn bytes(&self, words: &[&str]) -> Result<Vec<u8>> {
        output_of(self.git().args(words))
    }

    /// `words` are a command of git's that compares, with its two sides.
    pub fn diff(&self, words: &[&str]) -> Result<String> {
        let words = [&words[..1], &["--patch", "--binary"], &words[1..], &["--"]].concat();
        Ok(String::from_utf8_lossy(&self.bytes(&words)?).into_owned())
    }

    /// Without its last newline.
    pub fn text(&self, words: &[&str]) -> Result<String> {
        let text = String::from_utf8_lossy(&self.bytes(words)?).into_owned();
        Ok(text.strip_suffix('\n').unwrap_or(&text).to_owned())
    }

    pub fn revision(&self, name: &str) -> Result<Revision> {
        let wanted = format!("{name}^{{commit}}");
        let commit = self.text(&[
            "rev-parse",
            "--verify",
            "--quiet",
            "--end-of-options",
            &wanted,
        ]);
        let lacks = || format!("{} has no commit {name}", self.folder.display());
        Ok(Revision {
            commit: commit.ok().with_context(lacks)?,
            checkout: self.clone(),
        })
    }

    pub(crate) fn objects(&self) -> Result<PathBuf> {
        let objects = self.text(&["rev-parse", "--git-path", "objects"])?;
        Ok(self.folder.join(objects).canonicalize()?)
    }
}

impl Revision {
    pub fn short(&self) -> &str {
        &self.commit[..SHORT_HASH]
    }

    pub(crate) fn tree(&self) -> Result<Tree> {
        Ok(Tree {
            objects: self.checkout.objects()?,
            name: self.commit.clone(),
        })
    }

    /// As kernel developers cite a commit.
    pub fn citation(&self) -> Result<String> {
        let words = [
            "rev-list",
            "-1",
            "--no-commit-header",
            "--format=%s",
            &self.commit,
        ];
        Ok(format!(
            "{} (\"{}\")",
            self.short(),
            self.checkout.text(&words)?
        ))
    }

    /// Those under `parts`, or all.
    pub fn entries(&self, parts: &[&str]) -> Result<Vec<Entry>> {
        let words = [&["ls-tree", "-r", "-z", &self.commit, "--"], parts].concat();
        let entry = |line: &str| {
            let (facts, path) = line.split_once('\t')?;
            Some(Entry {
                mode: facts.split(' ').next()?.into(),
                blob: facts.rsplit(' ').next()?.into(),
                path: path.into(),
            })
        };
        Ok(self
            .checkout
            .text(&words)?
            .split('\0')
            .filter_map(entry)
            .collect())
    }

    pub fn drivers(&self) -> Result<SourceTree> {
        let read = |Entry { mode, blob, path }| {
            let is_plain = mode.starts_with("100") && path.iter().all(|part| part != "..");
            ensure!(is_plain, "{} is no plain file", path.display());
            Ok((path, self.checkout.bytes(&["cat-file", "blob", &blob])?))
        };
        let source =
            Result::<SourceTree>::from_iter(self.entries(&DRIVER_PARTS)?.into_iter().map(read))?;
        ensure!(
            !source.is_empty(),
            "commit {} has no MANA drivers",
            self.short()
        );
        Ok(source)
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}@{}", self.checkout.folder.display(), self.short())
    }
}
