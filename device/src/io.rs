//! What every part of the device works with.

use std::time::Duration;

use crate::counters::Counters;
use crate::fault::site::Site;
use crate::fault::{Course, Effects, Faults};
use crate::host::{Host, Route};
use crate::ledger::Activity;
use crate::refusal::Refusal;

/// What the device knows of the world outside it.
#[derive(Clone, Copy)]
pub(crate) struct Surroundings {
    pub now: Duration,
    pub link_up: bool,
}

pub(crate) struct Io<'a> {
    pub host: &'a mut dyn Host,
    pub counters: &'a mut Counters,
    pub faults: &'a mut Faults,
    pub now: Duration,
    pub link_up: bool,
    /// What is left of the work that one poll may do, in WQEs and frames.
    budget: usize,
}

impl<'a> Io<'a> {
    pub fn new(
        host: &'a mut dyn Host,
        counters: &'a mut Counters,
        faults: &'a mut Faults,
        outside: Surroundings,
    ) -> Self {
        Self {
            host,
            counters,
            faults,
            now: outside.now,
            link_up: outside.link_up,
            budget: 256,
        }
    }

    /// Uses up a unit of the budget. Returns whether there was one. A service
    /// event that a rule has fired leaves none, so that it happens on the spot.
    pub fn spend(&mut self) -> bool {
        let had_some = self.budget > 0 && !self.faults.has_orders();
        self.budget -= usize::from(had_some);
        had_some
    }

    pub fn transmit(&mut self, port: usize, route: Route, frame: &[u8]) {
        self.spend();
        if !self.link_up {
            return self.counters.ports[port].tx_link_down += 1;
        }
        self.counters.ports[port].tx.count(frame);
        if self
            .faults
            .lets_pass(&mut self.counters.journal, Course::Out(port, route), frame)
        {
            self.emit(port, route, frame);
        }
    }

    /// Sends a frame past the fault rules.
    pub fn emit(&mut self, port: usize, route: Route, frame: &[u8]) {
        match route {
            Route::Wire => self.host.transmit(port, frame),
            Route::Back => self.host.loop_back(port, frame),
        }
    }

    pub fn meet(&mut self, site: Site, facts: &[u8]) -> Effects {
        self.faults.meet(&mut self.counters.journal, site, facts)
    }

    /// Records a failure that has no caller to return it to.
    pub fn check<T>(&mut self, what: &str, result: Result<T, Refusal>) -> Option<T> {
        result
            .inspect_err(|refusal| {
                self.counters
                    .report(Activity::Work, format_args!("{what}"), refusal)
            })
            .ok()
    }
}
