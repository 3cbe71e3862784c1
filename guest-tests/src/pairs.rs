//! `manatest pairs`: each bug on a version that has it and on one that has its fix.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use manasim_qemu::{Host, KernelChoice, UserspaceChoice};

use crate::cli::{COULD_NOT_TEST, FAILED};
use crate::ktap::Ktap;
use crate::options::GuestOptions;
use crate::output::{create_folder, log_folder, print, say};
use crate::run::{Report, Runner};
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
pub fn run(host: &Host, out: Option<PathBuf>, scenarios: &[Scenario]) -> Result<u8> {
    let out = log_folder(host, out)?;
    print(
        "| Scenario | Trigger | With the bug | With the fix | The pair |\n|---|---|---|---|---|\n",
    );
    let mut worst = Verdict::Passed;
    for scenario in scenarios {
        let Some((bug, fixed)) = scenario
            .bug
            .as_ref()
            .and_then(|bug| Some((bug, bug.fixed.as_ref()?)))
        else {
            continue;
        };
        let folder = out.join(scenario.name.trim_start_matches('.'));
        let (before, before_text) = run_on(host, scenario, &bug.has, &folder.join("has"))?;
        let (after, after_text) = run_on(host, scenario, fixed, &folder.join("fixed"))?;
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
        print(&format!(
            "| `{}` | {trigger} | {before_text} | {after_text} | {word} |\n",
            scenario.name.replace(['|', '`'], "_")
        ));
    }
    say(&format!("the logs are in {}", out.display()));
    Ok(match worst {
        Verdict::Failed => FAILED,
        Verdict::Passed => 0,
        _ => COULD_NOT_TEST,
    })
}

fn run_on(
    host: &Host,
    scenario: &Scenario,
    versions: &Versions,
    out: &Path,
) -> Result<(Report, String)> {
    let mut options = GuestOptions::default();
    let name = match versions {
        Versions::Kernel(version) => {
            options.kernel = Some(KernelChoice::Debian(version.clone()));
            version.to_string()
        }
        Versions::Userspace(suite) => {
            options.userspace = Some(UserspaceChoice::Debian(*suite));
            suite.to_string()
        }
    };
    say(&format!("{} on {name}", scenario.name));
    create_folder(out)?;
    let file = File::create(out.join("results.ktap"))?;
    let mut ktap = Ktap::begin(1, move |text| drop((&file).write_all(text.as_bytes())));
    let report = Runner::new(host, &options, false)?.run(scenario, out, &mut ktap);
    let word = match report.verdict {
        Verdict::Passed => "passes",
        Verdict::Failed if report.shows_bug => "shows the symptom",
        Verdict::Failed => "fails otherwise",
        Verdict::Skipped => "skipped",
        Verdict::CouldNotTest => "not tested",
    };
    Ok((report, format!("{name}: {word}")))
}
