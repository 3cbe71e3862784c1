//! Loading and removing modules as modprobe and rmmod do, with no program started.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::libc::O_NONBLOCK;

use super::errors::errno_of;
use super::files::text_of;
use super::native::{self, Argument, Call};
use crate::channel::Replacement;

const MODULE_INIT_COMPRESSED_FILE: u64 = 4;
/// How files of gzip, xz and zstd begin.
const COMPRESSED: [&[u8]; 3] = [b"\x1f\x8b", b"\xfd7zX", b"\x28\xb5\x2f\xfd"];

/// The drivers' modules, `mana` and `mana_ib` first.
pub static DRIVERS: std::sync::OnceLock<Vec<String>> = std::sync::OnceLock::new();

pub fn drivers() -> &'static [String] {
    DRIVERS.get().map_or(&[], Vec::as_slice)
}

pub fn modules_folder() -> Result<PathBuf> {
    Ok(Path::new("/lib/modules").join(nix::sys::utsname::uname()?.release()))
}

pub fn load(name: &str, replacements: &[Replacement]) -> Result<()> {
    let name = name.replace('-', "_");
    if is_loaded(&name) {
        return Ok(());
    }
    let folder = modules_folder()?;
    let Some(files) = files_for(&folder, &name) else {
        let built_in = text_of(folder.join("modules.builtin"));
        let found = built_in.lines().find(|file| name_in(file) == name);
        return (found.map(drop).ok_or(Errno::ENOENT))
            .context(format!("there is no module {name}"));
    };
    for file in files {
        let name = name_in(&file);
        // `modules.dep` is that of the kernel's own modules.
        let replacement = replacements.iter().find(|module| module.name == name);
        for other in replacement.iter().flat_map(|module| &module.depends) {
            load(other, replacements)?;
        }
        if !is_loaded(&name) {
            insert(&folder.join(file), &name)?;
        }
    }
    Ok(())
}

/// Does all that loading it takes, but for the loading of MANA's own modules.
pub fn preload(name: &str) -> Result<()> {
    let folder = modules_folder()?;
    for file in files_for(&folder, name).unwrap_or_default() {
        let name = name_in(&file);
        if drivers().contains(&name) {
            files_for(&folder, &name);
            fs::read(folder.join(file))?;
        } else if !is_loaded(&name) {
            insert(&folder.join(file), &name)?;
        }
    }
    Ok(())
}

pub fn remove(name: &str) -> Result<()> {
    let mut buffer = CString::new(name.replace('-', "_"))?.into_bytes_with_nul();
    let arguments = [native::address_of(&buffer), O_NONBLOCK as u64].map(Argument::Number);
    // SAFETY: the call reads the name.
    let removed = unsafe { native::call(Call::DeleteModule, &arguments, &mut buffer) };
    (removed.map(drop)).with_context(|| format!("could not remove '{name}'"))
}

pub fn is_loaded(name: &str) -> bool {
    text_of(format!("/sys/module/{name}/initstate")) == "live\n"
}

pub fn name_in(file: &str) -> String {
    let name = file.rsplit('/').next().unwrap_or(file);
    name.split('.').next().unwrap_or(name).replace('-', "_")
}

/// The files of those that it needs, in the order of loading, and last its own.
pub fn files_for(folder: &Path, name: &str) -> Option<Vec<String>> {
    // The list is long, and a saved guest brings along what was found in it.
    static FOUND: Mutex<BTreeMap<String, Vec<String>>> = Mutex::new(BTreeMap::new());
    let mut found = FOUND.lock().unwrap_or_else(PoisonError::into_inner);
    if !found.contains_key(name) {
        let list = fs::read(folder.join("modules.dep")).ok()?;
        let spellings = [name.to_owned(), name.replace('_', "-")];
        let entry = spellings.iter().find_map(|spelling| {
            let end = format!("/{spelling}.ko");
            let mut mentions = memchr::memmem::find_iter(&list, &end);
            mentions.find_map(|at| {
                let start = memchr::memrchr(b'\n', &list[..at]).map_or(0, |end| end + 1);
                let line = list[start..].split(|&byte| byte == b'\n').next()?;
                let (own, needs) = str::from_utf8(line).ok()?.split_once(':')?;
                (name_in(own) == name).then_some((own, needs))
            })
        });
        let (own, needs) = entry?;
        let files = needs.split_whitespace().rev().chain([own]);
        found.insert(name.to_owned(), files.map(str::to_owned).collect());
    }
    found.get(name).cloned()
}

/// It gets the parameters that the kernel's command line has for it.
pub fn insert(path: &Path, name: &str) -> Result<()> {
    let mut magic = [0; 4];
    let file = File::open(path).and_then(|file| file.read_exact_at(&mut magic, 0).map(|()| file));
    let file = file.with_context(|| format!("cannot read {}", path.display()))?;
    // A replacement has the name of the kernel's file, and is never compressed.
    let is_compressed = COMPRESSED.iter().any(|start| magic.starts_with(start));
    let options = options_for(name, &text_of("/proc/cmdline"));
    let mut buffer = CString::new(options)?.into_bytes_with_nul();
    let arguments = [
        Argument::File(file.as_fd()),
        Argument::Number(native::address_of(&buffer)),
        Argument::Number(u64::from(is_compressed) * MODULE_INIT_COMPRESSED_FILE),
    ];
    // SAFETY: the call reads the options.
    let Err(error) = (unsafe { native::call(Call::FinitModule, &arguments, &mut buffer) }) else {
        return Ok(());
    };
    match errno_of(&error) {
        Some(Errno::EEXIST) => Ok(()),
        // A kernel without CONFIG_MODULE_DECOMPRESS leaves that to kmod.
        Some(Errno::EOPNOTSUPP) if is_compressed && insert_with_kmod(name) => Ok(()),
        _ => Err(error.context(format!("could not insert '{name}'"))),
    }
}

fn insert_with_kmod(name: &str) -> bool {
    let status = Command::new("/sbin/modprobe").arg(name).status();
    status.is_ok_and(|status| status.success())
}

fn options_for(module: &str, command_line: &str) -> String {
    let mut is_quoted = false;
    let words = command_line.split(|c: char| {
        is_quoted ^= c == '"';
        c.is_whitespace() && !is_quoted
    });
    let options = words.filter_map(|word| word.split_once('.'));
    let own = options.filter(|(name, _)| name.replace('-', "_") == module);
    Vec::from_iter(own.map(|(_, option)| option)).join(" ")
}

#[test]
fn a_module_gets_its_own_options() {
    let line = "quiet mana.a=1 mana_ib.b mana.dyndbg=\"func x +p\" x=mana.c mana-ib.d=2\n";
    assert_eq!(options_for("mana", line), "a=1 dyndbg=\"func x +p\"");
    assert_eq!(options_for("mana_ib", line), "b d=2");
}
