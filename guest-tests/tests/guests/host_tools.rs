//! The host's own programs, as distributions have them.

use std::fs::{self, File};

use tempfile::TempDir;

use crate::{borrow_entries, fill_cache, finish, manatest, stand_in_for};

#[test]
fn mksquashfs_need_not_know_the_long_option_for_its_version() {
    let folder = TempDir::new().unwrap();
    let script = r#"case $1 in
        -version) echo 'mksquashfs version 4.5.1' ;;
        -*) exit 1 ;;
        *) touch "$0.used" ;;
        esac"#;
    let path = stand_in_for("mksquashfs", script, folder.path());
    let mut command = manatest();
    command.args(["run", "--dry-run", "sleep/suspend"]);
    finish(command.env("PATH", path)).expect(0, &[]);
    assert!(folder.path().join("mksquashfs.used").exists());
}

#[test]
fn a_sandbox_that_is_denied_is_told_of_before_anything_is_fetched() {
    fill_cache();
    let folder = TempDir::new().unwrap();
    let cache = folder.path().join("cache");
    borrow_entries(&cache, &["kernel-"]);
    let script = "case $1 in --help | --version) exec echo --unshare-all ;; esac
        echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1";
    let mut command = manatest();
    command.env("PATH", stand_in_for("bwrap", script, folder.path()));
    command.args([
        "sites",
        "--rebuild",
        "--mirror=file:/no/such/mirror",
        "--cache",
    ]);
    let texts = ["bwrap-userns-restrict", "setting up uid map"];
    let told = finish(command.arg(cache)).expect(125, &texts).stderr;
    assert!(!told.contains("fetching"), "{told}");
}

#[test]
fn only_a_shell_takes_kvm_unasked() {
    let qemu = crate::usual_qemu();
    // With this QEMU, the trial of KVM goes well on any host that can open the device.
    let script = format!(
        r#"case $* in *'-accel kvm'*) exec echo 'Failed to execute /init' ;; esac
        {qemu} "$@""#
    );
    let folder = TempDir::new().unwrap();
    stand_in_for("qemu", &script, folder.path());
    fs::write(folder.path().join("mine.toml"), crate::one_step("true", "")).unwrap();
    let has_kvm = File::options()
        .read(true)
        .write(true)
        .open("/dev/kvm")
        .is_ok();
    for (words, is_kvm) in [
        ("run mine.toml", false),
        ("run mine.toml --time=real", false),
        ("exec true", false),
        ("exec --accel=kvm true", true),
        ("shell", has_kvm),
        ("shell --time=skip", false),
    ] {
        let (verb, mut command) = (words.split(' ').take(1), manatest());
        command.current_dir(&folder).env_remove("MANATEST_ACCEL");
        command.args(verb).args(["--dry-run", "--qemu=./qemu"]);
        let dry = finish(command.args(words.split(' ').skip(1))).expect(0, &[]);
        assert_eq!(dry.stdout.contains("-accel kvm"), is_kvm, "{words}");
    }
}
