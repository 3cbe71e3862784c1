//! Runs that must not pass, and runs that must not be held against the driver. The judge's own
//! tests use the evidence that was saved from the same scenarios.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use tempfile::TempDir;

use crate::{Finished, child_with, finish, manatest, one_step, read, run_file};

const READY_DEADLINE: Duration = Duration::from_secs(900);

/// A run of a scenario under `tests/evidence`, with its logs in `out/scenario` of the folder.
struct Run {
    folder: TempDir,
    child: Child,
}

fn scenario(name: &str) -> PathBuf {
    [
        env!("CARGO_MANIFEST_DIR"),
        "tests/evidence",
        name,
        "scenario.toml",
    ]
    .iter()
    .collect()
}

fn command(folder: &TempDir, args: &str) -> Command {
    let mut command = manatest();
    command.current_dir(folder.path()).args(args.split(' '));
    command
}

impl Run {
    fn start(name: &str) -> Self {
        let folder = TempDir::new().unwrap();
        fs::copy(scenario(name), folder.path().join("scenario.toml")).unwrap();
        let [stdout, stderr] =
            ["stdout", "stderr"].map(|name| fs::File::create(folder.path().join(name)).unwrap());
        // A step that is ready waits for a signal from here, by the host's clock.
        let waits = read(folder.path(), "scenario.toml").contains("READY");
        let child = command(&folder, "run --out out scenario.toml")
            .args(waits.then_some("--time=real"))
            .stdout(stdout)
            .stderr(stderr)
            .spawn()
            .unwrap();
        Self { folder, child }
    }

    fn await_ready(&mut self) {
        let (log, deadline) = (
            self.folder.path().join("out/scenario/steps.log"),
            Instant::now() + READY_DEADLINE,
        );
        while !fs::read_to_string(&log).is_ok_and(|text| text.contains("READY")) {
            let is_running = self.child.try_wait().unwrap().is_none();
            assert!(
                is_running && Instant::now() < deadline,
                "{}",
                read(self.folder.path(), "stdout")
            );
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    #[track_caller]
    fn expect(&mut self, status: i32, texts: &[&str]) -> Finished {
        let ended = self.child.wait().unwrap().code();
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| read(self.folder.path(), name));
        let finished = Finished {
            status: ended,
            stdout,
            stderr,
        }
        .expect(status, texts);
        // Its evidence alone gives the same verdict.
        finish(&mut command(&self.folder, "judge out")).expect(status, &[]);
        finished
    }
}

#[track_caller]
fn signal_at_ready(name: &str, word: &str, signal: Signal, status: i32, texts: &[&str]) {
    let mut run = Run::start(name);
    run.await_ready();
    kill(child_with(&run.child, word), signal).unwrap();
    run.expect(status, texts);
}

#[test]
fn the_audit_finds_a_leak_and_a_delay_does_not_hide_it() {
    Run::start("leak").expect(1, &["manatest:     finding: DMA region"]);
}

#[test]
fn what_the_driver_could_not_know_is_no_finding() {
    for name in ["lost-completion", "overridden-status"] {
        let finished = Run::start(name).expect(0, &[]);
        assert!(
            !finished.stdout.contains("# finding"),
            "{}",
            finished.stdout
        );
    }
}

#[test]
fn a_step_must_print_for_itself_and_the_report_stays_text() {
    let mut run = Run::start("output");
    run.expect(
        1,
        &[
            "  ok 2 an early line",
            "manatest:     the MTU is 9000: the step did not print",
        ],
    );
    let page = read(run.folder.path(), "out/report.html");
    assert!(page.contains('\u{fffd}') && !page.contains(|c: char| c.is_control() && c != '\n'));
}

#[test]
fn a_hang_explains_itself() {
    let mut run = Run::start("hang");
    let texts = [
        "ran out in `ip link set eth0 up`",
        "# blocked: ip ",
        "mana_hwc_send_request+0x",
        "#     the last words",
        "# NIC 0: Running",
    ];
    run.expect(1, &texts);
    assert!(
        read(run.folder.path(), "out/scenario/diagnosis.txt").contains("[ip] ip link set eth0 up")
    );
}

#[test]
fn a_dead_file_server_is_named_and_its_folder_takes_no_second_run() {
    let mut run = Run::start("virtiofsd-killed");
    run.await_ready();
    finish(&mut command(&run.folder, "run --out out pci"))
        .expect(2, &["another manatest is using out"]);
    kill(child_with(&run.child, "--shared-dir"), Signal::SIGKILL).unwrap();
    run.expect(125, &["the guest's virtiofsd has died (signal: SIGKILL)"]);
}

#[test]
fn a_qemu_that_is_ended_is_named() {
    signal_at_ready(
        "qemu-ended",
        "qemu-system",
        Signal::SIGTERM,
        125,
        &["the guest's QEMU was ended from outside"],
    );
}

#[test]
fn a_dead_peer_is_named() {
    signal_at_ready(
        "peer-killed",
        "qemu-system",
        Signal::SIGKILL,
        125,
        &["the peer's QEMU has failed"],
    );
}

#[test]
fn what_was_seen_before_the_device_died_still_fails() {
    let texts = [
        "the guest's device has died",
        "manatest:     WARNING: ",
        "manatest:     finding: DMA region",
    ];
    signal_at_ready(
        "device-killed",
        "--control-path",
        Signal::SIGKILL,
        1,
        &texts,
    );
}

#[test]
fn a_failure_stays_one_where_the_results_cannot_be_written() {
    let folder = TempDir::new().unwrap();
    let mut run = command(&folder, "run --no-modprobe --out out --share .");
    // One that was there from the start would have the folder refused.
    let steps = format!(
        "mkdir {}/out/results.json; trap false EXIT",
        folder.path().display()
    );
    fs::write(folder.path().join("mine.toml"), one_step(&steps, "")).unwrap();
    finish(run.arg("mine.toml")).expect(
        1,
        &["the EXIT trap failed", "cannot write out/results.json"],
    );
}

#[test]
fn a_sweeps_baseline_hides_no_hang_behind_its_warnings() {
    let folder = TempDir::new().unwrap();
    let workload = "version = 1
        [[step]]
        name = 'the driver lets go'
        may-fail = true
        run = 'echo 0000:01:00.0 >/sys/bus/pci/drivers/mana/unbind'
        [[step]]
        name = 'it does not hang'
        run = '[ $(cat /sys/kernel/warn_count) = 0 ] || sleep 1000'
        timeout = '5s'";
    let known = "version = 1
        known = ['WARNING: ib_mad_port_close < mana_ib_remove < mana_rdma_remove',
                 'WARNING: rdma_restrack_clean < mana_rdma_remove < mana_gd_remove']";
    fs::write(folder.path().join("mine.toml"), workload).unwrap();
    fs::write(folder.path().join("known.toml"), known).unwrap();
    let sweep = "sweep --requests DESTROY_PD --faults fail --max-nth 1 --baseline known.toml --out out mine.toml";
    finish(&mut command(&folder, sweep)).expect(
        1,
        &["manatest:     mine: it does not hang: the time ran out"],
    );
}

#[test]
fn a_sweep_whose_guest_does_not_boot_could_not_test() {
    let folder = TempDir::new().unwrap();
    let mut sweep = command(
        &folder,
        "sweep link-up --out out --qemu-opts=-no-such-option",
    );
    finish(&mut sweep).expect(125, &["the guest did not boot", "no-such-option"]);
}

#[test]
fn a_scenarios_own_mistake_is_told_before_any_boot() {
    let folder = TempDir::new().unwrap();
    for (head, keys, why) in [
        ("", "plug = 9", "there is no NIC 9"),
        ("peer = { kind = 'stream', port = 9 }", "", "peer.port is 9"),
    ] {
        let bug =
            "bug = { trigger = 'field', symptom = ['a'], has.kernel = '6', fixed.kernel = '7' }";
        let text =
            format!("version = 1\n{bug}\n{head}\n[[step]]\nname = 'a'\nrun = 'true'\n{keys}");
        fs::write(folder.path().join("mine.toml"), text).unwrap();
        for verb in ["run", "sweep", "pairs"] {
            assert_eq!(
                finish(&mut command(&folder, &format!("{verb} mine.toml")))
                    .expect(2, &[why])
                    .stdout,
                ""
            );
        }
    }
}

#[test]
fn the_trace_can_have_queues_and_tells_what_a_fault_changed() {
    let folder = TempDir::new().unwrap();
    let text = "version = 1
        library = 1
        [[step]]
        name = 'a flag is set'
        run = '''
        manasim ctl fault add --on CREATE_WQ_OBJ --match wq_type=RQ --do count
        manasim ctl fault add --on rx-completion --match cqe_type=RX_OKAY --do override --set flags.udp_csum_fail=1
        connect_ports
        device_is '.faults[0].fired == 4'
        '''";
    fs::write(folder.path().join("mine.toml"), text).unwrap();
    finish(&mut command(
        &folder,
        "run --trace-queues --out out mine.toml",
    ))
    .expect(0, &[]);
    let trace = read(folder.path(), "out/mine/device.jsonl");
    for text in [
        r#""type":"doorbell""#,
        r#""name":"tx-completion""#,
        r#""changed":{"flags":{"from":"#,
    ] {
        assert!(trace.contains(text), "{text}");
    }
}

#[test]
fn a_panic_is_heard_while_devices_are_suspended() {
    let script = "sysctl kernel.panic_on_warn=1
        manasim ctl fault add --on DESTROY_PD --do fail
        echo 0 >/sys/power/pm_async
        echo freeze >/sys/power/state";
    let (run, _) = crate::run_file(&crate::one_step(script, ""), &[]);
    run.expect(1, &["at ib_mad_port_close", "panic_on_warn set"]);
}

#[test]
fn only_an_older_kernel_may_lack_a_feature() {
    let run = |version| {
        let script = format!("false || skip_before {version} 'it has none'");
        let text = one_step(&script, "").replacen('\n', "\nlibrary = 1\n", 1);
        run_file(&text, &[]).0
    };
    run("7.3").expect(1, &["it has none", "a kernel this new must have it"]);
    run("100.0").expect(125, &["# SKIP it has none"]);
}
