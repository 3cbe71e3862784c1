//! Applying patches to the drivers' source, and setting aside what they do to the rest.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::diff::{Layout, files_of, names_in};
use super::kconfig::{changes_options, is_kconfig};
use super::sandbox::Sandbox;
use crate::drivers::{SourceTree, is_c, is_of_drivers, read_drivers, write_tree};
use crate::scratch::ScratchFolder;

/// Where a patch may change what no guest could see.
const NO_CODE: [&str; 5] = [
    "Documentation",
    "MAINTAINERS",
    "CREDITS",
    ".mailmap",
    "tools",
];
/// The one of the drivers' Kconfig files that lies outside their folders.
const VENDORS_KCONFIG: &str = "drivers/net/ethernet/microsoft/Kconfig";

#[derive(Clone, Debug, Hash)]
pub struct Patch {
    pub subject: String,
    pub diff: String,
}

/// What one patch has done to one file. A file that is not there is empty.
pub struct Edit {
    /// The patch, as a sentence names it.
    pub patch: String,
    pub file: PathBuf,
    pub before: Vec<u8>,
    pub after: Vec<u8>,
}

#[derive(Default)]
pub struct Patched {
    pub source: SourceTree,
    pub edits: Vec<Edit>,
    /// A sentence for each file whose change has no effect.
    pub left_out: Vec<String>,
    /// One for each patch, up to the last that changes the rest of the kernel.
    pub core: Vec<CoreEdit>,
}

/// A patch as it goes on a whole tree.
pub struct CoreEdit {
    /// As a sentence names it.
    pub patch: String,
    pub diff: String,
    /// Options of `git apply`.
    pub options: Vec<String>,
    /// Those that no build of the drivers alone can take.
    pub files: Vec<PathBuf>,
}

impl Patch {
    /// With so many parts taken off the start of their paths.
    pub fn files(&self, strip: usize) -> BTreeSet<PathBuf> {
        let path = |name: &str| PathBuf::from_iter(name.split('/').skip(strip));
        names_in(&self.diff).into_iter().map(path).collect()
    }
}

impl CoreEdit {
    /// For a tree of which nothing is built apart.
    pub fn of_whole(name: String, patch: &Patch, strip: usize) -> Self {
        Self {
            patch: name,
            diff: patch.diff.clone(),
            options: vec![format!("-p{strip}")],
            files: patch.files(strip).into_iter().collect(),
        }
    }
}

pub fn is_no_code(file: &Path) -> bool {
    NO_CODE.iter().any(|part| file.starts_with(part))
}

fn is_known(file: &Path) -> bool {
    is_of_drivers(file) || is_no_code(file) || file == Path::new(VENDORS_KCONFIG)
}

/// Those lines of a Makefile that name one.
fn modules_in<'a>(lines: &[&'a str]) -> Vec<&'a str> {
    lines
        .iter()
        .copied()
        .filter(|line| line.starts_with("obj-"))
        .collect()
}

impl Sandbox {
    /// `base` names the kernel that `source` is of.
    pub fn apply(&self, base: &str, source: SourceTree, patches: &[Patch]) -> Result<Patched> {
        let scratch = ScratchFolder::new()?;
        let (folder, top) = (scratch.path(), scratch.path().join("linux"));
        fs::create_dir(&top)?;
        write_tree(&source, &top)?;
        let mut patched = Patched {
            source,
            ..Patched::default()
        };
        for (number, patch) in (1..).zip(patches) {
            let name = format!("patch {number}, \"{}\",", patch.subject);
            self.apply_one(folder, patch, [base, &name], &mut patched)?;
            let before = std::mem::replace(&mut patched.source, read_drivers(&top, |_| true)?);
            let changed = patched.source.iter();
            let changed = changed.filter(|&(file, after)| before.get(file) != Some(after));
            patched.edits.extend(changed.map(|(file, after)| Edit {
                patch: name.clone(),
                file: file.clone(),
                before: before.get(file).cloned().unwrap_or_default(),
                after: after.clone(),
            }));
        }
        while patched.core.pop_if(|edit| edit.files.is_empty()).is_some() {}
        Ok(patched)
    }

    fn apply_one(
        &self,
        folder: &Path,
        Patch { subject, diff }: &Patch,
        [base, name]: [&str; 2],
        patched: &mut Patched,
    ) -> Result<()> {
        fs::write(folder.join("patch"), diff)?;
        let parts = files_of(diff);
        let layout = Layout::of(&parts, &patched.source, is_known);
        let strip = format!("-p{}", layout.strip);
        let directory = format!("--directory={}", layout.folder.display());
        let git_apply = |words: &[&str]| {
            let script = r#"cd linux; git apply --whitespace=nowarn "$@" ../patch"#;
            self.run(folder, script, &[&[&*strip, &directory], words].concat())
        };
        let list = git_apply(&["--numstat", "-z"])
            .with_context(|| format!("cannot read the patch \"{subject}\""))?;
        let files = list
            .split('\0')
            .filter_map(|entry| entry.splitn(3, '\t').nth(2));
        let mut edit = CoreEdit {
            patch: name.to_owned(),
            diff: diff.clone(),
            options: vec![strip.clone(), directory.clone()],
            files: Vec::new(),
        };
        let mut words = vec!["--verbose".to_owned()];
        for file in files {
            let (path, exclude) = (PathBuf::from(file), format!("--exclude={file}"));
            let own = parts.iter().filter(|one| layout.paths(one).contains(&path));
            let hunks = Vec::from_iter(own.flat_map(|one| &one.hunks));
            // With no hunk, the file is renamed.
            let is_wording = || !hunks.is_empty() && !hunks.iter().copied().any(changes_options);
            let why = if is_no_code(&path) {
                Some("it is no part of the kernel's code")
            } else if is_kconfig(&path) && is_wording() {
                Some("it is only of help text or comments")
            } else if is_of_drivers(&path) && !is_kconfig(&path) {
                // The rest of the kernel lists the modules that there are.
                if !is_c(&path)
                    && hunks
                        .iter()
                        .any(|hunk| modules_in(&hunk.old) != modules_in(&hunk.new))
                {
                    edit.files.push(path);
                }
                continue;
            } else {
                None
            };
            match why {
                Some(why) => {
                    (patched.left_out).push(format!("the change to {file} is left out: {why}"));
                    // A later change of its options may have that text for context.
                    edit.options
                        .extend(is_no_code(&path).then(|| exclude.clone()));
                }
                None => edit.files.push(path),
            }
            words.push(exclude);
        }
        patched.core.push(edit);
        git_apply(&Vec::from_iter(words.iter().map(String::as_str)))
            .with_context(|| format!("\"{subject}\" does not apply to {base}"))?;
        Ok(())
    }
}
