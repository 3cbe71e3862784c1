//! `manatest pairs`: each bug on a version that has it and on one that has its fix.

use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::Result;
use manasim_qemu::Host;
use manasim_subject::{KernelChoice, UserspaceChoice};

use crate::coverage::Coverage;
use crate::judge;
use crate::options::GuestOptions;
use crate::out_folder::OutFolder;
use crate::output::{print, printable, say};
use crate::pool::{self, Activity};
use crate::results::{Record, Results};
use crate::runner::{Runner, reserve_run};
use crate::scenario::{Scenario, Trigger, Versions};
use crate::verdict::Verdict;

/// Fails for a scenario that names no such versions.
pub fn check(scenarios: &[Scenario]) -> Result<()> {
    match scenarios.iter().find(|scenario| {
        scenario
            .content
            .bug
            .as_ref()
            .is_none_or(|bug| bug.fixed.is_none())
    }) {
        Some(scenario) => anyhow::bail!("{} has no [bug] with a fixed version", scenario.name),
        None => Ok(()),
    }
}

/// Prints a Markdown table.
pub fn run(
    host: &Host,
    scenarios: &[Scenario],
    options: &GuestOptions,
    jobs: Option<NonZeroUsize>,
    out: &OutFolder,
) -> Result<u8> {
    let runner = Runner::new(host, options)?;
    scenarios
        .iter()
        .try_for_each(|scenario| runner.vet(scenario))?;
    let mut runs = Vec::new();
    for (scenario, bug) in scenarios
        .iter()
        .flat_map(|scenario| Some((scenario, scenario.content.bug.as_ref()?)))
    {
        runs.push((scenario, bug, &bug.has, "has"));
        runs.extend(
            bug.fixed
                .iter()
                .map(|fixed| (scenario, bug, fixed, "fixed")),
        );
    }
    let folder = |scenario: &Scenario, side: &str| {
        out.join(scenario.name.trim_start_matches('.')).join(side)
    };
    out.spare(scenarios.iter().map(|scenario| &scenario.argument));
    for (scenario, .., side) in &runs {
        reserve_run(scenario, &folder(scenario, side))?;
        Results::reserve(&folder(scenario, side))?;
    }
    for (scenario, .., side) in &runs {
        Results::clear(&folder(scenario, side));
    }
    let records = pool::map(
        &runs,
        jobs.unwrap_or_else(|| runner.jobs_for(scenarios, 1)),
        |(): &mut (), (scenario, _, versions, side), activity| {
            run_on(
                host,
                scenario,
                versions,
                options,
                &folder(scenario, side),
                activity,
            )
        },
        |index, record| {
            let (scenario, _, versions, _) = &runs[index];
            format!("{} on {}", scenario.name, cell(versions, record))
        },
    );

    print(
        "| Scenario | Trigger | With the bug | With the fix | The pair |\n|---|---|---|---|---|\n",
    );
    let mut worst = Verdict::Passed;
    for ([(scenario, bug, has, _), (_, _, fixed, _)], [before, after]) in
        runs.as_chunks().0.iter().zip(records.as_chunks().0)
    {
        let verdict = judge::of_pair(&before.judgement, &after.judgement);
        let word = match verdict {
            Verdict::Passed => "holds",
            Verdict::Failed => "does not hold",
            Verdict::Skipped | Verdict::CouldNotTest => "could not be tested",
        };
        worst = worst.max(verdict);
        let trigger = match bug.trigger {
            Trigger::Field => "field",
            Trigger::Synthetic => "synthetic",
        };
        let name = scenario.name.replace(['|', '`'], "_");
        print(&format!(
            "| `{name}` | {trigger} | {} | {} | {word} |\n",
            cell(has, before),
            cell(fixed, after)
        ));
    }
    for ((scenario, _, versions, _), record) in runs.iter().zip(&records) {
        let run = &record.judgement;
        let mut lines = run.causes();
        // The table tells of the symptom.
        lines.retain(|line| {
            !run.problems()
                .any(|problem| problem.is_of_bug && problem.headline() == line)
        });
        for line in lines {
            say(&printable(&format!(
                "{} on {}: {line}",
                scenario.name,
                cell(versions, record)
            )));
        }
    }
    say(&format!("the logs are in {}", out.display()));
    Ok(worst.exit_status())
}

fn run_on(
    host: &Host,
    scenario: &Scenario,
    versions: &Versions,
    options: &GuestOptions,
    out: &Path,
    activity: Activity,
) -> Record {
    let mut options = options.clone();
    match versions {
        Versions::Kernel(version) => options.kernel = Some(KernelChoice::Debian(version.clone())),
        Versions::Userspace(suite) => options.userspace = Some(UserspaceChoice::Debian(*suite)),
        Versions::Dpdk(version) => {
            return Record::untested(&anyhow::anyhow!("Debian has no DPDK {version}"));
        }
    }
    let mut record = match Runner::new(host, &options) {
        Ok(runner) => runner.run(scenario, out, activity),
        Err(error) => Record::untested(&error),
    };
    if let Err(error) = Results::new(None, vec![record.clone()]).save(out, &Coverage::default()) {
        record.judgement.add_mishap(format!("{error:#}"));
    }
    record
}

fn cell(versions: &Versions, record: &Record) -> String {
    let word = match record.judgement.verdict {
        Verdict::Passed => "passes",
        Verdict::Failed if record.judgement.shows_bug => "shows the symptom",
        Verdict::Failed => "fails otherwise",
        Verdict::Skipped => "skipped",
        Verdict::CouldNotTest => "not tested",
    };
    match versions {
        Versions::Kernel(version) => format!("{version}: {word}"),
        Versions::Userspace(suite) => format!("{suite}: {word}"),
        Versions::Dpdk(version) => format!("DPDK {version}: {word}"),
    }
}
