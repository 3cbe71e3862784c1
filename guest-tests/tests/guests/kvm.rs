//! KVM on any host: TCG emulates AMD's SVM, so a guest can run `manatest` itself.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::{KERNEL, borrow_entries, finish, manatest, one_step};

const FAILED_CALL: &str = "manasim ctl fault add --on mana_create_rxq:kvmalloc --do fail
    if ip link set eth0 up; then exit 1; fi";
/// A rule of the scenario's is armed during the boot.
const HOLD: &str = "[[device.fault]]\non = 'mana_open:entry'\ndo = 'hold'";
const REBOOT: &str = "expect.reboot = true\n[[step]]\nname = 'up'\nrun = 'ip link set eth0 up'";

#[test]
#[ignore = "its guests run in a guest, which takes a quarter of an hour"]
fn a_reset_a_reboot_and_a_suspend_pass_under_kvm_and_rules_on_code_are_refused() {
    let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    for (name, text) in [
        ("call.toml", one_step(FAILED_CALL, "")),
        ("hold.toml", one_step("ip link set eth0 up", HOLD)),
        (
            "reboot.toml",
            one_step("echo b >/proc/sysrq-trigger", REBOOT),
        ),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    // The inner host has no network, and none of the outer one's programs.
    let mut fetch = manatest();
    finish(fetch.args(["run", "--dry-run", "sleep/suspend"])).expect(0, &[]);
    let (links, kernel) = (folder.path().join("links"), format!("kernel-{KERNEL}"));
    let entries = [
        "qemu.",
        "helpers.",
        "squashfs-tools.",
        "userspace-trixie.",
        &kernel,
    ];
    borrow_entries(&links, &entries);
    let mut copy = Command::new("sh");
    let script = r#"mkdir cache; cp -RHp links/* cache; cp "$0" manatest"#;
    copy.args(["-ec", script, env!("CARGO_BIN_EXE_manatest")]);
    finish(copy.current_dir(&folder)).expect(0, &[]);

    let inner = format!(
        r#"modprobe kvm_amd; cd "$MANATEST_SHARE"
        ./manatest run --cache cache --out out --kernel {KERNEL} --accel kvm --memory 512M --cpus 1 \
            --timeout-factor 10 --jobs 1 call.toml hold.toml reboot.toml service-reset sleep/suspend"#
    );
    let mut outer = manatest();
    outer.args([
        "exec",
        "--memory=6G",
        "--cpus=1",
        "--time=real",
        "--no-modprobe",
    ]);
    outer
        .args(["--accel=tcg", "--timeout=2h", "--share"])
        .arg(folder.path());
    let finished = finish(outer.args(["--", "sh", "-ec", &inner]));
    let texts = [
        "3 passed, 0 failed, 0 skipped, 2 not tested",
        "\nok 3 reboot\n",
        "\nok 4 service-reset\n",
        "\nok 5 sleep/suspend\n",
    ];
    let ktap = finished.expect(125, &texts).stdout;
    for refused in ktap.split("# Subtest: ").skip(1).take(2) {
        assert!(refused.contains("do not work under KVM"), "{refused}");
    }
}
