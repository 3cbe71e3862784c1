//! Parts of the kernel's source: the drivers, or selftests that a scenario runs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::arch::Arch;
use crate::cache::digest;
use crate::debian::{Apt, KernelPackage, Search, TRIXIE, TRIXIE_BACKPORTS, Unpacked};
use crate::depot::Depot;
use crate::drivers::{DRIVER_PARTS, SourceTree, read_drivers};
use crate::kernel::Kernel;
use crate::owned::Process;
use crate::progress::say;

/// A folder, and the package that it came from with its version.
pub struct KernelSource {
    pub root: PathBuf,
    pub origin: String,
}

/// Turns the source in a folder into a repository of git's.
type Finish<'a> = &'a dyn Fn(&Path) -> Result<()>;

impl Depot {
    /// The folders `parts` of Debian's `linux-source-SERIES`. They are unpacked
    /// here, because an emulated CPU would take many minutes.
    pub fn kernel_source(&self, series: &str, parts: &[String]) -> Result<KernelSource> {
        self.source(series, None, parts, None)
    }

    /// The drivers as Debian has built them.
    pub fn drivers_source(&self, kernel: &Kernel) -> Result<SourceTree> {
        let source = self.exact_source(kernel, &DRIVER_PARTS.map(String::from), None)?;
        read_drivers(&source.root, |_| true)
    }

    /// That of the very version that a kernel was built from. No `parts` means all.
    pub(crate) fn exact_source(
        &self,
        kernel: &Kernel,
        parts: &[String],
        finish: Option<Finish>,
    ) -> Result<KernelSource> {
        let series = Vec::from_iter(kernel.release.split('.').take(2)).join(".");
        self.source(&series, Some(kernel.debians_package()?), parts, finish)
    }

    fn source(
        &self,
        series: &str,
        kernel: Option<&KernelPackage>,
        parts: &[String],
        finish: Option<Finish>,
    ) -> Result<KernelSource> {
        let package = format!("linux-source-{series}");
        let wanted = kernel.map_or(package.clone(), |kernel| {
            format!("{package}={}", kernel.version)
        });
        let kind = finish.map_or_else(|| digest(parts), |_| "git".into());
        let name = format!("{wanted}-{kind}.1");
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
            let helpers = self.helpers(cache)?;
            cache.create(&name, |entry| {
                unpack_source(&helpers, &apt, entry, &package, parts)?;
                finish.map_or(Ok(()), |finish| finish(&entry.join(&package)))
            })
        });
        let entry = entry.with_context(|| format!("cannot fetch {wanted}"))?;
        Ok(KernelSource {
            origin: fs::read_to_string(entry.join("packages"))?,
            root: entry.join(package),
        })
    }
}

fn unpack_source(
    helpers: &Unpacked,
    apt: &Apt,
    entry: &Path,
    package: &str,
    parts: &[String],
) -> Result<()> {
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
}
