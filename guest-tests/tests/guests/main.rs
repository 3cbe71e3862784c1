//! Tests of the `manatest` program, most of them with real guests.
//!
//! They use the user's cache, and fill it if it is empty. A guest that cannot boot fails its test.

mod arm64;
mod calls;
mod check;
mod ci;
mod endure;
mod exec;
mod explore;
mod host;
mod manual;
mod no_apt;
mod own_kernel;
mod own_qemu;
mod readme;
mod released;
mod run;
mod saved;
mod time;
mod verdicts;

use std::fs;
use std::path::Path;
use std::process::{Child, Command, Output};

use nix::unistd::Pid;
use tempfile::TempDir;

fn manatest() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_manatest"));
    // A caching mirror's index of forky expires within days. Its signature is still checked.
    command.env("MANATEST_ALLOW_EXPIRED_INDEX", "1");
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
