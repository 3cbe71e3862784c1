//! What `manatest exec` adds to the boot of a kernel.

use std::time::{Duration, Instant};

use anyhow::Result;
use manasim_qemu::{Machine, ScratchFolder, bare_boot};

use super::child::run_manatest;
use super::report::{Comparison, ROUNDS, Series};
use crate::output::say;

const BOOT_DEADLINE: Duration = Duration::from_secs(180);

pub fn measure(machine: &Machine) -> Result<[Comparison; 2]> {
    let out = ScratchFolder::new()?;
    let exec = || {
        let start = Instant::now();
        run_manatest("exec", out.path(), &["--", "true"])?;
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
