//! Putting a guest together: its parts, its devices and its VM's command.

use std::fs;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use manasim_qemu::{
    Access, Disks, Host, Launch, Machine, PortEnd, Share, VmSetup, command_line, shell_words,
};
use manasim_subject::{Arch, Module, ScratchFolder};

use super::device::{DeviceSetup, RELEASES};
use super::plan::Plan;
use super::saved::Saved;
use super::supplies::Supplies;
use super::time::Time;
use super::{bundle, checkers, late_cpus};
use crate::evidence::Drivers;
use crate::output::{create_folder, print};
use crate::{channel, watch};

/// Verdicts are read from the console, so nothing may keep a line off it.
const KERNEL_ARGS: [&str; 5] = [
    "ignore_loglevel",
    "no_console_suspend",
    "printk.time=1",
    "printk.devkmsg=on",
    "kmemleak.verbose=1",
];
/// The console loses what the kernel overwrites before it is printed. It is first, so that a
/// user's own size counts.
const LOG_SIZE_ARG: &str = "log_buf_len=1M";
/// In the scratch folder.
pub const GDB_SOCKET: &str = "gdb";
/// Compression is slow under TCG.
const SLEEP_ARGS: &str = "hibernate=nocompress";
/// Strict, so that the device loses a buffer as soon as the driver unmaps it.
const IOMMU_ARGS: &str = "iommu.strict=1";

fn iommu_switch(arch: Arch) -> &'static str {
    match arch {
        Arch::X86_64 => "intel_iommu=on",
        // The root's device would wait for the IOMMU's driver, which may be a module in that root.
        Arch::Arm64 => "deferred_probe_timeout=0",
    }
}

/// A guest of which nothing runs yet.
pub struct Parts {
    pub machine: Machine,
    pub given: Drivers,
    pub scratch: ScratchFolder,
    pub devices: Vec<DeviceSetup>,
    pub launch: Launch,
    pub agent: UnixStream,
    pub calls: watch::Sockets,
    pub time: Time,
    /// What it starts from in place of a boot.
    pub saved: Option<Saved>,
    pub own_modules: Vec<Module>,
    /// That of the first device.
    pub control: PathBuf,
}

/// Fetches what is missing, and prints the commands that would be run.
pub fn dry_run(host: &Host, plan: &Plan, out: &Path) -> Result<()> {
    create_folder(out)?;
    let supplies = Supplies::gather(host, plan, out)?;
    let parts = Parts::new(
        host,
        plan,
        &supplies,
        Time::start(&supplies.machine)?,
        None,
        out,
    )?;
    for device in &parts.devices {
        print(&format!("{}\n", shell_words(device.command.get_args())));
    }
    parts
        .launch
        .commands()
        .for_each(|command| print(&format!("{}\n", command_line(command))));
    Ok(())
}

impl Parts {
    pub fn new(
        host: &Host,
        plan: &Plan,
        supplies: &Supplies,
        time: Time,
        saved: Option<Saved>,
        out: &Path,
    ) -> Result<Self> {
        let (machine, mut shares) = (supplies.machine.clone(), supplies.shares.clone());
        let scratch = ScratchFolder::new()?;
        let own = (plan.running_devices.len() as u8..plan.nics)
            .map(|nic| DeviceSetup::new(plan, nic, scratch.path(), out));
        let devices: Vec<_> = own.collect::<Result<_>>()?;
        let sockets: Vec<_> = plan
            .running_devices
            .iter()
            .chain(devices.iter().map(|device| &device.sockets))
            .collect();

        let boot = scratch.path().join("boot");
        fs::create_dir(&boot)?;
        let initramfs = boot.join("initramfs");
        let init_args = bundle::write(&initramfs, supplies.translator.as_deref())?;
        if plan.boot_files {
            fs::copy(&machine.kernel.compressed_image, boot.join("vmlinuz"))?;
            shares.push(Share {
                tag: channel::BOOT_TAG,
                path: boot,
                access: Access::Frozen,
            });
        }
        let disks = shares
            .extract_if(.., |share| plan.sleeps && share.tag == channel::ROOT_TAG)
            .next()
            .map(|root| Disks::create(host, &root.path, &machine.memory, scratch.path()))
            .transpose()?;
        let sleep_args = format!("{SLEEP_ARGS} {}=1", channel::DISKS_VARIABLE);
        let mut kernel_args = vec![LOG_SIZE_ARG];
        let config = machine.kernel.config.as_ref();
        kernel_args.extend(checkers::poison(config, &plan.kernel_args));
        kernel_args.extend(plan.sleeps.then_some(sleep_args.as_str()));
        kernel_args.extend(
            plan.kernel_args
                .iter()
                .map(String::as_str)
                .chain(KERNEL_ARGS),
        );
        kernel_args.extend(late_cpus::are_wanted(&machine, plan).then_some(late_cpus::KERNEL_ARGS));
        kernel_args.extend(plan.panic_on_oops.then_some("oops=panic"));
        let arch = machine.kernel.arch();
        if plan.iommu {
            kernel_args.extend([iommu_switch(arch), IOMMU_ARGS]);
        }
        kernel_args.extend(plan.gdb.then_some("nokaslr"));
        kernel_args.push(&init_args);

        let (agent, agents_end) = UnixStream::pair()?;
        let mut ports = vec![(channel::AGENT_PORT.to_owned(), PortEnd::Stream(agents_end))];
        for (nic, device) in (0..).zip(&sockets) {
            ports.push((
                channel::control_port(nic),
                PortEnd::Socket(device.control.clone()),
            ));
        }
        let ((for_calls, ports_end), stub) = (UnixStream::pair()?, scratch.path().join(GDB_SOCKET));
        ports.push((channel::CALLS_PORT.to_owned(), PortEnd::Stream(ports_end)));
        let calls = watch::Sockets {
            agent: for_calls,
            releases: UnixDatagram::bind(scratch.path().join(RELEASES))?,
        };
        let control = (sockets.first().map(|first| first.control.clone())).unwrap_or_default();
        let launch = Launch::new(VmSetup {
            machine: &machine,
            file_server: &supplies.file_server,
            initramfs: &initramfs,
            kernel_args: &kernel_args,
            may_reboot: plan.may_reboot || plan.sleeps,
            disks: disks.as_ref(),
            iommu: plan.iommu,
            devices: sockets.iter().map(|device| device.vfio.clone()).collect(),
            unplugged: &plan.unplugged,
            root_ports: plan.root_ports,
            other_nics: &plan.other_nics,
            shares: &shares,
            ports,
            scratch: scratch.path(),
            options: &plan.qemu_options,
            can_dump: plan.dumps,
            gdb: plan.gdb.then_some(&stub),
            snapshot: saved.as_ref().map(|saved| saved.folder.as_path()),
            clock: time.keeper(),
            guest_time: saved
                .as_ref()
                .map_or(Duration::ZERO, |saved| saved.facts.guest_time),
        })?;
        Ok(Self {
            machine,
            given: supplies.drivers.clone(),
            scratch,
            devices,
            launch,
            agent,
            calls,
            time,
            saved,
            own_modules: supplies.own_modules.clone(),
            control,
        })
    }
}
