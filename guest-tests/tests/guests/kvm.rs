//! KVM on any host: TCG emulates AMD's SVM, so a guest can run `manatest` itself.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::{KERNEL, borrow_entries, finish, manatest};

/// Under KVM a breakpoint is a byte in the guest's memory, which an unload or a boot overwrites.
const CALLS: &str = r#"version = 1
library = 1
[[step]]
name = "a call fails"
run = '''
manasim ctl fault add --on mana_create_rxq:kvmalloc --do fail
if ip link set eth0 up; then exit 1; fi
'''
expect.kernel-log = ["failed to allocate queues: -12"]

[[step]]
name = "a task is held where an indirect call has brought it"
run = '''
manasim ctl fault add --on mana_open:entry --do hold
ip link set eth0 up &
await device_is '.held_tasks == 1'
manasim ctl fault clear
wait $!
'''

[[step]]
name = "a rule outlasts an unload"
run = '''
manasim ctl fault add --on mana_create_rxq:kvmalloc --do fail
rmmod mana_ib mana
modprobe dummy numdummies=0
modprobe mana
if ip link set eth0 up; then exit 1; fi
manasim ctl fault add --on mana_create_rxq:kvmalloc --do fail
'''
expect.kernel-log = ["failed to allocate queues: -12"]

[[step]]
name = "the guest reboots"
run = "echo b >/proc/sysrq-trigger"
expect.reboot = true

[[step]]
name = "a rule has outlasted that"
run = "if ip link set eth0 up; then exit 1; fi"
expect.kernel-log = ["failed to allocate queues: -12"]
"#;

#[test]
#[ignore = "its guests run in a guest, which takes a quarter of an hour"]
fn a_reset_a_failed_call_a_hold_a_reboot_and_a_suspend_work_under_kvm() {
    let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    fs::write(folder.path().join("calls.toml"), CALLS).unwrap();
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
            --timeout-factor 10 --jobs 1 calls.toml service-reset sleep/suspend"#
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
    if finished.status != Some(0) {
        eprintln!("the logs are in {}/out", folder.keep().display());
    }
    let texts = [
        "under kvm",
        "\nok 1 calls\n",
        "\nok 2 service-reset\n",
        "\nok 3 sleep/suspend\n",
    ];
    finished.expect(0, &texts);
}
