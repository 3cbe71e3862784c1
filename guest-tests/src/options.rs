//! The options that several commands share.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use clap::builder::FalseyValueParser;
use manasim::{Cabling, Config, PortCount};
use manasim_qemu::attach::MemorySize;
use manasim_qemu::{Accel, Host, Settings, Topology};
use manasim_subject::{
    Changes, Checkers, Flavour, KernelChoice, Module, Patch, Project, RECIPES, Recipe, Revision,
    SnapshotDate, SnapshotServer, Sources, Suite, UserChanges, UserSource, UserspaceChoice,
    Version, digest,
};

use crate::guest::Plan;
use crate::patch::PatchFile;
use crate::scenario::{Needs, NicCount, PackageName, TimeChoice};

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Guest")]
pub struct GuestOptions {
    /// A Debian kernel, such as 7.3 or 6.12.107; a commit of a checkout, such as .@HEAD; or a build tree, an image or packages [default: Debian's newest]
    #[arg(long, value_name = "VERSION_OR_PATH")]
    pub kernel: Option<KernelChoice>,
    /// x86-64, arm64, or arm64-16k for pages of 16 KiB [default: x86-64, or that of your own kernel]
    #[arg(long, value_name = "ARCH")]
    pub arch: Option<Flavour>,
    #[command(flatten)]
    pub drivers: DriverOptions,
    /// trixie, forky, or a folder with a root file system [default: trixie]
    #[arg(long, value_name = "SUITE_OR_DIR")]
    pub userspace: Option<UserspaceChoice>,
    /// More Debian packages for the guest
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = package_name)]
    package: Vec<String>,
    /// A config file of manasim, which a scenario's own [device] overrides
    #[arg(long, value_name = "FILE", value_parser = config_file)]
    device: Option<(PathBuf, Config)>,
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
    /// Add doorbells and completions to each NIC's trace
    #[arg(long)]
    trace_queues: bool,
    /// A folder that the guest can read and write, at the same path; its bin/ and lib/ come first
    #[arg(long, value_name = "DIR", value_parser = shareable_folder)]
    pub share: Option<PathBuf>,
    /// Do not load mana, mana_ib, ib_uverbs and rdma_ucm
    #[arg(long)]
    no_modprobe: bool,
    /// More kernel parameters
    #[arg(long, value_name = "PARAMETERS", value_parser = kernel_parameters)]
    append: Vec<String>,
    /// The number of CPUs [default: 2]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    cpus: Option<u8>,
    /// The size of the RAM, such as 512M [default: 2G]
    #[arg(long, value_name = "SIZE")]
    memory: Option<MemorySize>,
    /// More options for QEMU, split as a shell would
    #[arg(long, value_name = "OPTIONS", allow_hyphen_values = true, value_parser = qemu_options)]
    qemu_opts: Vec<String>,
    /// Make every deadline this many times as long
    #[arg(long, value_name = "FACTOR", value_parser = factor)]
    timeout_factor: Option<f64>,
    #[command(flatten)]
    pub pace: Pace,
    /// Wait for gdb before booting, with no deadlines, and print its command
    #[arg(long)]
    pub gdb: bool,
    /// Write the guest's memory to vmcore beside its logs if the kernel panics, for drgn or crash
    #[arg(long)]
    dump: bool,
    /// Print the commands that would start the guest, or the cases of a check, and stop
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Args, Clone, Default)]
pub struct DriverOptions {
    /// A diff, a mail, an mbox or a folder of them, for Linux, DPDK or rdma-core
    #[arg(long, value_name = "FILE", value_parser = PatchFile::load)]
    pub patch: Vec<PatchFile>,
    /// Build DPDK from Debian's source or from a checkout, and use it in place of the guest's [default: debian, with a patch of it]
    #[arg(long, value_name = "debian|DIR[@COMMIT]", value_parser = |text: &str| UserSource::parse(Project::Dpdk, text))]
    dpdk: Option<UserSource>,
    /// The same for rdma-core
    #[arg(long, value_name = "debian|DIR[@COMMIT]", value_parser = |text: &str| UserSource::parse(Project::RdmaCore, text))]
    rdma_core: Option<UserSource>,
    /// A module to load in place of the kernel's own
    #[arg(long, value_name = "FILE.ko", value_parser = module_file)]
    pub module: Vec<(PathBuf, Module)>,
    /// Build the drivers of a Debian kernel with debug information, as --patch does
    #[arg(long)]
    pub rebuild: bool,
    /// Build all of the kernel, as a patch outside the drivers does
    #[arg(long)]
    pub rebuild_kernel: bool,
    /// on builds the kernel with KASAN and other cheap checkers, or DPDK and rdma-core with ASan and UBSan; all adds lockdep and kmemleak [default: on for check and explore, else off]
    #[arg(long, value_name = "on|off|all", env = "MANATEST_CHECKERS")]
    pub checkers: Option<Checkers>,
}

impl DriverOptions {
    pub fn checkers(&self) -> Checkers {
        self.checkers.unwrap_or_default()
    }

    /// Where the user has said that it is to be built from.
    pub fn source(&self, project: Project) -> Option<&UserSource> {
        match project {
            Project::Linux => None,
            Project::Dpdk => self.dpdk.as_ref(),
            Project::RdmaCore => self.rdma_core.as_ref(),
        }
    }

    pub fn set_source(&mut self, project: Project, source: UserSource) {
        match project {
            Project::Linux => {}
            Project::Dpdk => self.dpdk = Some(source),
            Project::RdmaCore => self.rdma_core = Some(source),
        }
    }

    pub fn patches_of(&self, project: Project) -> Vec<Patch> {
        let own = self.patch.iter().filter(|file| file.project == project);
        own.flat_map(|file| file.patches.clone()).collect()
    }

    pub fn has_patch_of(&self, project: Project) -> bool {
        self.patch.iter().any(|file| file.project == project)
    }

    fn recipes(&self) -> impl Iterator<Item = &'static Recipe> {
        let is_built =
            |it: &&Recipe| self.source(it.project).is_some() || self.has_patch_of(it.project);
        RECIPES.iter().filter(is_built)
    }

    pub fn builds_user_space(&self) -> bool {
        self.recipes().next().is_some()
    }

    /// DPDK and rdma-core are built against the libraries of `suite`.
    pub fn changes(&self, suite: Suite) -> Changes {
        let user = |recipe: &'static Recipe| UserChanges {
            recipe,
            source: self.source(recipe.project).cloned().unwrap_or_default(),
            suite,
            patches: self.patches_of(recipe.project),
        };
        Changes {
            rebuild: self.rebuild,
            rebuild_kernel: self.rebuild_kernel,
            checkers: self.checkers(),
            options: Vec::new(),
            patches: self.patches_of(Project::Linux),
            modules: Vec::from_iter(self.module.iter().map(|(_, module)| module.clone())),
            user: self.recipes().map(user).collect(),
        }
    }
}

#[derive(Args, Clone, Copy, Default)]
pub struct Pace {
    /// Whether to skip idle time; a scenario that asks for real time gets it
    #[arg(long, value_name = "HOW", value_enum, default_value_t)]
    pub time: TimeChoice,
    /// Boot each guest, and do not start from a saved one
    #[arg(long)]
    pub cold: bool,
}

fn module_file(path: &str) -> Result<(PathBuf, Module)> {
    Ok((path.into(), Module::read(path.as_ref())?))
}

fn config_file(path: &str) -> Result<(PathBuf, Config)> {
    Ok((path.into(), manasim::load_config(path.as_ref())?))
}

fn package_name(text: &str) -> Result<String> {
    Ok(PackageName::try_from(text.to_owned())?.0)
}

fn kernel_parameters(text: &str) -> Result<String> {
    let spares_init = !text.split_whitespace().any(|word| word == "--")
        && text.matches('"').count().is_multiple_of(2);
    ensure!(
        spares_init,
        "a `--` or an unclosed quote would take the guest's init its arguments"
    );
    Ok(text.to_owned())
}

fn qemu_options(text: &str) -> Result<String> {
    ensure!(shlex::split(text).is_some(), "a quote is not closed");
    Ok(text.to_owned())
}

fn factor(text: &str) -> Result<f64> {
    let factor = text
        .parse()
        .ok()
        .filter(|factor| (0.01..=1000.0).contains(factor));
    factor.context("expected a number from 0.01 to 1000")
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
    /// A scenario's `own` settings over those of `--device`.
    pub fn device(&self, own: &Config) -> Result<Config> {
        match &self.device {
            Some((_, under)) => manasim::overlay(under, own),
            None => own
                .check()
                .map(|()| own.clone())
                .map_err(anyhow::Error::msg),
        }
    }

    /// The guest that a scenario asks for, with these options laid over it.
    pub fn plan(&self, needs: &Needs, device: &Config) -> Plan {
        // Settings that do not go together have been refused by now.
        let mut device = self.device(device).unwrap_or_else(|_| device.clone());
        device.ports = self.ports.unwrap_or(device.ports);
        let kernel = KernelChoice::Debian(needs.kernel.clone());
        let userspace = UserspaceChoice::Debian(needs.userspace);
        Plan {
            kernel: self.kernel.clone().unwrap_or(kernel),
            flavour: self.arch.or(needs.arch.map(|arch| arch.0)),
            changes: self.drivers.changes(self.suite()),
            own_modules: needs
                .own_modules
                .iter()
                .map(|name| name.0.clone())
                .collect(),
            build: needs.build.clone().map(|script| script.0),
            userspace: self.userspace.clone().unwrap_or(userspace),
            packages: (needs.packages.iter().map(|name| &name.0))
                .chain(&self.package)
                .cloned()
                .collect(),
            kernel_source: needs.kernel_source.clone(),
            device,
            kernel_args: needs
                .kernel_args
                .iter()
                .map(|arg| &arg.0)
                .chain(&self.append)
                .cloned()
                .collect(),
            kernel_options: needs
                .kernel_options
                .iter()
                .map(|name| name.trim_start_matches("CONFIG_").to_owned())
                .collect(),
            cpus: (self.cpus.map(Topology::of_cores)).or(needs.cpus.map(|cpus| cpus.0)),
            memory: (self.memory.clone()).or(needs.memory.clone().map(|memory| memory.0)),
            qemu_options: self
                .qemu_opts
                .iter()
                .filter_map(|text| shlex::split(text))
                .flatten()
                .collect(),
            gdb: self.gdb,
            dumps: self.dump,
            time: self.time(needs.time.unwrap_or_default()),
            cold: self.pace.cold,
            timeout_factor: self.timeout_factor.unwrap_or(1.0),
            boot_files: needs.boot_files,
            sleeps: needs.sleeps,
            nics: self.nics.unwrap_or(needs.nics).0,
            wires: self.wire.clone(),
            pcap: self.pcap,
            trace_queues: self.trace_queues,
            root_ports: needs.root_ports,
            iommu: self.iommu || needs.iommu,
            share: self.share.clone(),
            modprobe: needs.modprobe && !self.no_modprobe,
            ..Plan::default()
        }
    }

    pub fn is_for_x86(&self) -> bool {
        self.arch.unwrap_or_default() == Flavour::X86_64
    }

    /// One build serves all scenarios, since a later suite runs what was built for an earlier one.
    fn suite(&self) -> Suite {
        match self.userspace {
            Some(UserspaceChoice::Debian(suite)) => suite,
            _ => Suite::default(),
        }
    }

    /// Has the patches of its project go on `commit`.
    pub fn set_base(&mut self, commit: Revision) {
        match commit.checkout.project {
            Project::Linux => self.kernel = Some(KernelChoice::Checkout(commit)),
            project => self
                .drivers
                .set_source(project, UserSource::Checkout(commit)),
        }
    }

    /// Whether only DPDK or rdma-core is built, with `more` patches too.
    fn spares_kernel(&self, more: &[PatchFile]) -> bool {
        let mut drivers = self.drivers.clone();
        drivers.patch.extend_from_slice(more);
        (drivers.changes(self.suite())).spares_kernel(&self.kernel.clone().unwrap_or_default())
    }

    /// Turns them on unless the user has chosen, or its kernel or the `other` cannot be built.
    pub fn prefer_checkers(
        &mut self,
        host: &Host,
        more: &[PatchFile],
        other: Option<&KernelChoice>,
    ) {
        let own = self.kernel.clone().unwrap_or_default();
        let can_build = |kernel| host.depot.can_build(kernel, self.arch);
        let can_build =
            || self.drivers.module.is_empty() && [&own].into_iter().chain(other).all(can_build);
        if self.drivers.checkers.is_none() && (self.spares_kernel(more) || can_build()) {
            self.drivers.checkers = Some(Checkers::On);
        }
    }

    /// Has the drivers built with debug information, if their source and a sandbox can be had.
    pub fn prefer_lines(&mut self, host: &Host, needs: &Needs) {
        let plan = self.plan(needs, &Config::default());
        self.drivers.rebuild |= self.drivers.module.is_empty()
            && !self.spares_kernel(&[])
            && matches!(plan.kernel, KernelChoice::Debian(_))
            && host.depot.can_build(&plan.kernel, plan.flavour);
    }

    fn time(&self, scenarios: TimeChoice) -> TimeChoice {
        // What is at their other ends keeps the host's time.
        let is_open = self.gdb || !self.wire.is_empty();
        match (self.pace.time, scenarios) {
            (TimeChoice::Real, _) | (_, TimeChoice::Real) => TimeChoice::Real,
            (TimeChoice::Auto, _) if is_open => TimeChoice::Real,
            (TimeChoice::Auto, wanted) => wanted,
            (TimeChoice::Skip, _) => TimeChoice::Skip,
        }
    }

    /// Whether guests would meet in something that these options name.
    pub fn are_exclusive(&self) -> bool {
        self.gdb || self.share.is_some() || !self.wire.is_empty() || !self.qemu_opts.is_empty()
    }

    /// [`Self::words`] without the paths, which differ between machines. A digest stands for the device's file.
    pub fn portable_words(&self) -> Vec<String> {
        let mut options = self.clone();
        (
            options.kernel,
            options.drivers.patch,
            options.drivers.module,
        ) = (None, Vec::new(), Vec::new());
        // The kernel's own digest tells how it was built, and with which DPDK and rdma-core.
        (options.drivers.dpdk, options.drivers.rdma_core) = (None, None);
        (options.drivers.rebuild, options.drivers.rebuild_kernel) = (false, false);
        let device = options.device.take();
        let device = device.map(|(_, config)| digest(&[format!("{config:?}")]));
        options.words().into_iter().chain(device).collect()
    }

    /// The options that give the same guest again.
    pub fn words(&self) -> Vec<String> {
        fn each<T: ToString>(name: &str, values: impl IntoIterator<Item = T>) -> Vec<String> {
            values
                .into_iter()
                .flat_map(|value| [format!("--{name}"), value.to_string()])
                .collect()
        }
        // A range of commits is named by its last.
        let (ranges, files): (Vec<_>, Vec<_>) = self
            .drivers
            .patch
            .iter()
            .partition(|file| file.tip.is_some());
        let mut named = self.clone();
        (ranges.iter().flat_map(|range| range.tip.clone())).for_each(|tip| named.set_base(tip));
        let flags = [
            ("--rebuild-kernel", self.drivers.rebuild_kernel),
            ("--cold", self.pace.cold),
            (
                "--rebuild",
                self.drivers.rebuild && !self.drivers.has_patch_of(Project::Linux),
            ),
            ("--iommu", self.iommu),
            ("--dump", self.dump),
            ("--pcap", self.pcap),
            ("--trace-queues", self.trace_queues),
            ("--no-modprobe", self.no_modprobe),
        ];
        [
            each("arch", self.arch),
            each("kernel", &named.kernel),
            each("dpdk", &named.drivers.dpdk),
            each("rdma-core", &named.drivers.rdma_core),
            each("patch", files.iter().map(|file| file.path.display())),
            each(
                "module",
                self.drivers.module.iter().map(|(path, _)| path.display()),
            ),
            each(
                "checkers",
                self.drivers.checkers.filter(|&it| it > Checkers::Off),
            ),
            each("userspace", &self.userspace),
            each("package", &self.package),
            each("device", self.device.iter().map(|(path, _)| path.display())),
            each("ports", self.ports.map(PortCount::get)),
            each("nics", self.nics.map(|count| count.0)),
            each("wire", &self.wire),
            each("share", self.share.iter().map(|folder| folder.display())),
            each("append", &self.append),
            each("cpus", self.cpus),
            each("memory", &self.memory),
            each("qemu-opts", &self.qemu_opts),
            each("timeout-factor", self.timeout_factor),
            each(
                "time",
                Some(self.pace.time).filter(|&time| time != TimeChoice::Auto),
            ),
            flags
                .iter()
                .filter(|(_, is_set)| *is_set)
                .map(|(flag, _)| (*flag).to_owned())
                .collect(),
        ]
        .concat()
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
    /// Where kernels are found that the mirror has dropped: auto, no, apt for the server that apt knows, or a URL with @SNAPSHOTID@ for the date
    #[arg(
        long,
        value_name = "WHERE",
        env = "MANATEST_SNAPSHOT",
        default_value = "auto"
    )]
    snapshot: SnapshotServer,
    /// The date of that snapshot, such as 20270101T060000Z [default: one with all kernels that this release names]
    #[arg(long, value_name = "DATE", env = "MANATEST_SNAPSHOT_DATE")]
    snapshot_date: Option<SnapshotDate>,
    /// The Debian kernel of guests for which neither --kernel nor a scenario names one [default: the newest]
    #[arg(long, value_name = "VERSION", env = "MANATEST_DEFAULT_KERNEL")]
    default_kernel: Option<Version>,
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
    /// kvm or tcg [default: tcg; for shell and bench, kvm if a trial boot works]
    #[arg(long, value_name = "ACCEL", env = "MANATEST_ACCEL")]
    accel: Option<Accel>,
}

impl HostOptions {
    pub fn open(self) -> Result<Host> {
        Host::new(Settings {
            sources: Sources {
                cache: self.cache,
                mirror: self.mirror,
                snapshot: self.snapshot,
                snapshot_date: self.snapshot_date,
                default_kernel: self.default_kernel,
                keyring: self.keyring,
                allow_expired_index: self.allow_expired_index,
            },
            qemu: self.qemu,
            virtiofsd: self.virtiofsd,
            accel: self.accel,
        })
    }
}
