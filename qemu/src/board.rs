//! What differs between QEMU's machines for the two architectures.

use crate::accel::Accel;
use crate::arch::Arch;
use crate::emulation;

pub fn name(arch: Arch) -> &'static str {
    match arch {
        Arch::X86_64 => "q35",
        Arch::Arm64 => "virt",
    }
}

pub fn qemu_args(arch: Arch, accel: Accel) -> Vec<&'static str> {
    const Q35: [&str; 2] = ["-machine", "q35,sata=off,smbus=off,i8042=off"];
    match (arch, accel) {
        (Arch::X86_64, Accel::Kvm) => [&Q35[..], &["-cpu", "max"]].concat(),
        (Arch::X86_64, Accel::Tcg) => [&Q35[..], &emulation::QEMU_ARGS].concat(),
        // The core of Azure's Ampere machines. It has no pointer authentication, which is slow to emulate.
        (Arch::Arm64, _) => vec!["-machine", "virt,gic-version=3", "-cpu", "neoverse-n1"],
    }
}

pub fn kernel_args(arch: Arch) -> &'static [&'static str] {
    match arch {
        // On a busy host the timer check can panic the guest, and the watchdog
        // of Linux 7.3 can deadlock with the first switch of the clock source.
        Arch::X86_64 => &["console=ttyS0", "no_timer_check", "tsc=nowatchdog"],
        // Modules would move about with the kernel, where the log of blocks does not look.
        Arch::Arm64 => &["console=ttyAMA0", "nokaslr"],
    }
}

/// One whose guest tells QEMU of every mapping.
pub fn iommu(arch: Arch) -> &'static str {
    match arch {
        Arch::X86_64 => "intel-iommu,caching-mode=on,intremap=off",
        Arch::Arm64 => "virtio-iommu-pci",
    }
}
