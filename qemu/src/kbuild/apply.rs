//! Applying patches to the drivers' source.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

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
const KCONFIGS: [&str; 2] = [
    "drivers/net/ethernet/microsoft/Kconfig",
    "drivers/infiniband/hw/mana/Kconfig",
];

#[derive(Clone, Debug, Hash)]
pub struct Patch {
    pub subject: String,
    pub diff: String,
}

pub struct Patched {
    pub source: SourceTree,
    /// A sentence for each file whose change has no effect.
    pub left_out: Vec<String>,
}

fn why_left_out(file: &Path) -> Option<&'static str> {
    if KCONFIGS.map(Path::new).contains(&file) {
        return Some("the kernel keeps Debian's config");
    }
    let is_no_code = NO_CODE.iter().any(|part| file.starts_with(part));
    is_no_code.then_some("it is no part of the kernel's code")
}

impl Kit {
    pub fn apply(&self, patches: &[Patch]) -> Result<Patched> {
        let scratch = ScratchFolder::new()?;
        let (folder, mut left_out) = (scratch.path(), Vec::new());
        write_tree(&self.source, &folder.join("linux"))?;
        for Patch { subject, diff } in patches {
            fs::write(folder.join("patch"), diff)?;
            let git_apply = |words: &[&str]| {
                let script = r#"cd linux; git apply --whitespace=nowarn "$@" ../patch"#;
                self.run(folder, script, words)
            };
            let list = git_apply(&["--numstat", "-z"])
                .with_context(|| format!("cannot read the patch \"{subject}\""))?;
            let files = list
                .split('\0')
                .filter_map(|entry| entry.splitn(3, '\t').nth(2));
            let (mut words, mut foreign) = (vec!["--verbose".to_owned()], Vec::new());
            for file in files {
                if let Some(why) = why_left_out(file.as_ref()) {
                    left_out.push(format!("the change to {file} is left out: {why}"));
                    words.push(format!("--exclude={file}"));
                } else if !is_of_drivers(file.as_ref()) {
                    foreign.push(file);
                }
            }
            ensure!(
                foreign.is_empty(),
                "\"{subject}\" touches other parts of the kernel than mana and mana_ib: {}. \
                 To test it, apply it to a kernel's source, build that, and give the build tree as --kernel",
                foreign.join(", ")
            );
            git_apply(&Vec::from_iter(words.iter().map(String::as_str))).with_context(|| {
                format!("\"{subject}\" does not apply to Linux {}", self.release)
            })?;
        }
        Ok(Patched {
            source: read_drivers(&folder.join("linux"), |_| true)?,
            left_out,
        })
    }
}
