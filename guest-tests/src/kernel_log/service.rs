//! The service work of the `mana` driver. Most of it is a sleep of which the device sees
//! nothing, so the driver's messages are the one witness of its end.

use std::collections::BTreeSet;

use super::lines::OfBoot;
use super::markers::is_marker;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServiceEvent {
    /// Work that will tell of its end.
    Scheduled,
    ResetBegan,
    /// With `rescans`, the work goes on under the PCI core's lock, and says no more.
    Ended {
        rescans: bool,
    },
}

const MESSAGES: &[(&str, ServiceEvent)] = {
    use ServiceEvent::{Ended, ResetBegan, Scheduled};
    &[
        ("Start MANA service type:135", Scheduled),
        ("Start MANA recovery mode", Scheduled),
        ("MANA reset cycle start", ResetBegan),
        ("MANA reset cycle completed", Ended { rescans: false }),
        ("MANA reset cycle failed", Ended { rescans: false }),
        ("MANA service: no ", Ended { rescans: false }),
        (
            "MANA service: GC not setup, rescanning",
            Ended { rescans: true },
        ),
        (
            "MANA service: resume failed, rescanning",
            Ended { rescans: true },
        ),
        // An FPGA reconfiguration.
        ("Start MANA service type:132", Ended { rescans: true }),
    ]
};

impl ServiceEvent {
    /// Also gives the PCI address that the line names.
    pub fn in_line(line: &str) -> Option<(&str, Self)> {
        let (device, message) = line.split_at(line.find("Start MANA").or(line.find("MANA"))?);
        let (_, event) = MESSAGES
            .iter()
            .find(|(start, _)| message.starts_with(start))?;
        (!is_marker(line)).then(|| (device.split(' ').nth(1).unwrap_or_default(), *event))
    }
}

/// What the drivers are at, after the lines that it has been given.
#[derive(Default)]
pub struct ServiceWork(OfBoot<Work>);

#[derive(Default)]
struct Work {
    busy: BTreeSet<String>,
    resetting: BTreeSet<String>,
    has_reset: bool,
    may_be_rescanning: bool,
}

impl ServiceWork {
    pub fn follow(&mut self, line: &str) {
        self.0.follow(line);
        let work = &mut self.0.current;
        match ServiceEvent::in_line(line) {
            Some((device, ServiceEvent::Ended { rescans })) => {
                work.busy.remove(device);
                work.resetting.remove(device);
                work.may_be_rescanning |= rescans;
            }
            Some((device, event)) => {
                work.busy.insert(device.to_owned());
                if event == ServiceEvent::ResetBegan {
                    work.resetting.insert(device.to_owned());
                    work.has_reset = true;
                }
            }
            None => {}
        }
    }

    /// Whether a reset cycle has begun at some time.
    pub fn has_reset(&self) -> bool {
        self.0.current.has_reset
    }

    /// Whether work may have gone on under the PCI core's lock since this was last asked.
    pub fn take_rescanning(&mut self) -> bool {
        std::mem::take(&mut self.0.current.may_be_rescanning)
    }

    pub fn is_busy(&self) -> bool {
        !self.0.current.busy.is_empty()
    }

    pub fn is_resetting(&self) -> bool {
        !self.0.current.resetting.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_lasts_until_each_function_has_ended_its_own() {
        let mut work = ServiceWork::default();
        for (line, is_busy) in [
            ("manatest: begin 3: MANA reset cycle start", false),
            ("mana 0000:01:00.0: Start MANA service type:135", true),
            ("mana 0000:01:00.0: MANA reset cycle start", true),
            ("mana 0000:02:00.0: MANA reset cycle start", true),
            ("mana 0000:01:00.0: MANA reset cycle completed", true),
            (
                "pci 0000:02:00.0: MANA service: resume failed, rescanning",
                false,
            ),
            ("mana 0000:01:00.0: Start MANA recovery mode", true),
            ("Linux version 7.3.8", false),
            ("PM: Image loading done", true),
        ] {
            work.follow(line);
            assert_eq!(work.is_busy(), is_busy, "{line}");
        }
    }
}
