//! The two sides of a comparison: their options, their kernels, and what differs between them.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use manasim_qemu::Host;
use manasim_subject::{
    Checkers, DRIVER_FOLDERS, Kernel, KernelChoice, Project, SourceTree, UserBuild, is_c,
    read_drivers,
};

use super::renames::Renames;
use super::subject::Subject;
use crate::judge::{Side, Sides};
use crate::options::GuestOptions;
use crate::patch::PatchFile;
use crate::runner::Runner;
use crate::scenario::{Architecture, Needs};

pub struct Change {
    pub options: Sides<GuestOptions>,
    pub kernels: Sides<Kernel>,
    /// The same, with drivers whose code can be compared.
    plain: Sides<Kernel>,
    /// Of the drivers, or why that is not known.
    pub sources: Result<Sides<SourceTree>>,
}

impl Change {
    /// Fetches and builds both sides.
    pub fn build(host: &Host, options: Sides<GuestOptions>) -> Result<Self> {
        Self::with_plain(host, options, None)
    }

    /// The same two sides with other checkers.
    pub fn with_checkers(&self, host: &Host, checkers: Checkers) -> Result<Self> {
        let mut options = self.options.clone();
        options.base.drivers.checkers = Some(checkers);
        options.patched.drivers.checkers = Some(checkers);
        Self::with_plain(host, options, Some(self.plain.clone()))
    }

    fn with_plain(
        host: &Host,
        mut options: Sides<GuestOptions>,
        plain: Option<Sides<Kernel>>,
    ) -> Result<Self> {
        // A patch that does not apply is told before anything is built.
        let patched = kernel(host, &mut options.patched)?;
        // A tree for arm64 is not to be compared with Debian's kernel for x86-64.
        options.base.arch = Architecture::of(&patched)
            .map(|arch| arch.0)
            .or(options.base.arch);
        // Both are built alike, so that the patch is all that differs.
        options.base.drivers.rebuild_kernel |= !core_files(&patched).is_empty()
            && !matches!(options.base.kernel, Some(KernelChoice::Own(_)));
        let base = kernel(host, &mut options.base)?;
        let plain = match plain {
            Some(plain) => plain,
            None => Sides {
                base: host.depot.with_plain_drivers(&base)?,
                patched: host.depot.with_plain_drivers(&patched)?,
            },
        };
        let mut change = Self {
            options,
            kernels: Sides { base, patched },
            plain,
            sources: Ok(Sides::default()),
        };
        change.sources = change.source(Side::Base).and_then(|base| {
            let patched = change.source(Side::Patched)?;
            Ok(Sides { base, patched })
        });
        Ok(change)
    }

    /// That of the drivers of the projects that it changes.
    fn source(&self, side: Side) -> Result<SourceTree> {
        let (kernel, projects) = (self.kernels.get(side), self.projects());
        let mut tree = SourceTree::new();
        if projects.contains(&Project::Linux) {
            tree = source(kernel, self.options.get(side))?;
        }
        let builds = kernel.user_builds.iter();
        let builds = builds.filter(|build| projects.contains(&build.recipe.project));
        tree.extend(builds.flat_map(|build| build.source.clone()));
        Ok(tree)
    }

    /// Whether all that it changes is in the drivers, and leaves their code and data as they were.
    pub fn is_same_code(&self) -> Result<bool> {
        let Sides { base, patched } = &self.plain;
        let is_in_drivers = self
            .user_builds()
            .all(|(_, build)| build.core_files.is_empty());
        Ok(base.origin == patched.origin && is_in_drivers && base.has_same_driver_code(patched)?)
    }

    /// Those that differ between the sides.
    pub fn projects(&self) -> BTreeSet<Project> {
        let Sides { base, patched } = &self.options;
        let mut projects = BTreeSet::from_iter(Project::ALL.into_iter().filter(|&project| {
            base.drivers.patches_of(project).len() != patched.drivers.patches_of(project).len()
        }));
        let kernels = [base, patched].map(|side| side.kernel.as_ref().map(ToString::to_string));
        let has_modules = base.drivers.module.len() != patched.drivers.module.len();
        if projects.is_empty() || has_modules || kernels[0] != kernels[1] {
            projects.insert(Project::Linux);
        }
        projects
    }

    /// Each build of DPDK or rdma-core that differs, on the base and with the change.
    fn user_builds(&self) -> impl Iterator<Item = (&Arc<UserBuild>, &Arc<UserBuild>)> {
        let Sides { base, patched } = &self.kernels;
        let builds = base.user_builds.iter().zip(&patched.user_builds);
        builds.filter(|(base, patched)| base.key != patched.key)
    }

    /// What it changes outside the drivers.
    pub fn core_files(&self) -> Vec<String> {
        let Sides { base, patched } = &self.kernels;
        let files = core_files(patched)
            .into_iter()
            .filter(|_| base.origin != patched.origin);
        let files = files.chain(self.user_builds().flat_map(|(_, build)| &build.core_files));
        files.map(|file| file.display().to_string()).collect()
    }

    /// One that the base's kernel builds, and the patched one does not.
    pub fn lost_driver(&self) -> Option<&'static str> {
        let Sides { base, patched } = &self.kernels;
        let mut names = DRIVER_FOLDERS.iter().map(|(name, _)| *name);
        names.find(|name| {
            patched.core.is_some() && base.has_driver(name) && !patched.has_driver(name)
        })
    }

    /// What the compiler says of the patched side, if that is not what it says of the base.
    pub fn new_warnings(&self) -> Option<String> {
        let [base, patched] = [&self.kernels.base, &self.kernels.patched]
            .map(|kernel| kernel.rebuilt.as_ref().map_or("", |built| &built.warnings));
        let user = self
            .user_builds()
            .map(|(base, patched)| (&*base.warnings, &*patched.warnings));
        let all = [(base, patched)].into_iter().chain(user);
        let new = String::from_iter(
            all.filter(|(base, patched)| base != patched)
                .map(|(_, new)| new),
        );
        (!new.is_empty()).then_some(new)
    }

    /// Those whose code or data differ. There are none where that cannot be laid on any.
    pub fn functions(&self) -> BTreeSet<String> {
        let changed = self.plain.base.changed_functions(&self.plain.patched);
        changed.unwrap_or_default()
    }

    /// Whether a module is replaced that is none of the drivers'.
    pub fn has_other_modules(&self) -> bool {
        let mut modules = self.kernels.patched.replaced.iter();
        let drivers = self.kernels.patched.driver_names();
        modules.any(|module| !drivers.contains(&module.name))
    }

    /// `runner` makes that of each side from its options and its kernel.
    pub fn subjects<'a>(
        &'a self,
        runner: impl Fn(&'a GuestOptions, &Kernel) -> Result<Runner<'a>>,
    ) -> Result<Sides<Subject<'a>>> {
        let mut base = Subject::new(
            runner(&self.options.base, &self.kernels.base)?,
            self.kernels.base.clone(),
        );
        let mut patched = Subject::new(
            runner(&self.options.patched, &self.kernels.patched)?,
            self.kernels.patched.clone(),
        );
        // Projects have functions of the same names, and a fault in another's code tells nothing of this one's.
        for side in [&mut base, &mut patched] {
            side.sites = side.sites.clone().map(|sites| sites.only(&self.projects()));
        }
        if let Ok(sources) = &self.sources {
            patched.renames = Renames::between(&sources.base, &sources.patched);
        }
        Ok(Sides { base, patched })
    }
}

fn core_files(kernel: &Kernel) -> Vec<&PathBuf> {
    (kernel.rebuilt.iter().flat_map(|built| &built.core_files)).collect()
}

/// The patches of `guest` are on both if there are others.
pub fn options_of_sides(
    guest: &GuestOptions,
    patches: &[PatchFile],
    base_kernel: Option<&KernelChoice>,
) -> Result<Sides<GuestOptions>> {
    let (mut base, mut patched) = (guest.clone(), guest.clone());
    patched.drivers.patch.extend_from_slice(patches);
    if patches.is_empty() {
        (base.drivers.patch, base.drivers.module) = (Vec::new(), Vec::new());
    }
    let is_own = matches!(guest.kernel, Some(KernelChoice::Own(_)));
    ensure!(
        !is_own || !patched.drivers.has_patch_of(Project::Linux),
        "patches are built only for Debian's kernels and for checkouts; give --tree, or build your kernel with and \
         without them, and give the two trees as --kernel and --base"
    );
    ensure!(
        base_kernel.is_some() || patched.drivers.patch.len() + patched.drivers.module.len() > 0,
        "there is nothing to compare; give a range of commits, a patch, --module, or --kernel with --base"
    );
    base.kernel = base_kernel.cloned().or(base.kernel);
    // Both are built alike, so that the patch is all that differs.
    patched.drivers.rebuild |= patched.drivers.has_patch_of(Project::Linux);
    base.drivers.rebuild |= patched.drivers.has_patch_of(Project::Linux)
        && !matches!(base.kernel, Some(KernelChoice::Own(_)));
    for project in Vec::from_iter(patched.drivers.patch.iter().map(|file| file.project)) {
        let source = patched.drivers.source(project).cloned().unwrap_or_default();
        base.drivers.set_source(project, source);
    }
    Ok(Sides { base, patched })
}

/// Also names it exactly in `options`, so that no scenario chooses another.
fn kernel(host: &Host, options: &mut GuestOptions) -> Result<Kernel> {
    let plan = options.plan(&Needs::default(), &manasim::Config::default());
    let kernel = plan.find_kernel(host)?;
    let exact = kernel
        .debian_version(&plan.kernel)
        .map(KernelChoice::Debian);
    options.kernel = exact.or(Some(plan.kernel));
    Ok(kernel)
}

/// That of the drivers which its guests load.
fn source(kernel: &Kernel, options: &GuestOptions) -> Result<SourceTree> {
    let unknown = "the drivers' source is known only for a patch or a build tree";
    ensure!(options.drivers.module.is_empty(), unknown);
    match &kernel.rebuilt {
        Some(built) => Ok(built.source.clone()),
        None => read_drivers(&kernel.source().context(unknown)?, is_c),
    }
}
