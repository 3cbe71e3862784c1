//! Parts of the kernel's source: the drivers, or selftests that a scenario runs.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::arch::Arch;
use crate::cache::{Locked, digest};
use crate::debian::{Apt, KernelPackage, Search, TRIXIE, TRIXIE_BACKPORTS};
use crate::depot::Depot;
use crate::owned::Process;
use crate::progress::say;

/// A folder, and the package that it came from with its version.
pub struct KernelSource {
    pub root: PathBuf,
    pub origin: String,
}

impl Depot {
    /// The folders `parts` of Debian's `linux-source-SERIES`. They are unpacked
    /// here, because an emulated CPU would take many minutes.
    pub fn kernel_source(&self, series: &str, parts: &[String]) -> Result<KernelSource> {
        self.source(series, None, parts)
    }

    /// The same of the very version that a kernel was built from.
    pub(crate) fn exact_source(
        &self,
        series: &str,
        kernel: &KernelPackage,
        parts: &[String],
    ) -> Result<KernelSource> {
        self.source(series, Some(kernel), parts)
    }

    fn source(
        &self,
        series: &str,
        kernel: Option<&KernelPackage>,
        parts: &[String],
    ) -> Result<KernelSource> {
        let package = format!("linux-source-{series}");
        let wanted = kernel.map_or(package.clone(), |kernel| {
            format!("{package}={}", kernel.version)
        });
        let name = format!("{wanted}-{}.1", digest(parts));
        let entry = self.cache.get(&name, |cache| {
            say(&format!("fetching {wanted}"));
            let search = Search {
                depot: self,
                cache,
                suites: vec![kernel.map_or(&[TRIXIE, TRIXIE_BACKPORTS], |kernel| &kernel.suites)],
                arch: Arch::HOST,
                seen: kernel.map(|kernel| kernel.fetched),
            };
            let apt = search.package(&wanted)?;
            apt.download_alone(&[&wanted])?;
            self.unpack_source(cache, &apt, &name, &package, parts)
        });
        let entry = entry.with_context(|| format!("cannot fetch {wanted}"))?;
        Ok(KernelSource {
            origin: fs::read_to_string(entry.join("packages"))?,
            root: entry.join(package),
        })
    }

    fn unpack_source(
        &self,
        cache: &Locked,
        apt: &Apt,
        name: &str,
        package: &str,
        parts: &[String],
    ) -> Result<()> {
        let helpers = self.helpers(cache)?;
        cache.create(name, |entry| {
            let root = apt.unpack(entry)?.root();
            let archive = root.join(format!("usr/src/{package}.tar"));
            Process::output(
                helpers
                    .tool("usr/bin/xz")?
                    .command()
                    .args(["--decompress", "--threads=0"])
                    .arg(archive.with_extension("tar.xz")),
            )?;
            let mut tar = Command::new("tar");
            tar.args(["--extract", "--no-same-owner", "--file"])
                .arg(archive)
                .arg("--directory")
                .arg(entry);
            Process::output(tar.args(parts.iter().map(|part| format!("{package}/{part}"))))?;
            Ok(fs::remove_dir_all(root)?)
        })
    }
}
