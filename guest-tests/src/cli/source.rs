//! `manatest source`: the drivers of one of Debian's kernels, to write a patch against.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use manasim_qemu::Host;
use manasim_subject::{KernelChoice, Version, write_tree};

use crate::output::say;
use crate::verdict::WrongUsage;

pub fn write_source(host: &Host, version: Version, folder: &Path) -> Result<()> {
    if folder
        .read_dir()
        .is_ok_and(|mut entries| entries.next().is_some())
    {
        return Err(WrongUsage(anyhow!("{} is not empty", folder.display())).into());
    }
    let kernel = host.depot.kernel(&KernelChoice::Debian(version), None)?;
    write_tree(&host.depot.drivers_source(&kernel)?, folder)
        .with_context(|| format!("cannot write to {}", folder.display()))?;
    say(&format!(
        "{} has the drivers of Linux {}",
        folder.display(),
        kernel.release
    ));
    Ok(())
}
