//! From the user's choice to a kernel.

use std::sync::PoisonError;

use anyhow::{Context, Result, bail, ensure};

use super::{Kernel, KernelChoice, Version};
use crate::arch::Flavour;
use crate::debian::{KernelPackage, cached_kernel, fetch_kernel};
use crate::depot::Depot;

impl Depot {
    /// With no `flavour`, Debian's is for x86-64, and the user's for what it was built for.
    pub fn kernel(&self, choice: &KernelChoice, flavour: Option<Flavour>) -> Result<Kernel> {
        match choice {
            KernelChoice::Debian(version) => {
                let pinned = self.sources.default_kernel.as_ref();
                let version = pinned
                    .filter(|_| *version == Version::default())
                    .unwrap_or(version);
                // The alias keeps a short version's meaning, so that no index is needed.
                let flavour = flavour.unwrap_or_default();
                let alias = match flavour {
                    Flavour::X86_64 => format!("kernel-{version}"),
                    _ => format!("kernel-{version}-{flavour}"),
                };
                let entry = self.cache.get(&alias, |cache| {
                    let name = cached_kernel(cache, version, flavour)
                        .map_or_else(|| fetch_kernel(self, cache, version, flavour), Ok)?;
                    cache.alias(&alias, &name)
                });
                let entry =
                    entry.with_context(|| format!("cannot fetch Debian's {version} kernel"))?;
                let mut kernel = Kernel::in_cache(&entry)?;
                let fetched = entry.join("packages").metadata()?.modified()?;
                kernel.package = KernelPackage::of(&kernel.release, &kernel.origin, fetched);
                Ok(kernel)
            }
            KernelChoice::Checkout(revision) => bail!("{revision} has yet to be built"),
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
                let (found, wanted) = (known[path].flavour, flavour.unwrap_or(known[path].flavour));
                ensure!(
                    wanted.admits(found),
                    "the kernel {} is for {found}, and the guest is to be {wanted}",
                    path.display()
                );
                Ok(known[path].clone())
            }
        }
    }
}
