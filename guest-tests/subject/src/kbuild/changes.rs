//! A kernel with other modules than its own.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, PoisonError};

use anyhow::{Result, anyhow, ensure};
use sha2::{Digest, Sha256};

use super::apply::Patch;
use crate::arch::Flavour;
use crate::depot::Depot;
use crate::drivers::{DRIVER_FOLDERS, SourceTree};
use crate::fingerprint::Fingerprint;
use crate::kernel::{Kernel, KernelChoice, Rebuilt};
use crate::module::Module;
use crate::progress::say;

#[derive(Clone, Default)]
pub struct Changes {
    /// The drivers are built from their source, also with no patch.
    pub rebuild: bool,
    pub patches: Vec<Patch>,
    pub modules: Vec<Module>,
}

fn patchset_hash(patches: &[Patch]) -> String {
    if patches.is_empty() {
        return String::new();
    }
    let hash = |text: &str| hex::encode(Sha256::digest(text));
    hash(&String::from_iter(
        patches.iter().map(|patch| hash(&patch.diff) + "\n"),
    ))
}

impl Depot {
    pub fn changed_kernel(
        &self,
        choice: &KernelChoice,
        flavour: Option<Flavour>,
        changes: &Changes,
    ) -> Result<Kernel> {
        let mut kernel = self.kernel(choice, flavour)?;
        if changes.rebuild || !changes.patches.is_empty() {
            let mut key = Fingerprint::default();
            key.add((&kernel.origin, &changes.patches));
            let mut known = self.rebuilt.lock().unwrap_or_else(PoisonError::into_inner);
            let built = known.entry(key.to_string()).or_insert_with(|| {
                let built = self.rebuild(&kernel, &changes.patches);
                built.map(Arc::new).map_err(|error| format!("{error:#}"))
            });
            let built = built.clone().map_err(|text| anyhow!(text))?;
            kernel.replaced = built.modules.clone();
            kernel.rebuilt = Some(built);
        }
        for module in &changes.modules {
            let name = &module.name;
            ensure!(
                kernel.replaced.iter().all(|other| other.name != *name),
                "{name} would be replaced twice"
            );
            kernel.replaced.push(module.clone());
        }
        for Module { name, .. } in &kernel.replaced {
            ensure!(
                kernel.module_place(name).is_some(),
                "Linux {} has no module {name} to replace; it may be built in",
                kernel.release
            );
        }
        Ok(kernel)
    }

    fn rebuild(&self, kernel: &Kernel, patches: &[Patch]) -> Result<Rebuilt> {
        let kit = self.kit(kernel)?;
        let patched = kit.apply(patches)?;
        patched.left_out.iter().for_each(|line| say(line));
        let mut tree = patched.source.clone();
        let kbuild = DRIVER_FOLDERS.map(|(_, folder)| format!("obj-m += {folder}/\n"));
        tree.insert("Kbuild".into(), kbuild.concat().into());
        let targets = DRIVER_FOLDERS.map(|(name, folder)| format!("{folder}/{name}.ko"));
        let how = if patches.is_empty() { "" } else { "patched " };
        let what = format!("the {how}drivers of Linux {}", kernel.release);
        let build = kit.build(&what, &tree, &targets)?;
        if !build.warnings.is_empty() {
            say(&format!("the compiler warns:\n{}", build.warnings));
        }
        let unbuilt = kit.unbuilt(&patched, &build.units, kernel.config.as_ref())?;
        unbuilt.iter().for_each(|line| say(line));
        Ok(Rebuilt {
            patchset_hash: patchset_hash(patches),
            subjects: patches.iter().map(|patch| patch.subject.clone()).collect(),
            left_out: patched.left_out,
            unbuilt,
            source: patched.source,
            modules: build.modules,
            warnings: build.warnings,
        })
    }

    /// Builds each of `names` from its `.c` among `files`, with the headers that the drivers have.
    pub fn own_modules(
        &self,
        kernel: &Kernel,
        names: &[String],
        files: &BTreeMap<String, String>,
    ) -> Result<Vec<Module>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let is_wanted = |file: &str| {
            file.ends_with(".h") || names.iter().any(|name| format!("{name}.c") == file)
        };
        let files = files.iter().filter(|(name, _)| is_wanted(name));
        let mut tree: SourceTree = files
            .map(|(name, text)| (PathBuf::from(name), text.clone().into()))
            .collect();
        let drivers = kernel.rebuilt.iter().flat_map(|built| built.source.clone());
        tree.extend(drivers.filter(|(name, _)| name.starts_with("include")));
        let kbuild = names.iter().map(|name| format!("obj-m += {name}.o\n"));
        tree.insert("Kbuild".into(), String::from_iter(kbuild).into());
        let targets: Vec<_> = names.iter().map(|name| format!("{name}.ko")).collect();
        let build = self
            .kit(kernel)?
            .build(&targets.join(" and "), &tree, &targets)?;
        Ok(build.modules)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patchset_has_the_hash_that_kcidbs_own_command_gives() {
        let patch = |diff: &str| Patch {
            subject: String::new(),
            diff: diff.into(),
        };
        // From `sha256sum a b | cut -c-64 | sha256sum`.
        let hash = "7b77b1b66500ed66bdb3e5f10e78f55ab6d4b404fa676ec1bee2ab5b31346a80";
        assert_eq!(patchset_hash(&[patch("a\n"), patch("b\n")]), hash);
        assert_eq!(patchset_hash(&[]), "");
    }
}
