//! What `manatest exec` takes, beside the boot of a kernel.

use std::time::Duration;

use anyhow::Result;
use manasim_qemu::{Machine, bare_boot};
use manasim_subject::ScratchFolder;

use super::child::{PLAIN, run_manatest};
use super::report::{Comparison, ROUNDS, Series};
use crate::output::say;

const BOOT_DEADLINE: Duration = Duration::from_secs(180);

pub fn measure(machine: &Machine) -> Result<[Comparison; 3]> {
    let out = ScratchFolder::new()?;
    let exec = |options: &[&str]| run_manatest("exec", &out, &[options, &["--", "true"]].concat());
    let mut packaged = machine.clone();
    packaged.kernel.image = machine.kernel.compressed_image.clone();
    let boot = |machine| anyhow::Ok(bare_boot(machine, BOOT_DEADLINE)?.as_secs_f64());

    say("warming the cache");
    exec(&[])?;
    let [mut execs, mut plain, mut bare, mut uncompressed] = [(); 4].map(|()| Vec::new());
    for round in 1..=ROUNDS {
        say(&format!("start-up, round {round} of {ROUNDS}"));
        execs.push(exec(&[])?);
        plain.push(exec(&PLAIN)?);
        bare.push(boot(&packaged)?);
        uncompressed.push(boot(machine)?);
    }
    let execs = Series::new("manatest exec -- true", execs);
    let uncompressed = Series::new("bare boot of the uncompressed kernel", uncompressed);
    Ok([
        Comparison::new(
            "start-up-saved",
            "s",
            execs.clone(),
            Series::new("with --time real --cold", plain),
        ),
        Comparison::new(
            "start-up",
            "s",
            execs.clone(),
            Series::new("bare boot to init", bare),
        ),
        Comparison::new("start-up-uncompressed", "s", execs, uncompressed),
    ])
}
