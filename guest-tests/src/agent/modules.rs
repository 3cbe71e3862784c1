//! Loading modules while there is no modprobe yet.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::kmod::{ModuleInitFlags, finit_module};

/// Where the kernel's modules are until the root changes.
pub const FOLDER: &str = "/modules";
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
    match finit_module(File::open(Path::new(FOLDER).join(file))?, c"", flags) {
        Err(Errno::EEXIST) => Ok(()),
        loaded => Ok(loaded?),
    }
}
