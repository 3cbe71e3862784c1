//! Telling whoever has started the server that its sockets listen.

use std::fs::File;
use std::io::Write;
use std::os::fd::{FromRawFd, RawFd};

use anyhow::{Result, ensure};
use nix::libc::{F_GETFL, O_ACCMODE, O_RDONLY, STDERR_FILENO, fcntl};

/// Dropping it closes nothing. After a failed start the descriptor closes with
/// the process, so its reader finds the cause on standard error already.
pub struct ReadyFd(RawFd);

impl ReadyFd {
    /// Call this before the process opens any file, or `fd` might be that file.
    pub fn inherit(fd: RawFd) -> Result<Self> {
        ensure!(
            fd != STDERR_FILENO,
            "--ready-fd {fd} is standard error, which the log needs"
        );
        // SAFETY: this takes any number, and changes nothing.
        let flags = unsafe { fcntl(fd, F_GETFL) };
        ensure!(flags >= 0, "--ready-fd {fd} is not open");
        ensure!(
            flags & O_ACCMODE != O_RDONLY,
            "--ready-fd {fd} is not open for writing"
        );
        Ok(Self(fd))
    }

    /// Writes a newline, and closes the descriptor.
    pub fn announce(self) {
        // SAFETY: the descriptor is open, and the user has handed it to this process.
        let mut file = unsafe { File::from_raw_fd(self.0) };
        // The device is of use although nobody waits for it any more.
        if let Err(error) = file.write_all(b"\n") {
            log::warn!("cannot write to --ready-fd {}: {error}", self.0);
        }
    }
}
