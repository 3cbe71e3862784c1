//! Building all of a kernel, and the cache of such builds.
//!
//! The drivers are built again apart, so a change of theirs alone needs no new kernel.

use std::fmt;
use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use super::apply::{CoreEdit, is_no_code};
use super::sandbox::{Sandbox, Toolchain};
use super::workshop::{Git, MAKE, Workshop};
use crate::cache::digest;
use crate::cache::shelf::Shelf;
use crate::checkers::Checkers;
use crate::checkout::{Revision, Tree};
use crate::depot::Depot;
use crate::drivers::{is_c, is_of_drivers};
use crate::kernel::{Core, Image, Kernel};
use crate::owned::Process;
use crate::recency::{Held, draft_in, hold};

const MINIMAL: &str = include_str!("../../../kernel/minimal.config");
/// Those that were used longest ago go first. Each takes about 120 MiB.
const KEPT_KERNELS: usize = 12;
// Parts of an entry.
const FILES: &str = "files";
const WARNINGS: &str = "warnings";

/// The source that patches go on.
pub enum Base<'a> {
    Debian(Box<Kernel>),
    Checkout(&'a Revision),
}

impl fmt::Display for Base<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Debian(kernel) => write!(out, "Linux {}", kernel.release),
            Self::Checkout(revision) => write!(out, "commit {}", revision.short()),
        }
    }
}

impl Base<'_> {
    /// It is the same for commits that differ only in the drivers' C or in documents.
    fn identity(&self) -> Result<String> {
        let revision = match self {
            Self::Debian(kernel) => return Ok(kernel.origin.clone()),
            Self::Checkout(revision) => revision,
        };
        let mut hash = Sha256::new();
        for entry in revision.entries(&[])? {
            let path = &entry.path;
            let is_built_apart = is_of_drivers(path) && is_c(path);
            if !is_no_code(path) && !is_built_apart {
                hash.update(format!("{} {} {path:?}", entry.mode, entry.blob));
            }
        }
        Ok(format!("{:x}", hash.finalize()))
    }

    /// Bases of one family have most objects in common.
    fn family(&self) -> Result<String> {
        Ok(match self {
            Self::Debian(_) => "Debian".into(),
            Self::Checkout(revision) => revision.checkout.objects()?.display().to_string(),
        })
    }
}

impl Depot {
    /// `options` are written as for [`crate::KernelConfig::has`].
    pub(super) fn core(
        &self,
        base: &Base,
        edits: &[CoreEdit],
        checkers: Checkers,
        options: &[String],
    ) -> Result<Kernel> {
        let name = checkers.suffix();
        let line = |option: &String| {
            format!(
                "CONFIG_{option}{}\n",
                if option.contains('=') { "" } else { "=y" }
            )
        };
        let config = [
            MINIMAL,
            &checkers.config(),
            &String::from_iter(options.iter().map(line)),
        ]
        .concat();
        let sandbox = self.sandbox(Toolchain::Kernels)?;
        let mut words = vec![
            MAKE.into(),
            config.clone(),
            sandbox.toolchain.packages()?,
            base.identity()?,
        ];
        let of_core = edits.iter().filter(|edit| !edit.files.is_empty());
        words.extend(of_core.map(|edit| edit.diff.clone()));
        let shelf = self.cache.root().join(Shelf::Kernels.name());
        let entry = shelf.join(digest(&words));
        let held = hold(&entry).or_else(|_| {
            let how = ["", " with the checkers", " with all checkers"][checkers as usize];
            let with = if edits.is_empty() {
                ""
            } else {
                " and its patches"
            };
            let what = format!("{base}{with}{how}");
            let workshop = Workshop::enter(
                self.cache.root(),
                Shelf::Workshops,
                &digest(&[base.family()?, name.into()]),
            )?;
            // Whoever had the workshop may have made it.
            hold(&entry).or_else(|_| {
                let git = Git::of(&sandbox)?;
                workshop.lay_out(&git, &self.tree_of(base, &git)?, &base.to_string(), edits)?;
                Shelf::Kernels.trim(&shelf, KEPT_KERNELS - 1);
                self.make_core(&workshop, &sandbox, [&what, name, &config], &entry)
                    .with_context(|| format!("cannot build {what}"))
            })
        })?;
        let mut kernel = Kernel::in_cache(&entry)?;
        let base = match base {
            Base::Debian(debians) => {
                kernel.package.clone_from(&debians.package);
                format!("Debian's source of {}", debians.release)
            }
            Base::Checkout(revision) => format!("commit {}", revision.citation()?),
        };
        kernel.core = Some(Arc::new(Core {
            base,
            checkers,
            entry,
            _held: held,
        }));
        Ok(kernel)
    }

    fn tree_of(&self, base: &Base, git: &Git) -> Result<Tree> {
        match base {
            Base::Debian(kernel) => {
                let import = |folder: &Path| git.import(folder);
                git.imported(&self.exact_source(kernel, &[], Some(&import))?.root)
            }
            Base::Checkout(revision) => revision.tree(),
        }
    }

    /// Lays it out as one of Debian's kernels is, with its headers as their package has them.
    fn make_core(
        &self,
        workshop: &Workshop,
        sandbox: &Sandbox,
        words: [&str; 3],
        entry: &Path,
    ) -> Result<Held> {
        let draft = draft_in(entry.parent().unwrap_or(entry))?;
        let (held, out) = (hold(draft.path())?, draft.path());
        let warnings = workshop.make(sandbox, words, out)?;
        // Only the sandbox reads what lies among the headers.
        for file in WalkDir::new(out) {
            let file = file?;
            let is_header = file.depth() > 4 && file.path().starts_with(out.join("root"));
            let is_plain = file.file_type().is_file() || file.file_type().is_dir();
            ensure!(
                is_plain || is_header,
                "the build has made {:?} a link",
                file.file_name()
            );
        }
        let release = Image::read(&out.join("vmlinuz"))?.release()?;
        Process::output(self.depmod()?.command().arg("-b").arg(out).arg(&release))?;
        fs::rename(out.join("lib/modules").join(&release), out.join("modules"))?;
        fs::remove_dir_all(out.join("lib"))?;
        fs::write(out.join(WARNINGS), warnings)?;
        let key = entry.file_name().unwrap_or_default().display();
        fs::write(
            out.join("packages"),
            format!("linux {release}, build {key}\n"),
        )?;
        nix::unistd::syncfs(File::open(out)?)?;
        match fs::rename(out, entry) {
            Ok(()) => Ok(held),
            // Another checkout may have given the same meanwhile.
            Err(error) => Ok(hold(entry).map_err(|_| error)?),
        }
    }
}

/// A sentence for each changed file of code that the build has not read.
pub fn unbuilt_in(core: &Core, edits: &[CoreEdit]) -> Result<Vec<String>> {
    let used = fs::read_to_string(core.entry.join(FILES))?;
    let is_code = |file: &Path| {
        file.extension()
            .is_some_and(|end| ["c", "h", "S", "rs"].iter().any(|it| end == *it))
    };
    let is_used = |file: &Path| used.lines().any(|line| Path::new(line) == file);
    let mut sentences = Vec::new();
    for CoreEdit { patch, files, .. } in edits {
        let unused = files.iter().filter(|file| is_code(file) && !is_used(file));
        sentences.extend(unused.map(|file| {
            format!(
                "{patch} changes {}, which the kernel's config leaves out",
                file.display()
            )
        }));
    }
    Ok(sentences)
}

/// The compiler's lines that name a changed file.
pub fn warnings_in(core: &Core, edits: &[CoreEdit]) -> Result<String> {
    let files = Vec::from_iter(edits.iter().flat_map(|edit| &edit.files));
    let is_of_changed = |line: &&str| {
        files
            .iter()
            .any(|file| line.starts_with(&format!("{}:", file.display())))
    };
    let all = fs::read_to_string(core.entry.join(WARNINGS))?;
    Ok(all
        .lines()
        .filter(is_of_changed)
        .flat_map(|line| [line, "\n"])
        .collect())
}
