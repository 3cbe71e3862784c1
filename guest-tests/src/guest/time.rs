//! The one clock of a run's guests, their devices and their steps.

use std::time::Duration;

use anyhow::{Context, Result};
use manasim_qemu::clock::Keeper;
use manasim_qemu::{Accel, Host, Machine};

use super::plan::Plan;
use crate::output::{say_once, unix_time};
use crate::scenario::TimeChoice;

#[derive(Clone)]
pub enum Time {
    Real,
    Skipping(Keeper),
}

/// Says why if that is not what was asked for.
pub fn skips(host: &Host, plan: &Plan, machine: &Machine) -> bool {
    let obstacle = if machine.accel == Accel::Kvm {
        "under KVM"
    } else if plan.gdb {
        "under gdb"
    } else {
        return plan.time != TimeChoice::Real
            && host.can_skip_time(&machine.qemu, machine.kernel.arch());
    };
    if plan.time == TimeChoice::Skip {
        say_once(format!(
            "using real time, because idle time cannot be skipped {obstacle}"
        ));
    }
    false
}

impl Time {
    /// The calling thread is the one that waits for the guests.
    pub fn start(machine: &Machine) -> Result<Self> {
        if !machine.skips_time {
            return Ok(Self::Real);
        }
        let keeper = Keeper::start().context("cannot start the guest's clock")?;
        Ok(Self::Skipping(keeper))
    }

    pub fn keeper(&self) -> Option<&Keeper> {
        match self {
            Self::Real => None,
            Self::Skipping(keeper) => Some(keeper),
        }
    }

    pub fn choice(&self) -> TimeChoice {
        self.keeper().map_or(TimeChoice::Real, |_| TimeChoice::Skip)
    }

    /// In seconds, as the devices' traces have it.
    pub fn unix(&self) -> f64 {
        let shared = |keeper: &Keeper| keeper.seat().unix_time().as_secs_f64();
        self.keeper().map_or_else(unix_time, shared)
    }

    /// The shared clock's time, if there is one.
    pub fn shared(&self) -> Option<Duration> {
        Some(self.keeper()?.seat().now())
    }

    /// Lets the shared clock jump as far as `deadline` while `wait` sleeps.
    pub fn rest<T>(&self, deadline: Option<Duration>, wait: impl FnOnce() -> T) -> T {
        let Some(seat) = self.keeper().map(Keeper::seat) else {
            return wait();
        };
        seat.rest_until(deadline);
        let outcome = wait();
        seat.resume();
        outcome
    }

    /// Starts a thread that passes on what a guest says. The clock does not jump while it works.
    pub fn spawn_listener(&self, listen: impl FnOnce() + Send + 'static) -> Result<()> {
        let (keeper, (sender, admitted)) = (self.keeper().cloned(), std::sync::mpsc::channel());
        std::thread::spawn(move || {
            let _ = sender.send(keeper.map_or(Ok(()), |keeper| keeper.admit_this_thread()));
            listen();
        });
        Ok(admitted.recv()??)
    }
}
