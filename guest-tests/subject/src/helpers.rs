//! Finding or fetching the programs that work on packages and images.

use anyhow::{Context, Result};

use crate::arch::Arch;
use crate::cache::Locked;
use crate::debian::{Apt, TRIXIE, TRIXIE_BACKPORTS, Unpacked};
use crate::depot::{Depot, find_program};
use crate::progress::say;
use crate::tool::Tool;

// A number in an entry's name changes with the way that the entry is made.
const SQUASHFS_ENTRY: &str = "squashfs-tools.1";
pub const HELPERS_ENTRY: &str = "helpers.1";

impl Depot {
    pub(crate) fn depmod(&self) -> Result<Tool> {
        match find_program("depmod", &["/usr/sbin", "/sbin"]) {
            Some(program) => Tool::installed(&program, &["--version"], "kmod"),
            None => self.helper("usr/sbin/depmod"),
        }
    }

    pub fn mksquashfs(&self) -> Result<Tool> {
        // Before 4.7.1 it has no --version.
        if let Some(program) = find_program("mksquashfs", &["/usr/sbin", "/sbin"]) {
            return Tool::of_version(&program, "-version");
        }
        let entry = self.cache.get(SQUASHFS_ENTRY, |cache| {
            say("fetching mksquashfs, for a guest that sleeps");
            self.fetch_tools(cache, SQUASHFS_ENTRY, TRIXIE, &["squashfs-tools"])
        });
        Unpacked::at(&entry.context("cannot fetch mksquashfs")?).tool("usr/bin/mksquashfs")
    }

    pub fn helper(&self, program: &str) -> Result<Tool> {
        let entry = self
            .cache
            .get(HELPERS_ENTRY, |cache| self.helpers(cache).map(drop));
        Unpacked::at(&entry.with_context(|| format!("cannot fetch /{program}"))?).tool(program)
    }

    pub(crate) fn helpers(&self, cache: &Locked) -> Result<Unpacked> {
        if self.cache.find(HELPERS_ENTRY).is_none() {
            say("fetching virtiofsd and tools for kernel packages");
            self.fetch_tools(
                cache,
                HELPERS_ENTRY,
                TRIXIE,
                &["virtiofsd", "kmod", "xz-utils", "zstd"],
            )?;
        }
        Ok(Unpacked::at(&self.cache.root().join(HELPERS_ENTRY)))
    }

    pub fn fetch_tools(
        &self,
        cache: &Locked,
        entry: &str,
        suite: &str,
        packages: &[&str],
    ) -> Result<()> {
        let apt = Apt::new(self, cache, &[TRIXIE, TRIXIE_BACKPORTS], Arch::HOST)?;
        apt.download_with_dependencies(suite, packages)?;
        cache.create(entry, |folder| apt.unpack(folder).map(drop))
    }
}
