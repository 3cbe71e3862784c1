//! The guest that is wanted.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use manasim::Cabling;
use manasim_qemu::attach::MemorySize;
use manasim_qemu::{Host, OtherNic, Topology};
use manasim_subject::{Changes, Checkers, Flavour, Kernel, KernelChoice, Suite, UserspaceChoice};

use crate::scenario::{SourceNeed, TimeChoice};

#[derive(Clone)]
pub struct Sockets {
    pub vfio: PathBuf,
    pub control: PathBuf,
}

#[derive(Clone)]
pub struct Plan {
    pub kernel: KernelChoice,
    pub flavour: Option<Flavour>,
    pub changes: Changes,
    /// Modules to build from the `files` of these names, for the work folder.
    pub own_modules: Vec<String>,
    /// Shell that makes programs of the `files`, for the work folder.
    pub build: Option<String>,
    /// The drivers' code is watched from the start, which only TCG can do.
    pub is_watched: bool,
    /// The plugin counts the guest's instructions too.
    pub counts_work: bool,
    /// And it records what the drivers read, write, free and lock.
    pub records_accesses: bool,
    pub userspace: UserspaceChoice,
    /// Debian packages besides the usual ones.
    pub packages: Vec<String>,
    pub kernel_source: Option<SourceNeed>,
    pub kernel_args: Vec<String>,
    /// Offers the guest its own kernel and initramfs, for kexec.
    pub boot_files: bool,
    pub device: manasim::Config,
    /// How many MANA devices. Their switches are joined.
    pub nics: u8,
    /// The first of them, if they run already and are to outlive the guest.
    pub running_devices: Vec<Sockets>,
    /// Those that a step plugs in later.
    pub unplugged: Vec<u8>,
    /// The first device's wires.
    pub wires: Vec<Cabling>,
    pub pcap: bool,
    pub trace_queues: bool,
    pub other_nics: Vec<OtherNic>,
    pub iommu: bool,
    pub root_ports: bool,
    pub share: Option<PathBuf>,
    pub modprobe: bool,
    /// Names and texts of files for the work folder.
    pub files: BTreeMap<String, String>,
    pub panic_on_oops: bool,
    pub may_reboot: bool,
    /// It has disks, and is woken whenever it suspends or hibernates.
    pub sleeps: bool,
    /// What the kernel's config must have, besides the usual.
    pub kernel_options: Vec<String>,
    pub cpus: Option<Topology>,
    pub memory: Option<MemorySize>,
    pub qemu_options: Vec<String>,
    /// Starts paused, with a socket for gdb.
    pub gdb: bool,
    /// A panic leaves a dump beside its logs.
    pub dumps: bool,
    /// Stretches every deadline.
    pub timeout_factor: f64,
    /// A peer has the time of the first guest.
    pub time: TimeChoice,
    /// It boots, although it could start from a saved guest.
    pub cold: bool,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            kernel: KernelChoice::default(),
            flavour: None,
            changes: Changes::default(),
            own_modules: Vec::new(),
            build: None,
            is_watched: false,
            counts_work: false,
            records_accesses: false,
            userspace: UserspaceChoice::Debian(Suite::default()),
            packages: Vec::new(),
            kernel_source: None,
            kernel_args: Vec::new(),
            boot_files: false,
            device: manasim::Config::default(),
            nics: 1,
            running_devices: Vec::new(),
            unplugged: Vec::new(),
            wires: Vec::new(),
            pcap: false,
            trace_queues: false,
            other_nics: Vec::new(),
            iommu: false,
            root_ports: true,
            share: None,
            modprobe: true,
            files: BTreeMap::new(),
            panic_on_oops: false,
            may_reboot: false,
            sleeps: false,
            kernel_options: Vec::new(),
            cpus: None,
            memory: None,
            qemu_options: Vec::new(),
            gdb: false,
            dumps: false,
            timeout_factor: 1.0,
            time: TimeChoice::Real,
            cold: false,
        }
    }
}

impl Plan {
    /// Fetches and builds what is missing.
    pub fn find_kernel(&self, host: &Host) -> Result<Kernel> {
        let changes = Changes {
            options: self.kernel_options.clone(),
            ..self.changes.clone()
        };
        host.depot
            .changed_kernel(&self.kernel, self.flavour, &changes)
    }

    /// A kernel that is not built here must have them already.
    pub fn need_checkers(&mut self, checkers: Checkers) {
        let is_given =
            matches!(self.kernel, KernelChoice::Own(_)) || !self.changes.modules.is_empty();
        if is_given && !self.changes.spares_kernel(&self.kernel) {
            self.kernel_options
                .extend(checkers.options().iter().map(ToString::to_string));
        } else {
            self.changes.checkers = self.changes.checkers.max(checkers);
        }
    }

    pub fn check_wires(&self) -> Result<()> {
        let mut taken = BTreeSet::new();
        for port in self.wires.iter().filter_map(|cabling| cabling.port) {
            ensure!(
                port < self.device.ports.get(),
                "there is no port {port} for a wire"
            );
            ensure!(taken.insert(port), "port {port} would have two wires");
        }
        Ok(())
    }

    /// The modules that are loaded after each boot.
    pub fn drivers(&self) -> Vec<&'static str> {
        let mana = ["mana", "mana_ib", "ib_uverbs", "rdma_ucm"]
            .into_iter()
            .filter(|_| self.nics > 0);
        let others = self.other_nics.iter().map(OtherNic::driver);
        mana.chain(others).filter(|_| self.modprobe).collect()
    }
}
