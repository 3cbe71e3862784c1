//! Skipping idle time.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use serde_json::Value;
use tempfile::TempDir;

use crate::{Finished, child_with, finish, manatest, one_step, read, run_file};

#[test]
fn guest_device_trace_and_step_timeouts_share_one_clock() {
    let text = r#"version = 1
        library = 1
        [[step]]
        name = "a rule fires on time"
        timeout = "1h"
        run = '''
        manasim ctl fault add --on now --after 200s --do link-down
        sleep 190
        device_is '.link_up'
        sleep 20
        device_is '.link_up | not'
        manasim ctl link-up
        '''
        [[step]]
        name = "a reply is as late for the driver as the rule says"
        run = '''
        manasim ctl fault add --on CONFIG_VPORT_TX --do delay --delay 20s
        SECONDS=0
        ip link set eth0 up
        ((SECONDS >= 20 && SECONDS < 28))
        '''
        [[step]]
        name = "the time runs out"
        timeout = "100s"
        run = "sleep 110""#;
    let (finished, folder) = run_file(text, &["--accel", "tcg", "--timeout-factor", "0.3"]);
    let texts = [
        "idle time skipped",
        "  ok 2 ",
        "  ok 3 ",
        "  not ok 4 the time runs out # TIMEOUT",
    ];
    finished.expect(1, &texts);
    let results: Value = serde_json::from_str(&read(folder.path(), "out/results.json")).unwrap();
    let record = &results["records"][0];
    assert_eq!(record["time"], "skip");
    let trace = read(folder.path(), "out/mine/device.jsonl");
    let lines: Vec<Value> = trace.lines().flat_map(serde_json::from_str).collect();
    let fault = lines.iter().find(|line| line["type"] == "fault").unwrap();
    let fired = lines[0]["start"].as_f64().unwrap() + fault["time"].as_f64().unwrap();
    let into_step = fired - record["checks"][1]["start"].as_f64().unwrap();
    assert!((200.0..210.0).contains(&into_step), "{into_step}");
}

/// Starts `exec` with pipes, and waits for the first line that it prints.
fn exec_to_first_line(args: &[&str]) -> (Child, String) {
    let mut command = manatest();
    command.args(["exec", "--accel=tcg"]).args(args);
    let pipe = Stdio::piped;
    command.stdin(pipe()).stdout(pipe()).stderr(pipe());
    let mut child = command.spawn().unwrap();
    let mut line = String::new();
    let mut output = BufReader::new(child.stdout.as_mut().unwrap());
    output.read_line(&mut line).unwrap();
    (child, line)
}

/// Has the guest make a request and read a register while the device is stopped.
fn with_the_device_stopped(time: &str) -> Finished {
    // It is longer than QEMU's own limit on a register access.
    const STOP: Duration = Duration::from_secs(7);
    let script = "manasim ctl hwc-timeout 1000
        ip link set eth0 up; sleep 3; echo ready; read -r
        setpci -s 1:0.0 0x10.l 0x40.l >/tmp/during &
        ip link set eth1 up && echo the request came through
        wait; dmesg | grep 'timed out' && exit 1
        test -s /tmp/during && ! grep ffffffff /tmp/during";
    let (mut child, line) = exec_to_first_line(&["--time", time, "--", "bash", "-c", script]);
    assert_eq!(line, "ready\n");

    let device = child_with(&child, "--control-path");
    kill(device, Signal::SIGSTOP).unwrap();
    writeln!(child.stdin.take().unwrap()).unwrap();
    std::thread::sleep(STOP);
    kill(device, Signal::SIGCONT).unwrap();
    child.wait_with_output().unwrap().into()
}

#[test]
fn a_stopped_device_costs_the_guest_no_timeout_as_it_does_in_real_time() {
    with_the_device_stopped("skip").expect(0, &["the request came through"]);
    let real = with_the_device_stopped("real");
    assert_ne!(real.status, Some(0));
    // Either the request or the register read may be the first to give up.
    let has_given_up = ["timed out", "ffffffff"].map(|text| real.stdout.contains(text));
    assert!(has_given_up.contains(&true), "{}", real.stdout);
}

#[test]
fn slow_input_does_not_use_up_the_guests_time() {
    let script = "sleep 700; echo the limit has passed; cat; sleep 700";
    let (mut child, line) = exec_to_first_line(&["--timeout=600s", "--", "sh", "-c", script]);
    assert_eq!(line, "the limit has passed\n");
    writeln!(child.stdin.take().unwrap(), "late").unwrap();
    Finished::from(child.wait_with_output().unwrap()).expect(1, &["late\n", "the time ran out"]);
}

#[test]
fn real_time_is_kept_where_it_is_asked_for_or_needed() {
    let text = one_step("true", "[guest]\ntime = 'real'");
    let (finished, folder) = run_file(&text, &["--time", "skip"]);
    finished.expect(0, &[", in real time"]);
    assert!(read(folder.path(), "out/results.json").contains(r#""time":"real""#));

    for (words, skips, says) in [
        ("exec --accel=tcg true", true, ""),
        ("exec --accel=tcg --time=real true", false, ""),
        ("exec --accel=tcg --wire=0=tap:none true", false, ""),
        (
            "exec --accel=tcg --wire=0=tap:none --time=skip true",
            true,
            "",
        ),
        ("exec --accel=tcg --gdb true", false, ""),
        ("exec --accel=kvm true", false, ""),
        ("exec --accel=kvm --time=skip true", false, "under KVM"),
        ("shell --accel=tcg", false, ""),
    ] {
        let (verb, rest) = words.split_once(' ').unwrap();
        let dry = finish(manatest().args([verb, "--dry-run"]).args(rest.split(' ')));
        let dry = dry.expect(0, &[says]);
        assert_eq!(dry.stdout.contains("LD_PRELOAD"), skips, "{words}");
    }
}

#[test]
fn a_qemu_that_cannot_take_the_clock_is_told_of() {
    let dry = |more: &[&str]| {
        let mut command = manatest();
        command
            .args(["exec", "--dry-run", "--accel=tcg"])
            .args(more);
        finish(command.arg("true"))
    };
    let qemu = crate::usual_qemu();
    let folder = TempDir::new().unwrap();
    for (name, start, skips) in [("plain", "", true), ("deaf", "unset LD_PRELOAD", false)] {
        let script = folder.path().join(name);
        fs::write(&script, format!("#!/bin/sh\n{start}\n{qemu} \"$@\"\n")).unwrap();
        fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
        let dry = dry(&["--qemu", script.to_str().unwrap()]).expect(0, &[]);
        assert_eq!(dry.stdout.contains("LD_PRELOAD"), skips);
        assert_eq!(dry.stderr.contains("using real time, because"), !skips);
    }
}
