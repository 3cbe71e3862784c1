//! The leak audit: having a guest's drivers let go of its devices.

use std::time::Duration;

use manasim::{Order, Query};
use manasim_device::State;

use crate::evidence::{End, OperationEnd};
use crate::guest::{Guest, Sink, Source, Stop};
use crate::program::Action;

const REST_DEADLINE: Duration = Duration::from_secs(150);
/// The driver's own, until the device names another.
const HWC_TIMEOUT_MS: u32 = 30_000;

/// The end of a step whose wait for `what` was stopped.
pub fn while_waiting_for(what: &str) -> impl Fn(Stop) -> End {
    move |stop| match stop {
        Stop::GuestDied => End::Died(what.to_owned()),
        Stop::TimedOut => End::TimedOut(what.to_owned()),
        Stop::Broken(why) => End::Untested(why),
    }
}

fn untested(error: anyhow::Error) -> End {
    End::Untested(format!("{error:#}"))
}

/// Adds to `requests` how many each device has taken. It ends the audit if one is in a reset.
pub fn note_requests(guest: &Guest, requests: &mut Vec<u64>) -> Result<(), End> {
    for control in guest.controls() {
        let status = manasim::status(&control).map_err(untested)?.device;
        if status.state == State::InService {
            let why = "the driver has not answered the device's reset, so there was no leak check";
            return Err(End::Skipped(why.into()));
        }
        requests.push(status.requests);
    }
    Ok(())
}

/// Adds to `requests` how many each device had taken before.
pub fn let_go(guest: &mut Guest, requests: &mut Vec<u64>, sink: Sink) -> Result<(), End> {
    let controls = guest.controls();
    if controls.is_empty() {
        return Ok(());
    }
    let deadline = guest.deadline(REST_DEADLINE);
    let not_at_rest = while_waiting_for("the driver to end its service work");
    guest.wait_for_rest(deadline, sink).map_err(&not_at_rest)?;
    for control in &controls {
        manasim::call(control, Query::FaultClear {}).map_err(untested)?;
        // After one timeout the driver allows 1 ms. A device with no HWC refuses this.
        let _ = manasim::call(control, Order::HwcTimeout { ms: HWC_TIMEOUT_MS });
    }
    guest.begin_parts("the leak check");
    let ended = guest.act(Action::EndPrograms, sink);
    ended.map_err(while_waiting_for("the steps' programs to be killed"))?;
    guest.wait_for_rest(deadline, sink).map_err(&not_at_rest)?;
    note_requests(guest, requests)?;
    let removed = guest.act(Action::RemoveFunctions, sink);
    if let OperationEnd::Failed { text, .. } =
        removed.map_err(while_waiting_for("the driver to let go"))?
    {
        sink(Source::Background, format!("{text}\n").as_bytes());
        guest.end_parts(sink).map_err(&not_at_rest)?;
        return Err(End::Status { got: 1, wanted: 0 });
    }
    Ok(())
}

/// Whether the drivers have let go of each device so that its ledger has looked for leaks.
pub fn has_let_go(guest: &Guest) -> bool {
    guest.controls().iter().all(|control| {
        manasim::status(control).is_ok_and(|status| {
            let device = status.device;
            let is_free = ![State::Running, State::InService].contains(&device.state);
            is_free && device.generation > 0 && device.audited_generation == device.generation
        })
    })
}

/// Waits for what the drivers and the kernel put off when the devices were taken away.
pub fn await_cleanup(guest: &mut Guest, sink: Sink) -> Result<(), End> {
    if guest.controls().is_empty() {
        return Ok(());
    }
    // A request that times out in the removal starts service on a device that is gone.
    let rested = guest.wait_for_rest(guest.deadline(REST_DEADLINE), sink);
    rested.map_err(while_waiting_for("the driver to end its service work"))?;
    (guest.await_pools(sink)).map_err(while_waiting_for("the page pools to be freed"))
}
