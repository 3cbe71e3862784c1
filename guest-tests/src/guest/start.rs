//! Putting a guest together: its parts, its devices and its VM.

use std::fs;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::mpsc::{self, SyncSender};

use anyhow::{Context, Result};
use manasim_qemu::{
    Access, FileServer, Host, Launch, Machine, PortEnd, ScratchFolder, Share, VmSetup,
    command_line, shell_words,
};

use super::clock::Clock;
use super::console::Console;
use super::device::DeviceSetup;
use super::{Event, Guest, Plan, bundle, kconfig, late_cpus};
use crate::channel::{self, Sender, Setup};
use crate::output::{create_folder, print, say};

/// Verdicts are read from the console, so nothing may keep a line off it.
const KERNEL_ARGS: [&str; 4] = [
    "ignore_loglevel",
    "printk.time=1",
    "printk.devkmsg=on",
    "kmemleak.verbose=1",
];
/// Strict, so that the device loses a buffer as soon as the driver unmaps it.
const IOMMU_ARGS: &str = "intel_iommu=on iommu.strict=1";
/// Whoever sits in gdb may take days.
const GDB_TIMEOUT_FACTOR: f64 = 1e4;

/// A guest of which nothing runs yet.
struct Kit {
    machine: Machine,
    scratch: ScratchFolder,
    devices: Vec<DeviceSetup>,
    launch: Launch,
    agent: UnixStream,
}

impl Guest {
    /// Fetches what is missing and starts QEMU, with the logs in `out`.
    pub fn start(host: &Host, plan: &Plan, out: &Path) -> Result<Self> {
        let Kit {
            machine,
            scratch,
            devices,
            launch,
            agent,
        } = Kit::new(host, plan, out)?;
        let (notify, events) = mpsc::sync_channel(16);
        let devices = devices.into_iter().zip(0..).map(|(device, nic)| {
            let notify = notify.clone();
            device.start(move || drop(notify.send(Event::DeviceExited(nic))))
        });
        let devices = devices.collect::<Result<_>>()?;
        let (vm, serial) = launch.start(out)?;
        listen_to_agent(agent.try_clone()?, notify.clone());
        // With the queue full, the waiter is about to look at the log anyway.
        let console = Console::record(serial, out, move || drop(notify.try_send(Event::Console)))?;
        if plan.gdb {
            let vmlinux = machine.kernel.vmlinux.iter().filter(|file| file.exists());
            let target = format!("target remote {}", scratch.path().join("gdb").display());
            let words = ["gdb".as_ref()]
                .into_iter()
                .chain(vmlinux.map(|file| file.as_os_str()));
            say(&format!(
                "the guest waits for: {}",
                shell_words(words.chain(["-ex".as_ref(), target.as_ref()]))
            ));
        }
        let mut clock = Clock::new(
            &machine.kernel,
            if plan.gdb {
                GDB_TIMEOUT_FACTOR
            } else {
                plan.timeout_factor
            },
        );
        plan.snapshot
            .iter()
            .for_each(|snapshot| clock.note_boot(snapshot.boot_cpu));
        Ok(Self {
            vm,
            devices,
            _scratch: scratch,
            agent: Sender::new(agent),
            events,
            console,
            clock,
            setup: Setup {
                share: plan.share.clone().map(Into::into),
                build_tree: machine.kernel.tree.is_some(),
                kernel_source: plan.kernel_source.is_some(),
                boot_files: plan.boot_files,
                late_cpus: late_cpus::are_wanted(&machine, plan),
                nics: plan.nics,
            },
            machine,
            drivers: plan.drivers(),
            out: out.to_owned(),
            jobs: 0,
            is_copy: plan.snapshot.is_some(),
        })
    }

    /// Fetches what is missing, and prints the commands that would be run.
    pub fn dry_run(host: &Host, plan: &Plan, out: &Path) -> Result<()> {
        create_folder(out)?;
        let kit = Kit::new(host, plan, out)?;
        for device in &kit.devices {
            print(&format!("{}\n", shell_words(device.command.get_args())));
        }
        kit.launch
            .commands()
            .for_each(|command| print(&format!("{}\n", command_line(command))));
        Ok(())
    }
}

impl Kit {
    fn new(host: &Host, plan: &Plan, out: &Path) -> Result<Self> {
        let (machine, file_server, mut shares) = gather_parts(host, plan, out)?;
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
        let init_args = bundle::write(&initramfs, &plan.files)?;
        if plan.boot_files {
            fs::copy(&machine.kernel.compressed_image, boot.join("vmlinuz"))?;
            shares.push(Share {
                tag: channel::BOOT_TAG,
                path: boot,
                access: Access::Frozen,
            });
        }
        let mut kernel_args: Vec<_> = plan
            .kernel_args
            .iter()
            .map(String::as_str)
            .chain(KERNEL_ARGS)
            .collect();
        kernel_args.extend(late_cpus::are_wanted(&machine, plan).then_some(late_cpus::KERNEL_ARGS));
        kernel_args.extend(plan.panic_on_oops.then_some("oops=panic"));
        kernel_args.extend(plan.iommu.then_some(IOMMU_ARGS));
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
        let launch = Launch::new(VmSetup {
            machine: &machine,
            file_server: &file_server,
            initramfs: &initramfs,
            kernel_args: &kernel_args,
            may_reboot: plan.may_reboot,
            iommu: plan.iommu,
            devices: sockets.iter().map(|device| device.vfio.clone()).collect(),
            unplugged: &plan.unplugged,
            root_ports: plan.root_ports,
            other_nics: &plan.other_nics,
            shares: &shares,
            ports,
            scratch: scratch.path(),
            options: &plan.qemu_options,
            gdb: plan.gdb.then(|| scratch.path().join("gdb")),
            snapshot: plan
                .snapshot
                .as_ref()
                .map(|snapshot| snapshot.file.as_path()),
        })?;
        Ok(Self {
            machine,
            scratch,
            devices,
            launch,
            agent,
        })
    }
}

/// Also writes down their versions.
fn gather_parts(host: &Host, plan: &Plan, out: &Path) -> Result<(Machine, FileServer, Vec<Share>)> {
    let kernel = host.kernel(&plan.kernel)?;
    kernel
        .config
        .iter()
        .try_for_each(|config| kconfig::check(config, plan))?;
    let (qemu, file_server) = (host.qemu()?, host.file_server()?);
    let userspace = host.userspace(&plan.userspace, &plan.packages)?;
    let source = plan.kernel_source.as_ref();
    let source = source
        .map(|need| host.kernel_source(&need.series.to_string(), &need.folders))
        .transpose()?;
    let mut machine = host.machine(qemu, kernel);
    machine.cpus = plan.cpus.unwrap_or(machine.cpus);
    machine.memory = plan.memory.clone().unwrap_or(machine.memory);
    let versions = format!(
        "# manatest\n{}\n\n# kernel\n{}{}\n# userspace\n{}\n# qemu\n{}\n# virtiofsd\n{}",
        env!("CARGO_PKG_VERSION"),
        machine.kernel.origin,
        source.as_ref().map_or("", |source| &source.origin),
        userspace.origin,
        machine.qemu.origin,
        file_server.virtiofsd.origin,
    );
    fs::write(out.join("versions.txt"), versions)
        .with_context(|| format!("cannot write to {}", out.display()))?;

    let read_only = |tag, path| Share {
        tag,
        path,
        access: Access::Frozen,
    };
    let mut shares = vec![
        read_only(channel::ROOT_TAG, userspace.root),
        read_only(channel::MODULES_TAG, machine.kernel.modules.clone()),
    ];
    shares.extend(machine.kernel.tree.clone().map(|path| Share {
        tag: channel::BUILD_TAG,
        path,
        access: Access::ReadOnly,
    }));
    shares.extend(source.map(|source| read_only(channel::SOURCE_TAG, source.root)));
    shares.extend(
        plan.share
            .as_deref()
            .map(|folder| users_share(host, folder)),
    );
    Ok((machine, file_server, shares))
}

fn users_share(host: &Host, folder: &Path) -> Share {
    let cache = host.cache_root().canonicalize();
    let overlaps = cache.is_ok_and(|cache| cache.starts_with(folder) || folder.starts_with(cache));
    if overlaps {
        say(&format!(
            "sharing {} read-only, because it overlaps the cache",
            folder.display()
        ));
    }
    Share {
        tag: channel::SHARE_TAG,
        path: folder.to_owned(),
        access: if overlaps {
            Access::ReadOnly
        } else {
            Access::Writable
        },
    }
}

fn listen_to_agent(mut stream: UnixStream, events: SyncSender<Event>) {
    std::thread::spawn(move || {
        while let Ok(message) = channel::receive(&mut stream) {
            if events.send(Event::Agent(message)).is_err() {
                break;
            }
        }
    });
}
