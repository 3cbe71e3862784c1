//! How a kernel's coverage can be had.

use anyhow::{Result, anyhow, ensure};
use manasim_qemu::{Host, PLUGIN_NEED, takes_plugin};
use manasim_subject::Kernel;

use super::gcov;
use crate::watch::Sites;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// The drivers count for themselves.
    Gcov,
    /// QEMU's plugin tells which code runs.
    Blocks,
}

impl Method {
    pub fn blocks(host: &Host, kernel: &Kernel) -> Result<Self> {
        let checked = check_for_blocks(host, kernel).map(|()| Self::Blocks);
        checked.map_err(|lacking| anyhow!("watching the drivers' code needs {lacking}"))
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
    ensure!(takes_plugin(&host.qemu(kernel.arch())?), PLUGIN_NEED);
    let config = kernel.config.as_ref();
    ensure!(
        config.is_none_or(|config| config.has("KALLSYMS")),
        "CONFIG_KALLSYMS=y"
    );
    ensure!(
        Sites::of(kernel).is_ok(),
        "both drivers as uncompressed modules"
    );
    Ok(())
}
