//! A whole check: building both sides, choosing its cases, and running them.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use manasim_qemu::Host;
use manasim_subject::{Checkers, KernelChoice, Project};

use super::candidates::Target;
use super::checked::{Checked, CheckedCase};
use super::differences;
use super::input::Input;
use super::merge::save_shard;
use super::pages;
use super::plan::CasePlan;
use super::races::Racing;
use super::run::{Session, subjects_of};
use super::selection::{RACES, Selection};
use super::series::Series;
use super::slow::{self, SlowPlan};
use super::study::{Limits, Studied, study};
use crate::judge::{Side, Sides};
use crate::lab::{Change, POLLED, Subject, Trial, USUAL_CALLS, Worker, options_of_sides};
use crate::made;
use crate::options::GuestOptions;
use crate::out_folder::OutFolder;
use crate::output::{print, printable, say};
use crate::patch::{self, PatchFile};
use crate::pool::{self, Activity, Shard};
use crate::program::Fault;
use crate::report::{Breakage, Changed, Output, SIDES, some_of, unseen_in};
use crate::runner::Runner;
use crate::scenario::Scenario;
use crate::verdict::WrongUsage;
use crate::vocabulary::Frame;

/// A patch that breaks the probe would have every case repeated.
const PATIENCE: usize = 8;

#[derive(clap::Args)]
pub struct Choices {
    #[command(flatten)]
    input: Input,
    /// Run these scenarios, groups, workloads and files, with no time budget; or `races`
    #[arg(long, value_name = "NAME_OR_FILE", value_delimiter = ',')]
    only: Vec<PathBuf>,
    /// Run every scenario, and every kind of fault at every request, with no time budget
    #[arg(long)]
    all: bool,
    /// With --all or --only, leave out what does not reach the changed functions
    #[arg(long)]
    reaching: bool,
    /// Stop at the first new problem
    #[arg(long)]
    first: bool,
    /// How many guests run at once [default: one for each core, if the memory allows]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Do the Ith of N parts, from 1; merge joins them
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    #[command(flatten)]
    output: Output,
}

impl Choices {
    /// Whether what has this name is this shard's work.
    fn has_name(&self, name: &str) -> bool {
        self.shard.is_none_or(|shard| shard.has_name(name))
    }

    /// For the workloads that name none.
    fn faults(&self) -> Vec<Fault> {
        match (self.all, self.only.is_empty()) {
            (true, _) => [&Fault::USUAL[..], &[Fault::Lie]].concat(),
            (false, true) => vec![Fault::Fail, Fault::Call, Fault::Lie],
            (false, false) => vec![Fault::Fail, Fault::Call],
        }
    }
}

pub fn check(
    host: &Host,
    mut guest: GuestOptions,
    choices: &Choices,
    out: Option<PathBuf>,
) -> Result<u8> {
    let (mut remarks, base) = (Vec::new(), choices.input.base.as_ref());
    let mut patches = choices
        .input
        .resolve(&mut guest, &mut remarks)
        .map_err(WrongUsage)?;
    remarks.extend(patch::review(&patches).map_err(WrongUsage)?);
    // Wrong usage is told before anything is fetched.
    options_of_sides(&guest, &patches, base).map_err(WrongUsage)?;
    let selection = Selection::of(&choices.only).map_err(WrongUsage)?;
    let runner = Runner::new(host, &guest)?;
    selection
        .all()
        .try_for_each(|scenario| runner.vet(scenario))?;

    guest.prefer_checkers(host, &patches, base);
    let options = options_of_sides(&guest, &patches, base)?;
    if patches.is_empty() {
        patches.clone_from(&guest.drivers.patch);
    }

    let mut checked = Checked {
        shard: choices.shard,
        ..Checked::default()
    };
    let setting = &mut checked.setting;
    setting.start = Some(SystemTime::now());
    setting.remarks = remarks;
    if let Some(KernelChoice::Checkout(base)) = &guest.kernel {
        setting.commit = Some(base.commit.clone());
    }
    setting
        .remarks
        .iter()
        .for_each(|remark| say(&printable(remark)));
    setting.remarks.extend(patch::review(&guest.drivers.patch)?);
    if guest.dry_run {
        fill_in(
            &mut checked,
            host,
            (options, &patches),
            selection,
            choices,
            None,
        )?;
        let unbuilt = checked.setting.unbuilt.iter();
        unbuilt
            .chain(&checked.setting.remarks)
            .for_each(|remark| say(&printable(remark)));
        return Ok(0);
    }

    let out = OutFolder::chosen_or_new(host, out)?;
    out.spare(&choices.only);
    out.reserve_folders(SIDES)?;
    out.clear_comparison()?;
    SIDES.iter().for_each(|side| made::remove(&out.join(side)));
    let private = &mut setting.private;
    let paths = [host.depot.cache_root(), &out]
        .into_iter()
        .chain(choices.only.iter().map(AsRef::as_ref));
    paths.for_each(|path| private.add(path));
    private.add_words([options.base.words(), options.patched.words()].concat());

    if let Err(error) = fill_in(
        &mut checked,
        host,
        (options, &patches),
        selection,
        choices,
        Some(&out),
    ) {
        checked.setting.mishap = Some(format!("{error:#}"));
    }
    if choices.shard.is_some() {
        save_shard(&checked, &out)?;
    }
    let is_empty_shard = choices.shard.is_some() && checked.cases.is_empty();
    let mut report = checked.into_report(&out);
    report.needs_no_case = is_empty_shard;
    Ok(choices.output.publish(report, Some(&out)))
}

/// With no `out`, it prints the plan and stops.
fn fill_in(
    checked: &mut Checked,
    host: &Host,
    (options, patches): (Sides<GuestOptions>, &[PatchFile]),
    selection: Selection,
    choices: &Choices,
    out: Option<&Path>,
) -> Result<()> {
    let change = Change::build(host, options)?;
    let setting = &mut checked.setting;
    setting.describe(&change.kernels, change.options.patched.share.as_deref());
    setting.warnings = change.new_warnings().unwrap_or_default();
    let series = Series::build(host, &change, patches);
    series.try_each(|name| out.is_some() && choices.has_name(name), setting)?;
    if let Some(name) = change.lost_driver() {
        let lost = Breakage::of_lost_driver(name);
        say(&lost.id);
        setting.breakages.retain(|one| one.id != lost.id);
        setting.breakages.push(lost);
        return Ok(());
    }
    setting.core_files = change.core_files();
    if !setting.core_files.is_empty() {
        let files = some_of(setting.core_files.clone());
        (setting.remarks).push(format!(
            "it is not known whether the changes outside the drivers ran: {files}"
        ));
    }
    setting.is_same_code = choices.input.base.is_none() && change.is_same_code()?;
    let mut has_news = false;
    if !setting.is_same_code {
        has_news = run_cases(
            checked,
            (host, &change, patches),
            &series,
            selection,
            choices,
            out,
        )?;
    }
    if !has_news
        && choices.only.is_empty()
        && choices.has_name(pages::NAME)
        && pages::can_matter(&change)
    {
        pages::run(checked, (host, &change, patches), choices.jobs, out)?;
    }
    let setting = &mut checked.setting;
    if setting.is_same_code && out.is_none() {
        (setting.remarks).push("the patch builds to the same code".into());
    }
    Ok(())
}

/// Returns whether something is new. With no `out`, it only prints the plan.
fn run_cases(
    checked: &mut Checked,
    (host, change, patches): (&Host, &Change, &[PatchFile]),
    series: &Series,
    mut selection: Selection,
    choices: &Choices,
    out: Option<&Path>,
) -> Result<bool> {
    let setting = &mut checked.setting;
    let projects = change.projects();
    setting
        .remarks
        .extend(unseen_in(&change.kernels.patched, &projects));
    let subjects = subjects_of(host, change)?;
    setting.remarks.extend(unwatched(&subjects));
    let base = &subjects.base;
    if choices.only.is_empty() {
        selection.keep_for(&projects);
        // What only the patched side cannot run stays, and is untested.
        let check_fit = |scenario: &_| base.runner.check_fit(scenario, &base.kernel);
        setting.remarks.extend(selection.keep_fitting(check_fit)?);
    }
    let races = selection.has_races.then(Frame::new).transpose()?;
    let scenarios = Vec::from_iter(selection.all().cloned().chain(races.map(|it| it.0)));
    let jobs = (choices.jobs).unwrap_or_else(|| base.runner.jobs_for(&scenarios, 1));

    let functions = change.functions();
    let target = Target {
        is_open: functions.is_empty()
            || choices.input.base.is_some()
            || change.has_other_modules()
            || !setting.core_files.is_empty(),
        functions,
    };
    let limits = Limits {
        has_budget: choices.only.is_empty() && !choices.all,
        must_reach: choices.reaching,
        has_all_points: choices.all,
        is_of_user_space: !projects.contains(&Project::Linux),
    };
    let studied = study(
        base,
        &selection.workloads,
        &choices.faults(),
        (limits, &|run| target.is_near(base, run)),
        jobs,
    )?;
    let is_for_user_space = |one: &Scenario| {
        (projects.iter()).any(|&project| project != Project::Linux && one.content.is_for(project))
    };
    let (few, others): (Vec<_>, Vec<_>) = selection
        .scenarios
        .iter()
        .cloned()
        .partition(is_for_user_space);
    let mut scenarios = target.scenarios(base, &others)?;
    scenarios.extend(target.measured(base, &few, jobs));
    let plan = CasePlan::new(base, &target, &studied, scenarios, limits)?;
    setting.remarks.extend(plan.remarks.iter().cloned());
    let is_own = |trial: &Trial| choices.has_name(trial.name());
    let wants_slow = change.kernels.patched.checkers() == Checkers::On;
    let Some(out) = out else {
        if wants_slow {
            // Shards that start from this cache then build no kernel.
            change.with_checkers(host, Checkers::All)?;
        }
        print(&plan.text(is_own));
        return Ok(false);
    };

    checked.planned = plan.trials().map(|trial| trial.name().to_owned()).collect();
    let own = Vec::from_iter(plan.trials().filter(|trial| is_own(trial)).cloned());
    say(&format!("cases to run with the change: {}", own.len()));
    let session = Session::new(&subjects, if choices.first { 1 } else { PATIENCE });
    for one in &studied {
        for (point, outcome) in one
            .outcomes
            .iter()
            .filter(|(_, outcome)| outcome.has_traces())
        {
            session
                .blame
                .witness(Side::Base, &one.workload.at(point)?, outcome);
        }
    }
    let mut cases = session.run(&own, jobs);
    if !session.has_stopped() {
        let planned = |one: &&Studied| {
            one.workload
                .with_no_fault()
                .is_ok_and(|it| checked.planned.contains(it.name()))
        };
        let reaching = Vec::from_iter(studied.iter().filter(planned));
        let mut more = new_points(
            &subjects.patched,
            &target,
            &reaching,
            &choices.faults(),
            jobs,
        )?;
        more.retain(is_own);
        cases.extend(session.run(&more, jobs));
    }
    let dropped = session.drop_points_of_broken(&mut cases);
    if !dropped.is_empty() {
        checked.planned.retain(|name| !dropped.contains(name));
        checked.setting.remarks.push(format!(
            "{} points are not compared, since the change breaks their workload with no fault at all",
            dropped.len()
        ));
    }
    if !session.has_stopped() {
        let singles = differences::confirm(
            &subjects,
            session.alike(&cases),
            (jobs, limits.has_budget),
            &mut checked.setting,
        );
        cases.extend(singles);
    }
    let slow = SlowPlan::new(&subjects.patched, &target, &cases)?;
    if !session.has_news() && selection.has_races && choices.has_name(RACES) {
        let racing = Racing {
            subjects: &subjects,
            session: &session,
            target: &target,
            jobs,
            wants_all: choices.all,
            is_asked_for: !choices.only.is_empty(),
        };
        cases.extend(racing.run(&mut checked.setting)?);
    }
    checked.setting.origins = series.origins(&session.blame, &cases)?;
    let has_news = session.has_news();
    checked.has_stopped = session.has_stopped();
    checked.witnesses = session.blame.into_witnesses();
    checked.changed = Some(match (&change.sources, subjects.patched.runner.coverage) {
        (Err(why), _) => Err(format!("{why:#}")),
        (_, None) => Err(subjects.patched.sites.clone().err().unwrap_or_default()),
        (Ok(sources), _) => Ok(Changed::between(&sources.base, &sources.patched)),
    });
    let measured = studied.iter().flat_map(|one| {
        let batches = one.batches.iter().map(|(_, outcome)| outcome);
        one.outcomes.values().chain(batches)
    });
    checked.coverage = Sides {
        base: base.coverage(
            cases
                .iter()
                .flat_map(|case| &case.runs.base)
                .chain(measured),
        )?,
        patched: subjects
            .patched
            .coverage(cases.iter().flat_map(|case| &case.runs.patched))?,
    };
    for case in cases {
        checked.cases.push(CheckedCase::keep(case, &subjects, out)?);
    }
    if wants_slow && has_news {
        let remark = format!(
            "{} have not run, since something is new already",
            slow::NAMES
        );
        checked.setting.remarks.push(remark);
    } else if wants_slow && !own.is_empty() {
        let more = slow.run((host, change, patches), jobs, &mut checked.setting, out)?;
        checked.cases.extend(more);
    }
    Ok(has_news)
}

/// Remarks on what of the drivers' code cannot be watched.
fn unwatched(subjects: &Sides<Subject>) -> Vec<String> {
    match (&subjects.base.sites, &subjects.patched.sites) {
        (Ok(base), Ok(patched)) => {
            let remark = |name| {
                format!(
                    "the new call of {name}() was not failed, for it is not known whether it can fail"
                )
            };
            (&patched.unclassed() - &base.unclassed())
                .into_iter()
                .map(remark)
                .collect()
        }
        (Err(why), _) | (_, Err(why)) => {
            vec![format!(
                "none of the drivers' own calls was failed, and there was no leak check of memory: {why}"
            )]
        }
    }
}

/// The requests and the calls that the change has brought.
fn new_points(
    patched: &Subject,
    target: &Target,
    studied: &[&Studied],
    faults: &[Fault],
    jobs: NonZeroUsize,
) -> Result<Vec<Trial>> {
    let mut sites = Vec::from_iter(patched.sites.iter().flat_map(|sites| sites.fallible()));
    sites.retain(|site| target.functions.contains(&site.function));
    let learn = |worker: &mut Worker, one: &&Studied, activity: Activity| {
        let mut faults = one.workload.faults_or(faults);
        faults.retain(|fault| *fault <= Fault::Call);
        if faults.is_empty() {
            return Ok(Vec::new());
        }
        let learned = one.workload.clone().learn(
            (patched, worker),
            &faults,
            (&sites, USUAL_CALLS),
            activity,
        )?;
        let known = one
            .learned
            .points
            .iter()
            .map(|point| patched.renames.of_point(point));
        let known = BTreeSet::from_iter(known);
        let new = learned
            .points
            .iter()
            .filter(|point| point.on != POLLED && !known.contains(point));
        Result::<Vec<_>>::from_iter(new.map(|point| one.workload.at(point)))
    };
    Ok(pool::try_map(studied, jobs, learn)?.concat())
}
