//! Choosing between KVM and TCG.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufRead, BufReader};
use std::os::fd::AsFd;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use manasim_subject::{Arch, Kernel, Process, ScratchFolder, Tool, say};

use crate::accel::Accel;
use crate::attach::MemorySize;
use crate::host::Host;
use crate::initramfs::Initramfs;
use crate::launch::{Machine, Topology};
use crate::ram::Ram;

/// A working KVM takes a second or two. One that takes this long is no gain.
const TRYOUT_DEADLINE: Duration = Duration::from_secs(10);

/// What a guest has of TCG.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Emulation {
    /// Whatever the user has asked for.
    Needed,
    /// Unless the user has asked for KVM.
    Wanted,
    Indifferent,
}

impl Host {
    /// Chooses KVM only if it boots the kernel: in some VMs `/dev/kvm` opens
    /// but cannot run a guest. The result is kept until the host reboots.
    pub fn machine(&self, qemu: Tool, kernel: Kernel, needs: Emulation) -> Machine {
        let is_foreign = kernel.arch() != Arch::HOST;
        let chosen = match self.settings.accel {
            _ if is_foreign || needs == Emulation::Needed => Some(Accel::Tcg),
            None if !self.prefers_kvm || needs == Emulation::Wanted => Some(Accel::Tcg),
            asked => asked,
        };
        let accel = chosen.unwrap_or(Accel::Kvm);
        let mut machine = Machine {
            qemu,
            kernel,
            accel,
            cpus: Topology::of_cores(2),
            memory: MemorySize::default(),
            skips_time: false,
        };
        if chosen.is_none() && !self.kvm_works(&machine) {
            machine.accel = Accel::Tcg;
        }
        machine
    }

    fn kvm_works(&self, machine: &Machine) -> bool {
        if File::options()
            .read(true)
            .write(true)
            .open("/dev/kvm")
            .is_err()
        {
            return false;
        }
        let _one_at_a_time = self.tryout.lock();
        let mut hasher = DefaultHasher::new();
        // Debian's kernels all boot, so one tryout serves them all. The user's
        // own may not, which says nothing of KVM.
        let kernel = &machine.kernel;
        let own_image = (kernel.image == kernel.compressed_image).then_some(&kernel.image);
        (&machine.qemu.origin, own_image).hash(&mut hasher);
        let record = self
            .depot
            .cache
            .root()
            .join(format!("kvm-trials/{:016x}", hasher.finish()));
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let built = own_image.and_then(|image| image.metadata().ok()?.modified().ok());
        let line = |works: bool| format!("{} {built:?} {works}\n", boot.trim());

        let recorded = fs::read_to_string(&record).unwrap_or_default();
        if let Some(works) = [true, false]
            .into_iter()
            .find(|&works| recorded == line(works))
        {
            return works;
        }
        say("trying KVM");
        let tryout = bare_boot(machine, TRYOUT_DEADLINE);
        if let Err(error) = &tryout {
            say(&format!(
                "using TCG, because a trial boot with KVM failed: {error:#}"
            ));
        }
        // Without the record, the tryout is only made again.
        let _ = fs::create_dir_all(self.depot.cache.root().join("kvm-trials"));
        let _ = fs::write(record, line(tryout.is_ok()));
        tryout.is_ok()
    }
}

/// Boots the kernel quietly, with no devices, until it starts init. Returns how
/// long that took.
pub fn bare_boot(machine: &Machine, limit: Duration) -> Result<Duration> {
    // The kernel's complaint about an empty init marks the moment.
    let scratch = ScratchFolder::new()?;
    let path = scratch.path().join("initramfs");
    let mut initramfs = Initramfs::create(&path)?;
    initramfs.add("/init", b"")?;
    initramfs.finish()?;

    let start = Instant::now();
    let (output, writer) = io::pipe()?;
    let ram = Ram::new(&machine.memory)?;
    let mut command = machine.command(&ram, &path, &["quiet"], false);
    let _qemu = Process::spawn(
        command.stdout(writer.try_clone()?).stderr(writer),
        &[ram.as_fd()],
    )?;
    drop(command);

    let (sender, outcome) = mpsc::channel();
    std::thread::spawn(move || sender.send(watch_boot(BufReader::new(output))));
    let outcome = outcome.recv_timeout(limit);
    outcome.map_err(|_| anyhow!("the kernel did not boot in {} s", limit.as_secs()))??;
    Ok(start.elapsed())
}

fn watch_boot(output: impl BufRead) -> Result<()> {
    let mut last = String::from("QEMU ended without a word");
    for line in output.split(b'\n') {
        last = String::from_utf8_lossy(&line?).trim().to_owned();
        if last.contains("Failed to execute /init") {
            return Ok(());
        }
        // After these, QEMU stops the guest and waits for ever.
        if ["KVM internal error", "KVM: entry failed", "kvm run failed"]
            .iter()
            .any(|text| last.contains(text))
        {
            break;
        }
    }
    bail!(last)
}
