//! `manatest run`: scenarios in guests, and their verdicts.

mod judge;
mod peer;
mod runner;
mod steps;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use manasim_qemu::Host;

pub use self::runner::{Report, Runner};
use crate::cli::{COULD_NOT_TEST, FAILED};
use crate::ktap::Ktap;
use crate::options::GuestOptions;
use crate::output::{log_folder, print, say};
use crate::scenario::Scenario;
use crate::verdict::Verdict;

pub fn run(
    host: &Host,
    options: &GuestOptions,
    out: Option<PathBuf>,
    strict: bool,
    scenarios: &[Scenario],
) -> Result<u8> {
    let out = log_folder(host, out)?;
    let runner = Runner::new(host, options, strict)?;
    let mut ktap = Ktap::begin(scenarios.len(), print);
    let mut folders = BTreeSet::new();
    let mut verdicts = Vec::new();
    for scenario in scenarios {
        let folder = unique_folder(&mut folders, &out, &scenario.name);
        verdicts.push(runner.run(scenario, &folder, &mut ktap).verdict);
    }

    let count = |wanted| {
        verdicts
            .iter()
            .filter(|&&verdict| verdict == wanted)
            .count()
    };
    let [passed, failed, skipped, untested] = [
        Verdict::Passed,
        Verdict::Failed,
        Verdict::Skipped,
        Verdict::CouldNotTest,
    ]
    .map(count);
    say(&format!(
        "{passed} passed, {failed} failed, {skipped} skipped, {untested} not tested; the logs are in {}",
        out.display()
    ));
    Ok(match verdicts.into_iter().max() {
        Some(Verdict::Failed) => FAILED,
        // With all of them skipped, nothing was tested.
        Some(Verdict::CouldNotTest | Verdict::Skipped) => COULD_NOT_TEST,
        Some(Verdict::Passed) | None => 0,
    })
}

/// Two files can have the same name, and a scenario can be named twice.
fn unique_folder(taken: &mut BTreeSet<String>, out: &Path, name: &str) -> PathBuf {
    let name = name.trim_start_matches('.');
    let numbered = (2..).map(|number| format!("{name}.{number}"));
    let mut candidates = std::iter::once(name.to_owned()).chain(numbered);
    out.join(
        candidates
            .find(|name| taken.insert(name.clone()))
            .unwrap_or_default(),
    )
}
