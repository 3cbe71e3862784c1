//! Breakpoints at the sites of rules, and what is done to a task that meets one.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use manasim_device::{CallOutcome, CallSite, Ticket};
use manasim_qemu::{DRIVER_FOLDERS, Gdb, Register};

use super::fallible::Failure;
use super::machine;
use super::sites::{Sites, Spot, resembles};
use crate::channel::KernelMap;

const PAGE_SIZE: u64 = 4096;
/// Enough of a `struct module` to have the address of its code.
const MODULE_HEAD: usize = 1024;

/// A task that runs in a loop of its own, between two of the driver's functions.
struct Hold {
    pad: u64,
    origin: u64,
    spot: Spot,
    fails: bool,
    is_released: bool,
}

/// All of its methods are for a guest that stands still.
pub struct Debugger {
    pub gdb: Gdb,
    sites: Sites,
    /// `do_init_module()`, where a module is in place and has not yet run.
    loader: u64,
    /// Of each module's code.
    bases: Vec<Option<u64>>,
    watched: BTreeSet<CallSite>,
    breakpoints: BTreeSet<u64>,
    holds: BTreeMap<Ticket, Hold>,
}

impl Debugger {
    pub fn new(gdb: Gdb, sites: Sites) -> Self {
        Self {
            gdb,
            bases: vec![None; sites.0.len()],
            sites,
            loader: 0,
            watched: BTreeSet::new(),
            breakpoints: BTreeSet::new(),
            holds: BTreeMap::new(),
        }
    }

    pub fn is_holding(&self) -> bool {
        !self.holds.is_empty()
    }

    /// These take the place of those so far.
    pub fn watch(&mut self, sites: BTreeSet<CallSite>, map: &KernelMap) -> Result<()> {
        (self.watched, self.loader) = (sites, map.loader);
        for (module, (name, base)) in map.drivers.iter().enumerate() {
            self.bases[module] = *base;
            ensure!(
                base.is_none() || self.is_in_place(module)?,
                "the guest's {name} is not the module that manatest has for it"
            );
        }
        // The guest may have booted again, which ends all holds.
        if self.bases.iter().all(Option::is_none) {
            self.holds.clear();
        }
        self.update_breakpoints()
    }

    pub fn release(&mut self, tickets: &[Ticket]) -> Result<()> {
        let holds = self.holds.iter_mut();
        holds.for_each(|(ticket, hold)| hold.is_released |= tickets.contains(ticket));
        self.update_breakpoints()
    }

    /// For a CPU that has trapped. `ask` tells the device's rules.
    pub fn serve(
        &mut self,
        ask: impl FnOnce(&CallSite, Ticket) -> Result<CallOutcome>,
    ) -> Result<()> {
        let address = self.gdb.register(Register::ProgramCounter)?;
        let is_over = |(_, hold): &(_, &Hold)| hold.is_released && hold.pad == address;
        let over = self.holds.iter().find(is_over).map(|(ticket, _)| *ticket);
        if let Some(hold) = over.and_then(|ticket| self.holds.remove(&ticket)) {
            (self.gdb).set_register(Register::ProgramCounter, hold.origin)?;
            return self.go_on(hold.origin, hold.fails.then_some(&hold.spot));
        }
        if address == self.loader {
            self.meet_module()?;
        }
        let found = self.watched_spots().find(|(_, at, _)| *at == address);
        let Some((module, spot)) = found.map(|(module, _, spot)| (module, spot.clone())) else {
            return self.go_on(address, None);
        };
        // The guest may have booted again.
        if !self.is_in_place(module)? {
            self.bases[module] = None;
            return self.go_on(address, None);
        }
        let ticket = (0..=Ticket::MAX).find(|ticket| !self.holds.contains_key(ticket));
        let ticket = ticket.context("too many tasks are held")?;
        let outcome = ask(&spot.site, ticket)?;
        if !outcome.is_watched {
            self.watched.remove(&spot.site);
        }
        if !outcome.is_held {
            return self.go_on(address, outcome.fails.then_some(&spot));
        }
        let hold = Hold {
            pad: self.park(module)?,
            origin: address,
            spot,
            fails: outcome.fails,
            is_released: false,
        };
        self.holds.insert(ticket, hold);
        self.update_breakpoints()
    }

    /// Each with its module and its address.
    fn watched_spots(&self) -> impl Iterator<Item = (usize, u64, &Spot)> {
        let loaded = (self.bases.iter().enumerate()).filter_map(|(at, base)| Some((at, (*base)?)));
        loaded.flat_map(|(module, base)| {
            let spots = self.sites.0[module].spots.iter();
            let watched = spots.filter(|spot| self.watched.contains(&spot.site));
            watched.map(move |spot| (module, base.wrapping_add(spot.offset), spot))
        })
    }

    /// All code in the page of a breakpoint runs slowly, so none is left that is not needed.
    fn update_breakpoints(&mut self) -> Result<()> {
        let mut wanted = BTreeSet::from_iter(self.watched_spots().map(|(_, address, _)| address));
        wanted.extend((!self.watched.is_empty()).then_some(self.loader));
        let released = self.holds.values().filter(|hold| hold.is_released);
        wanted.extend(released.map(|hold| hold.pad));
        for &address in self.breakpoints.difference(&wanted) {
            self.gdb.remove_breakpoint(address)?;
        }
        for &address in wanted.difference(&self.breakpoints) {
            self.gdb.add_breakpoint(address)?;
        }
        self.breakpoints = wanted;
        Ok(())
    }

    fn is_in_place(&mut self, module: usize) -> Result<bool> {
        let (Some(base), code) = (self.bases[module], &self.sites.0[module]) else {
            return Ok(false);
        };
        for (offset, sample) in &code.samples {
            let memory = self.gdb.read(base.wrapping_add(*offset), sample.len())?;
            if !memory.is_some_and(|memory| resembles(&memory, sample)) {
                return Ok(false);
            }
        }
        Ok(!code.samples.is_empty())
    }

    /// The layout of a `struct module` varies, so each address in it is tried.
    fn meet_module(&mut self) -> Result<()> {
        let address = self.gdb.register(Register::FirstArgument)?;
        let head = self.gdb.read(address, MODULE_HEAD)?;
        let head = head.context("the module that the guest loads cannot be read")?;
        let words = head.as_chunks().0.iter().copied().map(u64::from_le_bytes);
        let pages = words.filter(|word| word % PAGE_SIZE == 0 && word.abs_diff(address) >> 32 == 0);
        for (module, (name, _)) in DRIVER_FOLDERS.iter().enumerate() {
            let mut others = pages.clone();
            while !self.is_in_place(module)? {
                self.bases[module] = others.next();
                if self.bases[module].is_none() {
                    break;
                }
            }
            ensure!(
                self.bases[module].is_some() || !has_name(&head, name),
                "the guest loads {name}, and its code is not found there"
            );
        }
        Ok(())
    }

    /// Sends the task into a loop, and returns where that is.
    fn park(&mut self, module: usize) -> Result<u64> {
        let base = self.bases[module].unwrap_or_default();
        let mut pads = self.sites.0[module]
            .pads
            .iter()
            .map(|&pad| base.wrapping_add(pad));
        let pad = pads.find(|pad| self.holds.values().all(|hold| hold.pad != *pad));
        let pad = pad.context("the module has no room to hold another task")?;
        machine::enter_loop(&mut self.gdb, pad)?;
        Ok(pad)
    }

    /// Takes the task past the instruction at `address`.
    fn go_on(&mut self, address: u64, failed: Option<&Spot>) -> Result<()> {
        self.update_breakpoints()?;
        if let Some(spot) = failed {
            return self.fail(address, spot);
        }
        if self.breakpoints.contains(&address) {
            self.gdb.remove_breakpoint(address)?;
            self.gdb.step()?;
            self.gdb.add_breakpoint(address)?;
        }
        Ok(())
    }

    fn fail(&mut self, address: u64, spot: &Spot) -> Result<()> {
        let gdb = &mut self.gdb;
        let result = match spot.failure.context("that call cannot fail")? {
            Failure::Returns(value) => value,
            Failure::ReturnsSize => gdb.register(Register::ThirdArgument)?,
            Failure::StoresNull => {
                let place = gdb.register(Register::FirstArgument)?;
                gdb.write(place, &0u64.to_le_bytes())?;
                0
            }
        };
        gdb.set_register(Register::Result, result)?;
        machine::pass_over_call(gdb, address, spot.is_tail)
    }
}

/// Whether `head` is of the `struct module` of that name, which is the only text in it.
fn has_name(head: &[u8], name: &str) -> bool {
    let name = format!("{name}\0");
    (0..head.len())
        .step_by(8)
        .any(|at| head[at..].starts_with(name.as_bytes()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_module_is_known_by_its_whole_name() {
        let head = [&[0xff; 24][..], b"mana_ib\0", &[0; 48]].concat();
        assert_eq!(
            ["mana", "mana_ib"].map(|name| super::has_name(&head, name)),
            [false, true]
        );
    }
}
