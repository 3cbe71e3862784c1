//! Building modules, and the cache of builds.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use super::kit::Kit;
use super::units::{Unit, read_units};
use crate::cache::shelf::Shelf;
use crate::drivers::{DRIVER_FOLDERS, DriverModule, SourceTree, is_c, write_tree};
use crate::module::Module;
use crate::owned::Process;
use crate::progress::say;
use crate::recency::{Held, draft_in, evict, hold};

/// Those that were used longest ago go first. Each takes about 60 MiB.
const KEPT_BUILDS: usize = 24;
// The parts of an entry.
const TREE: &str = "tree";
const WARNINGS: &str = "warnings";
/// It has the entry's family, if others may start from its objects.
const SEED: &str = "seed";

/// The tree's own headers come first. Paths are recorded as in a build of the whole kernel.
/// BTF would need the kernel's `vmlinux`. Paths that shared their code would share their coverage.
const MAKE: &str = r#"
headers=/usr/src/linux-headers-$1 common=/usr/src/linux-headers-${1%%-a[mr][dm]64*}-common
jobs=$2 tools=$3-linux-gnu-; shift 3
make -s -C "$headers" -j "$jobs" M="$PWD" CROSS_COMPILE="$tools" modules \
    CONFIG_DEBUG_INFO_BTF_MODULES= PAHOLE_VERSION='$(CONFIG_PAHOLE_VERSION)' \
    NOSTDINC_FLAGS="-nostdinc -I$PWD/include -I$PWD/include/uapi" \
    KCFLAGS="-g -fno-crossjumping -fno-tree-tail-merge -fmacro-prefix-map=$PWD/= -fmacro-prefix-map=$common/= -fmacro-prefix-map=$headers/="
for module; do "${tools}objcopy" --strip-debug "$module" "$module.stripped"; done
"#;

pub struct Build {
    pub modules: Vec<Module>,
    pub units: Vec<Unit>,
    /// What the compiler has said.
    pub warnings: String,
}

fn hash<'a>(origin: &str, files: impl Iterator<Item = (&'a PathBuf, &'a Vec<u8>)>) -> String {
    let mut hash = Sha256::new_with_prefix(format!("{MAKE}{origin}"));
    for (name, bytes) in files {
        hash.update(format!("{name:?} {}", bytes.len()));
        hash.update(bytes);
    }
    format!("{:.32x}", hash.finalize())
}

fn differs(entry: &Path, name: &Path, bytes: &[u8]) -> bool {
    !fs::read(entry.join(TREE).join(name)).is_ok_and(|old| old == bytes)
}

impl Kit {
    /// `settings` are for their Makefiles.
    pub fn build_drivers(
        &self,
        what: &str,
        source: &SourceTree,
        drivers: &[DriverModule],
        settings: &str,
    ) -> Result<Build> {
        let mut tree = source.clone();
        let is_wanted = |folder: &&str| drivers.iter().any(|it| it.file.starts_with(folder));
        let folders = DRIVER_FOLDERS
            .iter()
            .map(|(_, folder)| *folder)
            .filter(is_wanted);
        let lines = String::from_iter(folders.map(|folder| format!("obj-m += {folder}/\n")));
        tree.insert("Kbuild".into(), (settings.to_owned() + &lines).into());
        let targets = drivers.iter().map(|it| it.file.display().to_string());
        self.build(what, &tree, &Vec::from_iter(targets))
    }

    /// `tree` has a `Kbuild` at its top, and `targets` are the paths of its modules.
    pub fn build(&self, what: &str, tree: &SourceTree, targets: &[String]) -> Result<Build> {
        let entry = self.builds.join(hash(&self.origin, tree.iter()));
        let held = hold(&entry).or_else(|_| {
            say(&format!("building {what}"));
            self.make(tree, targets, &entry)
                .with_context(|| format!("cannot build {what}"))
        })?;
        let read = || {
            let modules = targets.iter().map(|target| read_module(&entry, target));
            anyhow::Ok(Build {
                modules: modules.collect::<Result<_>>()?,
                units: read_units(&entry.join(TREE), targets)?,
                warnings: fs::read_to_string(entry.join(WARNINGS))?,
            })
        };
        let build = read();
        drop(held);
        build.inspect_err(|_| evict(&entry))
    }

    fn make(&self, tree: &SourceTree, targets: &[String], entry: &Path) -> Result<Held> {
        Shelf::Builds.trim(&self.builds, KEPT_BUILDS - 1);
        let new = draft_in(&self.builds)?;
        let held = hold(new.path())?;
        // A Makefile can do anything to the objects. So they serve only trees that have the
        // same one, and the same names of files.
        let nothing = Vec::new();
        let files = tree.iter();
        let family = hash(
            &self.origin,
            files.map(|(name, bytes)| (name, if is_c(name) { &nothing } else { bytes })),
        );
        let mut changed = tree.clone();
        if let Some(seed) = self.closest(&family, tree)
            && let Ok(_held) = hold(&seed)
        {
            let mut copy = Command::new("cp");
            Process::output(copy.arg("-a").arg(seed.join(TREE)).arg(new.path()))?;
            let written = |name: &Path| new.path().join(TREE).join(name);
            changed.retain(|name, bytes| differs(new.path(), name, bytes));
            ensure!(
                changed
                    .keys()
                    .all(|name| is_within(new.path(), &written(name))),
                "an earlier build has left links in {}",
                seed.display()
            );
        }
        write_tree(&changed, &new.path().join(TREE))?;
        let jobs = std::thread::available_parallelism()?.to_string();
        let mut words = vec![self.release.as_str(), &jobs, self.arch.machine()];
        words.extend(targets.iter().map(String::as_str));
        let warnings = self.sandbox.run(&new.path().join(TREE), MAKE, &words)?;
        fs::write(new.path().join(WARNINGS), &warnings)?;
        // A file that is not compiled again would not warn again.
        if warnings.is_empty() {
            fs::write(new.path().join(SEED), family)?;
        }
        nix::unistd::syncfs(File::open(new.path())?)?;
        match fs::rename(new.path(), entry) {
            Ok(()) => Ok(held),
            // Another manatest may have made the same meanwhile.
            Err(error) => Ok(hold(entry).map_err(|_| error)?),
        }
    }

    /// The earlier build from which the least is left to compile.
    fn closest(&self, family: &str, tree: &SourceTree) -> Option<PathBuf> {
        let is_kin =
            |entry: &PathBuf| fs::read_to_string(entry.join(SEED)).is_ok_and(|its| its == family);
        Shelf::Builds
            .latest_first(&self.builds)
            .into_iter()
            .filter(is_kin)
            .min_by_key(|entry| {
                let changed = tree
                    .iter()
                    .filter(|(name, bytes)| differs(entry, name, bytes));
                let (headers, others): (Vec<_>, Vec<_>) =
                    changed.partition(|(name, _)| name.extension().is_some_and(|end| end == "h"));
                (headers.len(), others.len())
            })
    }
}

/// A build may have left links in place of its files.
fn is_within(folder: &Path, file: &Path) -> bool {
    let (Ok(folder), Ok(file)) = (folder.canonicalize(), file.canonicalize()) else {
        return false;
    };
    file.starts_with(folder) && file.is_file()
}

fn read_module(entry: &Path, target: &str) -> Result<Module> {
    let read = |name: String| {
        let path = entry.join(TREE).join(&name);
        ensure!(is_within(entry, &path), "the build has made no file {name}");
        Module::read(&path).with_context(|| format!("cannot use {name}"))
    };
    Ok(Module {
        image: read(format!("{target}.stripped"))?.image,
        ..read(target.to_owned())?
    })
}
