//! The initramfs, which takes this program into the guest.
//!
//! The program comes with the host's own loader and libraries, so it runs in
//! the guest whatever libc either side has. In a guest of another architecture, qemu-user runs it.

use std::ffi::{CStr, c_int, c_void};
use std::path::{Path, PathBuf};

use anyhow::Result;
use manasim_qemu::Initramfs;
use manasim_subject::Fingerprint;
use nix::libc::{AT_BASE, dl_iterate_phdr, dl_phdr_info, getauxval};

use crate::channel::{AGENT_FOLDER, CTL_QUEUE, SHELL_FOLDER, TRANSLATOR, WORK_FOLDER};
use crate::role::{AGENT_ROLE, DEVICE_ROLE};
use crate::scenario::SHELL_FILES;

const PROGRAM: &str = "/proc/self/exe";
const HAND_OVER: &str = include_str!("hand_over.sh");

/// Adds all that the initramfs is made of.
pub fn add_to(print: &mut Fingerprint) {
    print.add_file(PROGRAM.as_ref());
    for (_, library) in shared_objects() {
        print.add_file(&library);
    }
}

/// Writes the initramfs. Returns the kernel arguments that start the agent, which must come last.
pub fn write(path: &Path, translator: Option<&Path>) -> Result<String> {
    let mut initramfs = Initramfs::create(path)?;
    let (program, libraries) = (
        format!("{AGENT_FOLDER}/manatest"),
        format!("{AGENT_FOLDER}/lib"),
    );
    initramfs.copy(&program, PROGRAM.as_ref())?;

    let (mut first, mut rest) = (program.clone(), String::new());
    // SAFETY: this only reads the auxiliary vector.
    let loader_base = unsafe { getauxval(AT_BASE) };
    for (base, source) in shared_objects() {
        let name = source.file_name().unwrap_or_default().to_string_lossy();
        let copy = format!("{libraries}/{name}");
        initramfs.copy(&copy, &source)?;
        if base == loader_base {
            (first, rest) = (copy, format!("--library-path {libraries} {program}"));
        }
    }
    if let Some(translator) = translator {
        initramfs.copy(TRANSLATOR, translator)?;
        (first, rest) = (TRANSLATOR.into(), format!("{first} {rest}"));
    }
    let manasim = format!(
        "#!/bin/sh\nqueue={CTL_QUEUE} init={first}\n{HAND_OVER}exec {first} {rest} {DEVICE_ROLE} \"$@\"\n"
    );
    initramfs.add(&format!("{AGENT_FOLDER}/bin/manasim"), manasim.as_bytes())?;
    initramfs.add(&format!("{WORK_FOLDER}/.keep"), b"")?;
    for (name, text) in SHELL_FILES {
        initramfs.add(&format!("{SHELL_FOLDER}/{name}"), text.as_bytes())?;
    }
    initramfs.finish()?;
    Ok(format!("rdinit={first} -- {rest} {AGENT_ROLE}"))
}

/// The files that the loader has mapped, and their addresses.
fn shared_objects() -> Vec<(u64, PathBuf)> {
    unsafe extern "C" fn add(info: *mut dl_phdr_info, _: usize, list: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid `info`, and `list` is ours below.
        let (info, list) = unsafe { (&*info, &mut *list.cast::<Vec<(u64, PathBuf)>>()) };
        // SAFETY: the name is a C string, which is empty for the program itself.
        let name = unsafe { CStr::from_ptr(info.dlpi_name) }.to_string_lossy();
        // The vDSO has a name but no file.
        if name.contains('/') {
            list.push((info.dlpi_addr, name.into_owned().into()));
        }
        0
    }

    let mut list = Vec::new();
    // SAFETY: `add` uses the pointer as the type that it has, during this call.
    unsafe { dl_iterate_phdr(Some(add), (&raw mut list).cast()) };
    list
}
