//! Reset after reset in guests, as a scenario that is made for the purpose.

use std::num::NonZeroU16;
use std::path::Path;

use anyhow::Result;
use manasim_qemu::Host;

use super::footprints::{MAX_GROWTH_KIB, MAX_MEMORY_KIB};
use crate::options::GuestOptions;
use crate::out_folder::OutFolder;
use crate::output::write_file;
use crate::runner::{self, Runner, Schedule};
use crate::scenario::{Scenario, Shell, Step};

const NAME: &str = "endure-resets";
const TEXT: &str = include_str!(concat!(env!("OUT_DIR"), "/resets.toml"));

pub fn run(
    host: &Host,
    options: &GuestOptions,
    count: u32,
    jobs: NonZeroU16,
    out: &OutFolder,
) -> Result<u8> {
    let name = Path::new(NAME).with_extension("toml");
    let file = out.join(&name);
    out.reserve_files([name])?;
    let scenarios = [scenario(count.div_ceil(jobs.get().into()), &file)?];
    let schedule = Schedule {
        jobs: Some(jobs.into()),
        repeat: Some(jobs),
        shard: None,
    };
    schedule.clear(&scenarios, out)?;
    write_file(&file, &scenarios[0].text)?;
    runner::run(&Runner::new(host, options)?, &scenarios, &schedule, out)
}

fn scenario(resets: u32, file: &Path) -> Result<Scenario> {
    let pattern = Scenario::parse(NAME, "resets.toml", TEXT.as_bytes())?;
    let mut content = pattern.content.clone();
    let prelude = content.prelude.unwrap_or_default().text;
    content.prelude = Some(Shell::new(format!(
        "MOST_GROWTH={MAX_GROWTH_KIB} MOST_MEMORY={MAX_MEMORY_KIB}\n{prelude}"
    )));
    let reset = content.steps.remove(1);
    let numbered = (1..=resets).map(|number| Step {
        name: format!("reset {number}"),
        ..reset.clone()
    });
    content.steps.splice(1..1, numbered);
    pattern.derive(NAME, file, "", &content)
}
