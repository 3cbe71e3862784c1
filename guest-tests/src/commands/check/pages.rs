//! A few cases on arm64 with pages of 16 KiB, for a change that speaks of the size of a page.
//!
//! On x86-64 the kernel's page is the device's, so to mix them up may even build to the same code.

use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::Result;
use manasim_qemu::Host;
use manasim_subject::{Checkers, Flavour, KernelChoice, Project};

use super::checked::{Checked, CheckedCase};
use super::differences;
use super::run::{Session, subjects_of};
use super::series::Series;
use crate::lab::{Change, Workload};
use crate::output::say;
use crate::patch::PatchFile;
use crate::report::Changed;
use crate::scenario::select_workload;

pub const NAME: &str = "arm64-16k";
const WORKLOADS: [&str; 3] = ["everyday", "raw", "reconfigure"];
/// Parts of names, in the kernel's and the drivers' macros and fields.
const WORDS: [&str; 9] = [
    "PAGE_SIZE",
    "PAGE_SHIFT",
    "PAGE_MASK",
    "PAGE_ALIGN",
    "PFN",
    "page_size",
    "page_sz",
    "get_order",
    "offset_in_page",
];

pub fn can_matter(change: &Change) -> bool {
    let names_one = |old, new| Changed::between(old, new).adds_any(&WORDS);
    let sources = change.sources.as_ref();
    change.kernels.patched.flavour != Flavour::Arm64With16k
        && change.options.patched.drivers.has_patch_of(Project::Linux)
        && change.projects().contains(&Project::Linux)
        && sources
            .is_ok_and(|it| names_one(&it.base, &it.patched) || names_one(&it.patched, &it.base))
}

/// The same patches on Debian's kernel, since a whole one is built only for x86-64.
fn build(host: &Host, change: &Change) -> Result<Change> {
    let mut options = change.options.clone();
    for side in [&mut options.base, &mut options.patched] {
        side.arch = Some(Flavour::Arm64With16k);
        side.kernel
            .take_if(|it| !matches!(it, KernelChoice::Debian(_)));
        (side.drivers.checkers, side.drivers.rebuild_kernel) = (Some(Checkers::Off), false);
    }
    Change::build(host, options)
}

/// With no `out`, it only builds.
pub fn run(
    checked: &mut Checked,
    (host, change, patches): (&Host, &Change, &[PatchFile]),
    jobs: Option<NonZeroUsize>,
    out: Option<&Path>,
) -> Result<()> {
    let setting = &mut checked.setting;
    say("the change speaks of the size of a page, so it is tried with pages of 16 KiB too");
    let change = match build(host, change) {
        Ok(change) => change,
        Err(error) => {
            let why = format!("{error:#}");
            let why = why.lines().next().unwrap_or_default().trim_end_matches(':');
            let text = format!(
                "the change speaks of the size of a page, and pages of 16 KiB could not be tried: {why}"
            );
            // Where nothing else can differ, nothing has been tested.
            let list = if setting.is_same_code {
                &mut setting.unbuilt
            } else {
                &mut setting.remarks
            };
            list.push(text);
            return Ok(());
        }
    };
    if change.is_same_code()? {
        return Ok(());
    }
    setting.is_same_code = false;
    let Some(out) = out else { return Ok(()) };
    let subjects = subjects_of(host, &change)?;
    let trial = |name: &str| {
        let prefix = format!("{NAME}/sweep/{name}/");
        Workload::new(select_workload(name.as_ref())?, &subjects.base, prefix)?.with_no_fault()
    };
    let trials = Result::<Vec<_>>::from_iter(WORKLOADS.map(trial))?;
    let scenario = std::slice::from_ref(&*trials[0].scenario);
    let jobs = jobs.unwrap_or_else(|| subjects.base.runner.jobs_for(scenario, 1));
    let session = Session::new(&subjects, 1);
    let cases = session.run(&trials, jobs);
    if session.has_news() {
        let series = Series::build(host, &change, patches);
        (setting.origins).extend(series.origins(&session.blame, &cases)?);
    } else {
        differences::confirm(&subjects, session.alike(&cases), (jobs, true), setting);
    }
    let (count, kernel) = (cases.len(), &change.kernels.patched.release);
    (setting.remarks).push(format!(
        "{count} of the cases ran on Linux {kernel}, with pages of 16 KiB and no checkers"
    ));
    for case in cases {
        checked.cases.push(CheckedCase::keep(case, &subjects, out)?);
    }
    Ok(())
}
