//! Patches and splats that are easy to misjudge.

use std::fs;

use tempfile::TempDir;

use crate::check::patches;
use crate::{Finished, in_folder, one_step, read, run_file};

const PING: &str = "connect_ports; ping -c 20 -i 0.01 -w 30 192.0.2.2";
const FAILED_QUEUE: &str =
    "manasim ctl fault add --on CREATE_QUEUE --do fail; ip link set eth0 up || true";
const JUMBO_AFTER_NO_MEMORY: &str = "
manasim ctl fault add --on mana_create_rxq:xdp_rxq_info_reg_mem_model --do fail
ip link set eth0 up || true
ip link set eth0 up
ip link set eth0 mtu 9000";

fn folder() -> TempDir {
    let folder = patches();
    for (name, run) in [
        ("ping.toml", PING),
        ("typo.toml", "conect_ports"),
        ("queue.toml", FAILED_QUEUE),
        ("jumbo.toml", JUMBO_AFTER_NO_MEMORY),
    ] {
        let text = one_step(run, "").replacen('\n', "\nlibrary = 1\n", 1);
        fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

fn check(folder: &TempDir, only: &str, patch: &str) -> Finished {
    in_folder(
        folder,
        &format!("check --out out --unchanged --only {only} {patch}.patch"),
    )
}

#[test]
fn a_comment_passes_and_a_change_that_is_not_built_gives_no_answer() {
    let folder = folder();
    check(&folder, "ping.toml", "line-shift").expect(0, &["builds to the same code"]);
    assert!(read(folder.path(), "out/b4.json").contains(r#""status": "pass""#));
    check(&folder, "ping.toml", "under-no-option").expect(125, &["\nuntested: ", "CONFIG_NO_SUCH"]);
    assert!(read(folder.path(), "out/b4.json").contains(r#""status": "warn""#));
}

#[test]
fn behaviour_that_breaks_nothing_is_told_as_changed_and_a_refactoring_is_not() {
    let folder = folder();
    let texts = [
        "\nchanged: the time that \"the port comes up\" takes",
        "\nchanged: how often \"opens\" is logged",
        "\nchanged: wq_size in CREATE_WQ_OBJ",
        "patched: ethtool -g eth0: TX: 512",
        "which is changed-1.toml",
    ];
    check(&folder, "what-a-user-sees", "other-behaviour").expect(0, &texts);
    assert!(read(folder.path(), "out/b4.json").contains(r#""status": "warn""#));
    in_folder(&folder, "compare out/base out/patched --strict").expect(1, &["TX: 512"]);
    check(&folder, "what-a-user-sees", "harmless-reorder")
        .expect(0, &["manatest: nothing new, 0 fixed"]);
    assert!(!folder.path().join("out/changed-1.toml").exists());
}

#[test]
#[ignore = "it takes five minutes"]
fn no_patch_is_blamed_or_passed_wrongly() {
    let folder = folder();
    let limit = "the device does not know version 2";
    for (only, patch, status, text) in [
        ("service-reset", "rename", 0, "nothing new"),
        (
            "service-reset",
            "rename.patch false-fixed",
            0,
            "\nunchanged: A reset leaks the MAD layer's PD",
        ),
        (
            "service-reset",
            "reworded-messages",
            0,
            "\nunchanged: A reset leaks the MAD layer's PD",
        ),
        (
            "defects/late-reply",
            "false-fixed",
            0,
            "\nunchanged: A reply that comes after its timeout is taken",
        ),
        (
            "defects/no-vectors",
            "fix-other-errno",
            0,
            "\nfixed: A device that offers no MSI-X vector",
        ),
        (
            "defects/failed-attach",
            "fix-by-retry",
            0,
            "\nfixed: A port whose MTU cannot be changed",
        ),
        ("defects/eq-region-leak", "more-leaks", 1, "1 on the base"),
        (
            "defects/no-ports,queue.toml",
            "fix-hides-leak",
            1,
            "\nnew: finding: DMA region",
        ),
        (
            "jumbo.toml",
            "twin-warning",
            1,
            "\nnew: WARNING: mana_create_rxq",
        ),
        ("ping.toml", "module-does-not-load", 1, "did not load"),
        (
            "typo.toml",
            "bug-in-xmit",
            125,
            "it ends early on both sides",
        ),
        ("eth/link", "newer-request", 0, limit),
        ("shaper", "unchecked-kzalloc", 1, "\nnew: BUG: "),
    ] {
        check(&folder, only, patch).expect(status, &[text]);
    }
    for patch in ["rename", "reworded-messages"] {
        let run = in_folder(&folder, &format!("run --patch {patch}.patch service-reset"));
        run.expect(0, &["known defects seen: mad-pd-leak-on-reset"]);
    }
    let search = in_folder(&folder, "explore --for 20s --patch dead-probe.patch");
    search.expect(125, &["the NIC does not work with no fault"]);
}

#[test]
fn the_oom_killer_and_a_trace_with_no_warning_fail_a_run_but_one_that_is_asked_for_does_not() {
    let steps = "
echo l >/proc/sysrq-trigger
(echo 1000 >/proc/self/oom_score_adj; exec sleep 1000) &
sleep 1
echo f >/proc/sysrq-trigger
wait || true
printf 'made-up words\\n' >/dev/kmsg
printf 'Call Trace:\\n' >/dev/kmsg";
    let (run, folder) = run_file(&one_step(steps, ""), &[]);
    run.expect(1, &["  ok 2 it\n"]);
    let baseline = in_folder(&folder, "baseline out").expect(0, &[]).stdout;
    let listed = Vec::from_iter(
        baseline
            .lines()
            .filter(|line| line.ends_with(','))
            .map(str::trim),
    );
    assert_eq!(listed, [r#""call trace","#, r#""the OOM killer has run","#]);
}
