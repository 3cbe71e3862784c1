//! What a scenario asks of its guests.
//!
//! A file from a stranger must be safe to run, so nothing here can name a path
//! of the host or pass an option to one of its programs.

use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use manasim_qemu::{Suite, Version};
use serde::{Deserialize, Serialize};

use super::as_text;

#[derive(Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Needs {
    #[serde(with = "as_text")]
    pub kernel: Version,
    #[serde(with = "as_text")]
    pub userspace: Suite,
    pub packages: Vec<PackageName>,
    pub kernel_source: Option<SourceNeed>,
    pub kernel_args: Vec<KernelArg>,
    pub kernel_options: Vec<String>,
    pub boot_files: bool,
    pub nics: NicCount,
    pub iommu: bool,
    pub root_ports: bool,
    pub modprobe: bool,
    pub modules: Vec<String>,
    pub programs: Vec<String>,
}

impl Default for Needs {
    fn default() -> Self {
        Self {
            kernel: Version::default(),
            userspace: Suite::default(),
            packages: Vec::new(),
            kernel_source: None,
            kernel_args: Vec::new(),
            kernel_options: Vec::new(),
            boot_files: false,
            nics: NicCount(1),
            iommu: false,
            root_ports: true,
            modprobe: true,
            modules: Vec::new(),
            programs: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(try_from = "i64")]
pub struct NicCount(pub u8);

impl FromStr for NicCount {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let count = text.parse().ok().filter(|count| (1..=8).contains(count));
        count
            .map(Self)
            .with_context(|| format!("a guest has 1 to 8 NICs, not {text}"))
    }
}

impl TryFrom<i64> for NicCount {
    type Error = anyhow::Error;

    fn try_from(count: i64) -> Result<Self> {
        count.to_string().parse()
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct PackageName(pub String);

impl TryFrom<String> for PackageName {
    type Error = anyhow::Error;

    fn try_from(name: String) -> Result<Self> {
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let valid = name.starts_with(plain) && name.chars().all(|c| plain(c) || "+-.".contains(c));
        // apt would take "x.deb" as a file of the host.
        ensure!(
            valid && !name.ends_with(".deb"),
            "{name:?} is not the name of a Debian package"
        );
        Ok(Self(name))
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct KernelArg(pub String);

impl TryFrom<String> for KernelArg {
    type Error = anyhow::Error;

    fn try_from(arg: String) -> Result<Self> {
        let plain = |c: char| c.is_ascii_alphanumeric() || "=_-.,:+/".contains(c);
        let valid = arg.starts_with(|c: char| c.is_ascii_alphabetic())
            && arg.len() <= 100
            && arg.chars().all(plain);
        ensure!(
            valid,
            "{arg:?} is not a kernel parameter such as \"slub_debug=FZP\""
        );
        Ok(Self(arg))
    }
}

/// Folders of Debian's `linux-source-SERIES`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SourceNeed {
    #[serde(with = "as_text")]
    pub series: Version,
    pub folders: Vec<String>,
}

/// A second guest, with the same kernel and programs as the first.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Peer {
    pub kind: PeerKind,
    /// The port that it is cabled to. Without one, it is on the switch.
    pub port: Option<usize>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PeerKind {
    /// virtio-net, over a vhost-user wire.
    VhostUser,
    /// virtio-net, over QEMU's stream socket.
    Stream,
    /// Another MANA, over a stream socket.
    Mana,
}
