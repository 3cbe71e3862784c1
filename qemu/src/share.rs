//! Folders of the host in a guest, through a virtiofsd that can reach nothing else.

use std::fmt;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Result;
use manasim_subject::{Process, ScratchFolder, Tool};

const TRYOUT_DEADLINE: Duration = Duration::from_secs(60);
pub(crate) const UNCONFINED: &str = "this host allows virtiofsd neither chroot nor a user namespace, \
    so a hostile guest could reach your other files; run only scenarios and kernels that you trust";

/// A folder of the host that the guest can mount as virtio-fs.
#[derive(Clone)]
pub struct Share {
    pub tag: &'static str,
    pub path: PathBuf,
    pub access: Access,
}

#[derive(Clone, Copy)]
pub enum Access {
    /// Nothing changes it while the guest runs.
    Frozen,
    ReadOnly,
    Writable,
}

/// virtiofsd trusts the guest's kernel with the names that it looks up, so only this keeps it in a share.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sandbox {
    Chroot,
    Namespace,
    None,
}

impl fmt::Display for Sandbox {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Chroot => "chroot",
            Self::Namespace => "namespace",
            Self::None => "none",
        })
    }
}

#[derive(Clone)]
pub struct FileServer {
    pub virtiofsd: Tool,
    pub(crate) sandbox: Sandbox,
}

impl FileServer {
    /// With the first sandbox that works on this host.
    pub(crate) fn confined(virtiofsd: Tool) -> Result<Self> {
        let mut server = Self {
            virtiofsd,
            sandbox: Sandbox::None,
        };
        for sandbox in [Sandbox::Chroot, Sandbox::Namespace] {
            let tryout = Self {
                sandbox,
                ..server.clone()
            };
            if tryout.starts()? {
                server = tryout;
                break;
            }
        }
        Ok(server)
    }

    /// It enters its sandbox, and then ends well because its client has gone.
    fn starts(&self) -> Result<bool> {
        let folder = ScratchFolder::new()?;
        let socket = folder.path().join("tryout");
        let share = Share {
            tag: "tryout",
            path: folder.path().to_owned(),
            access: Access::Frozen,
        };
        let (mut command, listener) = self.command(&share, &socket)?;
        drop(UnixStream::connect(socket)?);
        let mut tryout = Process::spawn(
            command.stdout(Stdio::null()).stderr(Stdio::null()),
            &[listener.as_fd()],
        )?;
        Ok(tryout.wait(TRYOUT_DEADLINE)?.success())
    }

    /// The command must inherit the listener.
    pub(crate) fn command(&self, share: &Share, socket: &Path) -> Result<(Command, UnixListener)> {
        // Listening here means that QEMU need not wait for the server to start.
        let listener = UnixListener::bind(socket)?;
        let mut command = self.virtiofsd.command();
        command.arg(format!("--fd={}", listener.as_raw_fd()));
        command.arg("--shared-dir").arg(&share.path);
        command.arg(format!("--sandbox={}", self.sandbox));
        command.args(["--inode-file-handles=never", "--log-level=error"]);
        command.args(match share.access {
            Access::Writable => &["--cache=auto"][..],
            Access::ReadOnly => &["--cache=auto", "--readonly"],
            Access::Frozen => &["--cache=always", "--readonly"],
        });
        Ok((command, listener))
    }
}
