//! Running a VM.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::accel::Accel;
use crate::attach;
use crate::kernel::Kernel;
use crate::owned::Process;
use crate::qmp::Qmp;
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

/// A NIC of QEMU's own, as a peer or a baseline.
#[derive(Clone)]
pub enum OtherNic {
    VirtioOverVhostUser(PathBuf),
    VirtioOverStream(PathBuf),
    /// Two igb NICs, cabled to each other.
    IgbPair,
}

impl OtherNic {
    pub fn driver(&self) -> &'static str {
        if matches!(self, Self::IgbPair) {
            "igb"
        } else {
            "virtio_net"
        }
    }

    fn add_to(&self, command: &mut Command) {
        match self {
            Self::VirtioOverVhostUser(socket) => {
                command.arg("-chardev").arg(socket_chardev("cable", socket));
                command.args(["-netdev", "vhost-user,id=cable,chardev=cable"]);
            }
            Self::VirtioOverStream(socket) => {
                let address = format!("addr.type=unix,addr.path={}", escaped(socket));
                command.args(["-netdev", &format!("stream,id=cable,server=off,{address}")]);
            }
            Self::IgbPair => {
                for end in 1..=2 {
                    command.args(["-netdev", &format!("hubport,id=igb{end},hubid=0")]);
                    command.args([
                        "-device",
                        &format!("pcie-root-port,id=igb-port{end},chassis={end}"),
                    ]);
                    command.args([
                        "-device",
                        &format!("igb,netdev=igb{end},bus=igb-port{end},romfile="),
                    ]);
                }
                return;
            }
        }
        command.args(["-device", "virtio-net-pci,netdev=cable,romfile="]);
    }
}

pub struct VmSetup<'a> {
    pub machine: &'a Machine,
    pub virtiofsd: &'a Tool,
    pub initramfs: &'a Path,
    pub kernel_args: &'a [&'a str],
    pub may_reboot: bool,
    /// The sockets of vfio-user devices. The first is at 0000:01:00.0.
    pub devices: Vec<PathBuf>,
    /// The devices that have only their root port until they are plugged in.
    pub unplugged: &'a [u8],
    /// Without them the devices are on the root bus, and cannot be plugged.
    pub root_ports: bool,
    pub other_nics: &'a [OtherNic],
    pub iommu: bool,
    pub shares: &'a [Share],
    pub ports: Vec<(String, PortEnd)>,
    /// A private folder for sockets.
    pub scratch: &'a Path,
    /// The folder for `qemu.log` and `qemu-command.txt`.
    pub out: &'a Path,
}

/// Dropping it ends QEMU and its helpers.
pub struct Vm {
    qemu: Process,
    _file_servers: Vec<Process>,
    qmp: Qmp,
    devices: Vec<PathBuf>,
}

impl Vm {
    /// Returns the VM and its console.
    pub fn start(setup: VmSetup) -> Result<(Self, ChildStdout)> {
        let log = File::create(setup.out.join("qemu.log"))?;
        let mut command =
            setup
                .machine
                .command(setup.initramfs, setup.kernel_args, setup.may_reboot);
        if setup.iommu {
            // Caching mode makes the guest tell QEMU of every mapping.
            command.args(["-device", "intel-iommu,caching-mode=on,intremap=off"]);
        }
        for (index, socket) in (0..).zip(&setup.devices) {
            if !setup.root_ports {
                command
                    .arg("-device")
                    .arg(attach::function_on("pcie.0", index, socket)?);
                continue;
            }
            let [port @ .., option, function] = attach::device(index, socket)?;
            command.args(port);
            if !setup.unplugged.contains(&index) {
                command.args([option, function]);
            }
        }
        setup
            .other_nics
            .iter()
            .for_each(|nic| nic.add_to(&mut command));

        // A guest suspends its devices last first, and stops at virtio-fs. So this one
        // comes earlier, and keeps its ports open. Port 0 is reserved.
        command.args([
            "-device",
            &format!("virtio-serial-pci,max_ports={}", setup.ports.len() + 1),
        ]);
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

        let (qmp, qmps_end) = UnixStream::pair()?;
        let mut inherited = vec![qmps_end.as_fd()];
        command.args([
            "-chardev",
            &format!("socket,id=qmp,fd={}", qmps_end.as_raw_fd()),
        ]);
        command.args(["-qmp", "chardev:qmp"]);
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
        let vm = Self {
            qemu,
            _file_servers: file_servers,
            qmp: Qmp::new(qmp),
            devices: setup.devices,
        };
        Ok((vm, console))
    }

    /// Asks the guest to give a device up, and waits until it has.
    pub fn unplug(&mut self, index: u8, deadline: Instant) -> Result<()> {
        let id = format!("mana{index}");
        let is_gone = |message: &Value| {
            message["event"] == "DEVICE_DELETED" && message["data"]["device"] == id
        };
        self.qmp
            .execute("device_del", json!({ "id": id }), Some(&is_gone), deadline)
    }

    pub fn plug(&mut self, index: u8, deadline: Instant) -> Result<()> {
        let socket = self
            .devices
            .get(usize::from(index))
            .with_context(|| format!("there is no NIC {index}"))?;
        let properties = serde_json::from_str(&attach::function(index, socket)?)?;
        self.qmp.execute("device_add", properties, None, deadline)
    }

    /// Gives QEMU `limit` to end by itself, kills it, and tells how it ended.
    pub fn end(&mut self, limit: Duration) -> std::io::Result<ExitStatus> {
        self.qemu.wait(limit)
    }
}

fn escaped(path: &Path) -> String {
    path.to_string_lossy().replace(',', ",,")
}

fn socket_chardev(id: &str, path: &Path) -> OsString {
    format!("socket,id={id},path={}", escaped(path)).into()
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
