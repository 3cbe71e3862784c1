//! The leak audit: having a guest's drivers let go of its devices.

use std::time::Duration;

use manasim::{Order, Query};
use manasim_device::State;

use crate::evidence::{End, Outcome};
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

/// Adds to `requests` how many each device had taken before.
pub fn let_go(guest: &mut Guest, requests: &mut Vec<u64>, sink: Sink) -> Result<(), End> {
    let controls = guest.controls();
    if controls.is_empty() {
        return Ok(());
    }
    let deadline = guest.deadline(REST_DEADLINE);
    let not_at_rest = while_waiting_for("the driver to end its service work");
    guest.wait_for_rest(deadline, sink).map_err(&not_at_rest)?;
    let untested = |error: anyhow::Error| End::Untested(format!("{error:#}"));
    for control in &controls {
        manasim::call(control, Query::FaultClear {}).map_err(untested)?;
        // After one timeout the driver allows 1 ms. A device with no HWC refuses this.
        let _ = manasim::call(control, Order::HwcTimeout { ms: HWC_TIMEOUT_MS });
    }
    guest.begin_parts("the leak audit");
    let ended = guest.act(Action::EndPrograms, sink);
    ended.map_err(while_waiting_for("the steps' programs to be killed"))?;
    guest.wait_for_rest(deadline, sink).map_err(&not_at_rest)?;
    for control in &controls {
        let status = manasim::status(control).map_err(untested)?.device;
        if status.state == State::InService {
            return Err(End::Skipped(
                "the driver has not answered the device's reset, so there was no leak audit".into(),
            ));
        }
        requests.push(status.requests);
    }
    let removed = guest.act(Action::RemoveFunctions, sink);
    if let Outcome::Failed { text, .. } =
        removed.map_err(while_waiting_for("the driver to let go"))?
    {
        sink(Source::Background, format!("{text}\n").as_bytes());
        guest.end_parts(sink).map_err(&not_at_rest)?;
        return Err(End::Status { got: 1, wanted: 0 });
    }
    // A request that times out in the removal starts service on a device that is gone.
    (guest.wait_for_rest(guest.deadline(REST_DEADLINE), sink)).map_err(not_at_rest)?;
    (guest.await_pools(sink)).map_err(while_waiting_for("the page pools to be freed"))
}
