//! Running a VM.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::Result;

use crate::accel::Accel;
use crate::attach;
use crate::kernel::Kernel;
use crate::owned::Process;
use crate::shell::shell_words;
use crate::tools::Tool;

const MEMORY: &str = "2G";
const CPUS: &str = "2";

/// What every boot needs.
#[derive(Clone, Debug)]
pub struct Machine {
    pub qemu: Tool,
    pub kernel: Kernel,
    pub accel: Accel,
}

impl Machine {
    /// A QEMU with no network and no disk, whose console is standard output.
    pub(crate) fn command(
        &self,
        initramfs: &Path,
        kernel_args: &[&str],
        may_reboot: bool,
    ) -> Command {
        let mut command = self.qemu.command();
        command.args(["-nodefaults", "-no-user-config", "-display", "none"]);
        command.args([
            "-machine",
            "q35,sata=off,smbus=off,i8042=off",
            "-cpu",
            "max",
            "-smp",
            CPUS,
        ]);
        command.args(["-accel", &self.accel.to_string(), "-m", MEMORY]);
        command.args(MEMORY.parse().iter().flat_map(attach::shared_memory));
        command.args([
            "-chardev",
            "stdio,id=console,signal=off",
            "-serial",
            "chardev:console",
        ]);
        command.args((!may_reboot).then_some("-no-reboot"));
        // The timer check fails at random on a busy host, and panics the guest.
        let own_args = ["console=ttyS0", "panic=-1", "no_timer_check"];
        command.arg("-kernel").arg(&self.kernel.image);
        command.arg("-initrd").arg(initramfs);
        command.args(["-append", &[&own_args, kernel_args].concat().join(" ")]);
        command
    }
}

/// A folder of the host that the guest can mount as virtio-fs.
pub struct Share {
    pub tag: &'static str,
    pub path: PathBuf,
    pub writable: bool,
}

/// The host's end of a virtio serial port.
pub enum PortEnd {
    Stream(UnixStream),
    Socket(PathBuf),
}

pub struct VmSetup<'a> {
    pub machine: &'a Machine,
    pub virtiofsd: &'a Tool,
    pub initramfs: &'a Path,
    pub kernel_args: &'a [&'a str],
    pub may_reboot: bool,
    /// The sockets of vfio-user devices. The first is at 0000:01:00.0.
    pub devices: &'a [PathBuf],
    pub shares: &'a [Share],
    pub ports: Vec<(&'static str, PortEnd)>,
    /// A private folder for sockets.
    pub scratch: &'a Path,
    /// The folder for `qemu.log` and `qemu-command.txt`.
    pub out: &'a Path,
}

/// Dropping it ends QEMU and its helpers.
pub struct Vm {
    qemu: Process,
    _file_servers: Vec<Process>,
}

impl Vm {
    /// Returns the VM and its console.
    pub fn start(setup: VmSetup) -> Result<(Self, ChildStdout)> {
        let log = File::create(setup.out.join("qemu.log"))?;
        let mut command =
            setup
                .machine
                .command(setup.initramfs, setup.kernel_args, setup.may_reboot);
        for (index, socket) in (0..).zip(setup.devices) {
            command.args(attach::device(index, socket)?);
        }

        let mut file_servers = Vec::new();
        for share @ Share { tag, .. } in setup.shares {
            let socket = setup.scratch.join(format!("{tag}.fs"));
            file_servers.push(serve_files(setup.virtiofsd, share, &socket, &log)?);
            command.arg("-chardev").arg(socket_chardev(tag, &socket));
            command.args([
                "-device",
                &format!("vhost-user-fs-pci,chardev={tag},tag={tag}"),
            ]);
        }

        let mut inherited: Vec<BorrowedFd> = Vec::new();
        command.args(["-device", "virtio-serial-pci,max_ports=4"]);
        for (name, end) in &setup.ports {
            command.arg("-chardev").arg(match end {
                PortEnd::Socket(path) => socket_chardev(name, path),
                PortEnd::Stream(stream) => {
                    inherited.push(stream.as_fd());
                    format!("socket,id={name},fd={}", stream.as_raw_fd()).into()
                }
            });
            command.args([
                "-device",
                &format!("virtserialport,chardev={name},name={name}"),
            ]);
        }

        fs::write(setup.out.join("qemu-command.txt"), describe(&command))?;
        let mut qemu = Process::spawn(command.stdout(Stdio::piped()).stderr(log), &inherited)?;
        let console = qemu.take_stdout()?;
        let _file_servers = file_servers;
        Ok((
            Self {
                qemu,
                _file_servers,
            },
            console,
        ))
    }

    /// Gives QEMU `limit` to end by itself, kills it, and tells how it ended.
    pub fn end(&mut self, limit: Duration) -> std::io::Result<ExitStatus> {
        self.qemu.wait(limit)
    }
}

fn socket_chardev(id: &str, path: &Path) -> OsString {
    format!(
        "socket,id={id},path={}",
        path.to_string_lossy().replace(',', ",,")
    )
    .into()
}

fn serve_files(virtiofsd: &Tool, share: &Share, socket: &Path, log: &File) -> Result<Process> {
    // Listening here means that QEMU need not wait for the server to start.
    let listener = UnixListener::bind(socket)?;
    let mut command = virtiofsd.command();
    command.arg(format!("--fd={}", listener.as_raw_fd()));
    command.arg("--shared-dir").arg(&share.path);
    // Its sandboxes need privileges that a user or a CI container may lack.
    command.args([
        "--sandbox=none",
        "--inode-file-handles=never",
        "--log-level=error",
    ]);
    command.args(match share.writable {
        true => &["--cache=auto"][..],
        false => &["--cache=always", "--readonly"],
    });
    command.stdout(log.try_clone()?).stderr(log.try_clone()?);
    Process::spawn(&mut command, &[listener.as_fd()])
}

fn describe(command: &Command) -> String {
    let mut words = vec![OsString::from("env")];
    words.extend(
        command
            .get_envs()
            .map(|(name, value)| [name, value.unwrap_or_default()].join("=".as_ref())),
    );
    words.push(command.get_program().into());
    words.extend(command.get_args().map(OsString::from));
    shell_words(words) + "\n"
}
