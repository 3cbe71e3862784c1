//! Tests of the `manatest` program, most of them with real guests.
//!
//! They use the user's cache, and fill it if it is empty. A guest that cannot boot fails its test.

mod additions;
mod arm64;
mod blame;
mod built;
mod calls;
mod check;
mod ci;
mod conveniences;
mod debugging;
mod endure;
mod exec;
mod explore;
mod formats;
mod generated;
mod host;
mod host_tools;
mod kvm;
mod lab;
mod manual;
mod no_apt;
mod operations;
mod own_files;
mod own_kernel;
mod own_qemu;
mod races;
mod readme;
mod reboot;
mod released;
mod run;
mod saved;
mod sites;
mod snapshot;
mod time;
mod user_space;
mod verdicts;
mod witnesses;

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::{Child, Command, Output};

use nix::unistd::Pid;
use tempfile::TempDir;

/// The tests know this kernel's defects and lines, so a newer one must not take its place.
const KERNEL: &str = "7.3.8";

fn manatest() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_manatest"));
    // A caching mirror's index of forky expires within days. Its signature is still checked.
    command.env("MANATEST_ALLOW_EXPIRED_INDEX", "1");
    command.env("MANATEST_DEFAULT_KERNEL", KERNEL);
    // They would need a kernel built.
    command.env("MANATEST_CHECKERS", "off");
    command
}

struct Finished {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Finished {
    #[track_caller]
    fn expect(self, status: i32, texts: &[&str]) -> Self {
        let all = format!("{}{}", self.stdout, self.stderr);
        assert_eq!(self.status, Some(status), "{all}");
        for text in texts {
            assert!(all.contains(text), "there is no {text:?} in:\n{all}");
        }
        self
    }
}

impl From<Output> for Finished {
    fn from(output: Output) -> Self {
        Self {
            status: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }
}

fn finish(command: &mut Command) -> Finished {
    command.output().unwrap().into()
}

fn in_folder(folder: &TempDir, args: &str) -> Finished {
    finish(manatest().current_dir(folder.path()).args(args.split(' ')))
}

/// Fetches what the default guest needs, without the cost of a boot.
fn fill_cache() {
    finish(manatest().args(["exec", "--dry-run", "--", "true"])).expect(0, &[]);
}

/// What `manatest doctor` says after `what`.
fn doctors(what: &str) -> String {
    let report = finish(manatest().arg("doctor")).stdout;
    let line = report.lines().find_map(|line| line.strip_prefix(what));
    line.unwrap().trim().to_owned()
}

/// Links the entries of the usual cache whose names have one of these starts into `cache`.
fn borrow_entries(cache: &Path, starts: &[&str]) {
    fs::create_dir_all(cache).unwrap();
    for entry in fs::read_dir(doctors("cache:")).unwrap().flatten() {
        let name = entry.file_name().into_string().unwrap();
        if starts.iter().any(|start| name.starts_with(start)) {
            symlink(entry.path(), cache.join(name)).unwrap();
        }
    }
}

/// The shell's words that start the usual QEMU.
fn usual_qemu() -> String {
    let dry = finish(manatest().args(["exec", "--dry-run", "--time=real", "true"]));
    let commands = dry.expect(0, &[]).stdout;
    let last = commands.lines().last().unwrap();
    last.split_once(" -nodefaults").unwrap().0.to_owned()
}

/// Writes a shell script that stands in for a program of the host's. Returns a `PATH` that finds it.
fn stand_in_for(program: &str, script: &str, folder: &Path) -> String {
    let file = folder.join(program);
    fs::write(&file, format!("#!/bin/sh\n{script}\n")).unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o755)).unwrap();
    format!("{}:{}", folder.display(), std::env::var("PATH").unwrap())
}

fn read(folder: &Path, name: &str) -> String {
    String::from_utf8_lossy(&fs::read(folder.join(name)).unwrap()).into_owned()
}

/// The last process that `parent` has started with `word` in its command.
fn child_with(parent: &Child, word: &str) -> Pid {
    let threads = fs::read_dir(format!("/proc/{}/task", parent.id())).unwrap();
    let children: String = (threads.flatten())
        .flat_map(|thread| fs::read_to_string(thread.path().join("children")))
        .collect();
    let has_word = |pid: &&str| read("/proc".as_ref(), &format!("{pid}/cmdline")).contains(word);
    let pid = children.split_whitespace().rfind(has_word).unwrap();
    Pid::from_raw(pid.parse().unwrap())
}

/// Runs `text` as `mine.toml`, with the logs in `out/mine` of the folder.
fn run_file(text: &str, args: &[&str]) -> (Finished, TempDir) {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("mine.toml"), text).unwrap();
    let mut command = manatest();
    command
        .current_dir(folder.path())
        .args(["run", "--out", "out", "mine.toml"])
        .args(args);
    (finish(&mut command), folder)
}

fn one_step(run: &str, more: &str) -> String {
    format!("version = 1\n[[step]]\nname = 'it'\nrun = '''\n{run}\n'''\n{more}\n")
}
