//! Parts of the kernel's source, for scenarios that run its selftests.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::cache::{Locked, digest};
use crate::debian::{Apt, TRIXIE, TRIXIE_BACKPORTS, unpack};
use crate::host::Host;
use crate::owned::Process;
use crate::progress::say;

/// A folder, and the package that it came from with its version.
pub struct KernelSource {
    pub root: PathBuf,
    pub origin: String,
}

impl Host {
    /// The folders `parts` of Debian's `linux-source-SERIES`. They are unpacked
    /// here, because an emulated CPU would take many minutes.
    pub fn kernel_source(&self, series: &str, parts: &[String]) -> Result<KernelSource> {
        let package = format!("linux-source-{series}");
        let name = format!("{package}-{}.1", digest(parts));
        let entry = self.cache.get(&name, |cache| {
            self.fetch_source(cache, &name, &package, parts)
        });
        let entry = entry.with_context(|| format!("cannot fetch {package}"))?;
        Ok(KernelSource {
            origin: fs::read_to_string(entry.join("packages"))?,
            root: entry.join(package),
        })
    }

    fn fetch_source(
        &self,
        cache: &Locked,
        name: &str,
        package: &str,
        parts: &[String],
    ) -> Result<()> {
        let helpers = self.helpers(cache)?;
        say(&format!("fetching {package}"));
        let apt = Apt::new(self, cache, &[TRIXIE, TRIXIE_BACKPORTS])?;
        apt.download_alone(&[package])?;
        cache.create(name, |entry| {
            let root = unpack(&apt.downloaded()?, entry)?.root();
            let archive = root.join(format!("usr/src/{package}.tar"));
            Process::output(
                helpers
                    .tool("usr/bin/xz")?
                    .command()
                    .arg("--decompress")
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
