//! What a guest needs of its kernel.

use anyhow::{Result, ensure};
use manasim_subject::{Arch, Kernel, KernelConfig};

use super::plan::Plan;

/// Written as for [`KernelConfig::has`].
const TO_BOOT: &[&str] = &[
    "PCI_MSI=y",
    "PRINTK=y",
    "BINFMT_ELF=y",
    "BINFMT_SCRIPT=y",
    "BLK_DEV_INITRD=y",
    "DEVTMPFS=y",
    "PROC_FS=y",
    "SYSFS=y",
    "TMPFS=y",
    "FUTEX=y",
    "UNIX=y",
    "INET=y",
    "UNIX98_PTYS=y",
    "VIRTIO_PCI=y",
    "VIRTIO_CONSOLE=y",
    "VIRTIO_FS=y",
    "OVERLAY_FS",
    // Without these a warning would be silent or nameless, and most scenarios fail.
    "BUG=y",
    "KALLSYMS=y",
    "NET_NS=y",
];
const X86_BOARD: &[&str] = &["X86_64=y", "ACPI=y", "SERIAL_8250_CONSOLE=y"];
const ARM_BOARD: &[&str] = &["PCI_HOST_GENERIC=y", "SERIAL_AMBA_PL011_CONSOLE=y"];
const DRIVERS: &[&str] = &[
    "MICROSOFT_MANA",
    "MANA_INFINIBAND",
    "INFINIBAND_USER_ACCESS",
    "INFINIBAND_ADDR_TRANS",
];

pub fn check_fit(kernel: &Kernel, plan: &Plan) -> Result<()> {
    ensure!(
        !plan.sleeps || kernel.arch() == Arch::X86_64,
        "an arm64 guest cannot sleep, because QEMU's machine has no sleep states"
    );
    ensure!(
        plan.own_modules.is_empty() || kernel.can_build_modules(),
        "a scenario's own modules are built only for Debian's kernels and for checkouts"
    );
    (kernel.config.iter()).try_for_each(|config| check(config, kernel.arch(), plan))
}

/// Names all that `config` lacks.
fn check(config: &KernelConfig, arch: Arch, plan: &Plan) -> Result<()> {
    let (board, iommu, kexec) = match arch {
        Arch::X86_64 => (X86_BOARD, "INTEL_IOMMU=y", "KEXEC_FILE=y"),
        Arch::Arm64 => (ARM_BOARD, "VIRTIO_IOMMU", "KEXEC=y"),
    };
    let mut needs = [board, TO_BOOT, DRIVERS].concat();
    needs.extend(plan.iommu.then_some(iommu));
    needs.extend(
        [kexec, "RELOCATABLE=y"]
            .into_iter()
            .filter(|_| plan.boot_files),
    );
    needs.extend(
        ["SUSPEND=y", "HIBERNATION=y", "VIRTIO_BLK", "SQUASHFS"]
            .into_iter()
            .filter(|_| plan.sleeps),
    );
    needs.extend((!plan.modprobe).then_some("MICROSOFT_MANA=m"));
    needs.extend(plan.kernel_options.iter().map(String::as_str));
    let lacking = needs.iter().filter(|need| !config.has(need));
    let lacking: Vec<_> = lacking.map(|need| format!("CONFIG_{need}")).collect();
    let more = if arch == Arch::Arm64 { " arm64" } else { "" };
    ensure!(
        lacking.is_empty(),
        "the kernel lacks {}; `manatest config minimal{more}` prints a fragment that suffices",
        lacking.join(", ")
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_option_that_is_lacking_is_named() {
        let whole = format!(
            "{}CONFIG_X86_64=y",
            include_str!("../../kernel/minimal.config")
        );
        let plan = Plan {
            iommu: true,
            modprobe: false,
            ..Plan::default()
        };
        check(&KernelConfig::parse(&whole), Arch::X86_64, &plan).unwrap();
        let poorer = whole
            .replace("VIRTIO_FS=y", "VIRTIO_FS=m")
            .replace("CONFIG_MANA_INFINIBAND", "#");
        let error = check(&KernelConfig::parse(&poorer), Arch::X86_64, &plan)
            .unwrap_err()
            .to_string();
        assert!(
            error.starts_with("the kernel lacks CONFIG_VIRTIO_FS=y, CONFIG_MANA_INFINIBAND;"),
            "{error}"
        );
    }
}
