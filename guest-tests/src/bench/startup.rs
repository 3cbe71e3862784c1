//! What `manatest exec` adds to the boot of a kernel.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::ValueEnum;
use manasim_qemu::{Machine, Process, ScratchFolder, bare_boot};

use super::report::{Comparison, Series};
use super::{Benchmark, ROUNDS};
use crate::output::say;

const BOOT_DEADLINE: Duration = Duration::from_secs(180);
/// The first run may have to fetch a guest.
const EXEC_DEADLINE: Duration = Duration::from_secs(3600);

pub fn measure(machine: &Machine) -> Result<[Comparison; 2]> {
    let out = ScratchFolder::new()?;
    let exec = || {
        // A process of its own, so that everything that a user waits for counts.
        let mut command = Command::new("/proc/self/exe");
        command.arg("exec").arg("--out").arg(out.path());
        let is_own = |arg: &str| arg == "--json" || Benchmark::from_str(arg, false).is_ok();
        let host_options = std::env::args_os()
            .skip(2)
            .filter(|arg| !arg.to_str().is_some_and(is_own));
        let start = Instant::now();
        Process::run(
            command.args(host_options).args(["--", "true"]),
            EXEC_DEADLINE,
            |_| {},
        )?;
        anyhow::Ok(start.elapsed().as_secs_f64())
    };
    let mut packaged = machine.clone();
    packaged.kernel.image = machine.kernel.compressed_image.clone();
    let boot = |machine| anyhow::Ok(bare_boot(machine, BOOT_DEADLINE)?.as_secs_f64());

    say("warming the cache");
    exec()?;
    let [mut execs, mut bare, mut uncompressed] = [(); 3].map(|()| Vec::new());
    for round in 1..=ROUNDS {
        say(&format!("start-up, round {round} of {ROUNDS}"));
        execs.push(exec()?);
        bare.push(boot(&packaged)?);
        uncompressed.push(boot(machine)?);
    }
    let execs = Series::new("manatest exec -- true", execs);
    let uncompressed = Series::new("bare boot of the uncompressed kernel", uncompressed);
    Ok([
        Comparison::new(
            "start-up",
            "s",
            execs.clone(),
            Series::new("bare boot to init", bare),
        ),
        Comparison::new("start-up-uncompressed", "s", execs, uncompressed),
    ])
}
