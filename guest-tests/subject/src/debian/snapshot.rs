//! Where the dated snapshots of Debian's archive are, which keep what the mirrors drop.

use std::fmt;
use std::str::FromStr;
use std::time::SystemTime;

use anyhow::{Result, ensure};

/// apt's mark for the date in a server's URL.
const DATE_MARK: &str = "@SNAPSHOTID@";
/// The archive then had every kernel that the scenarios, the tests and the manual name.
const KNOWN_DATE: &str = "20270101T060000Z";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum SnapshotServer {
    /// The one that apt knows, if it belongs with the mirror.
    #[default]
    Auto,
    No,
    /// The one that apt knows, whatever the mirror.
    Apt,
    Url(String),
}

impl FromStr for SnapshotServer {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text {
            "auto" => Self::Auto,
            "no" => Self::No,
            "apt" => Self::Apt,
            _ => {
                ensure!(is_url(text), "expected auto, no, apt or a URL");
                Self::Url(text.to_owned())
            }
        })
    }
}

pub(super) fn is_url(text: &str) -> bool {
    text.contains(':') && !text.contains(char::is_whitespace)
}

/// As in 20270101T060000Z.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SnapshotDate(String);

impl SnapshotDate {
    pub(super) fn known() -> Self {
        Self(KNOWN_DATE.into())
    }

    pub(super) fn of(time: SystemTime) -> Self {
        let time = time.max(SystemTime::UNIX_EPOCH);
        Self(
            humantime::format_rfc3339_seconds(time)
                .to_string()
                .replace(['-', ':'], ""),
        )
    }

    pub(super) fn at(&self, server: &str) -> String {
        server.replace(DATE_MARK, &self.0)
    }
}

impl FromStr for SnapshotDate {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let shape = text.replace(|c: char| c.is_ascii_digit(), "0");
        ensure!(
            shape == "00000000T000000Z",
            "expected a date such as {KNOWN_DATE}"
        );
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for SnapshotDate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

/// The server that apt would take for `mirror`, given what `apt-config dump` prints and the signed
/// release file of the mirror.
pub(super) fn apts_server(config: &str, release: &str, mirror: &str) -> Option<String> {
    let field = |name: &str| {
        let mut lines = release.lines();
        lines.find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
    };
    let setting = |kind: &str, name: Option<&str>| {
        let key = format!("Acquire::Snapshots::URI::{kind}::{}", name?);
        config.lines().find_map(|line| {
            let (found, value) = line.strip_suffix("\";")?.split_once(" \"")?;
            (found.eq_ignore_ascii_case(&key) && !value.is_empty()).then_some(value)
        })
    };
    let (label, origin) = (field("Label"), field("Origin"));
    let (host, path) = host_and_path(mirror).unzip();
    let server = setting("Override::Label", label)
        .or(setting("Override::Origin", origin))
        .or(field("Snapshots"))
        .or(setting("Label", label))
        .or(setting("Origin", origin))
        .or(setting("Host", host))?;
    is_url(server).then(|| server.replace("@PATH@", path.unwrap_or_default()))
}

/// Whoever has chosen a folder or a mirror of their own may not want anything fetched from
/// elsewhere. So a server is used unasked only by the mirrors in its own domain.
pub(super) fn belongs_with(server: &str, mirror: &str) -> bool {
    let (Some((server, _)), Some((mirror, _))) = (host_and_path(server), host_and_path(mirror))
    else {
        return false;
    };
    let domain = server.split_once('.').map(|(_, domain)| domain);
    let is_name = |domain: &&str| domain.contains('.') && domain.ends_with(char::is_alphabetic);
    mirror == server
        || domain
            .filter(is_name)
            .is_some_and(|domain| mirror.ends_with(&format!(".{domain}")))
}

/// A folder has no host.
fn host_and_path(url: &str) -> Option<(&str, &str)> {
    let (_, rest) = url.split_once("://")?;
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let host = authority.rsplit('@').next()?;
    let has_port = |(_, port): &(&str, &str)| port.parse::<u16>().is_ok();
    let host = host
        .rsplit_once(':')
        .filter(has_port)
        .map_or(host, |(host, _)| host);
    (!host.is_empty()).then_some((host, path.trim_matches('/')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_server_is_found_in_apts_order() {
        let mirror = "http://deb.vendor.example/debian/";
        let mut config = String::from("Acquire::Snapshots::URI::Origin \"\";\n");
        let mut release = String::from("Origin: Debian\nLabel: Main\n");
        assert_eq!(apts_server(&config, &release, mirror), None);
        for (key, value, found) in [
            (
                "Host::deb.vendor.example",
                "x:/@PATH@/a",
                Some("x:/debian/a"),
            ),
            ("Origin::Ubuntu", "x:other", Some("x:/debian/a")),
            ("Origin::Debian", "x:b", Some("x:b")),
            ("Label::Main", "x:c", Some("x:c")),
            ("Snapshots", "x:d", Some("x:d")),
            ("Override::Origin::Debian", "x:e", Some("x:e")),
            ("Override::Label::Main", "no", None),
        ] {
            match key {
                "Snapshots" => release += &format!("{key}: {value}\n"),
                _ => config += &format!("Acquire::Snapshots::URI::{key} \"{value}\";\n"),
            }
            assert_eq!(apts_server(&config, &release, mirror).as_deref(), found);
        }
    }

    #[test]
    fn only_the_servers_own_mirrors_use_it_unasked() {
        let server = "https://snapshot.vendor.example/@SNAPSHOTID@/";
        for (mirror, belongs) in [
            ("http://deb.vendor.example/debian", true),
            ("http://me:secret@ftp.de.vendor.example:8080/debian", true),
            ("http://mirror.my-vendor.example/debian", false),
            ("http://proxy:3142/deb.vendor.example/debian", false),
            ("file:/srv/debian", false),
            ("file:///srv/debian", false),
        ] {
            assert_eq!(belongs_with(server, mirror), belongs, "{mirror}");
        }
        assert!(belongs_with("http://192.0.2.1:81/a", "http://192.0.2.1/b"));
        assert!(!belongs_with("http://192.0.2.1/a", "http://10.0.2.1/b"));
    }

    #[test]
    fn a_date_has_the_form_that_the_server_takes() {
        let date = SnapshotDate::of(humantime::parse_rfc3339("2027-01-01T06:00:00Z").unwrap());
        assert_eq!(date.at("x:/@SNAPSHOTID@/"), "x:/20270101T060000Z/");
        assert!("2027-01-01".parse::<SnapshotDate>().is_err());
    }
}
