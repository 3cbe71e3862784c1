//! Rules on the driver's own code, with the test in the debugger's place.

use std::time::Duration;

use super::configured;
use super::faults::{add, parse};
use crate::test_driver::hwc::Driver;
use crate::{CallOutcome, State, Ticket};

fn reach(driver: &mut Driver, site: &str, ticket: Ticket) -> CallOutcome {
    driver.device.reach(&site.parse().unwrap(), ticket)
}

fn released_at(driver: &mut Driver, seconds: u64) -> Vec<Ticket> {
    driver.device.set_time(Duration::from_secs(seconds));
    std::iter::from_fn(|| driver.device.pop_released()).collect()
}

#[test]
fn a_rule_that_could_not_be_carried_out_is_refused() {
    for (rule, cause) in [
        ("on = 'f:entry'; do = 'fail'", "only a call can fail"),
        ("on = 'f:g'; do = 'fail'; status = 1", "takes no status"),
        ("on = 'f:g'; do = 'drop'", "which takes: fail, delay"),
        ("on = 'f+0x10:g'; do = 'fail'", "no place in the driver"),
        ("on = 'f:'; do = 'fail'", "no place in the driver"),
    ] {
        let error = parse(rule).unwrap_err();
        assert!(error.contains(cause), "{rule}: {error}");
    }
}

#[test]
fn only_the_nth_call_of_its_own_site_fails() {
    let mut driver = configured("");
    add(&mut driver, "on = 'f:kmalloc'; nth = 2; do = 'fail'");
    let outcomes = ["f:kmalloc", "g:kmalloc", "f:kmalloc", "f:kmalloc"].map(|site| {
        let outcome = reach(&mut driver, site, 0);
        (outcome.fails, outcome.is_watched)
    });
    let wanted = [(false, true), (false, false), (true, false), (false, false)];
    assert_eq!(outcomes, wanted);
}

#[test]
fn a_hold_ends_by_order_and_a_delay_by_the_clock() {
    let mut driver = configured("");
    add(&mut driver, "on = 'f:entry'; do = 'hold'");
    add(&mut driver, "on = 'g:entry'; do = 'delay'; delay = '5s'");
    add(&mut driver, "on = 'h:entry'; do = 'release'");
    assert!(reach(&mut driver, "f:entry", 1).is_held);
    assert!(reach(&mut driver, "g:entry", 2).is_held);
    assert_eq!(released_at(&mut driver, 4), [0; 0]);
    assert_eq!(driver.device.status().held_tasks, 2);

    assert!(!reach(&mut driver, "h:entry", 3).is_held);
    driver.settle();
    assert_eq!(released_at(&mut driver, 4), [1]);
    assert_eq!(released_at(&mut driver, 5), [2]);
}

#[test]
fn clearing_the_rules_lets_every_task_go() {
    let mut driver = configured("");
    add(&mut driver, "on = 'f:entry'; do = 'delay'; delay = '1h'");
    reach(&mut driver, "f:entry", 7);
    driver.device.clear_faults();
    assert_eq!(released_at(&mut driver, 0), [7]);
}

#[test]
fn reaching_a_function_orders_an_event() {
    let mut driver = configured("");
    add(&mut driver, "on = 'f:entry'; do = 'reset'");
    reach(&mut driver, "f:entry", 0);
    driver.settle();
    assert_eq!(driver.device.status().state, State::InService);
}
