//! Tests of the `manatest` program, most of them with real guests.
//!
//! They use the user's cache, and fill it if it is empty. A guest that cannot boot fails its test.

mod ci;
mod endure;
mod exec;
mod host;
mod own_kernel;
mod own_qemu;
mod released;
mod run;
mod verdicts;

use std::path::Path;
use std::process::{Command, Output};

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

/// Fetches what the default guest needs, without the cost of a boot.
fn fill_cache() {
    finish(manatest().args(["exec", "--dry-run", "--", "true"])).expect(0, &[]);
}

fn read(folder: &Path, name: &str) -> String {
    String::from_utf8_lossy(&std::fs::read(folder.join(name)).unwrap()).into_owned()
}
