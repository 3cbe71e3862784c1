//! The options that several commands share.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use clap::builder::FalseyValueParser;
use manasim::{Cabling, PortCount};
use manasim_qemu::{Accel, Host, KernelChoice, Settings, UserspaceChoice};

use crate::guest::Plan;
use crate::scenario::{Needs, NicCount};

#[derive(Args, Default)]
#[command(next_help_heading = "Guest")]
pub struct GuestOptions {
    /// A Debian kernel, such as 7.3 or 6.12.107, or a bzImage [default: Debian's newest]
    #[arg(long, value_name = "VERSION_OR_PATH")]
    pub kernel: Option<KernelChoice>,
    /// trixie, forky, or a folder with a root file system [default: trixie]
    #[arg(long, value_name = "SUITE_OR_DIR")]
    pub userspace: Option<UserspaceChoice>,
    /// The number of Ethernet ports [default: 2]
    #[arg(long, value_name = "N")]
    ports: Option<PortCount>,
    /// The number of NICs, whose switches are joined [default: 1]
    #[arg(long, value_name = "N")]
    nics: Option<NicCount>,
    /// Put the NICs behind a virtual IOMMU
    #[arg(long)]
    iommu: bool,
    /// A wire for the first NIC, as for `manasim serve`
    #[arg(long, value_name = "PORT|switch=WIRE")]
    wire: Vec<Cabling>,
    /// Capture each NIC's frames beside its log
    #[arg(long)]
    pcap: bool,
    /// A folder that the guest can read and write, at the same path
    #[arg(long, value_name = "DIR", value_parser = shareable_folder)]
    share: Option<PathBuf>,
    /// Do not load mana, mana_ib, ib_uverbs and rdma_ucm
    #[arg(long)]
    no_modprobe: bool,
}

fn shareable_folder(text: &str) -> Result<PathBuf> {
    let path = PathBuf::from(text).canonicalize()?;
    ensure!(path.is_dir(), "it is not a folder");
    let hides_guest = [
        "/usr/bin", "/usr/lib", "/etc", "/dev", "/proc", "/sys", "/run",
    ]
    .iter()
    .any(|needed| PathBuf::from(needed).starts_with(&path));
    ensure!(
        !hides_guest,
        "it would hide the guest's own {}",
        path.display()
    );
    Ok(path)
}

impl GuestOptions {
    /// The guest that a scenario asks for, with these options laid over it.
    pub fn plan(&self, needs: &Needs, device: &manasim::Config) -> Plan {
        let mut device = device.clone();
        device.ports = self.ports.unwrap_or(device.ports);
        let kernel = KernelChoice::Debian(needs.kernel.clone());
        let userspace = UserspaceChoice::Debian(needs.userspace);
        Plan {
            kernel: self.kernel.clone().unwrap_or(kernel),
            userspace: self.userspace.clone().unwrap_or(userspace),
            packages: needs.packages.iter().map(|name| name.0.clone()).collect(),
            kernel_source: needs.kernel_source.clone(),
            device,
            kernel_args: needs.kernel_args.iter().map(|arg| arg.0.clone()).collect(),
            boot_files: needs.boot_files,
            nics: self.nics.unwrap_or(needs.nics).0,
            wires: self.wire.clone(),
            pcap: self.pcap,
            root_ports: needs.root_ports,
            iommu: self.iommu || needs.iommu,
            share: self.share.clone(),
            modprobe: needs.modprobe && !self.no_modprobe,
            ..Plan::default()
        }
    }
}

#[derive(Args, Default)]
#[command(next_help_heading = "Host")]
pub struct HostOptions {
    /// Where downloads are kept [default: ~/.cache/manatest]
    #[arg(long, value_name = "DIR", env = "MANATEST_CACHE")]
    cache: Option<PathBuf>,
    /// The Debian mirror [default: the one in the host's apt configuration]
    #[arg(long, value_name = "URL", env = "MANATEST_MIRROR")]
    mirror: Option<String>,
    /// Debian's archive keys [default: those of debian-archive-keyring]
    #[arg(long, value_name = "FILE", env = "MANATEST_KEYRING")]
    keyring: Option<PathBuf>,
    /// Accept a package index past its Valid-Until date; signatures are still checked
    #[arg(long, env = "MANATEST_ALLOW_EXPIRED_INDEX", value_parser = FalseyValueParser::new())]
    allow_expired_index: bool,
    /// Use this QEMU
    #[arg(long, value_name = "PATH", env = "MANATEST_QEMU")]
    qemu: Option<PathBuf>,
    /// Use this virtiofsd
    #[arg(long, value_name = "PATH", env = "MANATEST_VIRTIOFSD")]
    virtiofsd: Option<PathBuf>,
    /// kvm or tcg [default: kvm if a trial boot works]
    #[arg(long, value_name = "ACCEL", env = "MANATEST_ACCEL")]
    accel: Option<Accel>,
}

impl HostOptions {
    pub fn open(self) -> Result<Host> {
        Host::new(Settings {
            cache: self.cache,
            mirror: self.mirror,
            keyring: self.keyring,
            allow_expired_index: self.allow_expired_index,
            qemu: self.qemu,
            virtiofsd: self.virtiofsd,
            accel: self.accel,
        })
    }
}
