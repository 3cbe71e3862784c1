//! Fault rules.

use std::time::Duration;

use crate::bar::SHM_OFFSET;
use crate::protocol::eth::{CqeType, QueryVportCfgResp};
use crate::protocol::message::{DeviceType, Opcode, StatusCode};
use crate::protocol::queue::{Cqe, Eqe, EqeType};
use crate::test_driver::frames::pattern;
use crate::test_driver::hwc::{Driver, PAGE};
use crate::test_driver::port::Port;
use crate::{Config, FaultRule, Region, ServiceEvent, State};

pub fn parse(rule: &str) -> Result<FaultRule, String> {
    toml::from_str(&rule.replace("; ", "\n")).map_err(|error| error.message().to_owned())
}

pub fn add(driver: &mut Driver, rule: &str) {
    driver.device.add_fault(parse(rule).unwrap()).unwrap();
}

fn at(driver: &mut Driver, milliseconds: u64) {
    driver.device.set_time(Duration::from_millis(milliseconds));
    driver.settle();
}

/// Which of so many requests fail.
fn failures(driver: &mut Driver, count: usize) -> Vec<usize> {
    (1..=count)
        .filter(|_| driver.status_of(Opcode::LIST_DEVICES, &()) != StatusCode::SUCCESS)
        .collect()
}

#[test]
fn a_bad_rule_is_refused_with_its_cause() {
    for (rule, cause) in [
        (
            "on = 'CREATE_WQ_OJB'; do = 'fail'",
            "the nearest are CREATE_WQ_OBJ",
        ),
        (
            "on = 'CREATE_WQ_OBJ'; match.wqtype = 1; do = 'fail'",
            "the nearest are wq_type",
        ),
        (
            "on = 'CREATE_WQ_OBJ'; do = 'override'; set.cqid = 1",
            "the nearest are cq_id",
        ),
        ("on = 'request'; do = 'rest'", "the nearest are reset"),
        (
            "on = 'request'; do = 'corrupt'",
            "which takes: fail, drop, delay",
        ),
        (
            "on = 'request'; do = 'drop'; status = 1",
            "drop takes no status",
        ),
        ("on = 'request'; do = 'fail'; status = 0", "no failure"),
        ("on = 'request'; do = 'delay'", "needs a delay"),
        ("on = 'request'; do = 'override'", "needs a field"),
        ("on = 'request'; do = 'fail'; nth = 0", "counts from 1"),
        ("on = 'frame'; do = 'drop'; chance = nan", "a chance is"),
        (
            "on = 'rx-completion'; do = 'override'; set.pkt_len = 70000",
            "0 to 0xffff",
        ),
        (
            "on = 'CREATE_WQ_OBJ'; match.wq_type = 'RX'; do = 'fail'",
            "no value of wq_type; the nearest are RQ",
        ),
        (
            "on = 'CREATE_WQ_OBJ'; match.wq_size = 'RQ'; do = 'fail'",
            "takes a number",
        ),
        (
            "on = 'rx-completion'; match.flags.tcp_csum_fial = 1; do = 'drop'",
            "the nearest are tcp_csum_fail",
        ),
        (
            "on = 'rx-completion'; match.flags.32 = 1; do = 'drop'",
            "bits 0 to 31",
        ),
        (
            "on = 'rx-completion'; match.flags.3 = 2; do = 'drop'",
            "0 to 0x1",
        ),
        (
            "on = 'rx-completion'; match.flags.12 = 1; match.vlantag_present = 0; do = 'drop'",
            "given twice",
        ),
        (
            "on = 'rx-completion'; set.flags = {}; do = 'override'",
            "flags needs a value",
        ),
        ("on = 'now'; do = 'count'", "does not apply"),
        ("on = 'now'; do = 'hwc-timeout'", "needs ms"),
        (
            "on = 'now'; after = '500000000000years'; do = 'reset'",
            "up to 30 days",
        ),
        ("on = 'now'; do = 'reset'; times = 2", "now comes once"),
    ] {
        let error = parse(rule).unwrap_err();
        assert!(error.contains(cause), "{rule}: {error}");
    }
    parse("on = 'mana_create_wq_obj'; do = 'override'; set.wq_obj = '0xffffffffffffffff'").unwrap();
}

#[test]
fn a_config_with_rules_reads_back_as_it_was_written() {
    let text = "service.returns.ports = 1\n[[fault]]\non = 'frame'\nmatch.port = 1\nchance = 0.5\ndo = 'delay'\ndelay = '2 s'";
    let config: Config = toml::from_str(text).unwrap();
    assert_eq!(
        toml::from_str(&toml::to_string(&config).unwrap()),
        Ok(config.clone())
    );
    let rule = &crate::Device::new(config).status().faults[0].rule;
    assert_eq!(
        rule.to_string(),
        "--on frame --match port=1 --chance 0.5 --do delay --delay 2s"
    );
}

#[test]
fn a_rule_counts_from_when_it_is_added() {
    let mut driver = Driver::new();
    failures(&mut driver, 2);
    add(
        &mut driver,
        "on = 'LIST_DEVICES'; nth = 3; times = 2; do = 'fail'",
    );
    add(&mut driver, "on = 'request'; nth = 7; do = 'fail'");
    assert_eq!(failures(&mut driver, 9), [3, 4, 7]);
    assert_eq!(driver.device.status().refusals, 0);
}

#[test]
fn a_seed_decides_what_chance_hits() {
    let run = |seed: u32| {
        let mut driver = Driver::new();
        add(
            &mut driver,
            &format!("on = 'request'; chance = 0.25; seed = {seed}; do = 'fail'"),
        );
        failures(&mut driver, 200)
    };
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
    assert!((30..70).contains(&run(1).len()));
}

#[test]
fn a_failed_request_is_not_carried_out_but_a_dropped_one_is() {
    let mut driver = Driver::new();
    let pds = driver.device.status().objects.pds;
    add(
        &mut driver,
        "on = 'CREATE_PD'; do = 'fail'; status = '0xc00000bb'",
    );
    assert_eq!(
        driver.status_of(Opcode::CREATE_PD, &0u64),
        StatusCode(0xc000_00bb)
    );
    add(&mut driver, "on = 'CREATE_PD'; do = 'drop'");
    driver.post_request(Opcode::CREATE_PD, DeviceType::NONE, &[0; 8], 0);
    assert!(driver.take_reply().is_none());
    assert_eq!(driver.device.status().objects.pds, pds + 1);
}

#[test]
fn a_delayed_reply_holds_up_no_other_and_a_repeated_one_comes_twice() {
    let mut driver = Driver::new();
    add(&mut driver, "on = 'request'; do = 'delay'; delay = '5ms'");
    add(&mut driver, "on = 'request'; do = 'repeat'");
    driver.post_request(Opcode(0x1234), DeviceType::NONE, &[], 0);
    assert_eq!(failures(&mut driver, 1), [0; 0]);
    assert_eq!(
        driver.device.next_deadline(),
        Some(Duration::from_millis(5))
    );
    at(&mut driver, 5);
    let statuses: Vec<_> = std::iter::from_fn(|| driver.take_reply())
        .map(|reply| reply.0)
        .collect();
    assert_eq!(statuses, [StatusCode::CMD_UNSUPPORTED; 2]);
}

#[test]
fn an_override_meets_only_the_request_that_matches() {
    let mut driver = Driver::new();
    driver.register(DeviceType::MANA);
    add(
        &mut driver,
        "on = 'QUERY_VPORT_CONFIG'; match.vport_index = 1; do = 'override'; set.max_num_rq = 3",
    );
    let replies = [0u32, 1, 1]
        .map(|port| driver.request::<QueryVportCfgResp>(Opcode::QUERY_VPORT_CONFIG, &port));
    assert_eq!(
        replies.map(|reply| (reply.max_num_sq, reply.max_num_rq)),
        [(64, 64), (64, 3), (64, 64)]
    );
}

#[test]
fn a_register_is_overridden_at_its_first_read_after_a_reset() {
    let mut driver = Driver::new();
    add(
        &mut driver,
        "on = 'register'; after-reset = true; do = 'override'; set.shm_offset = -1",
    );
    let read = |driver: &mut Driver, offset| {
        let mut bytes = [0; 8];
        driver.device.read(Region::Bar0, offset, &mut bytes);
        u64::from_le_bytes(bytes)
    };
    assert_eq!(read(&mut driver, 0x18), SHM_OFFSET);
    driver.order(ServiceEvent::Reset);
    read(&mut driver, 0x8);
    assert_eq!(
        [read(&mut driver, 0x18), read(&mut driver, 0x18)],
        [u64::MAX, SHM_OFFSET]
    );
}

#[test]
fn an_event_follows_the_reply_of_its_request_or_comes_at_its_time() {
    let mut driver = Driver::new();
    add(
        &mut driver,
        "on = 'now'; after = '1s'; do = 'fpga-reconfig'",
    );
    at(&mut driver, 999);
    assert!(driver.eq.take::<Eqe>(&mut driver.machine).is_none());
    at(&mut driver, 1000);
    assert_eq!(
        driver.eq.take::<Eqe>(&mut driver.machine).unwrap().kind,
        EqeType::HWC_FPGA_RECONFIG
    );

    add(&mut driver, "on = 'request'; do = 'reset'");
    assert_eq!(failures(&mut driver, 1), [0; 0]);
    assert_eq!(driver.device.status().state, State::InService);
}

#[test]
fn a_rule_that_never_acted_stays_on_record() {
    let mut driver = Driver::power_on(Config::default());
    add(&mut driver, "on = 'now'; do = 'reset'");
    add(&mut driver, "on = 'now'; do = 'link-down'");
    add(&mut driver, "on = 'request'; do = 'fail'");
    driver.settle();
    driver.device.clear_faults();
    driver.establish();
    assert_eq!(failures(&mut driver, 1), [0; 0]);
    let faults = driver.device.status().faults;
    let left: Vec<_> = faults
        .iter()
        .map(|fault| (fault.id, fault.fired, fault.cleared))
        .collect();
    assert_eq!(left, [(1, 0, true), (3, 0, true)]);
}

#[test]
fn held_completions_come_in_order_on_release() {
    let mut driver = Driver::new();
    let mut port = Port::open(&mut driver, 0);
    add(&mut driver, "on = 'tx-completion'; do = 'hold'");
    add(
        &mut driver,
        "on = 'tx-completion'; nth = 2; do = 'override'; set.cqe_type = 35",
    );
    for _ in 0..2 {
        assert_eq!(port.send(&mut driver, port.oob(), &pattern(60)), None);
    }
    driver.order(ServiceEvent::Release);
    driver.settle();
    let cqes = std::iter::from_fn(|| port.tx.cq.take::<Cqe>(&mut driver.machine));
    assert_eq!(
        cqes.map(|cqe| cqe.data[0] & 0x3f).collect::<Vec<_>>(),
        [32, 35]
    );
}

#[test]
fn a_doorbell_or_an_interrupt_can_be_lost() {
    let mut driver = Driver::new();
    let mut port = Port::open(&mut driver, 0);
    driver.arm_cq(port.tx.cq);
    driver.machine.interrupts.clear();
    add(
        &mut driver,
        "on = 'doorbell'; match.register = 0; do = 'drop'",
    );
    add(&mut driver, "on = 'interrupt'; do = 'drop'");
    assert_eq!(port.send(&mut driver, port.oob(), &pattern(60)), None);
    assert_eq!(
        port.send(&mut driver, port.oob(), &pattern(60)),
        Some(CqeType::TX_OKAY)
    );
    assert_eq!(
        (driver.machine.frames.len(), driver.machine.interrupts.len()),
        (2, 0)
    );
}

#[test]
fn frames_are_lost_repeated_reordered_and_corrupted() {
    let sent_with = |action: &str| {
        let mut driver = Driver::new();
        let mut port = Port::open(&mut driver, 0);
        add(
            &mut driver,
            &format!("on = 'tx-frame'; match.length = 61; do = '{action}'"),
        );
        for length in 60..63 {
            port.send(&mut driver, port.oob(), &pattern(length));
        }
        let frames = driver.machine.frames.iter();
        frames
            .map(|(_, frame)| {
                if *frame == pattern(frame.len()) {
                    frame.len()
                } else {
                    0
                }
            })
            .collect::<Vec<_>>()
    };
    assert_eq!(sent_with("drop"), [60, 62]);
    assert_eq!(sent_with("repeat"), [60, 61, 61, 62]);
    assert_eq!(sent_with("reorder"), [60, 62, 61]);
    assert_eq!(sent_with("corrupt"), [60, 0, 62]);
}

#[test]
fn an_arriving_frame_can_be_delayed() {
    let mut driver = Driver::new();
    let mut port = Port::open(&mut driver, 0);
    port.give_buffer(&mut driver, 0, PAGE);
    add(&mut driver, "on = 'rx-frame'; do = 'delay'; delay = '3ms'");
    assert!(port.arrive(&mut driver, &pattern(60)).is_none());
    at(&mut driver, 3);
    assert_eq!(
        driver.device.status().ports[0].counters.rx.total().frames,
        1
    );
}

#[test]
fn an_id_can_be_chosen() {
    let mut driver = Driver::new();
    add(&mut driver, "on = 'now'; do = 'next-id'; set.sq = 400");
    assert_eq!(Port::open(&mut driver, 0).tx.wq.id, 400);
}
