//! Listening sockets that are private to the user and clean up after themselves.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::socket::{
    AddressFamily, Backlog, SockFlag, SockType, UnixAddr, bind, getsockname, getsockopt, listen,
    socket, sockopt,
};
use nix::sys::stat::{Mode, fchmod};
use tempfile::TempDir;

/// For a socket between two parts of this program.
pub fn private_folder() -> Result<TempDir> {
    // A socket's whole path has to fit in 107 bytes.
    let parent = Some(std::env::temp_dir()).filter(|path| path.as_os_str().len() <= 64);
    let parent = parent.unwrap_or_else(|| "/tmp".into());
    tempfile::Builder::new()
        .prefix("manasim-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(&parent)
        .with_context(|| format!("cannot make a folder in {}", parent.display()))
}

pub struct Listener {
    socket: UnixListener,
    /// The file that this process made, if it made one, and its identity.
    file: Option<(PathBuf, (u64, u64))>,
}

impl Listener {
    /// Listens on `path`, in place of a socket that nobody listens on any more.
    pub fn bind(path: &Path) -> Result<Self> {
        remove_if_stale(path)
            .and_then(|()| {
                let socket = bind_private(path)?;
                let file = Some((path.to_owned(), identity(path)?));
                Ok(Self { socket, file })
            })
            .with_context(|| format!("cannot listen on {}", path.display()))
    }

    /// For a thread that does all the accepting.
    pub fn blocking_clone(&self) -> io::Result<UnixListener> {
        self.socket.set_nonblocking(false)?;
        self.socket.try_clone()
    }

    /// The next client that is waiting, with a socket that does not block.
    pub fn accept(&self) -> Option<UnixStream> {
        let accepted = self.socket.accept().and_then(|(stream, _)| {
            stream.set_nonblocking(true)?;
            Ok(stream)
        });
        accepted
            .inspect_err(|error| {
                if error.kind() != ErrorKind::WouldBlock {
                    log::warn!("cannot accept a client: {error}");
                }
            })
            .ok()
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl AsRawFd for Listener {
    fn as_raw_fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // Someone may have put another file there since.
        if let Some((path, made)) = &self.file
            && identity(path).is_ok_and(|now| now == *made)
        {
            let _ = fs::remove_file(path);
        }
    }
}

fn identity(path: &Path) -> io::Result<(u64, u64)> {
    fs::symlink_metadata(path).map(|metadata| (metadata.dev(), metadata.ino()))
}

pub fn address(path: &Path) -> Result<UnixAddr> {
    UnixAddr::new(path).context("a socket's path must be shorter than 108 bytes")
}

/// A stream socket that does not block.
pub fn unconnected() -> nix::Result<OwnedFd> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    socket(AddressFamily::Unix, SockType::Stream, flags, None)
}

fn bind_private(path: &Path) -> Result<UnixListener> {
    let (address, socket) = (address(path)?, unconnected()?);
    // The file inherits this mode, so it is never open to others.
    fchmod(&socket, Mode::S_IRUSR | Mode::S_IWUSR)?;
    bind(socket.as_raw_fd(), &address).map_err(io::Error::from)?;
    listen(&socket, Backlog::MAXCONN)?;
    Ok(socket.into())
}

fn remove_if_stale(path: &Path) -> Result<()> {
    let Ok(metadata) = fs::symlink_metadata(path) else {
        return Ok(());
    };
    ensure!(
        metadata.file_type().is_socket(),
        "it exists and is not a socket"
    );
    // A live stream socket turns down a datagram one as being of the wrong
    // type, so its owner never sees this probe as a client.
    match UnixDatagram::unbound()?.connect(path) {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Ok(fs::remove_file(path)?),
        Err(error) if error.raw_os_error() != Some(nix::libc::EPROTOTYPE) => Err(error.into()),
        _ => bail!("another process is listening there"),
    }
}

/// A socket that yields clients, or is one.
pub enum Source {
    Listening(Listener),
    Connected(UnixStream),
}

/// Call this before the process opens any file, or `fd` might be that file.
pub fn inherit(fd: RawFd) -> Result<Source> {
    let context = || format!("--fd {fd} is not a Unix stream socket");
    getsockname::<UnixAddr>(fd).with_context(context)?;
    // SAFETY: the descriptor is open, and the user has handed it to this process.
    let socket = unsafe { OwnedFd::from_raw_fd(fd) };
    ensure!(
        getsockopt(&socket, sockopt::SockType)? == SockType::Stream,
        context()
    );
    let listening = getsockopt(&socket, sockopt::AcceptConn)?;
    let stream = UnixStream::from(socket);
    stream.set_nonblocking(true)?;
    if listening {
        let socket = OwnedFd::from(stream).into();
        return Ok(Source::Listening(Listener { socket, file: None }));
    }
    stream
        .peer_addr()
        .with_context(|| format!("--fd {fd} is neither listening nor connected"))?;
    Ok(Source::Connected(stream))
}
