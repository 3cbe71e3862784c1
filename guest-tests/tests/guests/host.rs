//! What `manatest` needs of the host, and leaves on it.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::process::Stdio;

use nix::libc::{SYS_pidfd_open, syscall};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::{finish, manatest};

/// Descriptors that become readable when the children of `parent` end.
fn children(parent: u32) -> Vec<OwnedFd> {
    let pids = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| {
            let status = fs::read_to_string(entry.path().join("status")).ok()?;
            let pid: i32 = entry.file_name().to_str()?.parse().ok()?;
            status
                .contains(&format!("\nPPid:\t{parent}\n"))
                .then_some(pid)
        });
    // SAFETY: the call takes no pointer, and its result is checked before use.
    let open = |pid: i32| unsafe {
        let fd = syscall(SYS_pidfd_open, pid, 0);
        assert!(fd >= 0);
        OwnedFd::from_raw_fd(fd as i32)
    };
    pids.map(open).collect()
}

#[test]
fn no_signal_leaves_a_process_behind() {
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let scratch = TempDir::new().unwrap();
        let mut command = manatest();
        command.args([
            "exec",
            "--no-modprobe",
            "--",
            "sh",
            "-c",
            "echo up; sleep 1000",
        ]);
        command
            .env("TMPDIR", scratch.path())
            .stdin(Stdio::null())
            .stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let first_line = BufReader::new(process.stdout.take().unwrap())
            .lines()
            .next();
        assert_eq!(first_line.unwrap().unwrap(), "up");
        let children = children(process.id());
        assert_eq!(children.len(), 4, "QEMU, the device and two file servers");

        kill(Pid::from_raw(process.id() as i32), signal).unwrap();
        assert_eq!(process.wait().unwrap().code(), None);
        for child in &children {
            assert_eq!(
                poll(
                    &mut [PollFd::new(child.as_fd(), PollFlags::POLLIN)],
                    60_000u16
                ),
                Ok(1)
            );
        }
        if signal == Signal::SIGINT {
            assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 0);
        }
    }
}

#[test]
fn a_warm_cache_needs_neither_apt_nor_a_mirror() {
    finish(manatest().args(["exec", "--no-modprobe", "--", "true"])).expect(0, &[]);
    let mut command = manatest();
    command.args([
        "exec",
        "--mirror",
        "file:/no/such/mirror",
        "--",
        "no-such-command",
    ]);
    finish(command.env("PATH", "/no/such/folder")).expect(127, &["cannot run no-such-command"]);
}

#[test]
fn an_empty_cache_says_what_is_missing() {
    let cache = TempDir::new().unwrap();
    let exec = |mirror: &str| {
        let mut command = manatest();
        command
            .args(["exec", "--mirror", mirror, "--cache"])
            .arg(cache.path())
            .args(["--", "true"]);
        command
    };
    let texts = ["this host lacks apt-get", "--qemu PATH", "--userspace DIR"];
    finish(exec("file:/no/such/mirror").env("PATH", "/no/such/folder")).expect(125, &texts);

    let doctor = || {
        let mut command = manatest();
        command
            .args(["doctor", "--mirror", "file:/no/such/mirror", "--cache"])
            .arg(cache.path());
        command
    };
    finish(&mut doctor()).expect(0, &["kernel:     will be fetched from"]);
    finish(doctor().env("PATH", "/no/such/folder")).expect(125, &texts);

    // A mirror that nobody has signed.
    let mirror = TempDir::new().unwrap();
    for suite in ["trixie", "trixie-backports"] {
        let folder = mirror.path().join("dists").join(suite);
        fs::create_dir_all(&folder).unwrap();
        fs::write(
            folder.join("Release"),
            format!("Codename: {suite}\nComponents: main\n"),
        )
        .unwrap();
    }
    finish(&mut exec(&format!("file:{}", mirror.path().display()))).expect(125, &["is not signed"]);
}
