//! Having the host watch the sites of rules on the drivers' code.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::{Mutex, OnceLock, PoisonError};

use anyhow::{Context, Result};
use manasim_qemu::DRIVER_FOLDERS;

use super::files::text_of;
use super::port::Port;
use crate::channel::{self, CALLS_PORT, KernelMap, Sender, Watch, Watched};

const LOADER: &str = " do_init_module";

/// Returns once the breakpoints are set, with the id of `rule` if there is one to add.
pub fn watch(rule: Option<String>) -> Result<Option<u64>> {
    static PORT: Mutex<Option<Port>> = Mutex::new(None);
    let mut slot = PORT.lock().unwrap_or_else(PoisonError::into_inner);
    let port = slot.take().map_or_else(|| Port::open(CALLS_PORT), Ok)?;
    let port = slot.insert(port);
    let map = map().map_err(|error| format!("{error:#}"));
    Sender::new(port.clone()).send(&Watch { rule, map })?;
    channel::receive::<Watched>(port)?.map_err(anyhow::Error::msg)
}

fn map() -> Result<KernelMap> {
    static ADDRESS: OnceLock<Option<u64>> = OnceLock::new();
    let loader = ADDRESS.get_or_init(find_loader);
    let modules = text_of("/proc/modules");
    let base = |name: &str| {
        let mut lines = modules.lines().map(|line| line.split(' '));
        let mut words = lines.find(|words| words.clone().next() == Some(name))?;
        u64::from_str_radix(words.find_map(|word| word.strip_prefix("0x"))?, 16).ok()
    };
    Ok(KernelMap {
        loader: loader.context("rules on the drivers' code need CONFIG_KALLSYMS=y")?,
        drivers: DRIVER_FOLDERS.map(|(name, _)| (name.to_owned(), base(name))),
    })
}

fn find_loader() -> Option<u64> {
    let symbols = BufReader::new(File::open("/proc/kallsyms").ok()?).lines();
    let mut symbols = symbols.map_while(Result::ok);
    let line = symbols.find(|line| line.ends_with(LOADER))?;
    let address = u64::from_str_radix(line.split(' ').next()?, 16).ok();
    address.filter(|&address| address != 0)
}
