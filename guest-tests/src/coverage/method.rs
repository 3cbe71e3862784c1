//! How a kernel's coverage can be had.

use anyhow::{Result, anyhow, ensure};
use manasim_qemu::{DRIVER_FOLDERS, Host, Kernel};

use super::gcov;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// The drivers count for themselves.
    Gcov,
    /// QEMU tells which code it translates.
    Blocks,
}

impl Method {
    pub fn blocks(host: &Host, kernel: &Kernel) -> Result<Self> {
        let checked = check_for_blocks(host, kernel).map(|()| Self::Blocks);
        checked.map_err(|lacking| anyhow!("QEMU's coverage needs {lacking}"))
    }

    /// Fails, before any boot, if there is none.
    pub fn choose(host: &Host, kernel: &Kernel) -> Result<Self> {
        let Err(no_gcov) = gcov::check_kernel(kernel) else {
            return Ok(Self::Gcov);
        };
        check_for_blocks(host, kernel)
            .map(|()| Self::Blocks)
            .map_err(|no_blocks| {
                anyhow!("there can be no coverage: QEMU's needs {no_blocks}, and {no_gcov}")
            })
    }
}

fn check_for_blocks(host: &Host, kernel: &Kernel) -> Result<()> {
    ensure!(!host.must_use_kvm(), "TCG");
    let config = kernel.config.as_ref();
    ensure!(
        config.is_none_or(|config| config.has("DYNAMIC_DEBUG")),
        "CONFIG_DYNAMIC_DEBUG=y"
    );
    let are_modules = DRIVER_FOLDERS
        .iter()
        .all(|(name, _)| kernel.module(name).is_ok());
    ensure!(are_modules, "both drivers as uncompressed modules");
    Ok(())
}
