//! `manatest run` and its verdicts.

use crate::{Finished, finish, manatest, one_step, read, run_file};

fn shown(name: &str) -> String {
    finish(manatest().args(["show", name]))
        .expect(0, &[])
        .stdout
}

fn run(args: &[&str]) -> Finished {
    finish(manatest().arg("run").args(args))
}

#[test]
fn service_reset_passes_and_names_the_known_defect() {
    let finished = run(&["service-reset"]).expect(0, &["known defect mad-pd-leak-on-reset"]);
    assert!(finished.stdout.starts_with("KTAP version 1\n1..1\n"));
    assert!(finished.stdout.ends_with("\nok 1 service-reset\n"));
    assert!(!finished.stdout.contains("SKIP"));
}

#[test]
fn the_reset_scenarios_pass() {
    assert_all_pass(&[
        "reset/probe",
        "reset/failed-resume",
        "reset/flr",
        "reset/suspend",
    ]);
}

#[test]
#[ignore = "it takes minutes under TCG"]
fn more_reset_scenarios_pass() {
    assert_all_pass(&["reset/reboot", "reset/two-adapters"]);
}

#[test]
fn a_driver_without_fast_registration_gets_no_pass_for_nvme() {
    run(&["next/nvme"]).expect(125, &["# SKIP the driver has no fast registration"]);
}

#[test]
fn the_rdma_scenarios_pass() {
    assert_all_pass(&["--strict", "rdma/one-guest"]);
}

#[test]
#[ignore = "it takes minutes under TCG"]
fn soft_roce_understands_the_device() {
    assert_all_pass(&["--strict", "rdma/soft-roce"]);
}

fn assert_pairs_hold(pairs: &[&str]) {
    let finished = finish(manatest().args(["pairs", "--jobs", "2"]).args(pairs)).expect(0, &[]);
    let holding = finished.stdout.matches("passes | holds |").count();
    assert_eq!(holding, pairs.len());
}

#[test]
fn a_bug_shows_before_its_fix_and_not_after() {
    assert_pairs_hold(&["bugs/rxq-unwind"]);
}

#[test]
#[ignore = "it takes minutes under TCG"]
fn more_bugs_show_before_their_fixes_and_not_after() {
    assert_pairs_hold(&["bugs/fence-slot", "bugs/shm-offset"]);
}

#[test]
fn an_open_defect_is_named_and_only_for_its_symptom() {
    run(&["defects/early-completion"])
        .expect(0, &["# XFAIL", "known defect defects/early-completion"]);
    let bug = "[bug]\ntrigger = 'field'\nsymptom = ['something else']\nhas.kernel = '7.3'";
    run_file(&one_step("false", bug), &["--no-modprobe"])
        .0
        .expect(1, &[]);
}

/// These need only guests that other tests have saved, and take a few seconds each.
#[test]
fn the_quick_scenarios_pass() {
    let names = "bugs/abandoned-teardown bugs/fence-slot bugs/gsi-drain bugs/hwc-dead bugs/hwc-rx-index \
        bugs/ipv6-csum bugs/msix-table bugs/port-speed bugs/probe-recovery bugs/rdma-after-reset \
        bugs/remove-twice bugs/rx-length bugs/shm-offset bugs/throttle-eqe bugs/txq-unwind bugs/zero-queues \
        eth/chosen-ids eth/link eth/old-firmware eth/pf eth/pf2";
    assert_all_pass(&Vec::from_iter(names.split(' ')));
}

#[test]
fn the_quick_defects_show() {
    let names = "defects/counters-lost defects/down-in-reset defects/failed-destroy \
        defects/failed-user-destroy defects/lost-link defects/lost-reset defects/no-ports \
        defects/no-vectors defects/service-in-probe defects/unbind-in-reset";
    let names = Vec::from_iter(names.split(' '));
    let shown = Vec::from_iter(names.iter().map(|name| format!(" {name} # XFAIL\n")));
    run(&names).expect(0, &Vec::from_iter(shown.iter().map(String::as_str)));
}

#[test]
fn a_fault_that_never_fired_is_no_pass() {
    let text = one_step(
        "manasim ctl fault add --on ALLOC_DM --do drop\nmanasim ctl fault clear",
        "",
    );
    run_file(&text, &["--no-modprobe"])
        .0
        .expect(125, &["never fired: --on ALLOC_DM --do drop"]);
}

#[test]
fn a_finding_fails_although_the_steps_pass() {
    let run = "manasim ctl fault add --on CREATE_QUEUE --do fail\nip link set eth0 up || true";
    let texts = [
        "  ok 2 it\n",
        "# finding: DMA region",
        "  not ok 4 the device finds",
    ];
    let (finished, folder) = run_file(&one_step(run, ""), &[]);
    finished.expect(1, &texts);
    assert!(read(&folder.path().join("out/mine"), "device.jsonl").contains(r#""type":"finding""#));
}

/// None of them may skip.
fn assert_all_pass(args: &[&str]) {
    let finished = run(args).expect(0, &[]);
    assert!(!finished.stdout.contains("SKIP"), "{}", finished.stdout);
}

#[test]
fn the_function_scenarios_pass() {
    assert_all_pass(&["--strict", "pci", "eth/iommu"]);
}

#[test]
fn a_guest_comes_back_from_hibernation() {
    assert_all_pass(&["--strict", "sleep/hibernate"]);
}

#[test]
fn the_adapter_scenarios_pass() {
    assert_all_pass(&["--strict", "eth/traffic", "eth/steering"]);
}

#[test]
fn the_wire_scenarios_pass() {
    assert_all_pass(&["eth/vhost-user"]);
}

#[test]
#[ignore = "it takes minutes under TCG"]
fn more_ethernet_scenarios_pass() {
    assert_all_pass(&["--strict", "eth/pf", "eth/hotplug", "eth/link"]);
    assert_all_pass(&["--strict", "eth/refusals", "rdma/refusals", "rdma/id-reuse"]);
    assert_all_pass(&["eth/two-nics"]);
}

#[test]
fn the_dpdk_scenarios_pass() {
    assert_all_pass(&["dpdk/service-reset"]);
}

#[test]
fn a_run_of_nothing_but_skips_has_tested_nothing() {
    let texts = [
        "# SKIP it needs a dpdk-testpmd",
        "\nok 1 dpdk/self-recovery # SKIP",
    ];
    run(&["dpdk/self-recovery"]).expect(125, &texts);
}

#[test]
fn linux_6_12_pings_but_does_not_pass_service_reset() {
    let texts = [
        "  ok 3 ping works between the ports\n",
        "\nnot ok 1 service-reset\n",
    ];
    run(&[
        "--kernel",
        "6.12.107",
        "--timeout-factor",
        "0.3",
        "service-reset",
    ])
    .expect(1, &texts);
}

#[test]
fn service_reset_fails_without_the_reset() {
    let text = shown("service-reset")
        .replace("    manasim ctl reset\n", "")
        .replace(
            "run = \"recover_from reset_under_contexts\"\n",
            "run = \"recover_from reset_under_contexts\"\ntimeout = \"10s\"\n",
        );
    run_file(&text, &[])
        .0
        .expect(1, &["  ok 4 ", "  not ok 5 first reset", "# TIMEOUT"]);
}

#[test]
fn strict_fails_on_a_known_defect() {
    let text = one_step(
        "manasim ctl reset",
        "expect.kernel-log = ['MANA reset cycle completed']",
    );
    let texts = [
        "  ok 2 it\n",
        "known defect mad-pd-leak-on-reset",
        "  not ok 3 the kernel",
    ];
    run_file(&text, &["--strict"]).0.expect(1, &texts);
}

#[test]
fn an_unknown_warning_fails_although_the_steps_pass() {
    let warn = "dmesg -n 1\necho 'WARNING: a.c:1 at novel+0x1/0x2, CPU#0: x/1' >/dev/kmsg";
    let texts = [
        "  ok 2 it\n",
        "# WARNING: a.c:1 at novel",
        "  not ok 3 the kernel",
    ];
    run_file(&one_step(warn, ""), &[]).0.expect(1, &texts);
}

#[test]
fn an_oops_of_the_emulated_cpus_own_is_not_blamed_on_the_driver() {
    let oops = "for line in 'Oops: int3: 0000' 'Code: ff 0f <1f> 44' '---[ end trace'; do echo $line >/dev/kmsg; done";
    run_file(&one_step(oops, ""), &["--no-modprobe", "--accel", "tcg"])
        .0
        .expect(125, &["QEMU's fault"]);
}

#[test]
fn a_scenario_that_is_alone_has_no_other_beside_it() {
    let text = format!("alone = true\n{}", one_step("true", ""));
    let (finished, folder) = run_file(
        &text,
        &["--no-modprobe", "--time=real", "--repeat=2", "--jobs=2"],
    );
    finished.expect(0, &[]);
    let mut lives = ["mine", "mine.2"].map(|run| {
        let logs = folder.path().join("out").join(run);
        ["qemu-command.txt", "console.log"]
            .map(|file| logs.join(file).metadata().unwrap().modified().unwrap())
    });
    lives.sort();
    assert!(lives.as_flattened().is_sorted(), "{lives:?}");
}

#[test]
fn a_panic_fails_and_leaves_the_logs() {
    let text = one_step("echo last words\necho c >/proc/sysrq-trigger", "");
    let (finished, folder) = run_file(&text, &[]);
    finished.expect(
        1,
        &["the guest died", "# Kernel panic - not syncing: sysrq"],
    );
    for (file, expected) in [
        ("console.log", "Kernel panic"),
        ("kernel.log", "Kernel panic"),
        ("device.log", "the driver establishes the HWC"),
        ("versions.txt", "\nibverbs-providers "),
        ("qemu-command.txt", "vfio-user-pci"),
        ("scenario.toml", &text),
    ] {
        assert!(
            read(&folder.path().join("out/mine"), file).contains(expected),
            "{file}"
        );
    }
}

#[test]
fn a_failing_command_is_shown_with_its_line_and_its_output_stays_text() {
    let (finished, _) = run_file(
        &one_step("echo 'ok 1 mine'\ntest -e /absent", "expect.reboot = true"),
        &[],
    );
    let texts = [
        "  # ok 1 mine\n",
        "  # mine.toml:6: status 1 from: test -e /absent\n",
        "  not ok 2 it\n",
    ];
    assert!(
        finished
            .expect(1, &texts)
            .stdout
            .ends_with("\nnot ok 1 mine\n")
    );
}

#[test]
fn a_step_that_may_fail_is_killed_in_time_and_excuses_no_other() {
    let step = |name, run, may| {
        format!("[[step]]\nname = '{name}'\nrun = '{run}'\ntimeout = '5s'\nmay-fail = {may}\n")
    };
    let text = [
        "version = 1\n".into(),
        step("a", "sleep 1000", true),
        step("b", "true", true),
        step("c", "false", false),
    ];
    let texts = [
        "ran out of time, which it may\n  ok 2 a\n",
        "  ok 3 b # SKIP",
        "  not ok 4 c\n",
    ];
    run_file(&text.concat(), &["--no-modprobe"])
        .0
        .expect(1, &texts);
}

#[test]
fn only_what_follows_a_steps_start_meets_its_expectations() {
    let text = one_step(
        "true",
        "timeout = '5s'\nexpect.kernel-log = ['Linux version']",
    );
    run_file(&text, &["--no-modprobe"])
        .0
        .expect(1, &["  not ok 2 it # TIMEOUT"]);
    let text = one_step("echo b a", "expect.output = ['a', 'b']");
    run_file(&text, &["--no-modprobe"])
        .0
        .expect(1, &["the step did not print \"b\""]);
}

#[test]
fn a_guest_that_lacks_something_or_does_not_boot_could_not_be_tested() {
    let text = one_step("true", "[guest]\nprograms = ['no-such-program']");
    run_file(&text, &[])
        .0
        .expect(125, &["# no no-such-program", "not ok 1 mine # ERROR"]);
    run(&["--qemu", "/no/such/qemu", "pci"])
        .expect(125, &["/no/such/qemu", "not ok 1 pci # ERROR"]);
}

#[test]
fn wrong_usage_is_told_before_anything_runs() {
    for (text, why) in [
        (
            one_step("true", "timeot = '1s'"),
            "mine.toml:7: unknown field `timeot`",
        ),
        (one_step("true\nfi", ""), "mine.toml:6: syntax error"),
    ] {
        assert_eq!(run_file(&text, &[]).0.expect(2, &[why]).stdout, "");
    }
    run(&["service-rest"]).expect(2, &["manatest list"]);
    run(&["--kernel", "seven", "pci"]).expect(2, &["is not a version"]);
    run(&[]).expect(2, &["--all"]);
}

#[test]
fn built_in_scenarios_can_be_listed_and_shown() {
    finish(manatest().arg("list")).expect(0, &["service-reset ", "eth/traffic "]);
    assert_eq!(
        shown("service-reset"),
        include_str!("../../scenarios/service-reset.toml")
    );
    let whole: toml::Table = shown("bugs/xsk-redirect").parse().unwrap();
    assert!(!whole.contains_key("include"));
    assert_eq!(
        whole["files"]["xsk.py"].as_str(),
        Some(include_str!("../../programs/xsk.py"))
    );
}
