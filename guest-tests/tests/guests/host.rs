//! What `manatest` needs of the host, and leaves on it.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};

use nix::libc::{SYS_pidfd_open, syscall};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::{fill_cache, finish, manatest};

fn children_of(parent: i32) -> Vec<i32> {
    let child = |entry: fs::DirEntry| {
        let status = fs::read_to_string(entry.path().join("status")).ok()?;
        let pid = entry.file_name().to_str()?.parse().ok()?;
        status
            .contains(&format!("\nPPid:\t{parent}\n"))
            .then_some(pid)
    };
    fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(child)
        .collect()
}

/// A `manatest` whose guest is up and idle.
fn idle_guest(command: &mut Command) -> Child {
    command.args(["--no-modprobe", "--", "sh", "-c", "echo up; exec cat"]);
    let mut process = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let first_line = BufReader::new(process.stdout.take().unwrap())
        .lines()
        .next();
    assert_eq!(first_line.unwrap().unwrap(), "up");
    process
}

/// Descriptors that become readable when the children of `parent` end.
fn children(parent: u32) -> Vec<OwnedFd> {
    // SAFETY: the call takes no pointer, and its result is checked before use.
    let open = |pid: i32| unsafe {
        let fd = syscall(SYS_pidfd_open, pid, 0);
        assert!(fd >= 0);
        OwnedFd::from_raw_fd(fd as i32)
    };
    children_of(parent as i32).into_iter().map(open).collect()
}

#[test]
fn no_signal_leaves_a_process_behind() {
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let scratch = TempDir::new().unwrap();
        let mut process = idle_guest(manatest().arg("exec").env("TMPDIR", scratch.path()));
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
fn a_guests_file_server_sees_only_its_share_and_the_guest_cannot_migrate() {
    let [share, scratch] = [(); 2].map(|()| TempDir::new().unwrap());
    let socket = scratch.path().join("qmp");
    let mut command = manatest();
    command.args(["exec", "--share"]).arg(share.path());
    let mut process = idle_guest(command.arg(format!(
        "--qemu-opts=-qmp unix:{},server=on,wait=off",
        socket.display()
    )));

    // In a namespace, the server is a child of the process that was started.
    let children = children_of(process.id() as i32);
    let descendants = children
        .iter()
        .flat_map(|&child| children_of(child))
        .chain(children.clone());
    let inode = |path: String| {
        fs::metadata(path)
            .map(|folder| (folder.dev(), folder.ino()))
            .ok()
    };
    let roots: Vec<_> = descendants
        .map(|pid| inode(format!("/proc/{pid}/root")))
        .collect();

    let mut qmp = UnixStream::connect(socket).unwrap();
    qmp.set_read_timeout(Some(std::time::Duration::from_secs(60)))
        .unwrap();
    let migrate = format!("migrate file:{}/saved", scratch.path().display());
    let migrate = serde_json::json!({"execute": "human-monitor-command", "arguments": {"command-line": migrate}});
    let query = r#"{"execute":"query-migrate","id":"last"}"#;
    writeln!(qmp, r#"{{"execute":"qmp_capabilities"}}{migrate}{query}"#).unwrap();
    let answer = BufReader::new(qmp)
        .lines()
        .map_while(Result::ok)
        .find(|line| line.contains("last"));
    kill(Pid::from_raw(process.id() as i32), Signal::SIGINT).unwrap();
    process.wait().unwrap();

    assert!(roots.contains(&inode(share.path().display().to_string())));
    assert!(
        answer
            .as_ref()
            .is_some_and(|line| line.contains("failed") && line.contains("cannot-migrate")),
        "{answer:?}"
    );
}

#[test]
fn both_programs_have_man_pages_and_completions() {
    let folder = TempDir::new().unwrap();
    for (role, page, option) in [
        (&[][..], "manatest-run.1", "shard"),
        (&["manasim"], "manasim-ctl-fault-add.1", "chance"),
    ] {
        finish(manatest().args(role).arg("man-pages").arg(folder.path())).expect(0, &[]);
        assert!(crate::read(folder.path(), page).contains(option));
        finish(manatest().args(role).args(["completions", "bash"]))
            .expect(0, &["complete -F", option]);
    }
}

#[test]
fn a_warm_cache_needs_neither_apt_nor_a_mirror() {
    fill_cache();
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

#[test]
fn a_dry_run_leaves_earlier_results_alone() {
    let folder = tempfile::TempDir::new().unwrap();
    std::fs::write(folder.path().join("results.json"), "earlier").unwrap();
    crate::in_folder(&folder, "run pci --dry-run --out .").expect(0, &[]);
    assert_eq!(crate::read(folder.path(), "results.json"), "earlier");
}
