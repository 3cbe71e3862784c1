//! Files that the first release wrote.

use std::path::Path;

use tempfile::TempDir;

use crate::{finish, manatest, read};

fn released() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released"))
}

#[test]
fn its_results_give_the_same_baseline_and_verdicts() {
    let baseline = finish(manatest().arg("baseline").arg(released())).expect(0, &[]);
    assert_eq!(baseline.stdout, read(released(), "known.toml"));

    let out = TempDir::new().unwrap();
    let mut merge = manatest();
    merge
        .arg("merge")
        .arg(released())
        .arg("--out")
        .arg(out.path());
    let texts = [
        "the port comes up: the time ran out",
        "1 passed, 5 failed",
        "known defects seen: defects/eq-region-leak",
    ];
    finish(&mut merge).expect(1, &texts);
    assert!(read(out.path(), "report.html").contains("CONFIG_VPORT_TX"));
}

#[test]
fn its_scenario_shows_its_defect_and_a_strict_run_of_that_gives_a_baseline() {
    let out = TempDir::new().unwrap();
    let mut run = manatest();
    run.current_dir(released())
        .args(["run", "--strict", "scenario.toml", "--out"]);
    finish(run.arg(out.path())).expect(1, &["known defect scenario"]);
    finish(manatest().arg("judge").arg(out.path())).expect(0, &["\nok 1 scenario # XFAIL\n"]);
    finish(manatest().arg("baseline").arg(out.path())).expect(0, &["finding: DMA region made by"]);
}

#[test]
fn its_config_is_read() {
    let text = read(released(), "device.toml");
    let config: manasim::Config =
        manasim::parse_versioned("device.toml", text.as_bytes(), 1).unwrap();
    assert_eq!(config, manasim::Config::default());
}

/// It is from a later release than the others, and is cut down to one finding.
#[test]
fn an_exploration_keeps_the_file_of_a_hung_task() {
    let out = TempDir::new().unwrap();
    let mut merge = manatest();
    merge.arg("merge").arg(released().join("hunt"));
    let file = "findings/hung-task-__mutex_lock-linkwatch_event-process_one_work-1fa4.toml";
    finish(merge.arg("--out").arg(out.path())).expect(1, &[file]);
    assert_eq!(read(out.path(), file), read(&released().join("hunt"), file));
}
