//! Putting the host's modules in the place of the kernel's own.
//!
//! The folder of modules becomes one of links. So a saved guest serves any build of the drivers.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::mount::{MsFlags, mount};

use super::modprobe::modules_folder;
use super::root::mount_at;
use crate::channel::{MODULE_FOLDER, Replacement};

const STOCK: &str = "/.manatest/stock-modules";

pub fn file_of(name: &str) -> PathBuf {
    Path::new(MODULE_FOLDER).join(name).with_extension("ko")
}

pub fn receive(name: &str, bytes: &[u8]) -> Result<()> {
    fs::create_dir_all(MODULE_FOLDER)?;
    let mut file = File::options()
        .append(true)
        .create(true)
        .open(file_of(name))?;
    file.write_all(bytes)
        .with_context(|| format!("there is no room for {name}.ko"))
}

pub fn replace(modules: &[Replacement]) -> Result<()> {
    if modules.is_empty() {
        return Ok(());
    }
    let folder = modules_folder()?;
    fs::create_dir_all(STOCK)?;
    mount(
        Some(&folder),
        STOCK,
        None::<&str>,
        MsFlags::MS_MOVE,
        None::<&str>,
    )?;
    mount_at("tmpfs", "tmpfs", &folder, "")?;
    mirror(STOCK.as_ref(), &folder, Path::new(""), modules)?;
    // `modules.dep` is still that of the kernel's own.
    let mut orders = String::new();
    for Replacement { name, depends, .. } in modules {
        ensure!(
            !Path::new("/sys/module")
                .join(name)
                .join("initstate")
                .exists(),
            "{name} cannot be replaced, because the guest needs it to boot"
        );
        if !depends.is_empty() {
            orders += &format!("softdep {name} pre: {}\n", depends.join(" "));
        }
    }
    fs::create_dir_all("/run/modprobe.d")?;
    Ok(fs::write("/run/modprobe.d/manatest.conf", orders)?)
}

fn mirror(stock: &Path, copy: &Path, below: &Path, modules: &[Replacement]) -> Result<()> {
    for entry in fs::read_dir(stock.join(below))? {
        let place = below.join(entry?.file_name());
        match modules
            .iter()
            .find(|module| module.place.starts_with(&place))
        {
            Some(module) if module.place == place => {
                symlink(file_of(&module.name), copy.join(place))?
            }
            Some(_) => {
                fs::create_dir(copy.join(&place))?;
                mirror(stock, copy, &place, modules)?;
            }
            None => symlink(stock.join(&place), copy.join(place))?,
        }
    }
    Ok(())
}
