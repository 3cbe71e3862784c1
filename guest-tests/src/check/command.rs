//! A whole check: building both sides, choosing an order, and making the report.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::Result;
use manasim_qemu::{Host, KernelChoice, shell_words};

use super::base::Base;
use super::budget::Budget;
use super::cases::{self, Case};
use super::changed::Changed;
use super::order::order;
use super::publish::Output;
use super::renames::Renames;
use super::report::{Repeat, Report, SIDES, some_of, unseen_by};
use super::rig::{Rig, Run};
use super::trial::{Trial, Trials};
use super::{calls, leaks, sides};
use crate::coverage::{Coverage, Method};
use crate::judge::{Comparer, Kind, Side};
use crate::made;
use crate::options::GuestOptions;
use crate::out_folder::{OutFolder, unused_name};
use crate::output::{create_folder, printable, say};
use crate::patch::{self, PatchFile};
use crate::results::Results;
use crate::run::Runner;
use crate::scenario::Architecture;
use crate::verdict::{Verdict, WrongUsage};

/// A patch that breaks the probe would have every case repeated.
const PATIENCE: usize = 8;
const NO_CALLS: &str = "none of the drivers' own calls was failed";

#[derive(clap::Args)]
pub struct Choices {
    /// Diffs, mails, mboxes or folders of them; - is standard input
    #[arg(value_name = "PATCH", value_parser = PatchFile::load)]
    patches: Vec<PatchFile>,
    /// The kernel to compare --kernel with
    #[arg(long, value_name = "VERSION_OR_PATH")]
    base: Option<KernelChoice>,
    /// Run these scenarios, groups, workloads and files in place of the default set
    #[arg(long, value_name = "NAME_OR_FILE", value_delimiter = ',')]
    only: Vec<PathBuf>,
    /// Run every scenario, and every kind of fault at every request
    #[arg(long)]
    all: bool,
    /// Leave out what does not reach the changed functions
    #[arg(long)]
    reaching: bool,
    /// Stop at the first new problem
    #[arg(long)]
    first: bool,
    /// How many guests run at once [default: one for each core, if the memory allows]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    #[command(flatten)]
    output: Output,
}

pub fn check(
    host: &Host,
    guest: &GuestOptions,
    choices: &Choices,
    out: Option<PathBuf>,
) -> Result<u8> {
    let options =
        sides::options(guest, &choices.patches, choices.base.as_ref()).map_err(WrongUsage)?;
    let cases = cases::select(&choices.only, choices.all).map_err(WrongUsage)?;
    let runner = Runner::new(host, guest)?;
    cases
        .iter()
        .try_for_each(|case| runner.vet(&case.scenario))?;
    let mut report = Report::new();
    report.remarks = patch::review(&choices.patches).map_err(WrongUsage)?;
    report
        .remarks
        .iter()
        .for_each(|remark| say(&printable(remark)));
    report.remarks.extend(patch::review(&guest.drivers.patch)?);
    let out = OutFolder::chosen_or_new(host, out)?;
    out.spare(&choices.only);
    out.reserve_folders(SIDES)?;
    out.clear_comparison()?;
    SIDES
        .iter()
        .for_each(|side| Results::clear(&out.join(side)));
    // The base's logs stay, for its runs may come from the cache.
    made::remove(&out.join(SIDES[1]));
    report.private.add(host.cache_root());
    report.private.add(&out);
    options
        .iter()
        .for_each(|side| report.private.add_words(side.words()));
    choices
        .only
        .iter()
        .for_each(|file| report.private.add(file));
    if let Err(error) = fill_in(&mut report, host, options, cases, choices, &out) {
        report.mishap = Some(format!("{error:#}"));
    }
    Ok(choices.output.publish(&report, Some(&out)))
}

fn rig<'a>(
    host: &'a Host,
    options: &'a GuestOptions,
    coverage: Option<Method>,
    out: PathBuf,
    renames: Renames,
) -> Result<Rig<'a>> {
    let runner = |may_miss_faults| {
        let mut runner = Runner::new(host, options)?;
        (runner.coverage, runner.policy.may_miss_faults) = (coverage, may_miss_faults);
        anyhow::Ok(runner)
    };
    create_folder(&out)?;
    Ok(Rig {
        runners: [runner(false)?, runner(true)?],
        out,
        renames,
    })
}

fn fill_in(
    report: &mut Report,
    host: &Host,
    mut options: [GuestOptions; 2],
    mut cases: Vec<Case>,
    choices: &Choices,
    out: &Path,
) -> Result<()> {
    // A patch that does not apply is told before anything is built.
    let patched = sides::kernel(host, &mut options[1])?;
    // A tree for arm64 is not to be compared with Debian's kernel for x86-64.
    options[0].arch = Architecture::of(&patched)
        .map(|arch| arch.0)
        .or(options[0].arch);
    let kernels = [sides::kernel(host, &mut options[0])?, patched];
    report.describe(&kernels);
    if choices.base.is_none() && kernels[0].has_same_driver_code(&kernels[1])? {
        report.is_same_code = true;
        return Ok(());
    }
    report.remarks.push(unseen_by(&kernels[1]));
    let [base, patched] = [0, 1].map(|side| Method::choose(host, &kernels[side]));
    let methods = base.and_then(|base| Ok([base, patched?]));
    let rig = |side: usize, renames| {
        let method = methods.as_ref().ok().map(|methods| methods[side]);
        rig(host, &options[side], method, out.join(SIDES[side]), renames)
    };
    let rigs = [
        rig(0, Renames::default())?,
        rig(1, sides::renames(&kernels, &options))?,
    ];
    if choices.only.is_empty() {
        // What only the patched side cannot run stays, and is untested.
        let check_fit = |scenario: &_| rigs[0].runners[0].check_fit(scenario, &kernels[0]);
        (report.remarks).extend(cases::keep_fitting(&mut cases, check_fit)?);
    }
    let changed = methods.and_then(|_| sides::changes(&kernels, &options));
    let scenarios: Vec<_> = cases.iter().map(|case| case.scenario.clone()).collect();
    let jobs = choices
        .jobs
        .unwrap_or_else(|| rigs[0].runners[0].jobs_for(&scenarios, 1));

    let base = Base::open(host, &options[0], &kernels[0])?;
    let on_base = |cases: Vec<Case>| -> Vec<_> {
        let runs = base.runs(&rigs[0], &cases, jobs);
        cases
            .into_iter()
            .zip(runs)
            .map(|(case, run)| Trial::new(case, vec![run]))
            .collect()
    };
    let budget = Budget::new(choices.only.is_empty() && !choices.all)?;
    let remarks = &mut report.remarks;
    let mut planned = on_base(cases);
    match &changed {
        Ok(changed) => match calls::counting(&kernels, changed, &planned) {
            Ok(counting) => planned.extend(on_base(budget.workloads(counting, remarks))),
            Err(why) => remarks.push(format!("{NO_CALLS}: {why:#}")),
        },
        Err(_) => remarks.push(format!("{NO_CALLS}, for no change is known")),
    }
    for name in calls::unclassed(&kernels).unwrap_or_default() {
        remarks.push(format!(
            "the new call of {name}() was not failed, for it is not known whether it can fail"
        ));
    }
    let mut found = points(&planned, |trial| &trial.base)?;
    let known = BTreeSet::from_iter(found.iter().map(|case| case.name().to_owned()));
    if let Ok(changed) = &changed {
        found = budget.calls(found, &calls::own(&kernels[0], changed), remarks);
    }
    planned.extend(on_base(found));
    if let Ok(changed) = &changed {
        let seeking = leaks::seeking(changed, &planned)?;
        planned.extend(on_base(budget.leaks(seeking, remarks)));
    }
    let (mut comparer, mut base_coverage) = (Comparer::new(true), Coverage::default());
    for run in planned.iter().map(|trial| &trial.base[0]) {
        comparer.note(Side::Base, &run.look());
        base_coverage.add(&run.coverage);
    }
    let unknown = Changed::default();
    let near = changed.as_ref().unwrap_or(&unknown);
    budget.fit(&mut planned, near, remarks);
    let planned = order(planned, near, choices.reaching, remarks);

    let (count, patience) = (planned.len(), if choices.first { 1 } else { PATIENCE });
    let trials = Trials::new(&rigs, comparer, patience);
    say(&format!("cases to run with the change: {count}"));
    let mut done = trials.run(planned, jobs);
    // The change may have brought requests of its own.
    let mut more = points(&done, |trial| &trial.patched)?;
    more.retain(|case| !known.contains(case.name()));
    done.extend(
        trials.run(
            more.into_iter()
                .map(|case| Trial::new(case, Vec::new()))
                .collect(),
            jobs,
        ),
    );
    if trials.has_stopped() && done.len() < count {
        let left = count - done.len();
        report.remarks.push(format!(
            "it has stopped early for what is new, and {left} cases were not run"
        ));
    }

    for trial in done
        .iter()
        .filter(|trial| trial.case.sweep.is_some() && trial.case.point.is_none())
    {
        let runs = [&trial.base[0], &trial.patched[0]];
        if (runs.iter()).all(|run| run.record.judgement.verdict != Verdict::Passed) {
            let name = trial.case.name();
            report.remarks.push(format!(
                "{name} does not pass, so its requests were not swept"
            ));
        }
    }

    let is_missed = |trial: &&Trial| {
        trial.case.site().is_some() && trial.patched[0].record.judgement.verdict == Verdict::Skipped
    };
    let missed = BTreeSet::from_iter(
        done.iter()
            .filter(is_missed)
            .flat_map(|trial| trial.case.site()),
    );
    if !missed.is_empty() {
        let sites = some_of(missed.into_iter().map(str::to_owned).collect());
        report.remarks.push(format!(
            "a call that was to be failed did not come with the patch: {sites}"
        ));
    }

    report.pairs = done.iter().map(Trial::pair).collect();
    report.comparison = trials.compare(&report.pairs);
    report.tell_limits();
    let [base, patched] = [0, 1].map(|side| save_results(&done, side, &rigs[side].out));
    let (_, patched) = (base?, patched?);
    report.lines = Some(
        changed
            .map_err(|error| format!("{error:#}"))
            .and_then(|changed| {
                let has_lines = base_coverage.has_lines() && patched.has_lines();
                let why = "no line of the drivers was seen to run; they need debug information";
                has_lines
                    .then(|| changed.reached(&base_coverage, &patched))
                    .ok_or(why.into())
            }),
    );
    add_repeats(report, &done, &options[1], &rigs[1].renames, out);
    Ok(())
}

fn points(trials: &[Trial], side: impl Fn(&Trial) -> &Vec<Run>) -> Result<Vec<Case>> {
    let each = trials
        .iter()
        .map(|trial| trial.case.at(&side(trial)[0].points));
    Ok(each.collect::<Result<Vec<_>>>()?.concat())
}

/// As `run` writes them. Returns the coverage.
fn save_results(trials: &[Trial], side: usize, out: &Path) -> Result<Coverage> {
    let runs = trials
        .iter()
        .flat_map(|trial| [&trial.base, &trial.patched][side]);
    let mut coverage = Coverage::default();
    runs.clone().for_each(|run| coverage.add(&run.coverage));
    Results::new(None, runs.map(|run| run.record.clone()).collect()).save(out, &coverage)?;
    Ok(coverage)
}

fn add_repeats(
    report: &mut Report,
    trials: &[Trial],
    options: &GuestOptions,
    renames: &Renames,
    out: &Path,
) {
    let items = report.comparison.items.iter();
    let mut files = Vec::new();
    for item in items.filter(|item| item.kind <= Kind::Unconfirmed) {
        let Some(trial) = trials.iter().find(|trial| trial.case.name() == item.pair) else {
            continue;
        };
        files.extend((!files.contains(&&item.pair)).then_some(&item.pair));
        let number = files.iter().take_while(|name| ***name != item.pair).count() + 1;
        let file = unused_name(Some(out), Repeat::file_name, number);
        let mut words = vec!["manatest".to_owned(), "run".to_owned()];
        words.extend(options.words());
        words.extend(item.sign.is_excused.then(|| "--strict".to_owned()));
        words.push(file.clone());
        let repeat = Repeat {
            command: shell_words(words),
            file: Some((file, renames.apply(&trial.case.scenario).text.clone())),
        };
        report.repeats.insert(item.id.clone(), repeat);
    }
}
