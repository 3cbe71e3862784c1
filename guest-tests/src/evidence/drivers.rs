//! Which drivers a guest was given.

use std::collections::BTreeMap;

use manasim_qemu::Kernel;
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
}

impl Drivers {
    pub fn of(kernel: &Kernel) -> Self {
        let modules = kernel.replaced.iter();
        Self {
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
