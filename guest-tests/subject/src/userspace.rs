//! The guest's root file system.

use std::fmt;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, ensure};

use crate::arch::Arch;
use crate::cache::{Locked, digest};
use crate::debian::{Apt, FORKY, TRIXIE, Unpacked, unpack};
use crate::depot::Depot;
use crate::fingerprint::Fingerprint;
use crate::kernel::Kernel;
use crate::owned::Process;
use crate::progress::say;

/// Changes with the way that the root is made, so that old ones are not used.
const RECIPE: u32 = 2;

/// Package names and apt patterns.
const PACKAGES: &[&str] = &[
    "?essential",
    "ethtool",
    "ibverbs-providers",
    "ibverbs-utils",
    "iperf3",
    "iproute2",
    "iputils-ping",
    "jq",
    "kmod",
    "less",
    "mawk",
    "mount",
    "netbase",
    "pciutils",
    "perftest",
    "procps",
    "python3",
    "rdmacm-utils",
    "tcpdump",
    "?name(^librte-net-mana[0-9]+$)",
    "?name(^librte-net-e1000-[0-9]+$)",
    "?name(^librte-mempool-ring[0-9]+$)",
];
/// It has `dpdk-testpmd`, but also asks for all of DPDK's drivers and headers.
const TESTPMD_PACKAGE: &str = "dpdk-dev";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Suite {
    #[default]
    Trixie,
    Forky,
}

impl Suite {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Trixie => TRIXIE,
            Self::Forky => FORKY,
        }
    }
}

impl fmt::Display for Suite {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl FromStr for Suite {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let suite = [Self::Trixie, Self::Forky]
            .into_iter()
            .find(|suite| suite.name().eq_ignore_ascii_case(text));
        suite.ok_or_else(|| anyhow!("{text:?} is neither trixie nor forky"))
    }
}

#[derive(Clone, Debug)]
pub enum UserspaceChoice {
    Debian(Suite),
    Folder(PathBuf),
}

impl fmt::Display for UserspaceChoice {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Debian(suite) => suite.fmt(out),
            Self::Folder(path) => path.display().fmt(out),
        }
    }
}

impl FromStr for UserspaceChoice {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        text.parse().map(Self::Debian).or_else(|error| {
            ensure!(
                Path::new(text).is_dir(),
                "{error}, and there is no such folder"
            );
            Ok(Self::Folder(text.into()))
        })
    }
}

#[derive(Clone, Debug)]
pub struct Userspace {
    pub root: PathBuf,
    /// Its packages with their versions, or its path.
    pub origin: String,
    /// The user may change it between commands.
    is_own: bool,
}

impl Userspace {
    pub fn add_to(&self, print: &mut Fingerprint) -> Result<()> {
        print.add(&self.origin);
        print.add_file(&self.root);
        if self.is_own {
            print.add_tree(&self.root)?;
        }
        Ok(())
    }
}

pub fn entry_name(suite: Suite, arch: Arch, more: &[String]) -> String {
    let arch = arch.suffix();
    if more.is_empty() {
        format!("userspace-{suite}{arch}.{RECIPE}")
    } else {
        format!("userspace-{suite}{arch}-{}.{RECIPE}", digest(more))
    }
}

impl Depot {
    /// `more` names packages besides the usual ones. A folder must have them. Those that
    /// the suite lacks come from that of `kernel`.
    pub fn userspace(
        &self,
        choice: &UserspaceChoice,
        more: &[String],
        kernel: &Kernel,
    ) -> Result<Userspace> {
        match choice {
            UserspaceChoice::Folder(folder) => {
                let root = folder.canonicalize()?;
                let origin = format!("{}\n", root.display());
                Ok(Userspace {
                    root,
                    origin,
                    is_own: true,
                })
            }
            &UserspaceChoice::Debian(suite) => {
                let name = entry_name(suite, kernel.arch(), more);
                let entry = self.cache.get(&name, |cache| {
                    self.fetch_userspace(cache, &name, suite, more, kernel)
                });
                let unpacked =
                    Unpacked::at(&entry.with_context(|| format!("cannot fetch Debian {suite}"))?);
                Ok(Userspace {
                    root: unpacked.root(),
                    origin: unpacked.packages()?,
                    is_own: false,
                })
            }
        }
    }

    fn fetch_userspace(
        &self,
        cache: &Locked,
        name: &str,
        suite: Suite,
        more: &[String],
        kernel: &Kernel,
    ) -> Result<()> {
        say(&format!(
            "fetching the guest's programs from Debian {suite}"
        ));
        let apt = Apt::new(self, cache, &[suite.name()], kernel.arch())?;
        let known = apt.package_names("")?;
        let (more, foreign): (Vec<_>, Vec<_>) = (more.iter().map(String::as_str))
            .partition(|name| kernel.package.is_none() || known.iter().any(|known| known == name));
        let needs = apt.dependencies(TESTPMD_PACKAGE)?;
        let libraries = needs
            .iter()
            .map(String::as_str)
            .filter(|name| name.starts_with("lib") && !name.ends_with("-dev"));
        let packages: Vec<_> = PACKAGES
            .iter()
            .copied()
            .chain(libraries)
            .chain(more)
            .collect();
        apt.download_with_dependencies(suite.name(), &packages)?;
        apt.download_alone(&[TESTPMD_PACKAGE])?;
        let mut files = apt.downloaded()?;
        // A second apt keeps the other suites from changing what the patterns match.
        let mut wider = None;
        if let Some(package) = kernel.package.as_ref().filter(|_| !foreign.is_empty()) {
            let mut suites = [&[suite.name()], &package.suites[..]].concat();
            suites.dedup();
            let apt = wider.insert(Apt::new(self, cache, &suites, kernel.arch())?);
            apt.download_with_dependencies(suite.name(), &foreign)?;
            let mut others = apt.downloaded()?;
            others.retain(|other| {
                files
                    .iter()
                    .all(|file| file.file_name() != other.file_name())
            });
            files.extend(others);
        }
        let dpkg_deb = apt.program("dpkg-deb");
        cache.create(name, |entry| {
            let root = unpack(&dpkg_deb, &files, entry)?;
            configure(&root.root())?;
            if kernel.arch() == Arch::HOST {
                return compile_library(&root.root(), &root);
            }
            // The same version makes the same bytecode on any architecture.
            let (hosts, place) = (
                Apt::new(self, cache, &[suite.name()], Arch::HOST)?,
                cache.staging()?,
            );
            hosts.download_with_dependencies(suite.name(), &["python3"])?;
            compile_library(&root.root(), &hosts.unpack(place.path())?)
        })
    }
}

/// Does the little that the guest needs of the packages' installation scripts.
fn configure(root: &Path) -> Result<()> {
    for (link, target) in [
        ("usr/bin/awk", "mawk"),
        ("usr/bin/which", "which.debianutils"),
        ("usr/bin/pager", "less"),
    ] {
        symlink(target, root.join(link)).with_context(|| format!("cannot make {link}"))?;
    }
    for folder in ["mnt", "opt", "srv"] {
        fs::create_dir_all(root.join(folder))?;
    }
    for (file, text) in [
        (
            "etc/passwd",
            "root:x:0:0::/root:/bin/bash\n\
             tcpdump:x:100:65534::/nonexistent:/usr/sbin/nologin\n\
             nobody:x:65534:65534::/nonexistent:/usr/sbin/nologin\n",
        ),
        ("etc/group", "root:x:0:\nnogroup:x:65534:\n"),
        ("etc/hosts", "127.0.0.1 localhost manatest\n::1 localhost\n"),
    ] {
        fs::write(root.join(file), text)?;
    }
    Ok(())
}

/// An emulated CPU would take seconds to compile each import on each boot.
fn compile_library(root: &Path, compiler: &Unpacked) -> Result<()> {
    say("  compiling Python's library");
    let mut python = compiler.tool("usr/bin/python3")?.command();
    python
        .env_clear()
        .env("PYTHONHOME", compiler.root().join("usr"));
    python
        .args(["-m", "compileall", "-q", "-s"])
        .arg(root)
        .args(["-p", "/"]);
    for entry in fs::read_dir(root.join("usr/lib"))? {
        let entry = entry?;
        if entry.file_name().as_encoded_bytes().starts_with(b"python3") {
            // Each guest would compile this link, and so differ from a fresh one. Debian's does nothing.
            let _ = fs::remove_file(entry.path().join("sitecustomize.py"));
            python.arg(entry.path());
        }
    }
    // Some files are links into the guest's /etc, which the host must not read.
    Process::output(python.arg("-e").arg(root.join("usr"))).map(drop)
}
