//! Signed Debian packages, fetched and unpacked without root.

mod apt;
mod archive;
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
