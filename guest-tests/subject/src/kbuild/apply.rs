//! Applying patches to the drivers' source.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::diff::{Layout, files_of};
use super::kconfig::{changes_options, is_kconfig};
use super::kit::Kit;
use crate::drivers::{SourceTree, is_of_drivers, read_drivers, write_tree};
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
    /// A sentence for each Kconfig file whose change would have one.
    pub unbuilt: Vec<String>,
}

fn is_no_code(file: &Path) -> bool {
    NO_CODE.iter().any(|part| file.starts_with(part))
}

fn is_known(file: &Path) -> bool {
    is_of_drivers(file) || is_no_code(file) || file == Path::new(VENDORS_KCONFIG)
}

impl Kit {
    pub fn apply(&self, patches: &[Patch]) -> Result<Patched> {
        let scratch = ScratchFolder::new()?;
        let (folder, top) = (scratch.path(), scratch.path().join("linux"));
        write_tree(&self.source, &top)?;
        let mut patched = Patched {
            source: self.source.clone(),
            ..Patched::default()
        };
        for (number, patch) in (1..).zip(patches) {
            let name = format!("patch {number}, \"{}\",", patch.subject);
            self.apply_one(folder, patch, &name, &mut patched)?;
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
        Ok(patched)
    }

    fn apply_one(
        &self,
        folder: &Path,
        Patch { subject, diff }: &Patch,
        name: &str,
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
        let (mut words, mut foreign) = (vec!["--verbose".to_owned()], Vec::new());
        for file in files {
            let path = PathBuf::from(file);
            let left_out = |why| format!("the change to {file} is left out: {why}");
            if !is_known(&path) {
                foreign.push(file);
            } else if is_no_code(&path) {
                (patched.left_out).push(left_out("it is no part of the kernel's code"));
                words.push(format!("--exclude={file}"));
            } else if is_kconfig(&path) {
                let own = parts.iter().filter(|one| layout.paths(one).contains(&path));
                let hunks = Vec::from_iter(own.flat_map(|one| &one.hunks));
                // With no hunk, the file is renamed.
                if hunks.is_empty() || hunks.into_iter().any(changes_options) {
                    patched.unbuilt.push(format!(
                        "{name} changes the options of {file}, but the kernel keeps Debian's config"
                    ));
                } else {
                    (patched.left_out).push(left_out("it is only of help text or comments"));
                }
                words.push(format!("--exclude={file}"));
            }
        }
        ensure!(
            foreign.is_empty(),
            "\"{subject}\" touches other parts of the kernel than mana and mana_ib: {}. \
             To test it, apply it to a kernel's source, build that, and give the build tree as --kernel",
            foreign.join(", ")
        );
        git_apply(&Vec::from_iter(words.iter().map(String::as_str)))
            .with_context(|| format!("\"{subject}\" does not apply to Linux {}", self.release))?;
        Ok(())
    }
}
