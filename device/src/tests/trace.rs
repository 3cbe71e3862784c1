//! The trace.

use serde_json::{Value, json};

use super::faults::add;
use crate::ServiceEvent;
use crate::protocol::message::Opcode;
use crate::protocol::queue::{Cqe, DoorbellRegister};
use crate::test_driver::frames::pattern;
use crate::test_driver::hwc::Driver;
use crate::test_driver::port::Port;

pub fn records(driver: &mut Driver, kind: &str) -> Vec<Value> {
    let records = driver.device.take_trace().into_iter();
    let records = records.map(|record| json!(record));
    records.filter(|record| record["type"] == kind).collect()
}

fn receive(driver: &mut Driver) {
    driver.device.receive(&mut driver.machine, 0, &pattern(60));
    driver.settle();
}

#[test]
fn the_trace_tells_the_story() {
    let mut driver = Driver::new();
    driver.device.take_trace();
    add(
        &mut driver,
        "on = 'CREATE_PD'; do = 'override'; set.pd_id = 9",
    );
    let [handle, _]: [u64; 2] = driver.request(Opcode::CREATE_PD, &1u64);
    driver.status_of(Opcode::DESTROY_PD, &0u64);
    driver.order(ServiceEvent::Reset);
    let trace = json!(driver.device.take_trace());
    let types: Vec<_> = trace
        .as_array()
        .unwrap()
        .iter()
        .map(|record| &record["type"])
        .collect();
    assert_eq!(
        types,
        [
            "request", "fault", "reply", "request", "refusal", "finding", "reply", "event",
            "service"
        ]
    );
    assert_eq!(trace[0]["fields"]["flags"], 1);
    assert_eq!(
        trace[2]["fields"],
        json!({"pd_handle": format!("{handle:#x}"), "pd_id": 9})
    );
}

#[test]
fn a_faults_record_says_what_it_changed() {
    let mut driver = Driver::new();
    driver.device.take_trace();
    add(
        &mut driver,
        "on = 'CREATE_PD'; do = 'override'; set.pd_id = 9; set.status = 0",
    );
    add(
        &mut driver,
        "on = 'request'; nth = 2; do = 'fail'; status = 'DEVICE_BUSY'",
    );
    add(&mut driver, "on = 'frame'; do = 'delay'; delay = '500ms'");
    let [_, first]: [u64; 2] = driver.request(Opcode::CREATE_PD, &1u64);
    driver.status_of(Opcode::LIST_DEVICES, &());
    receive(&mut driver);
    let [_, second]: [u64; 2] = driver.request(Opcode::CREATE_PD, &1u64);
    let faults = records(&mut driver, "fault");
    let effects: Vec<_> = faults.iter().map(|record| &record["effect"]).collect();
    assert_eq!(
        effects[0]["changed"],
        json!({"pd_id": {"from": second - 1, "to": first}})
    );
    assert_eq!(
        [&effects[1]["do"], &effects[1]["on"], &effects[1]["status"]],
        [
            &json!("fail"),
            &json!("LIST_DEVICES"),
            &json!(0x8000_0011u32)
        ]
    );
    let fields = json!({"port": 0, "length": 60, "is_roce": 0});
    assert_eq!(
        *effects[2],
        json!({"do": "delay", "on": "rx-frame", "fields": fields, "delay": 0.5})
    );
}

#[test]
fn the_record_of_a_corruption_names_the_bit() {
    let mut driver = Driver::new();
    let mut port = Port::open(&mut driver, 0);
    driver.device.take_trace();
    add(&mut driver, "on = 'tx-frame'; do = 'corrupt'");
    let mut frame = pattern(60);
    port.send(&mut driver, port.oob(), &frame);
    driver.settle();
    let bit = records(&mut driver, "fault")[0]["effect"]["bit"]
        .as_u64()
        .unwrap();
    frame[bit as usize / 8] ^= 1 << (bit % 8);
    assert_eq!(driver.machine.frames, [(0, frame)]);
}

#[test]
fn queues_are_traced_only_on_request() {
    let mut driver = Driver::new();
    driver.device.take_trace();
    for (is_wanted, expected) in [
        (false, "request reply"),
        (
            true,
            "doorbell request completion reply completion event doorbell doorbell doorbell",
        ),
    ] {
        driver.device.trace_queues(is_wanted);
        driver.status_of(Opcode::LIST_DEVICES, &());
        let trace = json!(driver.device.take_trace());
        let types = trace.as_array().unwrap().iter();
        let types: Vec<_> = types.filter_map(|record| record["type"].as_str()).collect();
        assert_eq!(types.join(" "), expected);
    }
    add(
        &mut driver,
        "on = 'doorbell'; match.register = 'RQ'; do = 'drop'",
    );
    driver.ring_wq(DoorbellRegister::RQ, driver.rq);
    driver.ring_wq(DoorbellRegister::SQ, driver.sq);
    let [doorbell] = &records(&mut driver, "doorbell")[..] else {
        panic!("one doorbell has arrived")
    };
    assert_eq!(doorbell["name"], "SQ");
    assert_eq!(
        doorbell["fields"],
        json!({"queue": driver.sq.id, "position": driver.sq.count})
    );
}

#[test]
fn completions_are_traced_as_the_driver_gets_them() {
    let mut driver = Driver::new();
    let mut port = Port::open(&mut driver, 0);
    driver.device.take_trace();
    driver.device.trace_queues(true);
    for action in [
        "do = 'drop'",
        "nth = 2; do = 'hold'",
        "nth = 2; do = 'override'; set.pkt_len = 7",
    ] {
        add(&mut driver, &format!("on = 'rx-completion'; {action}"));
    }
    for _ in 0..2 {
        port.give_buffer(&mut driver, 0, 2048);
        receive(&mut driver);
    }
    assert_eq!(records(&mut driver, "completion"), [Value::Null; 0]);
    driver.order(ServiceEvent::Release);
    driver.settle();
    let [record] = &records(&mut driver, "completion")[..] else {
        panic!("one completion has arrived")
    };
    let cqe: Cqe = port.rx[0].cq.take(&mut driver.machine).unwrap();
    let data: String = cqe.data.iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(record["data"], data);
    assert_eq!(record["name"], "rx-completion");
    assert_eq!(record["fields"]["pkt_len"], 7);
    assert_eq!(record["fields"]["queue"], port.rx[0].wq.id);
}

#[test]
fn records_that_find_no_room_leave_a_gap() {
    let mut driver = Driver::new();
    driver.device.take_trace();
    driver.device.trace_queues(true);
    (0..(1 << 16) + 5).for_each(|_| driver.ring_wq(DoorbellRegister::SQ, driver.sq));
    let last = json!(driver.device.take_trace().pop());
    assert_eq!(
        (&last["type"], &last["records"]),
        (&json!("gap"), &json!(5))
    );
    assert!(driver.device.take_trace().is_empty());
}

#[test]
fn a_shape_is_told_once_between_two_requests() {
    let mut driver = Driver::new();
    let mut port = Port::open(&mut driver, 0);
    driver.device.take_trace();
    for sends in [2, 9] {
        for _ in 0..sends {
            port.send(&mut driver, port.oob(), &pattern(60));
            driver.settle();
        }
        driver.status_of(Opcode::LIST_DEVICES, &());
        let trace = driver.device.take_trace().into_iter().map(|it| json!(it));
        let own = trace.filter(|record| record["name"] == "an SQ's doorbell");
        let told = Vec::from_iter(own.map(|it| json!([it["type"], it["count"]])));
        let all = [json!(["shape", null]), json!(["repeats", 9])];
        assert_eq!(told, all[..if sends < 8 { 1 } else { 2 }]);
    }
}
