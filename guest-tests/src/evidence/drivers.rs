//! Which drivers a guest was given.

use std::collections::BTreeMap;

use manasim_subject::Kernel;
use serde::{Deserialize, Serialize};

/// It is empty if they were the kernel's own.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Drivers {
    /// Their subjects, in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub patches: Vec<String>,
    /// The SHA-256 of each, by its name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub modules: BTreeMap<String, String>,
    /// Only if they were built here, and the patches are all that was changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    patchset_hash: Option<String>,
}

impl Drivers {
    pub fn of(kernel: &Kernel) -> Self {
        let modules = kernel.replaced.iter();
        let built = kernel.rebuilt.as_ref();
        let all_built = built.filter(|built| built.modules.len() == kernel.replaced.len());
        Self {
            patchset_hash: all_built.map(|built| built.patchset_hash.clone()),
            patches: kernel
                .rebuilt
                .iter()
                .flat_map(|built| built.subjects.clone())
                .collect(),
            modules: modules
                .map(|module| (module.name.clone(), module.sha256.clone()))
                .collect(),
        }
    }

    /// As KCIDB has it: empty for no patch. A module of the user's may have any patch in it.
    pub fn patchset_hash(&self) -> Option<String> {
        if *self == Self::default() {
            return Some(String::new());
        }
        self.patchset_hash.clone()
    }

    pub fn lines(&self) -> impl Iterator<Item = String> {
        let patches = self
            .patches
            .iter()
            .map(|subject| format!("patch: {subject}"));
        patches.chain(
            self.modules
                .iter()
                .map(|(name, hash)| format!("{name}.ko: sha256 {hash}")),
        )
    }
}
