//! The ledger's findings.

use zerocopy::FromZeros;

use super::faults::add;
use crate::protocol::bootstrap::{SmcMessage, SmcType};
use crate::protocol::eth::DestroyWqObjReq;
use crate::protocol::message::Opcode;
use crate::protocol::queue::{DoorbellRegister, QueueType, WqeFlags};
use crate::protocol::{MemKey, PdHandle};
use crate::test_driver::frames::pattern;
use crate::test_driver::hwc::{Driver, Ring, sge};
use crate::test_driver::port::Port;
use crate::test_driver::rnic::Rnic;
use crate::{FindingKind, ServiceEvent};

/// Each finding's kind, and the request that made its object.
fn findings(driver: &Driver) -> Vec<(FindingKind, String)> {
    let findings = driver.device.status().findings.into_iter();
    findings
        .map(|finding| {
            (
                finding.kind,
                finding
                    .made_by
                    .map(|origin| origin.name)
                    .unwrap_or_default(),
            )
        })
        .collect()
}

#[track_caller]
fn assert_found(driver: &Driver, expected: &[(FindingKind, &str)]) {
    let expected: Vec<_> = expected
        .iter()
        .map(|&(kind, request)| (kind, request.to_owned()))
        .collect();
    assert_eq!(findings(driver), expected);
}

pub fn destroy_hwc(driver: &mut Driver) {
    driver.shared_memory(SmcType::DESTROY_HWC, SmcMessage::new_zeroed());
}

#[test]
fn what_is_left_at_unload_has_leaked() {
    let mut driver = Driver::new();
    let [kept, freed]: [PdHandle; 2] = [(); 2].map(|()| driver.request(Opcode::CREATE_PD, &0u64));
    driver.request::<()>(Opcode::DESTROY_PD, &freed);
    destroy_hwc(&mut driver);
    let text = format!(
        "PD handle {:#x}, made by CREATE_PD (request 1), was left when the driver destroyed the HWC",
        kept.0
    );
    assert_eq!(
        driver
            .device
            .status()
            .findings
            .iter()
            .map(|finding| &finding.text)
            .collect::<Vec<_>>(),
        [&text]
    );
}

#[test]
fn queue_pairs_and_cqs_leak_with_their_adapter() {
    let mut driver = Driver::new();
    let rnic = Rnic::open(&mut driver);
    driver.request::<()>(Opcode::DESTROY_ADAPTER, &rnic.adapter);
    assert_found(
        &driver,
        &[
            (FindingKind::Leak, "CREATE_CQ"),
            (FindingKind::Leak, "CREATE_UD_QP"),
        ],
    );
}

#[test]
fn what_a_fault_or_a_reset_has_left_is_not_the_drivers_leak() {
    let mut driver = Driver::new();
    let pd: PdHandle = driver.request(Opcode::CREATE_PD, &0u64);
    add(&mut driver, "on = 'DESTROY_PD'; do = 'fail'");
    driver.status_of(Opcode::DESTROY_PD, &pd);
    destroy_hwc(&mut driver);
    for event in [
        ServiceEvent::Reset,
        ServiceEvent::HwcDead,
        ServiceEvent::Flr,
    ] {
        driver.establish();
        Port::open(&mut driver, 0);
        driver.order(event);
        driver.set_command(crate::pci::reg::COMMAND_MEMORY | crate::pci::reg::COMMAND_MASTER);
        destroy_hwc(&mut driver);
    }
    assert_found(&driver, &[]);
    let status = driver.device.status();
    assert_eq!((status.audited_generation, status.generation), (1, 4));
}

#[test]
fn handles_and_doorbells_from_before_a_reset_are_stale() {
    let mut driver = Driver::new();
    let pd: PdHandle = driver.request(Opcode::CREATE_PD, &0u64);
    let port = Port::open(&mut driver, 0);
    driver.order(ServiceEvent::Reset);
    driver.ring_wq(DoorbellRegister::SQ, port.tx.wq);
    driver.establish();
    driver.status_of(Opcode::DESTROY_PD, &pd);
    driver.ring_wq(DoorbellRegister::SQ, port.tx.wq);
    driver.ring_wq(DoorbellRegister::SQ, port.tx.wq);
    assert_found(
        &driver,
        &[
            (FindingKind::Stale, "CREATE_PD"),
            (FindingKind::Stale, "CREATE_WQ_OBJ"),
        ],
    );
    assert_eq!(driver.device.status().findings[1].count, 2);
}

#[test]
fn bad_destroys_are_told_apart() {
    let mut driver = Driver::new();
    let rnic = Rnic::open(&mut driver);
    let pd: PdHandle = driver.request(Opcode::CREATE_PD, &0u64);
    for handle in [pd, pd, rnic.pd, PdHandle(u64::MAX)] {
        driver.status_of(Opcode::DESTROY_PD, &handle);
    }
    assert_found(
        &driver,
        &[
            (FindingKind::DoubleDestroy, "CREATE_PD"),
            (FindingKind::InUse, "CREATE_PD"),
            (FindingKind::BadHandle, ""),
        ],
    );
}

#[test]
fn a_dead_queue_may_be_rung_but_not_steered_to() {
    let mut driver = Driver::new();
    let port = Port::open(&mut driver, 0);
    let request = DestroyWqObjReq {
        wq_type: QueueType::RQ,
        reserved: 0,
        wq_obj_handle: port.rx[0].handle,
    };
    driver.request::<()>(Opcode::DESTROY_WQ_OBJ, &request);
    driver.ring_wq(DoorbellRegister::RQ, port.rx[0].wq);
    assert_found(&driver, &[]);
    driver.device.receive(&mut driver.machine, 0, &pattern(60));
    assert_found(&driver, &[(FindingKind::DeadSteering, "CREATE_WQ_OBJ")]);
}

#[test]
fn an_overrun_and_a_wild_buffer_name_their_queue() {
    let mut driver = Driver::new();
    let mut port = Port::open(&mut driver, 0);
    driver.ring_wq(
        DoorbellRegister::SQ,
        Ring {
            count: port.tx.wq.size + 32,
            ..port.tx.wq
        },
    );
    port.tx.wq.put(
        &mut driver.machine,
        WqeFlags::new(),
        &[0; 8],
        &[sge(1 << 40, MemKey(port.key.0), 60)],
    );
    driver.ring_wq(DoorbellRegister::SQ, port.tx.wq);
    assert_found(
        &driver,
        &[
            (FindingKind::Overrun, "CREATE_WQ_OBJ"),
            (FindingKind::Dma, "CREATE_WQ_OBJ"),
        ],
    );
    assert_eq!(
        driver.device.status().findings[1].object,
        format!("SQ {:#x}", port.tx.wq.id)
    );
}
