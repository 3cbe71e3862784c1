//! arm64 guests. The quick tests share one, whose large pages ask the most of the device.
//! The README's commands take it through `service-reset`.

use std::fs;

use tempfile::TempDir;

use crate::{finish, in_folder, manatest, one_step, read, run_file};

const LARGE_PAGES: &str = "[guest]\narch = 'arm64-16k'";

#[test]
fn a_call_fails_and_its_blocks_are_seen() {
    let steps = r#"
        test "$(uname -m) $(getconf PAGESIZE)" = "aarch64 16384"
        ls /usr/bin >/dev/null
        if manasim ctl nonsense 2>complaint; then exit 1; fi
        grep "unrecognized subcommand" complaint
        manasim ctl fault add --on mana_create_rxq:kvmalloc --nth 2 --do fail
        if ip link set eth0 up; then exit 1; fi
        ip link set eth0 up"#;
    let more = format!("expect.kernel-log = ['failed to allocate queues: -12']\n{LARGE_PAGES}");
    let (run, folder) = run_file(&one_step(steps, &more), &["--coverage"]);
    run.expect(0, &[]);
    let blocks = read(folder.path(), "out/coverage.blocks");
    assert!(blocks.contains("mana mana_destroy_rxq") && !blocks.contains("mana mana_set_channels"));
}

#[test]
fn a_held_task_opens_a_race_and_its_oops_is_read() {
    let run = finish(manatest().args(["run", "--arch", "arm64-16k", "defects/unbind-in-teardown"]));
    run.expect(0, &["known defect defects/unbind-in-teardown"]);
}

#[test]
fn an_image_of_another_architecture_is_refused() {
    let (folder, mut image) = (TempDir::new().unwrap(), vec![0; 56]);
    image.extend(b"ARM\x64....Linux version 7.3.0 ");
    fs::write(folder.path().join("Image"), image).unwrap();
    let refusal = "is for arm64, and the guest is to be arm64-16k";
    in_folder(&folder, "run --arch arm64-16k --kernel Image pci").expect(125, &[refusal]);
    in_folder(&folder, "run --arch riscv pci").expect(2, &["is not x86-64, arm64 or arm64-16k"]);
}

#[test]
#[ignore = "it fetches a cross compiler"]
fn check_finds_the_tours_regression() {
    let folder = TempDir::new().unwrap();
    let [setup @ .., _] = crate::manual::examples::<5>("Check a patch", &folder);
    setup
        .iter()
        .for_each(|example| drop(example.run(&folder, 0)));
    let texts = [
        "new: finding: EQ made by CREATE_QUEUE",
        "--arch arm64",
        "never ran: mana_en.c",
    ];
    in_folder(
        &folder,
        "check --arch arm64 --first --only bugs/port-speed eq.patch",
    )
    .expect(1, &texts);
}
