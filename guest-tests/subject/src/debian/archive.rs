//! Where Debian's archive is, and how to reach and trust it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::snapshot::is_url;
use crate::depot::{Sources, find_program};
use crate::owned::Process;

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const ACCEPT_EXPIRED: &str = "Acquire::Check-Valid-Until \"false\";\n";
const OWN_PARTS: &str = "\
To run without fetching, supply your own parts:
  --qemu PATH        qemu-system-x86_64, 10.1 or later
  --virtiofsd PATH   virtiofsd, 1.13 or later
  --kernel PATH      a bzImage, with its modules installed beside it or in /lib/modules
  --userspace DIR    a root file system with bash, kmod, iproute2, ping and rdma-core
or copy a cache folder that was filled on another host, and name it with --cache.";

/// What it takes to fetch Debian's own apt.
const BOOTSTRAP_TOOLS: [&str; 4] = ["curl", "gpgv", "tar", "xz"];

#[derive(Clone)]
pub struct Archive {
    pub mirror: String,
    /// The user's or the host's.
    pub keyring: Option<PathBuf>,
    /// The host has apt, dpkg and keys for them.
    pub has_apt: bool,
    /// Lines of apt configuration about the network.
    pub acquire: String,
    /// All of the host's, to look things up in.
    pub apt_config: String,
}

fn missing(programs: [&str; 4]) -> Vec<&str> {
    let is_missing = |name: &&str| find_program(name, &[]).is_none();
    programs.into_iter().filter(is_missing).collect()
}

impl Archive {
    pub fn locate(sources: &Sources) -> Result<Self> {
        let keyring = std::path::absolute(sources.keyring.as_deref().unwrap_or(KEYRING.as_ref()))?;
        ensure!(
            keyring.is_file() || sources.keyring.is_none(),
            "there are no keys at {}",
            keyring.display()
        );
        let keyring = keyring.is_file().then_some(keyring);
        let has_programs = missing(["apt-get", "apt-cache", "apt-config", "dpkg-deb"]).is_empty();
        let has_apt = has_programs && keyring.is_some();
        let missing = missing(BOOTSTRAP_TOOLS);
        ensure!(
            has_apt || missing.is_empty(),
            "this host lacks apt-get, dpkg or Debian's keys, and fetching those needs {}.\n{OWN_PARTS}",
            missing.join(", ")
        );
        let mirror = sources
            .mirror
            .clone()
            .or_else(hosts_mirror)
            .or_else(debootstraps_mirror);
        let mirror = mirror.context(
            "this host names no Debian mirror. Give one with --mirror or MANATEST_MIRROR, \
             or install debootstrap to use its default.",
        )?;
        ensure!(is_url(&mirror), "the mirror {mirror:?} is not a URL");

        let dump = has_programs.then(|| Process::output(Command::new("apt-config").arg("dump")));
        let apt_config = dump.transpose()?.unwrap_or_default();
        let mut acquire = network_settings(&apt_config);
        if sources.allow_expired_index {
            acquire += ACCEPT_EXPIRED;
        }
        Ok(Self {
            mirror,
            keyring,
            has_apt,
            acquire,
            apt_config,
        })
    }

    /// The archive as it once was, under the same keys. Its indexes have expired long since.
    pub fn snapshot(&self, url: &str) -> Self {
        Self {
            mirror: url.to_owned(),
            acquire: self.acquire.clone() + ACCEPT_EXPIRED,
            ..self.clone()
        }
    }
}

/// Only these are taken over: the rest of the host's configuration has hooks
/// that would change the host, and may have switches that skip signatures.
fn network_settings(dump: &str) -> String {
    let wanted = [
        "http",
        "ftp",
        "retries",
        "forceipv",
        "check-valid-until",
        "check-date",
    ];
    let lines = dump.lines().filter(|line| {
        let line = line.to_ascii_lowercase();
        line.strip_prefix("acquire::")
            .is_some_and(|key| wanted.iter().any(|start| key.starts_with(start)))
    });
    lines.flat_map(|line| [line, "\n"]).collect()
}

fn hosts_mirror() -> Option<String> {
    let mut command = Command::new("apt-get");
    command.args([
        "indextargets",
        "--no-release-info",
        "--format",
        "$(RELEASE) $(COMPONENT) $(REPO_URI)",
    ]);
    choose_mirror(&Process::output(&mut command).ok()?)
}

/// Other vendors use Debian's code names too, but have no `-updates` suites.
fn choose_mirror(targets: &str) -> Option<String> {
    let suites = [
        "bullseye", "bookworm", "trixie", "forky", "duke", "sid", "stable", "testing", "unstable",
    ];
    let candidates = targets.lines().filter_map(|line| {
        let (suite, uri) = line.split_once(" main ")?;
        let base = suite.strip_suffix("-updates");
        let looks_right = base.is_some() || uri.ends_with("/debian/");
        (looks_right && suites.contains(&base.unwrap_or(suite))).then_some((base.is_none(), uri))
    });
    let (_, uri) = candidates.min_by_key(|(is_doubtful, _)| *is_doubtful)?;
    Some(uri.to_owned())
}

fn debootstraps_mirror() -> Option<String> {
    let script = fs::read_to_string(find_program("debootstrap", &["/usr/sbin"])?).ok()?;
    let value = script
        .lines()
        .find_map(|line| line.trim().strip_prefix("DEF_MIRROR="))?;
    Some(value.trim_matches('"').to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn debians_own_mirror_is_told_from_other_repositories() {
        let others = "noble-updates main http://ubuntu.example/ubuntu/\n\
                      trixie stable http://docker.example/debian/\n\
                      trixie-security main http://mirror.example/debian-security/\n";
        assert_eq!(choose_mirror(others), None);
        let all = format!(
            "{others}trixie main http://vendor.example/debian/\n\
             trixie-updates main http://mirror.example/deb/\n"
        );
        assert_eq!(choose_mirror(&all).unwrap(), "http://mirror.example/deb/");
    }

    #[test]
    fn hooks_and_insecure_switches_are_left_behind() {
        let proxy = "Acquire::http::Proxy \"http://proxy.example\";\n";
        let dump = format!(
            "APT::Update::Post-Invoke:: \"rm -f x\";\n{proxy}Acquire::AllowInsecureRepositories \"1\";\n"
        );
        assert_eq!(network_settings(&dump), proxy);
    }
}
