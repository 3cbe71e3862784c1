//! Stops at the sites of rules, and what is done to a task that meets one.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use manasim_device::{CallOutcome, CallSite, Ticket};
use manasim_qemu::plugin::{Place, Plugin, Register, StoppedCpu};
use manasim_subject::Arch;

use super::fallible::Failure;
use super::layout::Spot;
use super::sites::Sites;
use super::{machine, placement};

/// A task that runs in a loop of its own, between two of the driver's functions.
struct Hold {
    pad: Place,
    origin: u64,
    spot: Spot,
    fails: bool,
}

pub struct Stops {
    plugin: Plugin,
    pub sites: Sites,
    arch: Arch,
    /// The address of the function that starts a module.
    pub loader: u64,
    watched: BTreeSet<CallSite>,
    holds: BTreeMap<Ticket, Hold>,
    /// The tasks that are on their way back from a hold, by its address and their stacks.
    returning: BTreeSet<(u64, u64)>,
}

impl Stops {
    /// It must come before the drivers' code is translated.
    pub fn new(plugin: Plugin, sites: Sites, arch: Arch) -> Self {
        let spots = sites.spots().map(|(place, _)| place);
        (spots.chain(sites.pads())).for_each(|place| plugin.set_stop(place, false));
        Self {
            plugin,
            sites,
            arch,
            loader: 0,
            watched: BTreeSet::new(),
            holds: BTreeMap::new(),
            returning: BTreeSet::new(),
        }
    }

    pub fn is_holding(&self) -> bool {
        !self.holds.is_empty()
    }

    /// For a guest that has booted again, or is rewound.
    pub fn forget_holds(&mut self) {
        self.returning.clear();
        let holds = std::mem::take(&mut self.holds).into_values();
        holds.for_each(|hold| self.plugin.set_stop(hold.pad, false));
    }

    pub fn set_watched(&mut self, site: &CallSite, is_watched: bool) {
        if is_watched {
            self.watched.insert(site.clone());
        } else {
            self.watched.remove(site);
        }
        let own = self.sites.spots().filter(|(_, spot)| spot.site == *site);
        own.for_each(|(place, _)| self.plugin.set_stop(place, is_watched));
    }

    pub fn watch_nothing(&mut self) {
        for site in self.watched.clone() {
            self.set_watched(&site, false);
        }
    }

    pub fn release(&self, tickets: &[Ticket]) {
        let holds = tickets.iter().filter_map(|ticket| self.holds.get(ticket));
        holds.for_each(|hold| self.plugin.set_stop(hold.pad, true));
    }

    fn address_of(&self, place: Place) -> Option<u64> {
        Some(self.plugin.start_of(place.area)?.wrapping_add(place.offset))
    }

    /// `ask` tells the device's rules.
    pub fn serve(
        &mut self,
        cpu: &mut StoppedCpu,
        ask: impl FnOnce(&CallSite, Ticket) -> Result<CallOutcome>,
    ) -> Result<()> {
        let (address, stack) = (cpu.address, cpu.register(Register::StackPointer));
        if address == self.loader {
            return placement::meet_module(&self.plugin, &self.sites, cpu);
        }
        let is_here = |place| self.address_of(place) == Some(address);
        let over = self.holds.iter().find(|(_, hold)| is_here(hold.pad));
        let over = over.map(|(ticket, _)| *ticket);
        let found = self.sites.spots().find(|(place, _)| is_here(*place));
        let found = found.map(|(place, spot)| (place, spot.clone()));
        if let Some(hold) = over.and_then(|ticket| self.holds.remove(&ticket)) {
            return self.end_hold(cpu, &hold);
        }
        let Some((place, spot)) = found.filter(|_| !self.returning.remove(&(address, stack)))
        else {
            return Ok(());
        };
        // The guest may have booted again.
        let in_user_space = self.sites.user_build(Sites::module_at(place)).is_some();
        if !in_user_space
            && !placement::is_at(cpu, self.sites.area(place.area), address - place.offset)?
        {
            return placement::place(&self.plugin, &self.sites, place.area, None);
        }
        let ticket = (0..=Ticket::MAX).find(|ticket| !self.holds.contains_key(ticket));
        let ticket = ticket.context("too many tasks are held")?;
        let outcome = ask(&spot.site, ticket)?;
        if !outcome.is_watched {
            self.set_watched(&spot.site, false);
        }
        if outcome.is_held {
            ensure!(
                !in_user_space,
                "a thread of DPDK or rdma-core cannot be held, as at {}",
                spot.site
            );
            let hold = Hold {
                pad: self.park(cpu, place)?,
                origin: address,
                spot,
                fails: outcome.fails,
            };
            self.holds.insert(ticket, hold);
        } else if outcome.fails {
            self.fail(cpu, address, &spot)?;
        }
        Ok(())
    }

    /// Sends the task at `place` into a loop, and returns where that is.
    fn park(&self, cpu: &mut StoppedCpu, place: Place) -> Result<Place> {
        let is_free = |pad: &Place| self.holds.values().all(|hold| hold.pad != *pad);
        let mut pads = self.sites.pads().filter(|pad| pad.area == place.area);
        let pad = (pads.find(is_free)).context("the module has no room to hold another task")?;
        machine::enter_loop(self.arch, cpu, cpu.address - place.offset + pad.offset)?;
        Ok(pad)
    }

    fn end_hold(&mut self, cpu: &mut StoppedCpu, hold: &Hold) -> Result<()> {
        self.plugin.set_stop(hold.pad, false);
        if hold.fails {
            return self.fail(cpu, hold.origin, &hold.spot);
        }
        if self.watched.contains(&hold.spot.site) {
            (self.returning).insert((hold.origin, cpu.register(Register::StackPointer)));
        }
        cpu.jump(hold.origin);
        Ok(())
    }

    fn fail(&self, cpu: &mut StoppedCpu, address: u64, spot: &Spot) -> Result<()> {
        let result = match spot.failure.context("that call cannot fail")? {
            Failure::Returns(value) => value,
            Failure::ReturnsSize => cpu.register(Register::ThirdArgument),
            Failure::StoresNull => {
                let place = cpu.register(Register::FirstArgument);
                ensure!(cpu.write(place, &[0; 8])?, "its argument cannot be written");
                0
            }
        };
        let mut builds = (0..self.sites.names.len()).filter_map(|it| self.sites.user_build(it));
        if let Some(build) = builds.find(|it| it.code_address >> 32 == address >> 32) {
            // Only code in the process can find its errno.
            cpu.set_register(
                Register::FirstArgument,
                address + machine::call_size(self.arch),
            )?;
            cpu.set_register(Register::SecondArgument, result)?;
            cpu.jump(build.failure_address);
            return Ok(());
        }
        cpu.set_register(Register::Result, result)?;
        machine::pass_over_call(self.arch, cpu, address, spot.is_tail)
    }
}
