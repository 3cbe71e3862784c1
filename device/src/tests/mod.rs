//! Tests in which a small driver works the device, with no VM.

mod additions;
mod any_input;
mod calls;
mod doorbell_pages;
mod doubts;
mod ethernet;
mod faults;
mod function;
mod gdma;
mod hardware;
mod hwc;
mod kernel_rc;
mod ledger;
mod lossy_link;
mod other_drivers;
mod pacing;
mod rdma;
mod reset;
mod rule_names;
mod trace;
mod transport;
mod versions;

use crate::test_driver::hwc::Driver;

/// A device with these lines of a config file, and no driver yet.
fn powered(settings: &str) -> Driver {
    Driver::power_on(toml::from_str(settings).unwrap())
}

fn configured(settings: &str) -> Driver {
    let mut driver = powered(settings);
    driver.establish();
    driver
}

/// The texts of the ledger's findings.
fn findings(driver: &Driver) -> String {
    let findings = driver.device.status().findings;
    findings
        .iter()
        .map(|finding| finding.text.clone() + "\n")
        .collect()
}

/// What the device says that it does not know, and whether it has refused that.
fn limits(driver: &Driver) -> Vec<(String, bool)> {
    let limits = driver.device.status().limits.into_iter();
    let unknown = |text: &str| {
        text.strip_prefix("the device does not know ")
            .unwrap()
            .into()
    };
    limits
        .map(|limit| (unknown(&limit.text), limit.is_refused))
        .collect()
}
