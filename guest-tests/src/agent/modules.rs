//! Loading modules while there is no modprobe yet.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::kmod::{ModuleInitFlags, finit_module};
use nix::mount::{MsFlags, mount, umount};
use nix::unistd::chroot;

/// Where the kernel's modules are until the root changes.
pub const FOLDER: &str = "/modules";
/// Where the guest's programs are until then.
pub const IMAGE: &str = "/image";
const MODULE_INIT_COMPRESSED_FILE: u32 = 4;

/// Loads it with those that it needs. One that is not listed is taken to be built in.
pub fn load(name: &str) -> Result<()> {
    let list = match fs::read_to_string(Path::new(FOLDER).join("modules.dep")) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        list => list.context("cannot read the kernel's modules.dep")?,
    };
    let file_name = format!("/{name}.ko");
    let mut entries = list.lines().filter_map(|line| line.split_once(':'));
    let Some((module, needs)) = entries.find(|(module, _)| module.contains(&file_name)) else {
        return Ok(());
    };
    needs
        .split_whitespace()
        .rev()
        .chain([module])
        .try_for_each(|file| insert(file).with_context(|| format!("cannot load {file}")))
}

fn insert(file: &str) -> Result<()> {
    let flags = if file.ends_with(".ko") {
        ModuleInitFlags::empty()
    } else {
        ModuleInitFlags::from_bits_retain(MODULE_INIT_COMPRESSED_FILE)
    };
    let file = File::open(Path::new(FOLDER).join(file))?;
    match finit_module(&file, c"", flags) {
        Err(Errno::EEXIST) => Ok(()),
        Err(Errno::ENOSYS) => insert_with_kmod(file),
        loaded => Ok(loaded?),
    }
}

/// qemu-user does not pass that system call on.
fn insert_with_kmod(module: File) -> Result<()> {
    let (proc, none) = (Path::new(IMAGE).join("proc"), None::<&str>);
    mount(Some("/proc"), &proc, none, MsFlags::MS_BIND, none).context("the root has no /proc")?;
    let mut insmod = Command::new("insmod");
    insmod.env("PATH", "/usr/sbin:/sbin:/usr/bin");
    // SAFETY: it makes one system call.
    unsafe { insmod.pre_exec(|| Ok(chroot(IMAGE)?)) };
    let output = insmod.arg("/proc/self/fd/0").stdin(module).output()?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(umount(&proc)?)
}
