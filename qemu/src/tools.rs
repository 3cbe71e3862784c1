//! Finding or fetching QEMU and virtiofsd.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use manasim_subject::{
    Apt, Arch, Process, TRIXIE, TRIXIE_BACKPORTS, Tool, Unpacked, find_program, say,
};

use crate::board;
use crate::host::Host;
use crate::plugin_support::takes_plugin;
use crate::share::{FileServer, Sandbox, UNCONFINED};

// A number in an entry's name changes with the way that the entry is made.
pub(crate) const QEMU_ENTRY: &str = "qemu.1";
const ARM_QEMU_ENTRY: &str = "qemu-arm64.1";
const TRANSLATOR_ENTRY: &str = "qemu-user-arm64.1";

fn program_for(arch: Arch) -> String {
    format!("qemu-system-{}", arch.machine())
}

impl Host {
    /// The one that the user has chosen, or else one on the host that will do.
    pub(crate) fn hosts_qemu(&self, arch: Arch) -> Result<Option<Tool>> {
        let check =
            |program: &Path| Tool::installed(program, &["-device", "help"], "vfio-user-pci");
        match &self.settings.qemu {
            Some(program) => {
                let qemu = check(program).context("--qemu needs QEMU 10.1 or later")?;
                let boards = Process::output(qemu.command().args(["-machine", "help"]))?;
                ensure!(
                    boards
                        .lines()
                        .any(|line| line.split(' ').next() == Some(board::name(arch))),
                    "--qemu must be a {} for this guest",
                    program_for(arch)
                );
                Ok(Some(qemu))
            }
            None => {
                Ok(find_program(&program_for(arch), &[]).and_then(|program| check(&program).ok()))
            }
        }
    }

    pub(crate) fn hosts_virtiofsd(&self) -> Result<Option<Tool>> {
        let check = |program: &Path| Tool::installed(program, &["--help"], "--readonly");
        match &self.settings.virtiofsd {
            Some(program) => check(program)
                .map(Some)
                .context("--virtiofsd needs virtiofsd 1.13 or later"),
            None => Ok(find_program("virtiofsd", &["/usr/libexec", "/usr/lib"])
                .and_then(|program| check(&program).ok())),
        }
    }

    pub fn qemu(&self, arch: Arch) -> Result<Tool> {
        match self.hosts_qemu(arch)? {
            Some(qemu) if self.settings.qemu.is_some() || takes_plugin(&qemu) => Ok(qemu),
            // It still runs all that does not watch the drivers' code.
            Some(qemu) => Ok(self.fetched_qemu(arch).unwrap_or(qemu)),
            None => self.fetched_qemu(arch),
        }
    }

    fn fetched_qemu(&self, arch: Arch) -> Result<Tool> {
        let (name, package) = match arch {
            Arch::X86_64 => (QEMU_ENTRY, "qemu-system-x86"),
            Arch::Arm64 => (ARM_QEMU_ENTRY, "qemu-system-arm"),
        };
        let entry = self.depot.cache.get(name, |cache| {
            say("fetching QEMU, because this host has none with vfio-user-pci and plugins of version 7");
            self.depot.fetch_tools(cache, name, TRIXIE_BACKPORTS, &[package])
        });
        let unpacked = Unpacked::at(&entry.context("cannot fetch QEMU")?);
        let root = unpacked.root();
        let mut qemu = unpacked.tool(&format!("usr/bin/{}", program_for(arch)))?;
        for firmware in ["usr/share/qemu", "usr/share/seabios"] {
            qemu.args.extend(["-L".into(), root.join(firmware).into()]);
        }
        qemu.env.push((
            "QEMU_MODULE_DIR",
            root.join("usr/lib/x86_64-linux-gnu/qemu"),
        ));
        Ok(qemu)
    }

    /// A static program by which a guest runs the host's, if it needs one.
    pub fn translator(&self, arch: Arch) -> Result<Option<PathBuf>> {
        if arch == Arch::HOST {
            return Ok(None);
        }
        let name = format!("qemu-{}", Arch::HOST.machine());
        let entry = self.depot.cache.get(TRANSLATOR_ENTRY, |cache| {
            say("fetching qemu-user, which runs manatest's agent in the guest");
            let apt = Apt::new(&self.depot, cache, &[TRIXIE], arch)?;
            apt.download_alone(&["qemu-user"])?;
            cache.create(TRANSLATOR_ENTRY, |entry| {
                let root = apt.unpack(entry)?.root();
                fs::rename(root.join("usr/bin").join(&name), entry.join(&name))?;
                Ok(fs::remove_dir_all(root)?)
            })
        });
        Ok(Some(entry.context("cannot fetch qemu-user")?.join(name)))
    }

    pub(crate) fn virtiofsd(&self) -> Result<Tool> {
        self.hosts_virtiofsd()?
            .map_or_else(|| self.depot.helper("usr/libexec/virtiofsd"), Ok)
    }

    pub fn file_server(&self) -> Result<FileServer> {
        let mut known = self
            .file_server
            .lock()
            .unwrap_or_else(std::sync::PoisonError::into_inner);
        if let Some(server) = &*known {
            return Ok(server.clone());
        }
        let server = FileServer::confined(self.virtiofsd()?)?;
        if server.sandbox == Sandbox::None {
            say(UNCONFINED);
        }
        Ok(known.insert(server).clone())
    }
}
