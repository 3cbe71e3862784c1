//! The ledger doubts what a fault has kept from the driver, and nothing else.

use std::time::Duration;

use zerocopy::{FromZeros, IntoBytes};

use super::faults::add;
use super::ledger::destroy_hwc;
use crate::FindingKind::{self, BadHandle, DeadSteering, DoubleDestroy, InUse, Leak, Overrun};
use crate::protocol::eth::{CfgRxSteerReq, DestroyWqObjReq, TriState};
use crate::protocol::gdma::{CreateMrReq, CreateMrResp, CreateQueueReq, MrType};
use crate::protocol::message::{DeviceType, Opcode, StatusCode};
use crate::protocol::queue::{DoorbellRegister, QueueType};
use crate::protocol::{MrHandle, PdHandle, RegionHandle};
use crate::test_driver::frames::pattern;
use crate::test_driver::hwc::{Driver, PAGE};
use crate::test_driver::port::Port;
use crate::{Finding, ServiceEvent};

type Expected<'a> = &'a [(FindingKind, &'a str)];

/// Each is given by its kind and the request that made its object.
#[track_caller]
fn assert_judged(driver: &Driver, findings: Expected, doubts: Expected) {
    fn brief(list: &[Finding]) -> Vec<(FindingKind, &str)> {
        let origins = list.iter().map(|finding| finding.made_by.as_ref());
        let names = origins.map(|origin| origin.map_or("", |origin| &origin.name));
        list.iter().map(|finding| finding.kind).zip(names).collect()
    }
    let status = driver.device.status();
    assert_eq!(brief(&status.findings), findings, "{:#?}", status.findings);
    assert_eq!(brief(&status.doubts), doubts, "{:#?}", status.doubts);
}

fn is_audited(driver: &Driver) -> bool {
    let status = driver.device.status();
    status.audited_generation == status.generation
}

const LEAKED_REGION: Expected = &[(Leak, "CREATE_DMA_REGION")];
const LEFT_PD: Expected = &[(Leak, "CREATE_PD")];

fn region(driver: &mut Driver) -> RegionHandle {
    driver.region_ring(PAGE as u32).1
}

fn pd(driver: &mut Driver) -> PdHandle {
    driver.request(Opcode::CREATE_PD, &1u64)
}

fn mr(driver: &mut Driver, pd_handle: PdHandle) -> MrHandle {
    let request = CreateMrReq {
        pd_handle,
        mr_type: MrType::GPA,
        ..FromZeros::new_zeroed()
    };
    let reply: CreateMrResp = driver.request(Opcode::CREATE_MR, &request);
    reply.mr_handle
}

fn ask_for_pd(driver: &mut Driver) {
    driver.post_request(Opcode::CREATE_PD, DeviceType::HWC, &[0; 8], 16);
}

fn at(driver: &mut Driver, milliseconds: u64) {
    driver.device.set_time(Duration::from_millis(milliseconds));
    driver.settle();
}

fn tell_timeout(driver: &mut Driver, ms: u32) {
    driver.order(ServiceEvent::HwcTimeout { ms });
    assert!(driver.take_reply().is_none());
}

/// Asks for an EQ on a new region, and returns that and the status.
fn ask_for_eq(driver: &mut Driver) -> (RegionHandle, StatusCode) {
    let registration = driver.register(DeviceType::MANA);
    let request = CreateQueueReq {
        kind: QueueType::EQ,
        pdid: registration.pdid,
        doorbell_id: registration.db_id,
        gdma_region: region(driver),
        queue_size: PAGE as u32,
        ..FromZeros::new_zeroed()
    };
    let (status, _) = driver.try_request::<u32>(Opcode::CREATE_QUEUE, DeviceType::MANA, &request);
    (request.gdma_region, status)
}

#[test]
fn a_reply_that_comes_in_time_switches_nothing_off() {
    for rule in [
        "on = 'CREATE_PD'; do = 'delay'; delay = '1ms'",
        "on = 'CREATE_PD'; do = 'delay'; delay = '20s'",
        "on = 'CREATE_PD'; do = 'override'; set.pd_id = 9",
        "on = 'CREATE_PD'; do = 'override'; set.status = 0",
        "on = 'hwc-completion'; do = 'hold'",
        "on = 'event'; do = 'hold'",
        "on = 'interrupt'; do = 'drop'",
    ] {
        let mut driver = Driver::new();
        add(&mut driver, rule);
        ask_for_pd(&mut driver);
        driver.order(ServiceEvent::Release);
        at(&mut driver, 20_000);
        assert!(driver.take_reply().is_some(), "{rule}");
        assert_eq!(driver.device.status().faults[0].fired, 1, "{rule}");
        destroy_hwc(&mut driver);
        assert_judged(&driver, LEFT_PD, &[]);
        assert!(is_audited(&driver), "{rule}");
    }
}

#[test]
fn a_lost_reply_puts_its_own_object_in_doubt() {
    let mut driver = Driver::new();
    region(&mut driver);
    add(&mut driver, "on = 'CREATE_PD'; do = 'drop'");
    ask_for_pd(&mut driver);
    tell_timeout(&mut driver, 30_000);
    region(&mut driver);
    destroy_hwc(&mut driver);
    assert_judged(&driver, &[LEAKED_REGION[0]; 2], LEFT_PD);
    assert!(is_audited(&driver));
    let text = &driver.device.status().doubts[0].text;
    let why = "HWC, but the driver may have missed the reply to CREATE_PD (request 2)";
    assert!(text.ends_with(why), "{text}");
}

#[test]
fn a_reply_is_late_by_the_timeout_that_the_driver_was_told() {
    for by_event in [false, true] {
        let mut driver = Driver::new();
        if by_event {
            tell_timeout(&mut driver, 3000);
        } else {
            let rule = "on = 'QUERY_HWC_TIMEOUT'; do = 'override'; set.timeout_ms = 3000";
            add(&mut driver, rule);
            driver.request::<u64>(Opcode::QUERY_HWC_TIMEOUT, &30_000u64);
        }
        region(&mut driver);
        add(&mut driver, "on = 'CREATE_PD'; do = 'delay'; delay = '4s'");
        ask_for_pd(&mut driver);
        at(&mut driver, 4000);
        assert!(driver.take_reply().is_some());
        tell_timeout(&mut driver, 30_000);
        destroy_hwc(&mut driver);
        assert_judged(&driver, LEAKED_REGION, LEFT_PD);
    }
}

#[test]
fn a_driver_that_has_given_up_leaves_doubts_and_no_audit() {
    for rule in [
        "on = 'CREATE_PD'; do = 'drop'",
        "on = 'CREATE_PD'; do = 'delay'; delay = '60s'",
        "on = 'CREATE_PD'; do = 'repeat'",
        "on = 'CREATE_PD'; do = 'override'; set.hwc_msg_id = 1",
        "on = 'hwc-completion'; do = 'drop'",
        "on = 'hwc-completion'; do = 'hold'",
        "on = 'hwc-completion'; do = 'override'; set.tx_oob_data_size = 1",
        "on = 'event'; match.is_hwc = 1; do = 'drop'",
        "on = 'event'; do = 'override'; set.detail = 99",
        "on = 'interrupt'; do = 'drop'",
        "on = 'CREATE_PD'; do = 'post-event'; set.kind = 135",
    ] {
        let mut driver = Driver::new();
        region(&mut driver);
        add(&mut driver, rule);
        ask_for_pd(&mut driver);
        destroy_hwc(&mut driver);
        assert_judged(&driver, &[], &[LEAKED_REGION[0], LEFT_PD[0]]);
        assert!(!is_audited(&driver), "{rule}");

        // The doubt ends with its HWC.
        driver.establish();
        pd(&mut driver);
        destroy_hwc(&mut driver);
        assert_judged(&driver, LEFT_PD, &[LEAKED_REGION[0], LEFT_PD[0]]);
        assert!(is_audited(&driver), "{rule}");
    }
}

#[test]
fn a_queue_that_is_overrun_after_a_false_completion_is_no_mistake() {
    let overrun = &[(Overrun, "CREATE_WQ_OBJ")][..];
    for (effect, findings, doubts) in [
        ("'count'", overrun, &[][..]),
        ("'repeat'", &[], overrun),
        ("'override'; set.wqe_offset = 9", &[], overrun),
    ] {
        let mut driver = Driver::new();
        let mut port = Port::open(&mut driver, 0);
        add(&mut driver, &format!("on = 'tx-completion'; do = {effect}"));
        port.send(&mut driver, port.oob(), &pattern(60));
        port.tx.wq.count += 2 * port.tx.wq.size;
        driver.ring_wq(DoorbellRegister::SQ, port.tx.wq);
        assert_judged(&driver, findings, doubts);
    }
}

#[test]
fn requests_that_pile_up_behind_a_lost_completion_are_no_mistake() {
    let mut driver = Driver::new();
    let handle = pd(&mut driver);
    add(&mut driver, "on = 'hwc-completion'; do = 'drop'");
    driver.post_request(Opcode::LIST_DEVICES, DeviceType::HWC, &[], 0);
    // A new timeout does not bring the lost buffer back.
    driver.order(ServiceEvent::HwcTimeout { ms: 30_000 });
    for _ in 0..100 {
        driver.post_request(Opcode::DESTROY_PD, DeviceType::HWC, handle.as_bytes(), 0);
    }
    destroy_hwc(&mut driver);
    assert_judged(&driver, &[], &[(Overrun, ""), LEFT_PD[0]]);
    assert!(!is_audited(&driver));
}

#[test]
fn a_lost_request_may_have_destroyed_what_is_not_named_again() {
    let mut driver = Driver::new();
    let (lost, named) = (pd(&mut driver), region(&mut driver));
    add(&mut driver, "on = 'doorbell'; do = 'drop'");
    driver.post_request(Opcode::DESTROY_PD, DeviceType::HWC, lost.as_bytes(), 0);
    // The next request overwrites it, and is served twice.
    driver.post_request(Opcode::LIST_DEVICES, DeviceType::HWC, &[], 0);
    driver.post_reply_buffer();
    driver.post_reply_buffer();
    driver.order(ServiceEvent::HwcTimeout { ms: 30_000 });
    let request = [named.0, 0];
    driver.post_request(
        Opcode::DMA_REGION_ADD_PAGES,
        DeviceType::HWC,
        request.as_bytes(),
        0,
    );
    destroy_hwc(&mut driver);
    assert_judged(&driver, LEAKED_REGION, LEFT_PD);
}

#[test]
fn a_driver_may_ask_again_before_it_gives_the_buffer_back() {
    let mut driver = Driver::new();
    ask_for_pd(&mut driver);
    driver.post_request(Opcode::LIST_DEVICES, DeviceType::HWC, &[], 0);
    driver.post_reply_buffer();
    destroy_hwc(&mut driver);
    assert_judged(&driver, LEFT_PD, &[]);
}

#[test]
fn an_unheard_destroy_may_be_tried_again_but_no_other() {
    let mut driver = Driver::new();
    let (unheard, heard) = (pd(&mut driver), region(&mut driver));
    driver.request::<()>(Opcode::DESTROY_DMA_REGION, &heard);
    add(&mut driver, "on = 'DESTROY_PD'; do = 'drop'");
    driver.post_request(Opcode::DESTROY_PD, DeviceType::HWC, unheard.as_bytes(), 0);
    driver.status_of(Opcode::DESTROY_PD, &unheard);
    driver.status_of(Opcode::DESTROY_DMA_REGION, &heard);
    driver.status_of(Opcode::DESTROY_PD, &u64::MAX);
    assert_judged(
        &driver,
        &[(DoubleDestroy, "CREATE_DMA_REGION"), (BadHandle, "")],
        &[(DoubleDestroy, "CREATE_PD")],
    );
}

#[test]
fn a_create_that_is_said_to_fail_leaves_its_region_to_the_driver() {
    let mut driver = Driver::new();
    add(
        &mut driver,
        "on = 'CREATE_QUEUE'; do = 'override'; set.status = 0xc0000001",
    );
    let (region, status) = ask_for_eq(&mut driver);
    assert_eq!(status, StatusCode::UNSUCCESSFUL);
    driver.status_of(Opcode::DESTROY_DMA_REGION, &region);
    pd(&mut driver);
    destroy_hwc(&mut driver);
    let doubts = [(DoubleDestroy, "CREATE_DMA_REGION"), (Leak, "CREATE_QUEUE")];
    assert_judged(&driver, LEFT_PD, &doubts);
    assert!(is_audited(&driver));
}

#[test]
fn a_create_that_is_said_to_succeed_seems_to_take_its_region() {
    let mut driver = Driver::new();
    add(&mut driver, "on = 'CREATE_QUEUE'; do = 'fail'");
    add(
        &mut driver,
        "on = 'CREATE_QUEUE'; do = 'override'; set.status = 0; set.queue_index = 77",
    );
    assert_eq!(ask_for_eq(&mut driver).1, StatusCode::SUCCESS);
    driver.status_of(Opcode::DISABLE_QUEUE, &[QueueType::EQ.0, 77, 1]);
    pd(&mut driver);
    destroy_hwc(&mut driver);
    assert_judged(&driver, LEFT_PD, &[(BadHandle, ""), LEAKED_REGION[0]]);
}

#[test]
fn an_overridden_handle_hides_its_object_and_excuses_itself() {
    let mut driver = Driver::new();
    add(
        &mut driver,
        "on = 'CREATE_PD'; do = 'override'; set.pd_handle = 5",
    );
    let told = pd(&mut driver);
    driver.status_of(Opcode::DESTROY_PD, &told);
    driver.status_of(Opcode::DESTROY_PD, &6u64);
    destroy_hwc(&mut driver);
    assert_judged(&driver, &[(BadHandle, "")], &[(BadHandle, ""), LEFT_PD[0]]);
    assert_eq!(driver.device.status().findings[0].object, "PD handle 0x6");
}

#[test]
fn a_destroy_that_fails_or_seems_to_excuses_only_what_its_object_needs() {
    for rule in [
        "on = 'DESTROY_MR'; do = 'fail'",
        "on = 'DESTROY_MR'; do = 'override'; set.status = 1",
    ] {
        let mut driver = Driver::new();
        region(&mut driver);
        let needed = pd(&mut driver);
        let handle = mr(&mut driver, needed);
        add(&mut driver, rule);
        driver.status_of(Opcode::DESTROY_MR, &handle);
        destroy_hwc(&mut driver);
        assert_judged(&driver, LEAKED_REGION, LEFT_PD);
    }
}

#[test]
fn in_use_is_doubted_only_if_every_holder_is() {
    let mut driver = Driver::new();
    let [by_survivor, by_unknown, by_both] = [(); 3].map(|()| pd(&mut driver));
    mr(&mut driver, by_both);
    add(&mut driver, "on = 'DESTROY_MR'; do = 'fail'; times = 2");
    for pd in [by_survivor, by_both] {
        let handle = mr(&mut driver, pd);
        driver.status_of(Opcode::DESTROY_MR, &handle);
    }
    add(
        &mut driver,
        "on = 'CREATE_MR'; do = 'override'; set.mr_handle = 1",
    );
    mr(&mut driver, by_unknown);
    for pd in [by_survivor, by_unknown, by_both] {
        driver.status_of(Opcode::DESTROY_PD, &pd);
    }
    assert_judged(&driver, &[(InUse, "CREATE_PD")], &[(InUse, "CREATE_PD"); 2]);
    let blamed = &driver.device.status().findings[0].object;
    assert_eq!(*blamed, format!("PD handle {:#x}", by_both.0));
}

fn receive_with_no_rq(driver: &mut Driver, port: &Port) {
    let request = DestroyWqObjReq {
        wq_type: QueueType::RQ,
        reserved: 0,
        wq_obj_handle: port.rx[0].handle,
    };
    driver.request::<()>(Opcode::DESTROY_WQ_OBJ, &request);
    driver.device.receive(&mut driver.machine, 0, &pattern(60));
}

#[test]
fn steering_that_is_said_to_be_off_is_not_the_drivers_mistake() {
    let mut driver = Driver::new();
    let port = Port::open(&mut driver, 0);
    add(&mut driver, "on = 'CONFIG_VPORT_RX'; do = 'fail'");
    add(
        &mut driver,
        "on = 'CONFIG_VPORT_RX'; do = 'override'; set.status = 0",
    );
    let off = CfgRxSteerReq {
        vport: port.vport,
        ..FromZeros::new_zeroed()
    };
    driver.request::<()>(Opcode::CONFIG_VPORT_RX, &off);
    receive_with_no_rq(&mut driver, &port);
    assert_judged(&driver, &[], &[(DeadSteering, "CREATE_WQ_OBJ")]);
}

#[test]
fn steering_that_the_driver_has_not_heard_of_is_in_doubt_until_it_steers_again() {
    for steers_again in [false, true] {
        let mut driver = Driver::new();
        let port = Port::open(&mut driver, 0);
        let on = CfgRxSteerReq {
            vport: port.vport,
            rx_enable: TriState::TRUE,
            ..FromZeros::new_zeroed()
        };
        add(&mut driver, "on = 'CONFIG_VPORT_RX'; do = 'drop'");
        driver.post_request(Opcode::CONFIG_VPORT_RX, DeviceType::MANA, on.as_bytes(), 0);
        tell_timeout(&mut driver, 30_000);
        if steers_again {
            driver.request::<()>(Opcode::CONFIG_VPORT_RX, &on);
        }
        receive_with_no_rq(&mut driver, &port);
        let dead: Expected = &[(DeadSteering, "CREATE_WQ_OBJ")];
        let [findings, doubts] = if steers_again {
            [dead, &[]]
        } else {
            [&[], dead]
        };
        assert_judged(&driver, findings, doubts);
    }
}

#[test]
fn a_reply_that_comes_twice_may_give_two_objects_one_name() {
    let mut driver = Driver::new();
    add(&mut driver, "on = 'CREATE_PD'; do = 'repeat'");
    let handle = pd(&mut driver);
    assert!(driver.take_reply().is_some());
    driver.status_of(Opcode::DESTROY_PD, &handle);
    driver.status_of(Opcode::DESTROY_PD, &handle);
    assert_judged(&driver, &[], &[(DoubleDestroy, "CREATE_PD")]);
}

#[test]
fn findings_beyond_the_first_thousand_are_counted() {
    let mut driver = Driver::new();
    for handle in 0..1003u64 {
        driver.status_of(Opcode::DESTROY_PD, &handle);
    }
    let status = driver.device.status();
    assert_eq!((status.findings.len(), status.findings_lost), (1000, 3));
}
