//! apt, with its state moved into the cache.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use nix::unistd::{User, geteuid};
use tempfile::TempDir;

use super::archive::Archive;
use super::bootstrap::OwnApt;
use super::unpack::{Unpacked, unpack};
use crate::arch::Arch;
use crate::cache::Locked;
use crate::depot::{Depot, find_program};
use crate::owned::Process;
use crate::progress::Progress;

const DOWNLOAD_DEADLINE: Duration = Duration::from_secs(3600);

/// It checks every index's signature and every package's hash.
pub struct Apt {
    work: TempDir,
    /// With none, it is the host's.
    own: Option<OwnApt>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SuiteIsGone(String);

/// For packages that the user has.
pub fn dpkg_deb(depot: &Depot, cache: &Locked) -> Result<PathBuf> {
    let own = || OwnApt::get(&Archive::locate(&depot.sources)?, cache);
    find_program("dpkg-deb", &[]).map_or_else(|| Ok(own()?.programs().join("dpkg-deb")), Ok)
}

impl Apt {
    /// An apt that sees `suites`, and believes that nothing is installed.
    pub fn new(depot: &Depot, cache: &Locked, suites: &[&'static str], arch: Arch) -> Result<Self> {
        Self::of(
            &Archive::locate(&depot.sources)?,
            depot,
            cache,
            suites,
            arch,
        )
    }

    pub(super) fn of(
        archive: &Archive,
        depot: &Depot,
        cache: &Locked,
        suites: &[&'static str],
        arch: Arch,
    ) -> Result<Self> {
        let own = (!archive.has_apt).then(|| OwnApt::get(archive, cache));
        let apt = Self {
            work: cache.staging()?,
            own: own.transpose()?,
        };
        let lists = cache.cache().root().join("apt-lists");
        // With a release file that has not changed, apt would keep another architecture's old index.
        let lists = lists.join(arch.suffix().trim_start_matches('-'));
        apt.configure(archive, &lists, suites, arch)?;
        let indexes = Vec::from_iter(
            suites
                .iter()
                .map(|&suite| (archive.mirror.clone(), suite, arch)),
        );
        let mut fresh = depot
            .fresh_suites
            .lock()
            .unwrap_or_else(std::sync::PoisonError::into_inner);
        if !indexes.iter().all(|index| fresh.contains(index)) {
            apt.get("reading the index", &["update", "--error-on=any"])
                .map_err(explain_update)?;
            fresh.extend(indexes);
        }
        Ok(apt)
    }

    fn configure(
        &self,
        archive: &Archive,
        lists: &Path,
        suites: &[&str],
        arch: Arch,
    ) -> Result<()> {
        let work = self.work.path();
        for folder in [
            &lists.join("partial"),
            &self.downloads().join("partial"),
            &work.join("none"),
        ] {
            fs::create_dir_all(folder)?;
        }
        fs::write(work.join("status"), "")?;
        let own = self.own.as_ref();
        let keyring = (archive.keyring.clone()).or(own.map(OwnApt::keyring));
        let sources = format!(
            "Types: deb\nURIs: {}\nSuites: {}\nComponents: main\nSigned-By: {}\n",
            archive.mirror,
            suites.join(" "),
            keyring.context("there are no keys")?.display(),
        );
        fs::create_dir(work.join("sources"))?;
        fs::write(work.join("sources/debian.sources"), sources)?;

        let user = User::from_uid(geteuid())?.map_or("root".into(), |user| user.name);
        let mut config = archive.acquire.clone();
        let settings = [
            ("Dir::Etc::Main", work.join("absent")),
            ("Dir::Etc::Parts", work.join("none")),
            ("Dir::Etc::SourceList", work.join("absent")),
            ("Dir::Etc::SourceParts", work.join("sources")),
            ("Dir::Etc::Preferences", work.join("absent")),
            ("Dir::Etc::PreferencesParts", work.join("none")),
            ("Dir::State", work.into()),
            ("Dir::State::Lists", lists.into()),
            ("Dir::State::Status", work.join("status")),
            ("Dir::Cache", work.into()),
            ("Dir::Cache::Archives", self.downloads()),
            ("Dir::Log", work.into()),
            ("APT::Architecture", arch.debian_name().into()),
            ("APT::Architectures", arch.debian_name().into()),
            ("APT::Install-Recommends", "false".into()),
            ("APT::Get::List-Cleanup", "false".into()),
            // apt's own user could not write to a cache in root's home.
            ("APT::Sandbox::User", user.into()),
            ("Acquire::Languages", "none".into()),
        ];
        for (key, value) in settings
            .into_iter()
            .chain(own.into_iter().flat_map(OwnApt::settings))
        {
            let value = value.to_str().filter(|text| !text.contains(['"', '\n']));
            ensure!(
                value.is_some(),
                "apt cannot work in {}; choose another --cache",
                work.display()
            );
            config += &format!("{key} \"{}\";\n", value.unwrap_or_default());
        }
        Ok(fs::write(work.join("apt.conf"), config)?)
    }

    fn downloads(&self) -> PathBuf {
        self.work.path().join("downloads")
    }

    pub fn program(&self, name: &str) -> PathBuf {
        let folder = self.own.as_ref().map(OwnApt::programs);
        folder.unwrap_or_default().join(name)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.program(program));
        command
            .env("APT_CONFIG", self.work.path().join("apt.conf"))
            .env("LC_ALL", "C");
        command.current_dir(self.downloads());
        command
    }

    fn get(&self, label: &str, args: &[&str]) -> Result<()> {
        let mut command = self.command("apt-get");
        command.args(["-qq", "-o", "APT::Status-Fd=1"]).args(args);
        let mut progress = Progress::new(label);
        Process::run(&mut command, DOWNLOAD_DEADLINE, |line| {
            if let ["dlstatus", _, percent, ..] = line.split(':').collect::<Vec<_>>()[..] {
                progress.set_percent(percent.parse::<f64>().unwrap_or_default() as u64);
            }
        })
    }

    pub fn package_names(&self, prefix: &str) -> Result<Vec<String>> {
        let names = Process::output(self.command("apt-cache").args(["pkgnames", prefix]))?;
        Ok(names.lines().map(str::to_owned).collect())
    }

    /// `package` is a name, with or without `=VERSION`.
    pub(super) fn has(&self, package: &str) -> Result<bool> {
        let name = package.split('=').next().unwrap_or(package);
        // Of a version that it lacks, apt shows nothing. For a name, it fails.
        Ok(self.package_names(name)?.iter().any(|known| known == name)
            && !Process::output(self.command("apt-cache").args(["depends", package]))?
                .trim()
                .is_empty())
    }

    /// With the defaults that are built into it.
    pub(super) fn config(&self) -> Result<String> {
        Process::output(self.command("apt-config").arg("dump"))
    }

    /// The release file of its first suite, whose signature it has checked.
    pub(super) fn release(&self) -> Result<String> {
        let args = ["indextargets", "--format", "$(FILENAME)"];
        let indexes = Process::output(self.command("apt-get").args(args))?;
        let stem = indexes
            .lines()
            .find_map(|file| Some(file.rsplit_once("main_binary-")?.0));
        let stem = stem.context("apt has no index")?;
        let read = |name| fs::read_to_string(format!("{stem}{name}"));
        Ok(read("InRelease").or_else(|_| read("Release"))?)
    }

    /// The names of the packages that `package` needs.
    pub fn dependencies(&self, package: &str) -> Result<Vec<String>> {
        let lines = Process::output(self.command("apt-cache").args(["depends", package]))?;
        let names = lines
            .lines()
            .filter_map(|line| line.strip_prefix("  Depends: "));
        Ok(names.map(str::to_owned).collect())
    }

    /// Downloads packages with all that they need, preferably from `suite`.
    pub fn download_with_dependencies(&self, suite: &str, packages: &[&str]) -> Result<()> {
        let args = ["install", "--download-only", "--target-release", suite];
        self.get("downloading", &[&args, packages].concat())
    }

    pub fn download_alone(&self, packages: &[&str]) -> Result<()> {
        self.get("downloading", &[&["download"], packages].concat())
    }

    /// Returns the folder that has its files. This apt then knows no other packages.
    pub fn download_source(&self, package: &str) -> Result<PathBuf> {
        let file = self.work.path().join("sources/debian.sources");
        fs::write(
            &file,
            fs::read_to_string(&file)?.replace("Types: deb", "Types: deb-src"),
        )?;
        self.get("reading the index", &["update", "--error-on=any"])
            .map_err(explain_update)?;
        self.get("downloading", &["source", "--download-only", package])?;
        Ok(self.downloads())
    }

    pub fn downloaded(&self) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(self.downloads())? {
            files.push(entry?.path());
        }
        files.retain(|file| file.extension().is_some_and(|extension| extension == "deb"));
        files.sort();
        Ok(files)
    }

    /// Unpacks what it has downloaded into the cache entry `entry`.
    pub fn unpack(&self, entry: &Path) -> Result<Unpacked> {
        unpack(&self.program("dpkg-deb"), &self.downloaded()?, entry)
    }
}

fn explain_update(error: anyhow::Error) -> anyhow::Error {
    let text = error.to_string();
    let advice = if text.contains("is expired") {
        "To accept an expired index, with its signature still checked, give --allow-expired-index."
    } else if text.contains("NO_PUBKEY") || text.contains("Missing key") {
        "Install a newer debian-archive-keyring, or give one with --keyring."
    } else {
        "Check the network, or give another mirror with --mirror."
    };
    let told = format!("{text}\n{advice}");
    let has_no_release = [
        "does not have a Release file",
        "no longer has a Release file",
    ];
    if has_no_release.iter().any(|words| text.contains(words)) {
        return SuiteIsGone(told).into();
    }
    anyhow!(told)
}
