//! The machines that a guest can be.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Arch {
    #[default]
    X86_64,
    Arm64,
}

impl Arch {
    /// That of the programs which are fetched to run on the host.
    pub const HOST: Self = Self::X86_64;

    /// As `uname -m` and QEMU have it.
    pub fn machine(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    pub(crate) fn debian_name(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    /// What tells its cache entries from those of the default.
    pub(crate) fn suffix(self) -> &'static str {
        match self {
            Self::X86_64 => "",
            Self::Arm64 => "-arm64",
        }
    }
}

/// An architecture with a size of pages, for which Debian has a kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flavour {
    #[default]
    X86_64,
    Arm64,
    Arm64With16k,
}

impl Flavour {
    pub fn arch(self) -> Arch {
        match self {
            Self::X86_64 => Arch::X86_64,
            Self::Arm64 | Self::Arm64With16k => Arch::Arm64,
        }
    }

    /// How the releases of its kernels end.
    pub(crate) fn debian_name(self) -> &'static str {
        match self {
            Self::Arm64With16k => "arm64-16k",
            _ => self.arch().debian_name(),
        }
    }

    /// `arm64` leaves the size of pages to a kernel of the user's.
    pub(crate) fn admits(self, found: Self) -> bool {
        self == found || (self == Self::Arm64 && found.arch() == Arch::Arm64)
    }
}

impl fmt::Display for Flavour {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::X86_64 => "x86-64",
            _ => self.debian_name(),
        })
    }
}

impl FromStr for Flavour {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_named = |one: &Self| {
            [&one.to_string(), one.debian_name(), one.arch().machine()].contains(&text)
        };
        let found = [Self::X86_64, Self::Arm64, Self::Arm64With16k]
            .into_iter()
            .find(is_named);
        found.with_context(|| format!("{text:?} is not x86-64, arm64 or arm64-16k"))
    }
}
