//! Running manatest itself, with the arguments of `manatest bench` that are for the host and the drivers.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::ValueEnum;
use manasim_subject::{Process, ScratchFolder};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Benchmark {
    StartUp,
    Tcp,
    Dpdk,
    Rdma,
    Verdict,
    Resets,
    Sweep,
    Model,
    IdleRules,
    Scale,
    Points,
    Explore,
    Check,
    RunAll,
}

impl Benchmark {
    /// It then runs only if it is named.
    pub fn is_long(self) -> bool {
        matches!(
            self,
            Self::Points | Self::Explore | Self::Check | Self::RunAll
        )
    }
}

pub const THIS_PROGRAM: &str = "/proc/self/exe";

/// What makes a command wait as one would that neither skips time nor saves guests.
pub const PLAIN: [&str; 3] = ["--time", "real", "--cold"];

/// The scratch folder itself is locked, which a command takes for the lock of another.
pub fn out_in(scratch: &ScratchFolder) -> PathBuf {
    scratch.path().join("out")
}

/// Returns the seconds that this program takes for a command.
pub fn run_manatest(subcommand: &str, scratch: &ScratchFolder, words: &[&str]) -> Result<f64> {
    let child = Child {
        program: THIS_PROGRAM.as_ref(),
        cache: None,
        may_find: false,
    };
    child.run(subcommand, scratch, words)
}

/// A process of its own with this one's options, so that all that a user waits for counts.
pub struct Child<'a> {
    pub program: &'a Path,
    /// In place of the user's.
    pub cache: Option<&'a Path>,
    /// It may end with a failed verdict.
    pub may_find: bool,
}

impl Child<'_> {
    fn passed_options(&self) -> Vec<OsString> {
        let dropped = [Some("--against"), self.cache.and(Some("--cache"))];
        let (mut args, mut options) = (std::env::args_os().skip(2), Vec::new());
        while let Some(arg) = args.next() {
            let text = arg.to_string_lossy();
            if dropped.contains(&text.split('=').next()) {
                drop((!text.contains('=')).then(|| args.next()));
            } else if text != "--json" && Benchmark::from_str(&text, false).is_err() {
                options.push(arg);
            }
        }
        options
    }

    /// Returns the seconds that it took.
    pub fn run(&self, subcommand: &str, scratch: &ScratchFolder, words: &[&str]) -> Result<f64> {
        // The first run may have to fetch a guest.
        const DEADLINE: Duration = Duration::from_secs(3600);
        let mut command = Command::new(self.program);
        command.args([subcommand, "--out"]).arg(out_in(scratch));
        command.args(self.passed_options()).args(words);
        command.envs(self.cache.map(|cache| ("MANATEST_CACHE", cache)));
        let start = Instant::now();
        let ended = Process::run(&mut command, DEADLINE, |_| {});
        let seconds = start.elapsed().as_secs_f64();
        let has_results = |file| out_in(scratch).join(file).exists();
        match ended {
            Err(error)
                if !(self.may_find
                    && ["results.json", "check.txt"].into_iter().any(has_results)) =>
            {
                Err(error)
            }
            _ => Ok(seconds),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::out_folder::OutFolder;

    #[test]
    fn a_command_can_take_the_folder_that_it_is_given() {
        let scratch = ScratchFolder::new().unwrap();
        assert!(OutFolder::take(out_in(&scratch)).is_ok());
    }
}
