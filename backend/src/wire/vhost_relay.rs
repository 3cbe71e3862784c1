//! Passes a vhost-user front end's messages to the `vhost` crate, behind one of our own.
//!
//! cloud-hypervisor needs `PROTOCOL_FEATURES`. Once that is offered, QEMU enables the rings before
//! it has set any features, for which the crate would drop it. So the feature is set in its stead.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::net::UnixStream;

use vhost::vhost_user::message::{FrontendReq, MAX_ATTACHED_FD_ENTRIES, MAX_MSG_SIZE};
use vmm_sys_util::sock_ctrl_msg::ScmSocket;
use zerocopy::IntoBytes;

const VERSION: u32 = 1;

/// Returns when either side has hung up, and hangs up on the other.
pub fn relay(peer: &UnixStream, mut daemon: &UnixStream, features: u64) -> io::Result<()> {
    let header = [
        FrontendReq::SET_FEATURES.into(),
        VERSION,
        size_of_val(&features) as u32,
    ];
    daemon.write_all(&[header.as_bytes(), features.as_bytes()].concat())?;
    std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, move || {
            let _ = io::copy(&mut { daemon }, &mut { peer });
            let _ = peer.shutdown(Shutdown::Both);
            let _ = daemon.shutdown(Shutdown::Both);
        })?;
        while pass_message(peer, daemon).is_ok() {}
        // The replies that are due still reach the peer.
        let _ = daemon.shutdown(Shutdown::Write);
        Ok(())
    })
}

/// One at a time, so that descriptors stay with their message.
fn pass_message(mut peer: &UnixStream, daemon: &UnixStream) -> io::Result<()> {
    let mut header = [0u32; 3];
    let (count, files) = receive(peer, header.as_mut_bytes())?;
    peer.read_exact(&mut header.as_mut_bytes()[count..])?;
    // The crate refuses a longer one by its header.
    let size = Some(header[2] as usize).filter(|&size| size <= MAX_MSG_SIZE);
    let mut body = vec![0; size.unwrap_or_default()];
    peer.read_exact(&mut body)?;
    let fds = Vec::from_iter(files.iter().map(File::as_raw_fd));
    daemon.send_with_fds(&[header.as_bytes(), &body], &fds)?;
    Ok(())
}

fn receive(peer: &UnixStream, bytes: &mut [u8]) -> io::Result<(usize, Vec<File>)> {
    let mut fds = [-1; MAX_ATTACHED_FD_ENTRIES];
    let mut parts = [nix::libc::iovec {
        iov_base: bytes.as_mut_ptr().cast(),
        iov_len: bytes.len(),
    }];
    // SAFETY: the one part is `bytes`, which may hold anything.
    let (count, received) = unsafe { peer.recv_with_fds(&mut parts, &mut fds) }?;
    // SAFETY: the call has just made these descriptors, and nothing else has them.
    let own = |&fd| unsafe { File::from_raw_fd(fd) };
    Ok((count, fds[..received].iter().map(own).collect()))
}
