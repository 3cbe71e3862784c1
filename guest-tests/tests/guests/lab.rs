//! What `sweep`, `check` and `explore` share: warm guests, the leak check, the store and the plan.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use tempfile::TempDir;

use crate::check::patches;
use crate::{in_folder, manatest, one_step, read};

#[test]
fn a_guest_that_crashes_is_rewound_and_serves_the_next_point() {
    let folder = TempDir::new().unwrap();
    let sweep = "sweep probe --requests CREATE_PD,CREATE_CQ --faults fail,reset --jobs 1 --out out";
    let texts = [
        "points: 2 passed, 2 failed",
        "guests started: 1;",
        "# confirmed by run ",
    ];
    in_folder(&folder, sweep).expect(1, &texts);
    let log = read(folder.path(), "out/points/reset-CREATE_CQ-1/kernel.log");
    assert_eq!(
        log.matches("Kernel panic - not syncing").count() / 2,
        2,
        "{log}"
    );
    // What came before the rewind is no part of this point's evidence.
    let evidence = read(folder.path(), "out/points/reset-CREATE_CQ-1/evidence.json");
    assert_eq!(evidence.matches("end Kernel panic").count(), 1);
}

#[test]
fn memory_that_is_not_freed_is_named_by_its_allocation() {
    let folder = patches();
    let text = one_step("true", "").replacen('\n', "\nleak-check = true\n", 1);
    fs::write(folder.path().join("leak.toml"), text).unwrap();
    in_folder(&folder, "run leak.toml --rebuild").expect(0, &[]);
    let texts = ["memory leak: mana_probe:kmalloc: 4 not freed after the unbind"];
    in_folder(&folder, "run leak.toml --patch mutant-01.patch").expect(1, &texts);
}

#[test]
#[ignore = "it takes minutes; .ci/run has it"]
fn the_default_set_goes_on_after_a_kill_has_one_plan_and_is_joined_from_shards() {
    let folder = patches();
    let mut killed = manatest();
    killed
        .current_dir(folder.path())
        .args(["check", "mutant-62.patch"]);
    let mut killed = killed.stderr(Stdio::piped()).spawn().unwrap();
    let total = |line: &str| {
        Some(
            line.strip_prefix("manatest: 1 of ")?
                .split_once(": sweep/")?
                .0
                .parse::<u32>()
                .unwrap(),
        )
    };
    let lines = BufReader::new(killed.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap);
    let mut lines =
        lines.take_while(|line| !line.contains(" 101 of ") && !line.contains("cases to run"));
    let at_first = lines.find_map(|line| total(&line));
    lines.for_each(drop);
    killed.kill().unwrap();
    killed.wait().unwrap();

    let plan = in_folder(&folder, "check --dry-run mutant-62.patch")
        .expect(0, &["differ in mana_ib_create_"]);
    // There is nothing to go on with if an earlier test run has filled the store.
    if let Some((at_first, left)) = at_first.zip(plan.stderr.lines().find_map(total)) {
        assert!(left + 100 <= at_first, "{left} of {at_first}");
    }
    let again = in_folder(&folder, "check --dry-run --jobs 1 mutant-62.patch").expect(0, &[]);
    assert_eq!(plan.stdout, again.stdout);
    assert!(!again.stderr.contains("running points on the base"));
    assert!(
        plan.stdout.contains("sweep/objects/") && !plan.stdout.contains("sweep/link-up/fail"),
        "{}",
        plan.stdout
    );

    for shard in 1..=2 {
        let status = in_folder(
            &folder,
            &format!("check --shard {shard}/2 --out {shard} mutant-62.patch"),
        )
        .status;
        assert!(matches!(status, Some(0 | 1)), "{status:?}");
    }
    let whole = in_folder(&folder, "merge --out whole 1 2")
        .expect(1, &["\nnew: finding: ", "To see it again:"]);
    assert!(!whole.stdout.contains("\nuntested: "), "{}", whole.stdout);
    assert!(folder.path().join("whole/new-1.toml").exists());
    let half = in_folder(&folder, "merge --out half 1");
    assert!(half.status != Some(0) && half.stdout.contains("shard 2/2 are missing"));
}
