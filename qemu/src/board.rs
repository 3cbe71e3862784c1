//! What differs between QEMU's machines for the two architectures.

use manasim_subject::Arch;

use crate::accel::Accel;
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
        Arch::Arm64 => &["console=ttyAMA0", "nokaslr"],
    }
}

/// For QEMU's monitor, to load a state into a machine that has not been reset.
pub fn before_load(arch: Arch) -> &'static [&'static str] {
    match arch {
        // They unmap the ICH9's RCBA, which QEMU aborts at mapping twice.
        Arch::X86_64 => &["o /w 0xcf8 0x8000f8f0", "o /w 0xcfc 0"],
        Arch::Arm64 => &[],
    }
}

/// Where the guest has this `offset` of a RAM of `size` bytes.
pub fn address_in_ram(arch: Arch, size: u64, offset: u64) -> u64 {
    const GIB: u64 = 1 << 30;
    match arch {
        Arch::X86_64 if size >= 11 * GIB / 4 && offset >= 2 * GIB => offset + 2 * GIB,
        Arch::X86_64 => offset,
        Arch::Arm64 => offset + GIB,
    }
}

/// One whose guest tells QEMU of every mapping.
pub fn iommu(arch: Arch) -> &'static str {
    match arch {
        Arch::X86_64 => "intel-iommu,caching-mode=on,intremap=off",
        Arch::Arm64 => "virtio-iommu-pci",
    }
}
