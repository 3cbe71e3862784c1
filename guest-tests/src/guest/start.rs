//! Putting a guest together: its parts, its devices and its VM.

use std::fs;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::mpsc::{self, SyncSender};

use anyhow::{Context, Result};
use manasim_qemu::{Host, Machine, PortEnd, ScratchFolder, Share, Tool, Vm, VmSetup};

use super::console::Console;
use super::device::Device;
use super::{Event, Guest, Plan, bundle};
use crate::channel::{self, Sender, Setup};
use crate::output::say;

/// Verdicts are read from the console, so nothing may keep a line off it.
const KERNEL_ARGS: [&str; 3] = ["ignore_loglevel", "printk.time=1", "printk.devkmsg=on"];
/// Strict, so that the device loses a buffer as soon as the driver unmaps it.
const IOMMU_ARGS: &str = "intel_iommu=on iommu.strict=1";

impl Guest {
    /// Fetches what is missing and starts QEMU, with the logs in `out`.
    pub fn start(host: &Host, plan: &Plan, out: &Path) -> Result<Self> {
        let (machine, virtiofsd, mut shares) = gather_parts(host, plan, out)?;
        let scratch = ScratchFolder::new()?;
        let (notify, events) = mpsc::sync_channel(16);
        let devices = (0..plan.nics).map(|nic| {
            let notify = notify.clone();
            Device::start(plan, nic, scratch.path(), out, move || {
                drop(notify.send(Event::DeviceExited(nic)))
            })
        });
        let devices: Vec<_> = devices.collect::<Result<_>>()?;

        let boot = scratch.path().join("boot");
        fs::create_dir(&boot)?;
        let initramfs = boot.join("initramfs");
        let init_args = bundle::write(&initramfs, &plan.files)?;
        if plan.boot_files {
            fs::copy(&machine.kernel.compressed_image, boot.join("vmlinuz"))?;
            shares.push(Share {
                tag: channel::BOOT_TAG,
                path: boot,
                writable: false,
            });
        }
        let mut kernel_args: Vec<_> = plan
            .kernel_args
            .iter()
            .map(String::as_str)
            .chain(KERNEL_ARGS)
            .collect();
        kernel_args.extend(plan.panic_on_oops.then_some("oops=panic"));
        kernel_args.extend(plan.iommu.then_some(IOMMU_ARGS));
        kernel_args.push(&init_args);

        let (agent, agents_end) = UnixStream::pair()?;
        let mut ports = vec![(channel::AGENT_PORT.to_owned(), PortEnd::Stream(agents_end))];
        for (nic, device) in (0..).zip(&devices) {
            ports.push((
                channel::control_port(nic),
                PortEnd::Socket(device.control.clone()),
            ));
        }
        let (vm, serial) = Vm::start(VmSetup {
            machine: &machine,
            virtiofsd: &virtiofsd,
            initramfs: &initramfs,
            kernel_args: &kernel_args,
            may_reboot: plan.may_reboot,
            iommu: plan.iommu,
            devices: devices.iter().map(|device| device.socket.clone()).collect(),
            unplugged: &plan.unplugged,
            root_ports: plan.root_ports,
            other_nics: &plan.other_nics,
            shares: &shares,
            ports,
            scratch: scratch.path(),
            out,
        })?;
        listen_to_agent(agent.try_clone()?, notify.clone());
        // With the queue full, the waiter is about to look at the log anyway.
        let console = Console::record(serial, out, move || drop(notify.try_send(Event::Console)))?;
        Ok(Self {
            vm,
            devices,
            _scratch: scratch,
            machine,
            agent: Sender::new(agent),
            events,
            console,
            setup: Setup {
                share: plan.share.clone().map(Into::into),
                kernel_source: plan.kernel_source.is_some(),
                boot_files: plan.boot_files,
                nics: plan.nics,
            },
            drivers: plan.drivers(),
            out: out.to_owned(),
            jobs: 0,
        })
    }
}

/// Also writes down their versions.
fn gather_parts(host: &Host, plan: &Plan, out: &Path) -> Result<(Machine, Tool, Vec<Share>)> {
    let kernel = host.kernel(&plan.kernel)?;
    let (qemu, virtiofsd) = (host.qemu()?, host.virtiofsd()?);
    let userspace = host.userspace(&plan.userspace, &plan.packages)?;
    let source = plan.kernel_source.as_ref();
    let source = source
        .map(|need| host.kernel_source(&need.series.to_string(), &need.folders))
        .transpose()?;
    let machine = host.machine(qemu, kernel);
    let versions = format!(
        "# manatest\n{}\n\n# kernel\n{}{}\n# userspace\n{}\n# qemu\n{}\n# virtiofsd\n{}",
        env!("CARGO_PKG_VERSION"),
        machine.kernel.origin,
        source.as_ref().map_or("", |source| &source.origin),
        userspace.origin,
        machine.qemu.origin,
        virtiofsd.origin,
    );
    fs::write(out.join("versions.txt"), versions)
        .with_context(|| format!("cannot write to {}", out.display()))?;

    let read_only = |tag, path| Share {
        tag,
        path,
        writable: false,
    };
    let mut shares = vec![
        read_only(channel::ROOT_TAG, userspace.root),
        read_only(channel::MODULES_TAG, machine.kernel.modules.clone()),
    ];
    shares.extend(source.map(|source| read_only(channel::SOURCE_TAG, source.root)));
    shares.extend(
        plan.share
            .as_deref()
            .map(|folder| users_share(host, folder)),
    );
    Ok((machine, virtiofsd, shares))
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
        writable: !overlaps,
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
