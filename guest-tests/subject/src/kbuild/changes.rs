//! A kernel with other modules than its own, or built anew.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, PoisonError};

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};

use super::apply::{Patch, Patched};
use super::core::{Base, unbuilt_in, warnings_in};
use super::sandbox::Toolchain;
use crate::arch::Flavour;
use crate::checkers::Checkers;
use crate::depot::Depot;
use crate::drivers::{DriverModule, SourceTree};
use crate::failure::Failure;
use crate::fingerprint::Fingerprint;
use crate::kernel::{Kernel, KernelChoice, Rebuilt};
use crate::module::Module;
use crate::progress::say;
use crate::user_build::UserChanges;

#[derive(Clone, Default)]
pub struct Changes {
    /// The drivers are built from their source, also with no patch.
    pub rebuild: bool,
    /// So is the rest of the kernel, also where nothing needs that.
    pub rebuild_kernel: bool,
    pub checkers: Checkers,
    /// It is built with those of these options that it lacks.
    pub options: Vec<String>,
    pub patches: Vec<Patch>,
    pub modules: Vec<Module>,
    pub user: Vec<UserChanges>,
}

impl Changes {
    /// Whether the cheap checkers are for DPDK and rdma-core alone, since nothing else asks for a build of the kernel.
    pub fn spares_kernel(&self, choice: &KernelChoice) -> bool {
        let is_built = self.rebuild
            || self.rebuild_kernel
            || !self.patches.is_empty()
            || matches!(choice, KernelChoice::Checkout(_));
        !self.user.is_empty() && !is_built
    }
}

fn patchset_hash(patches: &[Patch]) -> String {
    if patches.is_empty() {
        return String::new();
    }
    let hash = |text: &str| hex::encode(Sha256::digest(text));
    hash(&String::from_iter(
        patches.iter().map(|patch| hash(&patch.diff) + "\n"),
    ))
}

/// Those that are modules. A patch of Kconfig can take one away.
fn drivers_of(kernel: &Kernel) -> Vec<DriverModule> {
    let mut modules = kernel.driver_modules();
    modules.retain(|module| kernel.core.is_none() || kernel.module_place(&module.name).is_some());
    modules
}

impl Depot {
    pub fn changed_kernel(
        &self,
        choice: &KernelChoice,
        flavour: Option<Flavour>,
        changes: &Changes,
    ) -> Result<Kernel> {
        let has_checkers = changes.checkers > Checkers::Off;
        let mut changes = changes.clone();
        if changes.spares_kernel(choice) && changes.checkers == Checkers::On {
            changes.checkers = Checkers::Off;
        }
        let mut kernel = self.kernel_alone(choice, flavour, &changes)?;
        ensure!(
            changes.user.is_empty() || kernel.flavour == Flavour::X86_64,
            "DPDK and rdma-core are built only for x86-64"
        );
        let build = |user| self.user_build(user, has_checkers);
        kernel.user_builds = changes.user.iter().map(build).collect::<Result<_>>()?;
        Ok(kernel)
    }

    fn kernel_alone(
        &self,
        choice: &KernelChoice,
        flavour: Option<Flavour>,
        changes: &Changes,
    ) -> Result<Kernel> {
        let mut key = Fingerprint::default();
        key.add((
            choice.to_string(),
            flavour.map(|it| it.to_string()),
            &changes.patches,
            &changes.options,
        ));
        key.add([
            changes.rebuild,
            changes.rebuild_kernel,
            changes.modules.is_empty(),
        ]);
        key.add(changes.checkers);
        let mut known = self.rebuilt.lock().unwrap_or_else(PoisonError::into_inner);
        let built = known.entry(key.to_string()).or_insert_with(|| {
            let built = self.built_as_asked(choice, flavour, changes);
            built.map_err(Failure::from)
        });
        let mut kernel = built.clone()?;
        drop(known);
        for module in &changes.modules {
            let name = &module.name;
            ensure!(
                kernel.replaced.iter().all(|other| other.name != *name),
                "{name} would be replaced twice"
            );
            kernel.replaced.push(module.clone());
        }
        for Module { name, .. } in &kernel.replaced {
            ensure!(
                kernel.module_place(name).is_some(),
                "Linux {} has no module {name} to replace; it may be built in",
                kernel.release
            );
        }
        Ok(kernel)
    }

    /// Whether [`Changes::checkers`] can be had.
    pub fn can_build(&self, choice: &KernelChoice, flavour: Option<Flavour>) -> bool {
        let has_source = || match choice {
            KernelChoice::Debian(_) => {
                (self.kernel(choice, flavour)).is_ok_and(|it| self.drivers_source(&it).is_ok())
            }
            KernelChoice::Checkout(_) => true,
            KernelChoice::Own(_) => false,
        };
        flavour.unwrap_or_default() == Flavour::X86_64
            && has_source()
            && self.sandbox(Toolchain::Kernels).is_ok()
    }

    fn built_as_asked(
        &self,
        choice: &KernelChoice,
        flavour: Option<Flavour>,
        changes: &Changes,
    ) -> Result<Kernel> {
        let lacking = |kernel: &Kernel| {
            let has = |option: &&String| kernel.config.as_ref().is_none_or(|it| it.has(option));
            Vec::from_iter(changes.options.iter().filter(|it| !has(it)).cloned())
        };
        // The user's modules would not fit another kernel.
        let can_build = || changes.modules.is_empty() && self.can_build(choice, flavour);
        let needs_core = changes.checkers > Checkers::Off || changes.rebuild_kernel;
        let (base, source, toolchain) = if let KernelChoice::Checkout(revision) = choice {
            (
                Base::Checkout(revision),
                revision.drivers()?,
                Toolchain::Kernels,
            )
        } else {
            let kernel = self.kernel(choice, flavour)?;
            let wants_options = !lacking(&kernel).is_empty() && can_build();
            if !(needs_core || wants_options || changes.rebuild) && changes.patches.is_empty() {
                return Ok(kernel);
            }
            let why = "a kernel is built only from Debian's source or from a checkout";
            ensure!(!needs_core || kernel.package.is_some(), why);
            let toolchain = if needs_core {
                Toolchain::Kernels
            } else {
                Toolchain::Modules(kernel.debians_package()?.suites[0], kernel.arch())
            };
            // A host that allows no sandbox is told before anything is fetched.
            self.working_bubblewrap(toolchain)?;
            if !needs_core && !wants_options && changes.patches.is_empty() {
                // Headers that are gone are told before a compiler is fetched.
                self.headers(&kernel)?;
            }
            let source = self.drivers_source(&kernel)?;
            (Base::Debian(kernel.into()), source, toolchain)
        };
        let name = match base {
            Base::Debian(_) => format!("{base}; another base needs a checkout"),
            Base::Checkout(_) => base.to_string(),
        };
        let patched = (self.sandbox(toolchain)?).apply(&name, source, &changes.patches)?;
        patched.left_out.iter().for_each(|line| say(line));
        let core = |options: &[String]| {
            let why =
                "a whole kernel is built only for x86-64; build a tree, and give it as --kernel";
            ensure!(flavour.unwrap_or_default() == Flavour::X86_64, why);
            self.core(&base, &patched.core, changes.checkers, options)
        };
        let mut kernel = match &base {
            Base::Debian(kernel) if !needs_core && patched.core.is_empty() => (**kernel).clone(),
            _ => core(&[])?,
        };
        let options = lacking(&kernel);
        if !options.is_empty() && can_build() {
            kernel = core(&options)?;
        }
        self.rebuild_drivers(kernel, patched, &changes.patches)
    }

    fn rebuild_drivers(
        &self,
        mut kernel: Kernel,
        patched: Patched,
        patches: &[Patch],
    ) -> Result<Kernel> {
        let (kit, mut unbuilt) = (self.kit(&kernel)?, Vec::new());
        let mut warnings = String::new();
        if let Some(core) = &kernel.core {
            unbuilt = unbuilt_in(core, &patched.core)?;
            warnings = warnings_in(core, &patched.core)?;
        }
        let how = if patches.is_empty() { "" } else { "patched " };
        let what = format!("the {how}drivers of Linux {}", kernel.release);
        let build = kit.build_drivers(&what, &patched.source, &drivers_of(&kernel), "")?;
        warnings += &build.warnings;
        if !warnings.is_empty() {
            say(&format!("the compiler warns:\n{warnings}"));
        }
        unbuilt.extend(kit.unbuilt(&patched, &build.units, kernel.config.as_ref())?);
        unbuilt.iter().for_each(|line| say(line));
        kernel.replaced = build.modules.clone();
        kernel.rebuilt = Some(Arc::new(Rebuilt {
            patchset_hash: patchset_hash(patches),
            subjects: patches.iter().map(|patch| patch.subject.clone()).collect(),
            left_out: patched.left_out,
            unbuilt,
            core_files: patched
                .core
                .into_iter()
                .flat_map(|edit| edit.files)
                .collect(),
            source: patched.source,
            modules: build.modules,
            warnings,
        }));
        Ok(kernel)
    }

    /// The same kernel, with drivers that can be compared. The checkers would put a line number beside
    /// each access.
    pub fn with_plain_drivers(&self, kernel: &Kernel) -> Result<Kernel> {
        const PLAIN: &str = "export KASAN_SANITIZE := n\nexport UBSAN_SANITIZE := n\n";
        let mut kernel = kernel.clone();
        for build in kernel.user_builds.iter_mut().map(Arc::make_mut) {
            build.module = build.plain.clone();
        }
        let has_checkers = kernel.checkers() > Checkers::Off;
        if let Some(built) = kernel.rebuilt.as_ref().filter(|_| has_checkers) {
            let (kit, what) = (
                self.kit(&kernel)?,
                "the drivers with no checkers, to compare them",
            );
            kernel.replaced =
                (kit.build_drivers(what, &built.source, &drivers_of(&kernel), PLAIN)?).modules;
        }
        Ok(kernel)
    }

    /// Builds each of `names` from its `.c` among `files`, with the headers that the drivers have.
    pub fn own_modules(
        &self,
        kernel: &Kernel,
        names: &[String],
        files: &BTreeMap<String, String>,
    ) -> Result<Vec<Module>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let is_wanted = |file: &str| {
            file.ends_with(".h") || names.iter().any(|name| format!("{name}.c") == file)
        };
        let files = files.iter().filter(|(name, _)| is_wanted(name));
        let mut tree: SourceTree = files
            .map(|(name, text)| (PathBuf::from(name), text.clone().into()))
            .collect();
        let drivers = kernel.rebuilt.iter().flat_map(|built| built.source.clone());
        tree.extend(drivers.filter(|(name, _)| name.starts_with("include")));
        let kbuild = names.iter().map(|name| format!("obj-m += {name}.o\n"));
        tree.insert("Kbuild".into(), String::from_iter(kbuild).into());
        let targets: Vec<_> = names.iter().map(|name| format!("{name}.ko")).collect();
        let build = self
            .kit(kernel)?
            .build(&targets.join(" and "), &tree, &targets)?;
        Ok(build.modules)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patchset_has_the_hash_that_kcidbs_own_command_gives() {
        let patch = |diff: &str| Patch {
            subject: String::new(),
            diff: diff.into(),
        };
        // From `sha256sum a b | cut -c-64 | sha256sum`.
        let hash = "7b77b1b66500ed66bdb3e5f10e78f55ab6d4b404fa676ec1bee2ab5b31346a80";
        assert_eq!(patchset_hash(&[patch("a\n"), patch("b\n")]), hash);
        assert_eq!(patchset_hash(&[]), "");
    }
}
