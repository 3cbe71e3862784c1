//! Telling the host where the kernel and the drivers are, so that it can watch their code.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::{Mutex, OnceLock, PoisonError};

use anyhow::{Context, Result};

use super::files::text_of;
use super::modprobe::drivers;
use super::port::Port;
use crate::channel::{self, CALLS_PORT, KernelMap, Sender, Watch, Watched};

/// The kernel's functions that the host wants to know.
pub static WANTED: OnceLock<HashSet<String>> = OnceLock::new();

/// Returns once the code is watched, with the id of `rule` if there is one to add.
pub fn watch(rule: Option<String>) -> Result<Option<u64>> {
    static PORT: Mutex<Option<Port>> = Mutex::new(None);
    let mut slot = PORT.lock().unwrap_or_else(PoisonError::into_inner);
    let port = slot.take().map_or_else(|| Port::open(CALLS_PORT), Ok)?;
    let port = slot.insert(port);
    Sender::new(port.clone()).send(&Watch { rule, map: map() })?;
    channel::receive::<Watched>(port)?.map_err(anyhow::Error::msg)
}

/// Reading the symbols takes a second, so they are kept for as long as the same other modules are loaded.
pub fn map() -> Result<KernelMap, String> {
    type Symbols = Vec<(String, u64)>;
    static KEPT: Mutex<Option<(Symbols, Symbols)>> = Mutex::new(None);
    let module = |line: &str| {
        let start = line.split(' ').find_map(|word| word.strip_prefix("0x"))?;
        Some((
            line.split(' ').next()?.to_owned(),
            u64::from_str_radix(start, 16).ok()?,
        ))
    };
    let mut modules = Vec::from_iter(text_of("/proc/modules").lines().filter_map(module));
    let drivers = Vec::from_iter(drivers().iter().map(|driver| {
        let place = modules.iter().position(|(name, _)| name == driver)?;
        Some(modules.remove(place).1)
    }));
    let mut kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
    let symbols = match kept.take() {
        Some((others, symbols)) if others == modules => symbols,
        _ => read_symbols().map_err(|error| format!("{error:#}"))?,
    };
    *kept = Some((modules, symbols.clone()));
    Ok(KernelMap { symbols, drivers })
}

fn read_symbols() -> Result<Vec<(String, u64)>> {
    let file = File::open("/proc/kallsyms")
        .context("watching the drivers' code needs CONFIG_KALLSYMS=y")?;
    let wanted = WANTED.get().context("the guest is not set up")?;
    let symbol = |line: String| {
        let mut words = line.split([' ', '\t']);
        let (address, kind, name) = (words.next()?, words.next()?, words.next()?);
        // A copy of an inline function is local. So is the loader, and all that a module has.
        let is_copy = kind == "t" && words.next().is_none() && name.contains("alloc");
        let address = u64::from_str_radix(address, 16).ok();
        let address = address.filter(|&address| address != 0 && !is_copy && wanted.contains(name));
        Some((name.to_owned(), address?))
    };
    let lines = BufReader::with_capacity(1 << 16, file)
        .lines()
        .map_while(Result::ok);
    let is_of_drivers = |line: &String| {
        drivers().iter().any(|name| {
            line.strip_suffix(']')
                .and_then(|line| line.strip_suffix(name.as_str()))
                .is_some_and(|line| line.ends_with('['))
        })
    };
    Ok(lines
        .filter(|line| !is_of_drivers(line))
        .filter_map(symbol)
        .collect())
}
