//! The two sides of a comparison: their options, their kernels, and what differs between them.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use manasim_qemu::Host;
use manasim_subject::{DRIVER_FOLDERS, Kernel, KernelChoice, SourceTree, is_c, read_drivers};

use super::renames::Renames;
use super::subject::Subject;
use crate::judge::Sides;
use crate::options::GuestOptions;
use crate::patch::PatchFile;
use crate::runner::Runner;
use crate::scenario::{Architecture, Needs};

pub struct Change {
    pub options: Sides<GuestOptions>,
    pub kernels: Sides<Kernel>,
    /// Of the drivers, or why that is not known.
    pub sources: Result<Sides<SourceTree>>,
}

impl Change {
    /// Fetches and builds both sides.
    pub fn build(host: &Host, mut options: Sides<GuestOptions>) -> Result<Self> {
        // A patch that does not apply is told before anything is built.
        let patched = kernel(host, &mut options.patched)?;
        // A tree for arm64 is not to be compared with Debian's kernel for x86-64.
        options.base.arch = Architecture::of(&patched)
            .map(|arch| arch.0)
            .or(options.base.arch);
        let base = kernel(host, &mut options.base)?;
        let sources = source(&base, &options.base).and_then(|base| {
            let patched = source(&patched, &options.patched)?;
            Ok(Sides { base, patched })
        });
        Ok(Self {
            options,
            kernels: Sides { base, patched },
            sources,
        })
    }

    /// Those whose code or data differ. There are none where that cannot be laid on any.
    pub fn functions(&self) -> BTreeSet<String> {
        let changed = self.kernels.base.changed_functions(&self.kernels.patched);
        changed.unwrap_or_default()
    }

    /// Whether a module is replaced that is neither of the drivers.
    pub fn has_other_modules(&self) -> bool {
        let mut modules = self.kernels.patched.replaced.iter();
        modules.any(|module| DRIVER_FOLDERS.iter().all(|(name, _)| *name != module.name))
    }

    /// `runner` makes that of each side from its options and its kernel.
    pub fn subjects<'a>(
        &'a self,
        runner: impl Fn(&'a GuestOptions, &Kernel) -> Result<Runner<'a>>,
    ) -> Result<Sides<Subject<'a>>> {
        let base = Subject::new(
            runner(&self.options.base, &self.kernels.base)?,
            self.kernels.base.clone(),
        );
        let mut patched = Subject::new(
            runner(&self.options.patched, &self.kernels.patched)?,
            self.kernels.patched.clone(),
        );
        if let Ok(sources) = &self.sources {
            patched.renames = Renames::between(&sources.base, &sources.patched);
        }
        Ok(Sides { base, patched })
    }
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
        !is_own || patched.drivers.patch.is_empty(),
        "patches are built only for Debian's kernels; to check your own, build it with and without them, \
         and give the two trees as --kernel and --base"
    );
    ensure!(
        base_kernel.is_some() || patched.drivers.patch.len() + patched.drivers.module.len() > 0,
        "there is nothing to compare; give a patch, --module, or --kernel with --base"
    );
    base.kernel = base_kernel.cloned().or(base.kernel);
    // Both are built alike, so that the patch is all that differs.
    base.drivers.rebuild |=
        !patched.drivers.patch.is_empty() && !matches!(base.kernel, Some(KernelChoice::Own(_)));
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
