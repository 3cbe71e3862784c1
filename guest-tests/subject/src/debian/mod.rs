//! Signed Debian packages, fetched and unpacked without root.

mod apt;
mod archive;
mod bootstrap;
mod index;
mod kernel;
mod search;
mod snapshot;
mod unpack;

use std::time::SystemTime;

pub use self::apt::Apt;
pub use self::archive::Archive;
pub use self::kernel::{cached_kernel, fetch_kernel, unpack_kernel};
pub use self::search::Search;
pub use self::snapshot::{SnapshotDate, SnapshotServer};
pub use self::unpack::{Unpacked, unpack};

pub const TRIXIE: &str = "trixie";
pub const TRIXIE_BACKPORTS: &str = "trixie-backports";
pub const FORKY: &str = "forky";
const BOOKWORM_BACKPORTS: &str = "bookworm-backports";
const BOOKWORM: &str = "bookworm";

/// Where one of Debian's kernels has come from.
#[derive(Clone, Debug)]
pub struct KernelPackage {
    pub version: String,
    /// Its release of Debian, and that one's backports.
    pub suites: [&'static str; 2],
    /// A time at which the archive is likely to have had its headers and its source.
    pub fetched: SystemTime,
}

impl KernelPackage {
    /// `packages` is as [`Unpacked::packages`] gives it.
    pub fn of(release: &str, packages: &str, fetched: SystemTime) -> Option<Self> {
        let suites = if release.contains("+deb13") {
            [TRIXIE, TRIXIE_BACKPORTS]
        } else {
            [BOOKWORM, BOOKWORM_BACKPORTS]
        };
        Some(Self {
            version: packages.split_whitespace().nth(1)?.to_owned(),
            suites,
            fetched,
        })
    }
}
