//! From the user's choice to a kernel.

use std::sync::PoisonError;

use anyhow::{Context, Result};

use super::{Kernel, KernelChoice};
use crate::debian::{KernelPackage, cached_kernel, fetch_kernel};
use crate::host::Host;

impl Host {
    pub fn kernel(&self, choice: &KernelChoice) -> Result<Kernel> {
        match choice {
            KernelChoice::Debian(version) => {
                // The alias keeps a short version's meaning, so that no index is needed.
                let alias = format!("kernel-{version}");
                let entry = self.cache.get(&alias, |cache| {
                    let name = cached_kernel(cache, version)
                        .map_or_else(|| fetch_kernel(self, cache, version), Ok)?;
                    cache.alias(&alias, &name)
                });
                let mut kernel = Kernel::in_cache(
                    &entry.with_context(|| format!("cannot fetch Debian's {version} kernel"))?,
                )?;
                kernel.package = KernelPackage::of(&kernel.release, &kernel.origin);
                Ok(kernel)
            }
            KernelChoice::Own(path) => {
                let mut known = self
                    .own_kernels
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner);
                if !known.contains_key(path) {
                    let kernel = self
                        .own_kernel(path)
                        .with_context(|| format!("cannot use the kernel {}", path.display()))?;
                    known.insert(path.clone(), kernel);
                }
                Ok(known[path].clone())
            }
        }
    }
}
