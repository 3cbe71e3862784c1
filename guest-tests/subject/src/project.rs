//! The projects that have a driver for MANA.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Project {
    #[default]
    Linux,
    Dpdk,
    RdmaCore,
}

impl Project {
    pub const ALL: [Self; 3] = [Self::Linux, Self::Dpdk, Self::RdmaCore];

    /// As options and files spell it.
    pub fn id(self) -> &'static str {
        ["linux", "dpdk", "rdma-core"][self as usize]
    }

    /// The one whose checkout has its top at `folder`.
    pub(crate) fn of_checkout(folder: &Path) -> Option<Self> {
        let signs = [
            ["Kbuild", "Kconfig"],
            ["meson.build", "lib/eal/meson.build"],
            ["CMakeLists.txt", "libibverbs/verbs.h"],
        ];
        let has_signs = |project: &Self| {
            (signs[*project as usize].iter()).all(|sign| folder.join(sign).is_file())
        };
        Self::ALL.into_iter().find(has_signs)
    }
}

impl fmt::Display for Project {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(["Linux", "DPDK", "rdma-core"][*self as usize])
    }
}

impl FromStr for Project {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = (Self::ALL.into_iter()).find(|one| one.id().eq_ignore_ascii_case(text));
        found.with_context(|| format!("{text:?} is none of linux, dpdk and rdma-core"))
    }
}
