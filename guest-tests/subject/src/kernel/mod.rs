//! Guest kernels: Debian's by version, or the user's own by path.

mod changed_code;
mod config;
mod find;
mod image;
mod own;
mod same_code;
mod symbols;
mod unpadded;
mod version;

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

pub use self::config::KernelConfig;
pub(crate) use self::image::Image;
pub use self::symbols::Frame;
pub use self::version::Version;
use crate::arch::{Arch, Flavour};
use crate::checkers::Checkers;
use crate::checkout::{Checkout, Revision};
use crate::debian::{KernelPackage, Unpacked};
use crate::drivers::{DriverModule, SourceTree, driver_modules};
use crate::fingerprint::Fingerprint;
use crate::module::Module;
use crate::project::Project;
use crate::recency::Held;
use crate::scratch::ScratchFolder;
use crate::user_build::UserBuild;

/// Where a guest must mount [`Kernel::tree`].
pub const TREE_IN_GUEST: &str = "/.manatest/build";

#[derive(Clone, Debug)]
pub enum KernelChoice {
    /// The newest whose version starts this way.
    Debian(Version),
    /// It is built from that.
    Checkout(Revision),
    Own(PathBuf),
}

impl Default for KernelChoice {
    fn default() -> Self {
        Self::Debian(Version::default())
    }
}

impl fmt::Display for KernelChoice {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Debian(version) => version.fmt(out),
            Self::Checkout(revision) => revision.fmt(out),
            Self::Own(path) => path.display().fmt(out),
        }
    }
}

impl FromStr for KernelChoice {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        text.parse().map(Self::Debian).or_else(|error| {
            if let Some((folder, name)) = text.split_once('@')
                && !Path::new(text).exists()
            {
                return Ok(Self::Checkout(
                    Checkout::open(folder.as_ref())?
                        .of(Project::Linux)?
                        .revision(name)?,
                ));
            }
            ensure!(
                Path::new(text).exists(),
                "{error}, and there is no such file"
            );
            Ok(Self::Own(text.into()))
        })
    }
}

#[derive(Clone, Debug)]
pub struct Kernel {
    /// What QEMU boots.
    pub image: PathBuf,
    /// The bzImage that `image` is, or was taken out of.
    pub compressed_image: PathBuf,
    pub flavour: Flavour,
    /// What `uname -r` says.
    pub release: String,
    /// The folder with `modules.dep`. It is empty for a kernel that came with no modules.
    pub modules: PathBuf,
    /// The build tree that the modules link into.
    pub tree: Option<PathBuf>,
    /// Where a `vmlinux` with symbols would be.
    pub vmlinux: Option<PathBuf>,
    pub config: Option<KernelConfig>,
    /// Its packages with their versions, or its path.
    pub origin: String,
    /// Of one that was fetched.
    pub(crate) package: Option<KernelPackage>,
    /// What its guests load in place of its own modules of those names.
    pub replaced: Vec<Module>,
    pub rebuilt: Option<Arc<Rebuilt>>,
    /// Of one that was built here.
    pub core: Option<Arc<Core>>,
    /// What its guests have in place of Debian's DPDK and rdma-core.
    pub user_builds: Vec<Arc<UserBuild>>,
    _staged: Option<Arc<ScratchFolder>>,
}

/// All of a kernel but its drivers, as it was built here.
#[derive(Debug)]
pub struct Core {
    /// What it was built from, for a reader.
    pub base: String,
    pub checkers: Checkers,
    pub(crate) entry: PathBuf,
    pub(crate) _held: Held,
}

/// The drivers, built from their source.
#[derive(Debug)]
pub struct Rebuilt {
    /// Of the patches.
    pub subjects: Vec<String>,
    /// Of their diffs, by the rule of KernelCI's KCIDB. It is empty if there are none.
    pub patchset_hash: String,
    /// A sentence for each file whose change has no effect.
    pub left_out: Vec<String>,
    /// A sentence for each change of code or Kconfig that the build has left out. Those of a patch
    /// stay the same when more patches follow it.
    pub unbuilt: Vec<String>,
    /// What the patches change in the rest of the kernel.
    pub core_files: BTreeSet<PathBuf>,
    pub source: SourceTree,
    pub modules: Vec<Module>,
    /// What the compiler has said.
    pub warnings: String,
}

impl Kernel {
    pub(crate) fn in_cache(entry: &Path) -> Result<Self> {
        let compressed_image = entry.join("vmlinuz");
        let read =
            Image::read(&compressed_image).and_then(|image| Ok((image.release()?, image.flavour)));
        let (release, flavour) =
            read.with_context(|| format!("{} is damaged; delete it", entry.display()))?;
        let uncompressed = Some(entry.join("vmlinux")).filter(|image| image.exists());
        Ok(Self {
            release,
            flavour,
            image: uncompressed.unwrap_or_else(|| compressed_image.clone()),
            compressed_image,
            modules: entry.join("modules"),
            tree: None,
            vmlinux: None,
            config: KernelConfig::find([entry.join("config")]),
            origin: Unpacked::at(entry).packages()?,
            package: None,
            replaced: Vec::new(),
            rebuilt: None,
            core: None,
            user_builds: Vec::new(),
            _staged: None,
        })
    }

    /// Those that it was built with here.
    pub fn checkers(&self) -> Checkers {
        self.core
            .as_ref()
            .map_or(Checkers::Off, |core| core.checkers)
    }

    /// Those that its builds of DPDK and rdma-core have.
    pub fn user_checkers(&self) -> Checkers {
        if self.user_builds.iter().any(|build| build.has_checkers) {
            Checkers::On
        } else {
            Checkers::Off
        }
    }

    pub fn can_build_modules(&self) -> bool {
        self.package.is_some() || self.core.is_some()
    }

    pub(crate) fn debians_package(&self) -> Result<&KernelPackage> {
        let why = "modules are built only for Debian's kernels and for checkouts; for your own, build them in its tree";
        self.package.as_ref().context(why)
    }

    pub fn arch(&self) -> Arch {
        self.flavour.arch()
    }

    /// What names exactly this kernel, if `choice` was one of Debian's.
    pub fn debian_version(&self, choice: &KernelChoice) -> Option<Version> {
        let (version, _) = self.release.split_once('+')?;
        version
            .parse()
            .ok()
            .filter(|_| matches!(choice, KernelChoice::Debian(_)))
    }

    /// Adds the image and every module.
    pub fn add_to(&self, print: &mut Fingerprint) -> Result<()> {
        print.add_file(&self.image);
        let Some(tree) = &self.tree else {
            return print.add_tree(&self.modules);
        };
        // The folder of modules has only links, and is made anew by each command.
        let order = std::fs::read_to_string(self.modules.join("modules.order"))?;
        for module in order.lines() {
            print.add(module);
            print.add_file(&tree.join(module).with_extension("ko"));
        }
        Ok(())
    }

    pub fn has_modules(&self) -> bool {
        self.modules.join("modules.dep").exists()
    }

    pub fn driver_modules(&self) -> Vec<DriverModule> {
        driver_modules(
            &std::fs::read_to_string(self.modules.join("modules.dep")).unwrap_or_default(),
        )
    }

    pub fn driver_names(&self) -> Vec<String> {
        self.driver_modules()
            .into_iter()
            .map(|module| module.name)
            .collect()
    }

    /// The drivers' modules, and then the drivers of DPDK and rdma-core if those are built.
    pub fn watched_modules(&self) -> Vec<DriverModule> {
        let user = self.user_builds.iter().map(|build| DriverModule {
            name: build.module.name.clone(),
            file: build.recipe.driver.into(),
        });
        self.driver_modules().into_iter().chain(user).collect()
    }

    pub fn watched_names(&self) -> Vec<String> {
        let modules = self.watched_modules().into_iter();
        modules.map(|module| module.name).collect()
    }

    /// Where a module is under [`Self::modules`].
    pub fn module_place(&self, name: &str) -> Option<PathBuf> {
        let index = std::fs::read_to_string(self.modules.join("modules.dep")).ok()?;
        let mut files = index
            .lines()
            .filter_map(|line| Some(line.split_once(':')?.0));
        let has_name = |file: &&str| {
            let stem = file
                .rsplit('/')
                .next()
                .and_then(|file| file.split_once(".ko"));
            stem.is_some_and(|(stem, _)| stem.replace('-', "_") == name)
        };
        files.find(has_name).map(PathBuf::from)
    }

    /// As a module, or built in.
    pub fn has_driver(&self, name: &str) -> bool {
        let built_in = std::fs::read_to_string(self.modules.join("modules.builtin"));
        self.module_place(name).is_some()
            || built_in.is_ok_and(|list| list.contains(&format!("/{name}.ko\n")))
    }

    /// The one of this name that its guests load.
    pub fn module(&self, name: &str) -> Result<Module> {
        let user = self.user_builds.iter().map(|build| &build.module);
        if let Some(module) = self.replaced.iter().chain(user).find(|it| it.name == name) {
            return Ok(module.clone());
        }
        let place = self.module_place(name);
        let place = place.with_context(|| format!("{name} is not a module in this kernel"))?;
        let file = match &self.tree {
            Some(tree) => tree.join(place.strip_prefix("kernel")?),
            None => self.modules.join(place),
        };
        Module::read(&file).with_context(|| format!("cannot read {name}"))
    }

    /// Whether the drivers, and any other module that is replaced, have the code and data of those
    /// of `other`, but for line numbers. It says nothing of the rest of the two kernels.
    pub fn has_same_driver_code(&self, other: &Self) -> Result<bool> {
        let replaced = self.replaced.iter().chain(&other.replaced);
        if self.watched_names() != other.watched_names() {
            return Ok(false);
        }
        let mut names = BTreeSet::from_iter(self.watched_names());
        names.extend(replaced.map(|module| module.name.clone()));
        for name in &names {
            let is_same =
                same_code::is_same_code(&self.module(name)?.file, &other.module(name)?.file);
            if !is_same.with_context(|| format!("cannot compare the two builds of {name}"))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The drivers' functions whose code or data differ from those of `other`, by their names in the source.
    pub fn changed_functions(&self, other: &Self) -> Result<BTreeSet<String>> {
        let mut changed = BTreeSet::new();
        let names = self.watched_names();
        ensure!(names == other.watched_names(), "they build other modules");
        for name in &names {
            let own = changed_code::changed_functions(
                &self.module(name)?.file,
                &other.module(name)?.file,
            );
            changed
                .extend(own.with_context(|| format!("cannot compare the two builds of {name}"))?);
        }
        Ok(changed)
    }

    /// A digest of all that its guests load, which is the same on any machine.
    pub fn content_digest(&self) -> Result<String> {
        let mut files = vec![self.compressed_image.clone()];
        let is_named = self.can_build_modules();
        if !is_named {
            let modules = walkdir::WalkDir::new(&self.modules).sort_by_file_name();
            for entry in modules.into_iter().flatten() {
                // The links of a build tree's modules lead to its place in the guest.
                let target = entry.path().read_link().unwrap_or(entry.into_path());
                files.push(match (&self.tree, target.strip_prefix(TREE_IN_GUEST)) {
                    (Some(tree), Ok(rest)) => tree.join(rest),
                    _ => target,
                });
            }
        }
        let mut parts = Vec::from_iter(self.replaced.iter().map(|module| module.sha256.clone()));
        parts.extend(self.user_builds.iter().map(|build| build.key.clone()));
        parts.extend(is_named.then(|| self.origin.clone()));
        for file in files.iter().filter(|file| file.is_file()) {
            parts.push(crate::cache::digest_of_file(file)?);
        }
        Ok(crate::cache::digest(&parts))
    }

    /// The source of a build tree: itself, or what `make O=` was run in.
    pub fn source(&self) -> Option<PathBuf> {
        let tree = self.tree.as_ref()?;
        Some(
            tree.join("source")
                .canonicalize()
                .unwrap_or_else(|_| tree.clone()),
        )
    }

    /// A path that the compiler recorded, as it is from the top of the source.
    pub fn source_name(&self, path: &Path) -> PathBuf {
        let (Some(tree), Some(source)) = (&self.tree, self.source()) else {
            let top = path.ancestors().find(|folder| is_top_in_sandbox(folder));
            let name = top.and_then(|top| path.strip_prefix(top).ok());
            return name.unwrap_or(path).to_owned();
        };
        let mut whole = PathBuf::new();
        for part in tree.join(path).components() {
            match part {
                std::path::Component::ParentDir => drop(whole.pop()),
                part => whole.push(part),
            }
        }
        whole.strip_prefix(source).unwrap_or(&whole).to_owned()
    }
}

/// Where the drivers' source is while they are built for one of Debian's kernels.
pub(crate) const TOP_IN_SANDBOX: &str = "/build";

fn is_top_in_sandbox(folder: &Path) -> bool {
    folder == Path::new(TOP_IN_SANDBOX) || folder.parent() == Some("/usr/src".as_ref())
}
