//! Running manatest itself, with the arguments of `manatest bench` that are for the host and the drivers.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::ValueEnum;
use manasim_qemu::{Process, ScratchFolder};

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
}

/// What makes a command wait as one would that neither skips time nor saves guests.
pub const PLAIN: [&str; 3] = ["--time", "real", "--cold"];

/// The scratch folder itself is locked, which a command takes for the lock of another.
pub fn out_in(scratch: &ScratchFolder) -> PathBuf {
    scratch.path().join("out")
}

/// In a process of its own with this one's options, so that all that a user
/// waits for counts. Returns the seconds that it took.
pub fn run_manatest(subcommand: &str, scratch: &ScratchFolder, words: &[&str]) -> Result<f64> {
    // The first run may have to fetch a guest.
    const DEADLINE: Duration = Duration::from_secs(3600);
    let is_own = |arg: &str| arg == "--json" || Benchmark::from_str(arg, false).is_ok();
    let host_options = std::env::args_os()
        .skip(2)
        .filter(|arg| !arg.to_str().is_some_and(is_own));
    let mut command = Command::new("/proc/self/exe");
    command
        .args([subcommand, "--out"])
        .arg(out_in(scratch))
        .args(host_options)
        .args(words);
    let start = Instant::now();
    Process::run(&mut command, DEADLINE, |_| {})?;
    Ok(start.elapsed().as_secs_f64())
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
