//! Debian's own apt, dpkg-deb and keys, for a host that lacks them.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use object::read::archive::ArchiveFile;

use super::TRIXIE;
use super::archive::Archive;
use super::index::{Index, Listed};
use super::unpack::{LIBRARIES, LOADER, clear_set_id_bits};
use crate::cache::Locked;
use crate::owned::Process;
use crate::progress::{Progress, say};

const ENTRY: &str = "apt.2";
const INDEX: &str = "main/binary-amd64/Packages.xz";
const KEYS_PACKAGE: &str = "debian-archive-keyring";
const KEYS: &str = "usr/share/keyrings/debian-archive-keyring.pgp";
/// The keys that sign trixie, as `gpgv` names them: the archive's subkey and the release team's.
/// Any mirror can offer keys, and only these fingerprints make them Debian's.
const SIGNERS: [&str; 2] = [
    "B8E5F13176D2A7A75220028078DBA3BC47EF2265",
    "41587F7DB8C774BCCF131416762F67A0B2C39DE4",
];
const PROGRAMS: [&str; 5] = ["apt-cache", "apt-config", "apt-get", "dpkg-deb", "gpgv"];
const METHODS: [&str; 6] = ["copy", "file", "gpgv", "http", "https", "store"];
/// Where hosts keep their certificates.
const CERTIFICATES: [&str; 4] = [
    // Debian, Ubuntu and Arch.
    "/etc/ssl/certs/ca-certificates.crt",
    // Azure Linux, and Fedora before 44.
    "/etc/pki/tls/certs/ca-bundle.crt",
    // Fedora.
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    // openSUSE.
    "/etc/ssl/ca-bundle.pem",
];

/// A cache entry whose `bin/` and `methods/` start the programs in `root/`.
pub struct OwnApt {
    entry: PathBuf,
}

impl OwnApt {
    pub fn get(archive: &Archive, cache: &Locked) -> Result<Self> {
        if cache.cache().find(ENTRY).is_none() {
            say("fetching apt and Debian's keys, because this host lacks them");
            let work = cache.staging()?;
            let fetcher = Fetcher {
                archive,
                work: work.path(),
            };
            (cache.create(ENTRY, |entry| fetcher.fill(entry))).context("cannot fetch apt")?;
        }
        let entry = cache.cache().root().join(ENTRY);
        Ok(Self { entry })
    }

    pub fn programs(&self) -> PathBuf {
        self.entry.join("bin")
    }

    pub fn keyring(&self) -> PathBuf {
        self.entry.join("root").join(KEYS)
    }

    /// What tells apt where its own parts are.
    pub fn settings(&self) -> Vec<(&'static str, PathBuf)> {
        let tables = self.entry.join("root/usr/share/dpkg");
        let mut settings = vec![
            ("Dir::Bin::Methods", self.entry.join("methods")),
            ("APT::Key::GPGVCommand", self.programs().join("gpgv")),
            ("Dir::dpkg::cputable", tables.join("cputable")),
            ("Dir::dpkg::tupletable", tables.join("tupletable")),
        ];
        let certificates = CERTIFICATES.map(PathBuf::from).into_iter();
        let found = certificates.filter(|file| file.is_file()).take(1);
        settings.extend(found.map(|file| ("Acquire::https::CaInfo", file)));
        settings
    }
}

struct Fetcher<'a> {
    archive: &'a Archive,
    work: &'a Path,
}

impl Fetcher<'_> {
    fn fill(&self, entry: &Path) -> Result<()> {
        let (index, root) = (self.signed_index()?, entry.join("root"));
        fs::create_dir(&root)?;
        let names = index.closure(&["apt", "dpkg", "gpgv", KEYS_PACKAGE])?;
        let (mut progress, mut packages) = (Progress::new("downloading"), String::new());
        for (done, name) in names.iter().enumerate() {
            let package = index.get(name)?;
            let bytes = self.download(&package.file.path, "package")?;
            package.file.check(&bytes)?;
            Process::output(self.tar(&bytes)?.arg("--directory").arg(&root))?;
            packages += &format!("{name} {}\n", package.version);
            progress.set_percent((100 * (done + 1) / names.len()) as u64);
        }
        clear_set_id_bits(&root)?;
        write_starters(&entry.join("bin"), "usr/bin", &PROGRAMS)?;
        write_starters(&entry.join("methods"), "usr/lib/apt/methods", &METHODS)?;
        Ok(fs::write(entry.join("packages"), packages)?)
    }

    /// The index is read before it is trusted, but only to find the keys.
    fn signed_index(&self) -> Result<Index> {
        self.download(&format!("dists/{TRIXIE}/InRelease"), "InRelease")?;
        let packed = self.download(&format!("dists/{TRIXIE}/{INDEX}"), "Packages.xz")?;
        Process::output(self.command("xz").args(["--decompress", "Packages.xz"]))?;
        let index = Index::parse(&fs::read(self.work.join("Packages"))?)?;
        let keyring = match &self.archive.keyring {
            Some(keyring) => keyring.clone(),
            None => self.offered_keys(&index)?,
        };

        let mut gpgv = self.command("gpgv");
        gpgv.args(["--status-fd=1", "--output=Release", "--keyring"]);
        let status = Process::output(gpgv.arg(keyring).arg("InRelease"))
            .context("the mirror's index is not signed with these keys")?;
        let signers = status.lines().filter_map(|line| {
            let rest = line.strip_prefix("[GNUPG:] VALIDSIG ")?;
            rest.split(' ').next()
        });
        let is_trusted = |key| self.archive.keyring.is_some() || SIGNERS.contains(&key);
        ensure!(
            { signers }.any(is_trusted),
            "the mirror's index is not signed by Debian; if its keys have changed, give them with --keyring"
        );
        let release = fs::read_to_string(self.work.join("Release"))?;
        Listed::in_release(&release, TRIXIE, INDEX)?.check(&packed)?;
        Ok(index)
    }

    fn offered_keys(&self, index: &Index) -> Result<PathBuf> {
        let package = self.download(&index.get(KEYS_PACKAGE)?.file.path, "package")?;
        // Nothing vouches for this package yet, so it gets to name no file.
        let mut tar = self.tar(&package)?;
        tar.args(["--to-command=cat >keys.gpg", &format!("./{KEYS}")]);
        Process::output(&mut tar)?;
        Ok(self.work.join("keys.gpg"))
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.work).env("LC_ALL", "C");
        command
    }

    fn download(&self, path: &str, name: &str) -> Result<Vec<u8>> {
        let url = format!("{}/{path}", self.archive.mirror.trim_end_matches('/'));
        let mut curl = self.command("curl");
        curl.args(["--fail", "--silent", "--show-error", "--location"])
            .args(["--globoff", "--retry", "3", "--max-filesize", "64M"])
            .args(["--output", name, "--url", &url]);
        Process::output(&mut curl).with_context(|| {
            format!("cannot get {path}; check the network, or give another mirror with --mirror")
        })?;
        Ok(fs::read(self.work.join(name))?)
    }

    /// A command that extracts the files of a package.
    fn tar(&self, package: &[u8]) -> Result<Command> {
        let mut members = ArchiveFile::parse(package)?.members().flatten();
        let data = members.find(|member| member.name().starts_with(b"data.tar"));
        let data = data.context("a package has no files")?.data(package)?;
        fs::write(self.work.join("data"), data)?;
        let mut tar = self.command("tar");
        tar.args(["--extract", "--no-same-owner", "--file", "data"]);
        Ok(tar)
    }
}

/// apt starts its helpers by their paths, and the host's loader would give them the host's libraries.
fn write_starters(folder: &Path, source: &str, names: &[&str]) -> Result<()> {
    fs::create_dir(folder)?;
    for name in names {
        let libraries = format!(r#""$root/{LIBRARIES}""#);
        let script = format!(
            "#!/bin/sh\nroot=${{0%/*}}/../root\n\
             exec {libraries}/{LOADER} --library-path {libraries} \"$root/{source}/{name}\" \"$@\"\n"
        );
        let mut options = OpenOptions::new();
        let options = options.write(true).create_new(true).mode(0o755);
        options
            .open(folder.join(name))?
            .write_all(script.as_bytes())?;
    }
    Ok(())
}
