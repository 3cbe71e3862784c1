//! Cases that nobody has written down: unusual inputs, lies of the device, and other setups.

use tempfile::TempDir;

use crate::check::patches;
use crate::{in_folder, read, run_file};

#[test]
fn a_command_of_uverbs_has_only_the_privilege_that_it_needs() {
    let text = r#"
        version = 1
        [[step]]
        name = "a raw queue pair is made"
        do = ["uverbs create-rss-qp"]
        [[step]]
        name = "another command may not ask for one"
        do = ["uverbs create-rc-qp qp_type=8"]
        expect = { status = 1, output = ["Operation not permitted"] }
        [[step]]
        name = "the agent has its own again"
        do = ["ip link set eth0 up"]"#;
    run_file(text, &[]).0.expect(0, &[]);
}

#[test]
fn a_check_names_the_one_input_that_a_patch_refuses() {
    let folder = patches();
    let check = "check --out out --only uverbs real-optional-access.patch";
    let texts = [
        "manatest: nothing new, 1 changed",
        "changed: the result of `uverbs reg-mr access_flags=",
        "base:    success",
        "patched: EINVAL",
    ];
    in_folder(&folder, check).expect(0, &texts);
    let file = read(folder.path(), "out/changed-1.toml");
    assert_eq!(file.matches("do = [\"uverbs ").count(), 1, "{file}");
}

#[test]
fn of_the_lies_in_a_receives_completion_only_another_queue_makes_the_driver_warn() {
    let folder = TempDir::new().unwrap();
    let sweep = "sweep traffic --faults lie --requests rx-completion --out out";
    let texts = [
        "lie-rx-completion-pkt_len=-1",
        "seen at: lie-rx-completion-queue=",
    ];
    let run = in_folder(&folder, sweep).expect(1, &texts);
    assert!(!run.stdout.contains("finding 2"), "{}", run.stdout);
}

#[test]
fn a_workload_passes_on_other_devices_and_under_a_master() {
    let folder = TempDir::new().unwrap();
    let setups = "smallest-device,unusual-ids,smaller-after-a-reset,master";
    let sweep = format!("sweep everyday --requests {setups} --out out");
    in_folder(&folder, &sweep).expect(0, &["points: 4 passed"]);
}
