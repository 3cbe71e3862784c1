//! The points of a workload: a kind of fault at one of its requests or calls.

use std::collections::BTreeMap;
use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::behaviour::Route;
use crate::program::{Effect, Rule};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    /// Fail the request
    Fail,
    /// Carry it out, and lose the reply
    Drop,
    /// Reset the device there
    Reset,
    /// Suspend RDMA there
    RdmaSuspend,
    /// Fail one of the driver's own calls, such as an allocation
    Call,
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value()
            .map_or(Ok(()), |value| out.write_str(value.get_name()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Point {
    /// A request, or the site of a call.
    pub on: String,
    /// Counted for each name, so that the driver's own polling moves no other point.
    pub nth: u32,
    pub fault: Fault,
}

impl fmt::Display for Point {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        // It names a folder, and CI services refuse a colon there.
        write!(
            out,
            "{}-{}-{}",
            self.fault,
            self.on.replace(':', "-"),
            self.nth
        )
    }
}

impl Point {
    /// One for each of the `faults` that can meet each of the `triggers`.
    pub(super) fn all(triggers: &[(Route, String)], faults: &[Fault]) -> Vec<Self> {
        let (mut counts, mut points) = (BTreeMap::<_, u32>::new(), Vec::new());
        for (route, on) in triggers {
            let applies = |fault: &&Fault| match route {
                Route::Hwc => **fault != Fault::Call,
                // There is no HWC to tell of an event.
                Route::SharedMemory => **fault <= Fault::Drop,
                Route::Call => **fault == Fault::Call,
            };
            let nth = counts.entry(on).or_default();
            *nth += 1;
            points.extend(faults.iter().filter(applies).map(|&fault| Self {
                on: on.clone(),
                nth: *nth,
                fault,
            }));
        }
        points
    }

    /// The function that makes its call.
    pub fn caller(&self) -> Option<&str> {
        Some(self.on.split_once(':')?.0)
    }

    pub fn is_failure(&self) -> bool {
        matches!(self.fault, Fault::Fail | Fault::Call)
    }

    pub fn rule(&self) -> Rule {
        let action = if self.is_failure() {
            Fault::Fail
        } else {
            self.fault
        };
        Rule {
            on: self.on.clone(),
            nth: self.nth,
            times: None,
            effect: Effect::plain(&action.to_string()),
            is_optional: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_trigger_gets_the_faults_that_can_meet_it() {
        let triggers = [
            (Route::SharedMemory, "ESTABLISH_HWC"),
            (Route::Hwc, "CREATE_PD"),
            (Route::Call, "f:kmalloc"),
            (Route::Hwc, "CREATE_PD"),
        ];
        let triggers = triggers.map(|(route, name)| (route, name.to_owned()));
        let points = Point::all(&triggers, &[Fault::Fail, Fault::Reset, Fault::Call]);
        assert_eq!(
            Vec::from_iter(points.iter().map(Point::to_string)).join(" "),
            "fail-ESTABLISH_HWC-1 fail-CREATE_PD-1 reset-CREATE_PD-1 call-f-kmalloc-1 fail-CREATE_PD-2 reset-CREATE_PD-2"
        );
        assert_eq!(points[3].rule().to_string(), "--on f:kmalloc --do fail");
    }
}
