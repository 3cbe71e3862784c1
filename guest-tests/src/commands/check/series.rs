//! The builds between the base and the tip: each must build and work, and one has brought each new problem.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use anyhow::Result;
use manasim_qemu::Host;
use manasim_subject::{Failure, Project};

use super::run::{Session, subjects_of};
use crate::judge::{Item, Kind, Sides};
use crate::lab::{Change, Workload};
use crate::output::{printable, say};
use crate::patch::PatchFile;
use crate::report::{Breakage, Setting};
use crate::scenario;
use crate::triage::{Blame, Case};
use crate::verdict::Verdict;

/// How many clean runs acquit a patch: of what has shown every time, and of what has not.
const CLEAN_RUNS: [usize; 2] = [2, 8];

/// With the frame's steps, each probes, carries traffic, unbinds and looks for leaks.
fn short_test_of(project: Project) -> &'static str {
    match project {
        Project::Linux => "link-up",
        Project::Dpdk => "ethdev",
        Project::RdmaCore => "libibverbs",
    }
}

pub struct Series<'a> {
    host: &'a Host,
    /// Of all patches, as the text names them.
    names: Vec<String>,
    projects: Vec<Project>,
    /// After each patch but the last.
    stages: Vec<Result<Change>>,
}

impl<'a> Series<'a> {
    /// `files` are the last of those on the patched side of `whole`.
    pub fn build(host: &'a Host, whole: &Change, files: &[PatchFile]) -> Self {
        let patches = Vec::from_iter(files.iter().flat_map(|file| &file.patches));
        let name = |(number, patch): (usize, &&manasim_subject::Patch)| {
            format!("patch {number} of {}, \"{}\"", patches.len(), patch.subject)
        };
        let names = Vec::from_iter((1..).zip(&patches).map(name));
        let stage = |count: usize| {
            say(&printable(&format!("building up to {}", names[count - 1])));
            let mut options = whole.options.clone();
            options.patched.drivers.rebuild_kernel = options.base.drivers.rebuild_kernel;
            // It is built also where it has no patch yet, as the base is.
            for file in files {
                let source = options.base.drivers.source(file.project).cloned();
                options
                    .patched
                    .drivers
                    .set_source(file.project, source.unwrap_or_default());
            }
            PatchFile::drop_last(&mut options.patched.drivers.patch, patches.len() - count);
            Change::build(host, options)
        };
        let stages = (1..patches.len()).map(stage).collect();
        Self {
            host,
            names,
            projects: Vec::from_iter(
                files
                    .iter()
                    .flat_map(|it| vec![it.project; it.patches.len()]),
            ),
            stages,
        }
    }

    /// Gives those that are `wanted` the short test. Of what lasts over several patches, the first is told.
    pub fn try_each(&self, wanted: impl Fn(&str) -> bool, setting: &mut Setting) -> Result<()> {
        let (mut before, mut warnings) = (Vec::new(), setting.warnings.clone());
        for ((name, &project), stage) in self.names.iter().zip(&self.projects).zip(&self.stages) {
            let mut found = Vec::new();
            match stage {
                Err(error) => match error
                    .downcast_ref::<Failure>()
                    .and_then(|it| it.complaint.as_ref())
                {
                    Some(complaint) => found.push(Breakage::new(
                        &match project {
                            Project::Linux => "the kernel does not build".into(),
                            _ => format!("{project} does not build"),
                        },
                        complaint.lines(),
                    )),
                    None => setting.unbuilt.push(format!("{name}: {error:#}")),
                },
                Ok(change) => {
                    if let Some(own) = change.new_warnings().filter(|own| !warnings.contains(own)) {
                        warnings += &own;
                        setting.warnings += &format!("\nAfter {name}:\n{own}");
                    }
                    found.extend(change.lost_driver().map(Breakage::of_lost_driver));
                    if found.is_empty() && wanted(name) && !change.is_same_code()? {
                        found = self.short_test(change, (name, project), setting)?;
                    }
                }
            }
            let ids = Vec::from_iter(found.iter().map(|one| one.id.clone()));
            for one in found.into_iter().filter(|one| !before.contains(&one.id)) {
                say(&printable(&format!("new after {name}: {}", one.id)));
                let patch = Some(name.clone());
                setting.breakages.push(Breakage { patch, ..one });
            }
            before = ids;
        }
        Ok(())
    }

    fn short_test(
        &self,
        change: &Change,
        (name, project): (&str, Project),
        setting: &mut Setting,
    ) -> Result<Vec<Breakage>> {
        let subjects = subjects_of(self.host, change)?;
        let workload = scenario::select_workload(short_test_of(project).as_ref())?;
        let prefix = format!("{}/", workload.name);
        let workload = Workload::new(workload, &subjects.base, prefix)?;
        let (session, mut found) = (Session::new(&subjects, 1), Vec::new());
        for case in session.run(&[workload.with_no_fault()?], NonZeroUsize::MIN) {
            let mut doubts = Vec::new();
            for item in session.blame.items(&case) {
                match item.kind {
                    Kind::New => found.push(Breakage::new(&item.id, &item.sign.evidence)),
                    Kind::Unconfirmed => {
                        doubts.push(format!("{} has shown too seldom to be blamed", item.id))
                    }
                    Kind::Fixed | Kind::Unchanged => {}
                }
            }
            let runs = case.runs.base.iter().chain(&case.runs.patched);
            let untested = runs.filter(|run| run.verdict() == Verdict::CouldNotTest);
            doubts.extend(untested.map(|run| run.record.judgement.causes().join("; ")));
            (setting.unbuilt).extend(
                doubts
                    .first()
                    .map(|why| format!("the short test after {name}: {why}")),
            );
        }
        Ok(found)
    }

    /// Where each new problem of `cases` comes from, by its id.
    pub fn origins(&self, blame: &Blame, cases: &[Case]) -> Result<BTreeMap<String, String>> {
        let mut origins = BTreeMap::new();
        for case in cases.iter().filter(|_| self.names.len() > 1) {
            for item in blame
                .items(case)
                .iter()
                .filter(|item| item.kind == Kind::New)
            {
                if !origins.contains_key(&item.id) {
                    origins.insert(item.id.clone(), self.origin(case, item)?);
                }
            }
        }
        Ok(origins)
    }

    fn origin(&self, case: &Case, item: &Item) -> Result<String> {
        let (mut first, mut last) = (0, self.stages.len());
        for (index, stage) in self.stages.iter().enumerate() {
            say(&printable(&format!(
                "looking for {} after {}",
                item.id, self.names[index]
            )));
            let shows = stage
                .as_ref()
                .ok()
                .map(|change| self.shows(change, case, item));
            match shows.transpose()?.flatten() {
                Some(true) => {
                    last = index;
                    break;
                }
                Some(false) => first = index + 1,
                None => {}
            }
        }
        Ok(if first == last {
            self.names[last].clone()
        } else {
            format!(
                "one of the patches {} to {}; those before the last could not be tested for it",
                first + 1,
                last + 1
            )
        })
    }

    /// There is no answer where something else keeps the case from getting as far.
    fn shows(&self, change: &Change, case: &Case, item: &Item) -> Result<Option<bool>> {
        let Sides { base, patched } = &subjects_of(self.host, change)?;
        let (blame, seen) = (Blame::new(Sides { base, patched }), &item.showing.patched);
        let mut own = Case {
            trial: case.trial.clone(),
            runs: Sides {
                base: case.runs.base.clone(),
                patched: Vec::new(),
            },
        };
        let mut is_clean = true;
        for _ in 0..CLEAN_RUNS[usize::from(seen.shown() < seen.counts.len())] {
            let run = patched.run_fresh(&case.trial, &|_| ());
            is_clean &= run.verdict() != Verdict::CouldNotTest;
            own.runs.patched.push(run);
            for other in blame
                .items(&own)
                .iter()
                .filter(|it| it.kind <= Kind::Unconfirmed)
            {
                if other.id == item.id {
                    return Ok(Some(true));
                }
                is_clean = false;
            }
        }
        Ok(is_clean.then_some(false))
    }
}
