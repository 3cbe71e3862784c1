//! `manatest judge`: verdicts from the evidence that earlier runs have left.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::evidence::{self, Evidence};
use crate::judge::{Policy, judge};
use crate::output::print;
use crate::results::{Record, Results};
use crate::runner::SCENARIO_FILE;
use crate::scenario::{Scenario, read_small};
use crate::verdict::WrongUsage;

pub fn judge_again(folders: &[PathBuf], policy: &Policy) -> Result<u8> {
    let mut records = Vec::new();
    for folder in folders {
        let runs = runs_in(folder);
        let found = || {
            ensure!(
                !runs.is_empty(),
                "there is no {} in {} or below it",
                evidence::FILE,
                folder.display()
            );
            runs.iter()
                .map(|run| judge_folder(run, policy))
                .collect::<Result<Vec<_>>>()
        };
        records.extend(found().map_err(WrongUsage)?);
    }
    let results = Results::new(None, records);
    print(&results.ktap());
    Ok(results.summarize().exit_status())
}

fn runs_in(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let mut runs: Vec<_> = folders.flat_map(|entry| runs_in(&entry.path())).collect();
    runs.extend(
        folder
            .join(evidence::FILE)
            .exists()
            .then(|| folder.to_owned()),
    );
    runs.sort();
    runs
}

pub fn judge_folder(folder: &Path, policy: &Policy) -> Result<Record> {
    let evidence = Evidence::load(folder)?;
    let file = folder.join(SCENARIO_FILE);
    let bytes = read_small(&file).with_context(|| format!("cannot read {}", file.display()))?;
    let scenario = Scenario::parse(&evidence.name, &file.display().to_string(), &bytes)?;
    ensure!(
        scenario.content.steps.len() == evidence.steps.len(),
        "{} has other steps than its evidence",
        file.display()
    );
    let runs = evidence.steps.iter().chain([&evidence.audit.run]);
    let finish = runs.fold(evidence.boot.finish, |last, run| last.max(run.finish));
    Ok(Record {
        seconds: finish - evidence.boot.start,
        judgement: judge(&scenario, &evidence, policy),
        again: manasim_qemu::shell_words(["manatest".as_ref(), "run".as_ref(), file.as_os_str()]),
        name: evidence.name,
        guest: evidence.machine,
        drivers: evidence.drivers,
        time: evidence.time,
        is_restored: evidence.is_restored,
        folder: folder.to_owned(),
        ..Record::default()
    })
}
