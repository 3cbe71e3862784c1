//! Loading modules while the root is still the initramfs.

use std::path::Path;

use anyhow::{Result, anyhow};

use super::modprobe::{files_for, insert, name_in};

/// Where the kernel's modules are until the root changes.
pub const FOLDER: &str = "/modules";
/// Where the guest's programs are until then.
pub const IMAGE: &str = "/image";

/// Loads it with those that it needs. One that is not listed is taken to be built in.
pub fn load(name: &str) -> Result<()> {
    let folder = Path::new(FOLDER);
    let files = files_for(folder, &name.replace('-', "_")).unwrap_or_default();
    // Any native process ends with the thread, before init forks.
    let work =
        move || (files.iter()).try_for_each(|file| insert(&folder.join(file), &name_in(file)));
    (std::thread::spawn(work).join()).map_err(|_| anyhow!("a thread has panicked"))?
}
