//! Requests, versions and values that a config adds.

use serde_json::json;

use super::faults::add;
use super::trace::records;
use super::{configured, limits};
use crate::Config;
use crate::protocol::message::{Opcode, StatusCode};
use crate::test_driver::hwc::Driver;

const NEW: Opcode = Opcode(0x2_00ff);
const ADDS_NEW: &str = "[[request]]
name = 'X_SET_RATE'
opcode = 0x200ff
fields = ['rate: u32', 'ids: u16[2]']
reply = ['granted: u32', 'rates: u32[2]']
set = { granted = 7, 'rates[1]' = 9 }";

#[test]
fn a_new_request_is_answered_traced_and_met_by_rules() {
    let mut driver = configured(ADDS_NEW);
    add(
        &mut driver,
        "on = 'X_SET_RATE'; do = 'fail'; match.'ids[1]' = 2",
    );
    driver.device.take_trace();
    assert_eq!(driver.request::<[u32; 3]>(NEW, &[5u32, 2]), [7, 0, 9]);
    let request = &records(&mut driver, "request")[0];
    assert_eq!(
        (&request["name"], &request["fields"]["rate"]),
        (&json!("X_SET_RATE"), &json!(5))
    );
    assert!(!driver.status_of(NEW, &[5u32, 2 << 16]).is_success());
    assert_eq!(driver.status_of(NEW, &5u32), StatusCode::INVALID_PARAMETER);
    assert_eq!(limits(&driver), []);
}

#[test]
fn a_newer_version_is_no_limit_and_the_model_carries_it_out() {
    let mut driver = configured(
        "request = [{ name = 'CREATE_PD', version = 9, fields = ['x_class: u64'], reply = ['x_quota: u64'], set.x_quota = 3 }]",
    );
    driver.version = Some(9);
    driver.device.take_trace();
    let [handle, _, quota]: [u64; 3] = driver.request(Opcode::CREATE_PD, &[0u64, 4]);
    assert!(handle != 0 && quota == 3);
    assert_eq!(
        records(&mut driver, "request")[0]["fields"]["x_class"],
        "0x4"
    );
    assert_eq!(limits(&driver), []);
}

#[test]
fn an_unknown_request_is_traced_with_its_opcode_and_its_bytes() {
    let mut driver = Driver::new();
    driver.device.take_trace();
    driver.status_of(NEW, &[1u8, 0xab]);
    let request = &records(&mut driver, "request")[0];
    assert_eq!(
        (&request["name"], &request["fields"]["body"]),
        (&json!("0x200ff"), &json!("01ab"))
    );
}

#[test]
fn an_element_of_a_long_array_is_set_and_traced() {
    let mut driver = Driver::new();
    add(
        &mut driver,
        "on = 'LIST_DEVICES'; do = 'override'; set.'devs[3]' = 5",
    );
    driver.device.take_trace();
    let reply: [u32; 6] = driver.request(Opcode::LIST_DEVICES, &());
    assert_eq!(reply[5], 5);
    assert_eq!(records(&mut driver, "reply")[0]["fields"]["devs"][3], 5);
}

#[test]
fn a_mistake_in_an_addition_is_named() {
    for (addition, expected) in [
        ("name = 'X_NEW'", "a new one needs an opcode"),
        ("name = 'NEW', opcode = 0x200ff", "begins with X_"),
        (
            "name = 'X_NEW', opcode = 0x20003",
            "CONFIG_VPORT_TX has the opcode",
        ),
        (
            "name = 'CREATE_PD', fields = ['x_a: u8']",
            "its version must be above",
        ),
        (
            "name = 'CREATE_PD', reply = ['a: u8']",
            "must begin with x_",
        ),
        (
            "name = 'CREATE_PD', reply = ['x_a: u7']",
            "is no field such as",
        ),
        (
            "name = 'CREATE_PD', reply = ['x_a: u64[65535]']",
            "a message has at most",
        ),
        ("name = 'CREATE_PD', set.x_a = 1", "field of its reply"),
        ("name = 'LIST_DEVICES', set.'devs[64]' = 1", "it has 64"),
    ] {
        let config = toml::from_str::<Config>(&format!("request = [{{ {addition} }}]"));
        let error = config.unwrap_err().to_string();
        assert!(error.contains(expected), "{addition}: {error}");
    }
}
