//! A short name for files and facts, which changes whenever one of them does.

use std::fmt;
use std::fs::{self, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Looking at more would take longer than a boot.
const MAX_FILES: usize = 300_000;

/// No file is read. Nobody can write one and keep the time of its inode's last change.
#[derive(Default)]
pub struct Fingerprint {
    hasher: DefaultHasher,
    files: usize,
}

impl Fingerprint {
    pub fn add(&mut self, fact: impl Hash) {
        fact.hash(&mut self.hasher);
    }

    /// Follows links. That it is missing is a fact too.
    pub fn add_file(&mut self, path: &Path) {
        self.add(path.metadata().ok().as_ref().map(identity));
    }

    /// For what may not hold on another CPU or under another kernel.
    pub fn add_host_boot(&mut self) {
        self.add(fs::read("/proc/sys/kernel/random/boot_id").ok());
    }

    /// Follows no link, since a guest would look for its target in its own root.
    pub fn add_tree(&mut self, folder: &Path) -> Result<()> {
        let entries = fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let mut entries = entries.with_context(|| format!("cannot list {}", folder.display()))?;
        self.files += entries.len();
        ensure!(
            self.files <= MAX_FILES,
            "it has more than {MAX_FILES} files to keep track of"
        );
        entries.sort_by_cached_key(fs::DirEntry::file_name);
        for entry in entries {
            let metadata = entry.metadata()?;
            self.add((entry.file_name(), identity(&metadata)));
            if metadata.is_dir() {
                self.add_tree(&entry.path())?;
            }
        }
        Ok(())
    }
}

fn identity(file: &Metadata) -> impl Hash + use<> {
    (file.ino(), file.len(), file.ctime(), file.ctime_nsec())
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:016x}", self.hasher.finish())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_replaced_with_its_size_and_date_kept_is_noticed() {
        let folder = tempfile::tempdir().unwrap();
        let (module, new) = (folder.path().join("a/m.ko"), folder.path().join("a/new"));
        fs::create_dir(folder.path().join("a")).unwrap();
        fs::write(&module, "one").unwrap();
        let print = || {
            let mut print = Fingerprint::default();
            print.add_tree(folder.path()).unwrap();
            print.to_string()
        };
        let before = print();
        assert_eq!(print(), before);
        fs::write(&new, "two").unwrap();
        let date = module.metadata().unwrap().modified().unwrap();
        fs::File::open(&new).unwrap().set_modified(date).unwrap();
        fs::rename(new, module).unwrap();
        assert_ne!(print(), before);
    }
}
