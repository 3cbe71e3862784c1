//! The `vfio_user` crate's server, on a thread and a socket of its own.

use std::io::Read;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use vmm_sys_util::sock_ctrl_msg::ScmSocket;
use zerocopy::{FromZeros, IntoBytes};

use super::function::Function;
use super::message::{HEADER_SIZE, Header};
use crate::socket::private_folder;

const DEADLINE: Duration = Duration::from_secs(60);

/// Dropping it ends the thread.
pub struct Decoder {
    stream: UnixStream,
}

impl Decoder {
    pub fn start(mut function: Function) -> Result<Self> {
        // The crate takes only a listener. Nobody else can enter this folder,
        // and it is gone again before the thread starts.
        let folder = private_folder()?;
        let path = folder.path().join("decoder");
        let listener = UnixListener::bind(&path).context("cannot make the decoder's socket")?;
        let stream = UnixStream::connect(&path)?;
        stream.set_read_timeout(Some(DEADLINE))?;
        drop(folder);

        let (irqs, regions) = (Function::irqs(), Function::regions());
        let server = vfio_user::Server::from_owned_fd(listener.into(), true, irqs, regions);
        std::thread::Builder::new()
            .name("vfio-user".into())
            .spawn(move || {
                if let Err(error) = server.run(&mut function) {
                    log::error!("the vfio-user decoder has failed: {error}");
                }
            })?;
        Ok(Self { stream })
    }

    /// Has a checked request carried out, and returns the whole reply.
    pub fn exchange(
        &mut self,
        header: &Header,
        payload: &[u8],
        fds: &[OwnedFd],
    ) -> Result<Result<Vec<u8>, Errno>> {
        let request = header.with_payload(payload);
        let fds: Vec<_> = fds.iter().map(AsRawFd::as_raw_fd).collect();
        let sent = self.stream.send_with_fds(&[&request[..]], &fds)?;
        ensure!(
            sent == request.len(),
            "the decoder took only part of a message"
        );

        let mut header = Header::new_zeroed();
        self.stream
            .read_exact(header.as_mut_bytes())
            .context("the decoder did not answer")?;
        let mut reply = header.as_bytes().to_vec();
        reply.resize(HEADER_SIZE.max(header.size as usize), 0);
        self.stream.read_exact(&mut reply[HEADER_SIZE..])?;
        // The crate sends most errors as errno 0, which QEMU takes for success.
        Ok(if header.is_error() {
            Err(Errno::EINVAL)
        } else {
            Ok(reply)
        })
    }
}
