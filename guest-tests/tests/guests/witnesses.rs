//! What is seen of a guest with no help from the driver's messages.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::{Finished, finish, in_folder, one_step, read, run_file};

const DRIVER: &str = "drivers/net/ethernet/microsoft/mana";

/// Runs `scenario` on a driver with some texts of one file replaced.
fn run_edited(file: &str, edits: &[(&str, &str)], scenario: &str) -> Finished {
    let folder = TempDir::new().unwrap();
    in_folder(&folder, "source a").expect(0, &[]);
    let [old, new] = ["a", "b"].map(|side| format!("{side}/{DRIVER}/{file}"));
    let mut text = read(folder.path(), &old);
    for (from, to) in edits {
        assert!(text.contains(from), "{from}");
        text = text.replace(from, to);
    }
    fs::create_dir_all(folder.path().join("b").join(DRIVER)).unwrap();
    fs::write(folder.path().join(&new), text).unwrap();
    let mut diff = Command::new("diff");
    let diff = finish(diff.current_dir(folder.path()).args(["-u", &old, &new]));
    fs::write(folder.path().join("p"), diff.stdout).unwrap();
    fs::write(folder.path().join("mine.toml"), scenario).unwrap();
    in_folder(&folder, "run --patch p --out out mine.toml")
}

#[test]
#[ignore = "it builds the drivers"]
fn a_reset_is_waited_for_whatever_the_driver_calls_it() {
    let edits = [
        ("\"MANA ", "\"Azure "),
        (" MANA service type", " job"),
        ("mana_serv_func", "azure_job"),
    ];
    let check = "[[step]]\nname = 'back'\nrun = 'ibv_devinfo -d mana_0'";
    let scenario = one_step("manasim ctl reset", &format!("expect.rest = true\n{check}"));
    let run = run_edited("gdma_main.c", &edits, &scenario);
    run.expect(0, &["mad-pd-leak-on-reset"]);
}

#[test]
#[ignore = "it builds the drivers"]
fn a_leaked_page_shows_as_a_stalled_pool() {
    let destroy = "page_pool_destroy(rxq->page_pool);";
    let leak = format!("if (rxq->page_pool) page_pool_dev_alloc_pages(rxq->page_pool);\n{destroy}");
    let scenario = one_step("ip netns add far\nip link set eth0 netns far up", "");
    let run = run_edited("mana_en.c", &[(destroy, &leak)], &scenario);
    run.expect(1, &["stalled pool shutdown"]);
}

#[test]
#[ignore = "it builds the drivers"]
fn a_driver_that_does_not_load_fails() {
    let edit = ("pci_register_driver(&mana_driver)", "-EINVAL");
    let run = run_edited("gdma_main.c", &[edit], &one_step("true", ""));
    run.expect(1, &["the module mana did not load: Invalid argument"]);
}

#[test]
#[ignore = "it boots twice"]
fn a_reboot_is_not_the_panic_that_was_expected() {
    let reboot = one_step("echo b >/proc/sysrq-trigger", "expect.panic = true");
    run_file(&reboot, &[]).0.expect(1, &["had not panicked"]);
}

#[test]
#[ignore = "it boots twice"]
fn a_guest_that_boots_in_place_of_waking_could_not_be_tested() {
    let steps = "echo 'PM: suspend entry (deep)' >/dev/kmsg\nsleep 1\necho b >/proc/sysrq-trigger";
    let (run, _) = run_file(&one_step(steps, "[guest]\nsleeps = true"), &[]);
    run.expect(125, &["booted anew in place of waking"]);
}
