//! The headers and the toolchain that modules for one kernel are built with.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::sandbox::{Sandbox, Toolchain};
use crate::arch::Arch;
use crate::cache::Locked;
use crate::cache::shelf::Shelf;
use crate::debian::{Apt, KernelPackage, Search, Unpacked, unpack};
use crate::depot::Depot;
use crate::kernel::Kernel;
use crate::progress::say;

/// Changes with the way that the entries are made.
const RECIPE: u32 = 1;

pub struct Kit {
    /// Names the kernel and the toolchain.
    pub origin: String,
    pub release: String,
    pub arch: Arch,
    pub builds: PathBuf,
    pub sandbox: Sandbox,
}

impl Depot {
    pub(super) fn kit(&self, kernel: &Kernel) -> Result<Kit> {
        let (mut sandbox, headers) = match &kernel.core {
            Some(core) => (self.sandbox(Toolchain::Kernels)?, core.entry.clone()),
            None => {
                let suite = kernel.debians_package()?.suites[0];
                (
                    self.sandbox(Toolchain::Modules(suite, kernel.arch()))?,
                    self.headers(kernel)?,
                )
            }
        };
        let headers = Unpacked::at(&headers);
        sandbox.headers = Some(headers.root());
        Ok(Kit {
            origin: headers.packages()? + &sandbox.toolchain.packages()?,
            release: kernel.release.clone(),
            arch: kernel.arch(),
            builds: self.cache.root().join(Shelf::Builds.name()),
            sandbox,
        })
    }

    /// Of one of Debian's.
    pub(super) fn headers(&self, kernel: &Kernel) -> Result<PathBuf> {
        let (package, name) = (
            kernel.debians_package()?,
            format!("linux-headers-{}.{RECIPE}", kernel.release),
        );
        let headers = self.cache.get(&name, |cache| {
            self.fetch_headers(cache, &name, kernel, package)
        });
        headers.context("cannot fetch the kernel's headers")
    }

    fn fetch_headers(
        &self,
        cache: &Locked,
        name: &str,
        kernel: &Kernel,
        package: &KernelPackage,
    ) -> Result<()> {
        let release = &kernel.release;
        say(&format!("fetching the headers of Linux {release}"));
        let headers = format!("linux-headers-{release}");
        let exact = |name: &String| format!("{name}={}", package.version);
        let find = |name, arch| Search::beside(self, cache, package, arch).package(&exact(name));
        let apt = find(&headers, kernel.arch())?;
        let needs = apt.dependencies(&exact(&headers))?;
        let download = |apt: &Apt, is_wanted: &dyn Fn(&str) -> bool| {
            let names = needs
                .iter()
                .chain([&headers])
                .filter(|name| is_wanted(name));
            let names = Vec::from_iter(names.map(exact));
            apt.download_alone(&Vec::from_iter(names.iter().map(String::as_str)))?;
            apt.downloaded()
        };
        let is_tools = |name: &str| name.starts_with("linux-kbuild-");
        let stem = release.trim_end_matches(kernel.flavour.debian_name());
        let mut files = download(&apt, &|name| {
            name.contains(stem) && !is_tools(name) && !name.starts_with("linux-image-")
        })?;
        // They run on the host, and serve every architecture.
        let tools = needs.iter().find(|name| is_tools(name));
        let hosts = find(tools.context("they name no linux-kbuild")?, Arch::HOST)?;
        files.extend(download(&hosts, &is_tools)?);
        cache.create(name, |entry| {
            unpack(&apt.program("dpkg-deb"), &files, entry).map(drop)
        })
    }
}
