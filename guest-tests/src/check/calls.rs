//! The drivers' own calls that a check fails: those in the changed functions, and two levels below.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use anyhow::Result;
use manasim_qemu::Kernel;

use super::cases::Case;
use super::changed::{Changed, Nearness};
use super::trial::Trial;
use crate::watch::Sites;

/// The sites in the changed functions themselves, wherever those are inlined.
pub fn own(base: &Kernel, changed: &Changed) -> BTreeSet<String> {
    let sites = Sites::of(base).into_iter();
    sites
        .flat_map(|sites| fallible_in(&sites, &changed.functions))
        .collect()
}

/// The kernel's functions that only the patched side calls, and that are not known to fail or not to.
pub fn unclassed(kernels: &[Kernel; 2]) -> Result<Vec<String>> {
    let (base, patched) = (Sites::of(&kernels[0])?, Sites::of(&kernels[1])?);
    let new = &patched.unclassed() - &base.unclassed();
    Ok(new.into_iter().map(str::to_owned).collect())
}

fn fallible_in(sites: &Sites, functions: &BTreeSet<String>) -> BTreeSet<String> {
    let found = sites.fallible().into_iter();
    found
        .filter(|site| functions.contains(&site.function))
        .map(ToString::to_string)
        .collect()
}

/// For each workload that reaches the change, a case that learns its calls. The nearest are first.
pub fn counting(kernels: &[Kernel; 2], changed: &Changed, planned: &[Trial]) -> Result<Vec<Case>> {
    let sites_of = |kernel| -> Result<BTreeSet<_>> {
        let sites = Sites::of(kernel)?;
        Ok(fallible_in(&sites, &changed.functions))
    };
    let (base, patched) = (sites_of(&kernels[0])?, sites_of(&kernels[1])?);
    let (all, optional) = (Vec::from_iter(&base | &patched), &base ^ &patched);
    let nearness = |trial: &Trial| changed.nearness(&trial.base[0].coverage);
    let mut near = Vec::from_iter(planned.iter().filter(|one| nearness(one) > Nearness::Far));
    near.sort_by_key(|trial| Reverse(nearness(trial)));
    near.into_iter()
        .filter_map(|trial| trial.case.counting(&all, &optional).transpose())
        .collect()
}
