//! The two sides of a check: their options, their kernels and their source.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use manasim_qemu::{Host, Kernel, KernelChoice, SourceTree, is_c, read_drivers};

use super::changed::Changed;
use super::renames::Renames;
use crate::options::GuestOptions;
use crate::patch::PatchFile;
use crate::scenario::Needs;

/// What `--patch` or `--module` does to a guest.
pub struct Change {
    /// The same guest without it.
    pub base: GuestOptions,
    /// Those that a patch touches.
    pub functions: BTreeSet<String>,
}

impl Change {
    pub fn of(host: &Host, guest: &GuestOptions) -> Result<Option<Self>> {
        if guest.drivers.patch.is_empty() && guest.drivers.module.is_empty() {
            return Ok(None);
        }
        let mut options = options(guest, &[], None)?;
        let patched = kernel(host, &mut options[1])?;
        let changed = changes(&[kernel(host, &mut options[0])?, patched], &options);
        let [base, _] = options;
        let functions = changed.unwrap_or_default().functions;
        Ok(Some(Self { base, functions }))
    }
}

pub fn changes(kernels: &[Kernel; 2], options: &[GuestOptions; 2]) -> Result<Changed> {
    let [base, patched] = [0, 1].map(|side| source(&kernels[side], &options[side]));
    Ok(Changed::between(&base?, &patched?))
}

/// There are none if the source is not known.
pub fn renames(kernels: &[Kernel; 2], options: &[GuestOptions; 2]) -> Renames {
    match [0, 1].map(|side| source(&kernels[side], &options[side])) {
        [Ok(base), Ok(patched)] => Renames::between(&base, &patched),
        _ => Renames::default(),
    }
}

/// The base, and then the patched side. The patches of `guest` are on both if there are others.
pub fn options(
    guest: &GuestOptions,
    patches: &[PatchFile],
    base_kernel: Option<&KernelChoice>,
) -> Result<[GuestOptions; 2]> {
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
    ensure!(!guest.dry_run, "check has no dry run");
    base.kernel = base_kernel.cloned().or(base.kernel);
    // Both are built alike, so that the patch is all that differs.
    base.drivers.rebuild |=
        !patched.drivers.patch.is_empty() && !matches!(base.kernel, Some(KernelChoice::Own(_)));
    Ok([base, patched])
}

/// Also names it exactly in `options`, so that no scenario chooses another.
pub fn kernel(host: &Host, options: &mut GuestOptions) -> Result<Kernel> {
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
