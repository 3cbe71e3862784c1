//! `manatest pairs`: each bug on a version that has it and on one that has its fix.

use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::Result;
use manasim_qemu::{Host, KernelChoice, UserspaceChoice};

use crate::coverage::Coverage;
use crate::options::GuestOptions;
use crate::output::{print, say};
use crate::pool::{self, Activity};
use crate::results::{Record, Results};
use crate::run::Runner;
use crate::scenario::{Scenario, Trigger, Versions};
use crate::verdict::Verdict;

/// Fails for a scenario that names no such versions.
pub fn check(scenarios: &[Scenario]) -> Result<()> {
    match scenarios
        .iter()
        .find(|scenario| scenario.bug.as_ref().is_none_or(|bug| bug.fixed.is_none()))
    {
        Some(scenario) => anyhow::bail!("{} has no [bug] with a fixed version", scenario.name),
        None => Ok(()),
    }
}

/// Prints a Markdown table.
pub fn run(host: &Host, scenarios: &[Scenario], jobs: NonZeroUsize, out: &Path) -> Result<u8> {
    let mut runs = Vec::new();
    for (scenario, bug) in scenarios
        .iter()
        .flat_map(|scenario| Some((scenario, scenario.bug.as_ref()?)))
    {
        runs.push((scenario, bug, &bug.has, "has"));
        runs.extend(
            bug.fixed
                .iter()
                .map(|fixed| (scenario, bug, fixed, "fixed")),
        );
    }
    let records = pool::map(
        &runs,
        jobs,
        |(scenario, _, versions, side), activity| {
            run_on(
                host,
                scenario,
                versions,
                &out.join(scenario.name.trim_start_matches('.')).join(side),
                activity,
            )
        },
        |(_, _, versions, _), record| {
            let progress = record
                .as_ref()
                .map(|record| format!("{} on {}", record.name, cell(versions, record)));
            progress.unwrap_or_default()
        },
    );
    let records: Vec<_> = records.into_iter().collect::<Result<_>>()?;

    print(
        "| Scenario | Trigger | With the bug | With the fix | The pair |\n|---|---|---|---|---|\n",
    );
    let mut worst = Verdict::Passed;
    for ([(scenario, bug, has, _), (_, _, fixed, _)], [before, after]) in
        runs.as_chunks().0.iter().zip(records.as_chunks().0)
    {
        let (verdict, word) = match (before.verdict, after.verdict) {
            (Verdict::Failed, Verdict::Passed) if before.shows_bug => (Verdict::Passed, "holds"),
            (Verdict::Failed | Verdict::Passed, Verdict::Failed | Verdict::Passed) => {
                (Verdict::Failed, "does not hold")
            }
            _ => (Verdict::CouldNotTest, "could not be tested"),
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
    for record in records
        .iter()
        .filter(|record| record.verdict == Verdict::CouldNotTest)
    {
        say(&format!("{}: {}", record.name, record.causes().join("; ")));
    }
    say(&format!("the logs are in {}", out.display()));
    Ok(worst.exit_status())
}

fn run_on(
    host: &Host,
    scenario: &Scenario,
    versions: &Versions,
    out: &Path,
    activity: Activity,
) -> Result<Record> {
    let mut options = GuestOptions::default();
    match versions {
        Versions::Kernel(version) => options.kernel = Some(KernelChoice::Debian(version.clone())),
        Versions::Userspace(suite) => options.userspace = Some(UserspaceChoice::Debian(*suite)),
    }
    let record = Runner::new(host, &options)?.run(scenario, out, activity);
    Results::new(None, vec![record.clone()]).save(out, &Coverage::default())?;
    Ok(record)
}

fn cell(versions: &Versions, record: &Record) -> String {
    let word = match record.verdict {
        Verdict::Passed => "passes",
        Verdict::Failed if record.shows_bug => "shows the symptom",
        Verdict::Failed => "fails otherwise",
        Verdict::Skipped => "skipped",
        Verdict::CouldNotTest => "not tested",
    };
    match versions {
        Versions::Kernel(version) => format!("{version}: {word}"),
        Versions::Userspace(suite) => format!("{suite}: {word}"),
    }
}
