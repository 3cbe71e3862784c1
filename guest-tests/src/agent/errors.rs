//! What the kernel has said to a call that failed.

use nix::errno::Errno;

pub fn errno_of(error: &anyhow::Error) -> Option<Errno> {
    let of_std = || error.downcast_ref::<std::io::Error>()?.raw_os_error();
    (error.downcast_ref().copied()).or_else(|| of_std().map(Errno::from_raw))
}
