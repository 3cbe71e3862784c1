//! Where the two drivers are in the kernel's source.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use walkdir::WalkDir;

/// The drivers, and their folders in a kernel tree. A folder may build more modules.
pub const DRIVER_FOLDERS: [(&str, &str); 2] = [
    ("mana", "drivers/net/ethernet/microsoft/mana"),
    ("mana_ib", "drivers/infiniband/hw/mana"),
];

/// One that a folder of [`DRIVER_FOLDERS`] builds.
#[derive(Clone, Debug, PartialEq)]
pub struct DriverModule {
    pub name: String,
    /// From the top of the source.
    pub file: PathBuf,
}

/// The two drivers come first, whether or not `index` has them. That is a `modules.dep`.
pub fn driver_modules(index: &str) -> Vec<DriverModule> {
    let usual = DRIVER_FOLDERS.map(|(name, folder)| format!("{folder}/{name}.ko"));
    let listed = index.lines().filter_map(|line| {
        let file = line.strip_prefix("kernel/")?.split_once(".ko")?.0;
        let is_theirs = DRIVER_FOLDERS
            .iter()
            .any(|(_, folder)| file.starts_with(&format!("{folder}/")));
        is_theirs
            .then(|| format!("{file}.ko"))
            .filter(|file| !usual.contains(file))
    });
    let module = |file: String| DriverModule {
        name: (Path::new(&file)
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy())
        .replace('-', "_"),
        file: file.into(),
    };
    usual
        .clone()
        .into_iter()
        .chain(listed)
        .map(module)
        .collect()
}

/// All that is theirs alone.
pub const DRIVER_PARTS: [&str; 4] = [
    DRIVER_FOLDERS[0].1,
    DRIVER_FOLDERS[1].1,
    "include/net/mana",
    "include/uapi/rdma/mana-abi.h",
];

pub fn is_of_drivers(file: &Path) -> bool {
    DRIVER_PARTS.iter().any(|part| file.starts_with(part))
}

/// Files by their paths from the top of the kernel's source.
pub type SourceTree = BTreeMap<PathBuf, Vec<u8>>;

/// The drivers' files under `top` that are `wanted`.
pub fn read_drivers(top: &Path, wanted: impl Fn(&Path) -> bool) -> Result<SourceTree> {
    read_parts(top, &DRIVER_PARTS, wanted)
}

pub(crate) fn read_parts(
    top: &Path,
    parts: &[&str],
    wanted: impl Fn(&Path) -> bool,
) -> Result<SourceTree> {
    let mut tree = SourceTree::new();
    let parts = parts.iter().map(|part| top.join(part));
    for part in parts.filter(|part| part.symlink_metadata().is_ok()) {
        for entry in WalkDir::new(part).follow_root_links(false) {
            let entry = entry?;
            let name = entry.path().strip_prefix(top)?;
            if !entry.file_type().is_dir() && wanted(name) {
                // A patch could make a link to one of the user's files.
                ensure!(entry.file_type().is_file(), "{} is a link", name.display());
                tree.insert(name.to_owned(), fs::read(entry.path())?);
            }
        }
    }
    Ok(tree)
}

pub fn is_c(file: &Path) -> bool {
    file.extension().is_some_and(|end| end == "c" || end == "h")
}

pub fn write_tree(tree: &SourceTree, folder: &Path) -> Result<()> {
    for (name, bytes) in tree {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(path, bytes)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_drivers_are_whatever_their_folders_build() {
        let index = "kernel/drivers/net/ethernet/microsoft/mana/gdma-core.ko.xz: kernel/lib/dim.ko\n\
                     kernel/drivers/infiniband/hw/mana/mana_ib.ko: kernel/drivers/net/ethernet/microsoft/mana/mana.ko\n\
                     kernel/drivers/infiniband/hw/manager/other.ko:";
        let names = super::driver_modules(index)
            .into_iter()
            .map(|module| module.name);
        assert_eq!(Vec::from_iter(names), ["mana", "mana_ib", "gdma_core"]);
    }
}
