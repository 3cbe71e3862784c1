//! `manatest source`: the drivers as Debian has them, to write a patch against.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use manasim_qemu::Host;
use manasim_subject::{
    KernelChoice, Project, Recipe, Suite, UserChanges, UserSource, Version, write_tree,
};

use crate::output::say;
use crate::verdict::WrongUsage;

pub fn write_source(host: &Host, project: Project, version: Version, folder: &Path) -> Result<()> {
    if folder
        .read_dir()
        .is_ok_and(|mut entries| entries.next().is_some())
    {
        return Err(WrongUsage(anyhow!("{} is not empty", folder.display())).into());
    }
    let (source, what) = match Recipe::of(project) {
        Some(recipe) => {
            let changes = UserChanges {
                recipe,
                source: UserSource::Debian,
                suite: Suite::default(),
                patches: Vec::new(),
            };
            // A check needs this very build.
            let build = host.depot.user_build(&changes, true)?;
            (
                build.source.clone(),
                format!("the driver of {}", build.title),
            )
        }
        None => {
            let kernel = host.depot.kernel(&KernelChoice::Debian(version), None)?;
            let what = format!("the drivers of Linux {}", kernel.release);
            (host.depot.drivers_source(&kernel)?, what)
        }
    };
    write_tree(&source, folder).with_context(|| format!("cannot write to {}", folder.display()))?;
    say(&format!("{} has {what}", folder.display()));
    Ok(())
}
