//! Where Debian's archive is, and how to reach and trust it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::host::{Settings, find_program};
use crate::owned::Process;

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const OWN_PARTS: &str = "\
To run without fetching, supply your own parts:
  --qemu PATH        qemu-system-x86_64, 10.1 or later
  --virtiofsd PATH   virtiofsd, 1.13 or later
  --kernel PATH      a bzImage, with its modules installed beside it or in /lib/modules
  --userspace DIR    a root file system with bash, kmod, iproute2, ping and rdma-core
or copy a cache folder that was filled on another host, and name it with --cache.";

pub struct Archive {
    pub mirror: String,
    pub keyring: PathBuf,
    /// Lines of apt configuration about the network.
    pub acquire: String,
}

impl Archive {
    pub fn locate(settings: &Settings) -> Result<Self> {
        let programs = ["apt-get", "apt-cache", "apt-config", "dpkg-deb"];
        let missing: Vec<_> = programs
            .into_iter()
            .filter(|name| find_program(name, &[]).is_none())
            .collect();
        ensure!(
            missing.is_empty(),
            "this host lacks {}, which the packages apt and dpkg provide.\n{OWN_PARTS}",
            missing.join(", ")
        );
        let keyring =
            std::path::absolute(settings.keyring.clone().unwrap_or_else(|| KEYRING.into()))?;
        ensure!(
            keyring.is_file(),
            "Debian's signing keys are not at {}. Install debian-archive-keyring, or give --keyring.",
            keyring.display()
        );
        let mirror = settings
            .mirror
            .clone()
            .or_else(hosts_mirror)
            .or_else(debootstraps_mirror);
        let mirror = mirror.context(
            "this host's apt knows no Debian mirror. Give one with --mirror or MANATEST_MIRROR, \
             or install debootstrap to use its default.",
        )?;
        let is_uri = mirror.contains(':') && !mirror.contains(char::is_whitespace);
        ensure!(is_uri, "the mirror {mirror:?} is not a URL");

        let mut acquire =
            network_settings(&Process::output(Command::new("apt-config").arg("dump"))?);
        if settings.allow_expired_index {
            acquire += "Acquire::Check-Valid-Until \"false\";\n";
        }
        Ok(Self {
            mirror,
            keyring,
            acquire,
        })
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
