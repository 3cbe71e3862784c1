//! Making one run's own guest of one that has booted, or of a copy of a saved one.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use nix::time::ClockId;

use super::replace;
use super::root::mount_at;
use crate::channel::{BOOT_TAG, Furnishing, Mount, SHARE_TAG, SOURCE_TAG, WORK_FOLDER};

pub fn furnish(furnishing: &Furnishing, unix_time: Duration, rescans: bool) -> Result<()> {
    let dated = ClockId::CLOCK_REALTIME.set_time(unix_time.into());
    dated.context("cannot set the date")?;
    for (name, text) in &furnishing.files {
        let mut options = File::options();
        options.write(true).create_new(true).mode(0o755);
        let file = options.open(Path::new(WORK_FOLDER).join(name));
        file.and_then(|mut file| file.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {name}"))?;
    }
    for module in furnishing
        .own_modules
        .iter()
        .map(|name| replace::file_of(name))
    {
        let name = module.file_name().unwrap_or_default();
        symlink(&module, Path::new(WORK_FOLDER).join(name))
            .with_context(|| format!("cannot write {}", name.display()))?;
    }
    replace::replace(&furnishing.replacements).context("cannot put the modules in place")?;
    if furnishing.boot_files {
        mount_at("virtiofs", BOOT_TAG, "/boot", "")?;
    }
    if furnishing.kernel_source {
        mount_at("virtiofs", SOURCE_TAG, "/usr/src/linux", "")?;
    }
    furnishing.user_builds.iter().try_for_each(mount_build)?;
    if let Some(share) = &furnishing.share {
        mount_at("virtiofs", SHARE_TAG, share, "")?;
    }
    if rescans {
        reseed(unix_time).context("cannot reseed the kernel's random numbers")?;
        fs::write("/sys/bus/pci/rescan", "1").context("cannot look for the NICs")?;
    }
    Ok(())
}

fn mount_build(Mount { tag, place }: &Mount) -> Result<()> {
    // A guest that is used again has it still.
    if Path::new(place).join("lib").is_dir() {
        return Ok(());
    }
    mount_at("virtiofs", tag, place, "")?;
    // A program that names Debian's headers of DPDK would otherwise be linked with libraries that they do not fit.
    let debians = Path::new("/usr/include").join(tag);
    if debians.is_dir() {
        let (own, none) = (Path::new(place).join("include"), None::<&str>);
        mount(Some(&own), &debians, none, MsFlags::MS_BIND, none)
            .with_context(|| format!("cannot put the headers of {tag} in place"))?;
    }
    Ok(())
}

/// All copies would choose the same ports, addresses and sequence numbers.
fn reseed(unix_time: Duration) -> Result<()> {
    nix::ioctl_none!(reseed_crng, b'R', 7);
    let mut pool = File::options().write(true).open("/dev/urandom")?;
    pool.write_all(&unix_time.as_nanos().to_le_bytes())?;
    // SAFETY: the request has no argument.
    match unsafe { reseed_crng(pool.as_raw_fd()) } {
        // One that has yet to be seeded will be from the pool.
        Ok(_) | Err(nix::errno::Errno::ENODATA) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
