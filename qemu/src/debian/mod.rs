//! Signed Debian packages, fetched and unpacked without root.

mod apt;
mod archive;
mod bootstrap;
mod index;
mod kernel;
mod unpack;

pub use self::apt::Apt;
pub use self::archive::Archive;
pub use self::kernel::{cached_kernel, fetch_kernel, unpack_kernel};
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
}

impl KernelPackage {
    /// `packages` is as [`Unpacked::packages`] gives it.
    pub fn of(release: &str, packages: &str) -> Option<Self> {
        let suites = if release.contains("+deb13") {
            [TRIXIE, TRIXIE_BACKPORTS]
        } else {
            [BOOKWORM, BOOKWORM_BACKPORTS]
        };
        Some(Self {
            version: packages.split_whitespace().nth(1)?.to_owned(),
            suites,
        })
    }
}
