//! The guest's file systems.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result};
use manasim_subject::TREE_IN_GUEST;
use nix::mount::{MsFlags, mount};
use nix::unistd::{chdir, chroot, sethostname};

use super::modprobe::modules_folder;
use super::modules::{self, IMAGE};
use crate::channel::{AGENT_FOLDER, BUILD_TAG, DISKS_VARIABLE, MODULES_TAG, ROOT_TAG, Setup};

const NEW_ROOT: &str = "/new";
const KERNEL_FILE_SYSTEMS: [(&str, &str); 3] =
    [("devtmpfs", "/dev"), ("proc", "/proc"), ("sysfs", "/sys")];
const ROOT_DISK: &str = "/dev/vda";

pub fn has_disks() -> bool {
    std::env::var_os(DISKS_VARIABLE).is_some()
}

pub fn mount_at(kind: &str, source: &str, target: impl AsRef<Path>, options: &str) -> Result<()> {
    let target = target.as_ref();
    fs::create_dir_all(target)
        .and_then(|()| {
            Ok(mount(
                Some(source),
                target,
                Some(kind),
                MsFlags::empty(),
                Some(options),
            )?)
        })
        .with_context(|| {
            format!(
                "cannot mount {kind} at {}; does the kernel have it?",
                target.display()
            )
        })
}

/// Makes `source` appear at `target` under the new root.
fn carry_over(source: &str, target: &str, how: MsFlags) -> Result<()> {
    let target = format!("{NEW_ROOT}{target}");
    fs::create_dir_all(&target)?;
    mount(
        Some(source),
        target.as_str(),
        None::<&str>,
        how,
        None::<&str>,
    )
    .with_context(|| format!("cannot carry {source} over to the new root"))
}

pub fn mount_kernel_file_systems() -> Result<()> {
    KERNEL_FILE_SYSTEMS
        .iter()
        .try_for_each(|(kind, target)| mount_at(kind, kind, target, ""))
}

/// Changes to a root that shows the host's image and keeps all writes in RAM. Returns the
/// folder that has them.
pub fn enter(setup: &Setup) -> Result<fs::File> {
    mount_at("virtiofs", MODULES_TAG, modules::FOLDER, "")?;
    if setup.build_tree {
        mount_at("virtiofs", BUILD_TAG, TREE_IN_GUEST, "")?;
    }
    if has_disks() {
        modules::load("squashfs")?;
        fs::create_dir(IMAGE)?;
        let (flags, none) = (MsFlags::MS_RDONLY, None::<&str>);
        mount(Some(ROOT_DISK), IMAGE, Some("squashfs"), flags, none)
            .context("cannot mount the root disk")?;
    } else {
        mount_at("virtiofs", ROOT_TAG, IMAGE, "")?;
    }
    if setup.virtio_iommu {
        modules::load("virtio-iommu")?;
    }
    modules::load("overlay")?;
    mount_at("tmpfs", "tmpfs", "/changes", "mode=755")?;
    fs::create_dir("/changes/upper")?;
    fs::create_dir("/changes/work")?;
    let changes = fs::File::open("/changes/upper")?;
    let layers = format!("lowerdir={IMAGE},upperdir=/changes/upper,workdir=/changes/work");
    mount_at("overlay", "overlay", NEW_ROOT, &layers)?;

    for (_, place) in KERNEL_FILE_SYSTEMS {
        carry_over(place, place, MsFlags::MS_MOVE)?;
    }
    carry_over(
        AGENT_FOLDER,
        AGENT_FOLDER,
        MsFlags::MS_BIND | MsFlags::MS_REC,
    )?;
    carry_over(
        modules::FOLDER,
        &modules_folder()?.to_string_lossy(),
        MsFlags::MS_MOVE,
    )?;
    chdir(NEW_ROOT)?;
    mount(Some("."), "/", None::<&str>, MsFlags::MS_MOVE, None::<&str>)?;
    chroot(".")?;
    chdir("/")?;

    finish().map(|()| changes)
}

/// Does what a distribution's init would.
fn finish() -> Result<()> {
    mount_at("devpts", "devpts", "/dev/pts", "")?;
    for place in ["/dev/shm", "/run", "/tmp"] {
        mount_at("tmpfs", "tmpfs", place, "")?;
    }
    for (kind, place) in [
        ("hugetlbfs", "/dev/hugepages"),
        ("debugfs", "/sys/kernel/debug"),
        ("bpf", "/sys/fs/bpf"),
    ] {
        // A small kernel can do without these.
        let _ = mount_at(kind, kind, place, "");
    }
    for (link, fd) in [
        ("fd", ""),
        ("stdin", "/0"),
        ("stdout", "/1"),
        ("stderr", "/2"),
    ] {
        symlink(format!("/proc/self/fd{fd}"), format!("/dev/{link}"))?;
    }
    // DPDK gets its huge pages on demand. Reserving them would cost every boot seconds.
    let _ = fs::write("/proc/sys/vm/nr_overcommit_hugepages", "512");
    fs::create_dir_all("/root")?;
    let _ = symlink("/run", "/var/run");
    sethostname("manatest")?;
    raise_loopback().context("cannot bring lo up")
}

pub fn raise_loopback() -> Result<()> {
    use std::os::fd::AsRawFd;

    use nix::libc::{IFF_UP, SIOCSIFFLAGS, ifreq};

    nix::ioctl_write_ptr_bad!(set_flags, SIOCSIFFLAGS, ifreq);
    let socket = std::os::unix::net::UnixDatagram::unbound()?;
    // SAFETY: all zeros is a valid `ifreq`.
    let mut request: ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    request.ifr_ifru.ifru_flags = IFF_UP as _;
    // SAFETY: the request reads one `ifreq`.
    unsafe { set_flags(socket.as_raw_fd(), &raw const request) }?;
    Ok(())
}
