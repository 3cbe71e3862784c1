//! The service reset.

use zerocopy::FromZeros;

use crate::protocol::bootstrap::{SmcMessage, SmcType};
use crate::protocol::eth::CqeType;
use crate::protocol::message::{DeviceType, Opcode, StatusCode};
use crate::protocol::queue::{Eqe, EqeType};
use crate::test_driver::frames::pattern;
use crate::test_driver::hwc::{Driver, PAGE};
use crate::test_driver::port::{Port, VECTOR};
use crate::test_driver::rnic::Rnic;
use crate::{Config, Objects, ServiceError, State};

fn reset(driver: &mut Driver) -> Result<(), ServiceError> {
    driver
        .device
        .order(&mut driver.machine, crate::ServiceEvent::Reset)?;
    driver.settle();
    Ok(())
}

#[test]
fn the_driver_is_told_and_then_hears_nothing() {
    let mut driver = Driver::new();
    let mut port = Port::open(&mut driver, 0);
    Rnic::open(&mut driver);
    port.give_buffer(&mut driver, 0, PAGE);
    driver.machine.interrupts.clear();
    reset(&mut driver).unwrap();
    let event: Eqe = driver.eq.take(&mut driver.machine).unwrap();
    assert_eq!(
        (event.kind, &driver.machine.interrupts[..]),
        (EqeType::HWC_RESET_REQUEST, &[0][..])
    );
    let status = driver.device.status();
    assert_eq!(
        (status.state, status.objects),
        (State::InService, Objects::default())
    );
    assert!(status.rdma.is_none());

    let accesses = driver.machine.accesses;
    driver.post_request(Opcode::LIST_DEVICES, DeviceType::NONE, &[], 0);
    assert!(driver.take_reply().is_none());
    assert!(port.arrive(&mut driver, &pattern(60)).is_none());
    assert_eq!(driver.machine.accesses, accesses, "no DMA at all");
    assert_eq!(
        driver.device.status().refusals,
        0,
        "none of this is the driver's fault"
    );
}

#[test]
fn the_event_reaches_a_driver_that_is_inside_its_handler() {
    let mut driver = Driver::new();
    driver.post_request(Opcode::LIST_DEVICES, DeviceType::NONE, &[], 0);
    driver.machine.interrupts.clear();
    reset(&mut driver).unwrap();
    assert_eq!(driver.machine.interrupts, [0u16; 0], "the EQ is not armed");
    assert!(driver.take_reply().is_some());
    assert_eq!(driver.machine.interrupts, [0]);
}

#[test]
fn sends_still_complete_so_that_the_driver_can_drain() {
    let mut driver = Driver::new();
    let mut port = Port::open(&mut driver, 0);
    driver.arm_cq(port.tx.cq);
    reset(&mut driver).unwrap();
    assert_eq!(
        port.send(&mut driver, port.oob(), &pattern(60)),
        Some(CqeType::TX_VF_DISABLED)
    );
    assert_eq!(driver.machine.interrupts.last(), Some(&VECTOR));
    assert!(driver.machine.frames.is_empty());

    assert_eq!(
        driver.shared_memory(SmcType::DESTROY_HWC, SmcMessage::new_zeroed()),
        0
    );
    assert_eq!(port.send(&mut driver, port.oob(), &pattern(60)), None);
}

#[test]
fn old_handles_are_stale_in_the_next_generation() {
    let mut driver = Driver::new();
    let (old_port, old_rnic) = (Port::open(&mut driver, 0), Rnic::open(&mut driver));
    reset(&mut driver).unwrap();
    driver.establish();
    let mut port = Port::open(&mut driver, 0);
    Rnic::open(&mut driver);
    assert_ne!((port.key, port.tx.wq.id), (old_port.key, old_port.tx.wq.id));
    for (opcode, handle) in [
        (Opcode::FENCE_RQ, old_port.rx[0].handle.0),
        (Opcode::DESTROY_ADAPTER, old_rnic.adapter.0),
    ] {
        assert_eq!(
            driver.status_of(opcode, &handle),
            StatusCode::INVALID_HANDLE
        );
        assert!(driver.last_refusal().ends_with("is from before a reset"));
    }
    assert_eq!(
        port.send(&mut driver, port.oob(), &pattern(60)),
        Some(CqeType::TX_OKAY)
    );
}

#[test]
fn a_reset_needs_a_running_driver() {
    let mut driver = Driver::power_on(Config::default());
    assert_eq!(reset(&mut driver), Err(ServiceError::NoDriver));
    driver.establish();
    assert_eq!(reset(&mut driver), Ok(()));
    assert_eq!(reset(&mut driver), Err(ServiceError::InService));
    assert_eq!(driver.device.status().service_resets, 1);
}

fn driver_with(settings: &str) -> Driver {
    let mut driver = Driver::power_on(toml::from_str(&format!("[service]\n{settings}")).unwrap());
    driver.establish();
    driver
}

#[test]
fn a_setting_decides_what_becomes_of_sends() {
    for (tx, completion) in [("succeeds", Some(CqeType::TX_OKAY)), ("stalls", None)] {
        let mut driver = driver_with(&format!("tx = '{tx}'"));
        let mut port = Port::open(&mut driver, 0);
        reset(&mut driver).unwrap();
        assert_eq!(port.send(&mut driver, port.oob(), &pattern(60)), completion);
        assert!(driver.machine.frames.is_empty());
    }
}

#[test]
fn an_hwc_can_answer_while_traffic_has_stopped() {
    let mut driver = driver_with("hwc = 'answers'");
    let mut port = Port::open(&mut driver, 0);
    port.give_buffer(&mut driver, 0, PAGE);
    reset(&mut driver).unwrap();
    assert!(port.arrive(&mut driver, &pattern(60)).is_none());
    assert_eq!(
        port.send(&mut driver, port.oob(), &pattern(60)),
        Some(CqeType::TX_VF_DISABLED)
    );
    driver.request::<()>(Opcode::FENCE_RQ, &port.rx[0].handle);
    assert_eq!(reset(&mut driver), Err(ServiceError::InService));
}

#[test]
fn a_device_that_is_away_answers_when_it_is_back_and_may_have_changed() {
    let mut driver = driver_with("away-ms = 500\nshared-memory = 'silent'\nreturns.ports = 1");
    reset(&mut driver).unwrap();
    let destroy = [SmcType::DESTROY_HWC.0, 0, 0, 0];
    driver
        .device
        .write(crate::Region::Bar0, crate::bar::SHM_OFFSET + 28, &destroy);
    driver.settle();
    assert_eq!(driver.device.status().state, State::InService);
    let back = driver.device.next_deadline().unwrap();
    assert_eq!(back.as_millis(), 500);
    driver.device.set_time(back);
    driver.settle();
    assert_eq!(driver.device.status().state, State::Idle);
    driver.establish();
    driver.device.receive(&mut driver.machine, 1, &pattern(60));
    assert_eq!(driver.device.status().ports.len(), 1);
}

#[test]
fn a_release_brings_a_device_back_early() {
    let mut driver = driver_with("away-ms = 500\nshared-memory = 'silent'");
    reset(&mut driver).unwrap();
    driver.order(crate::ServiceEvent::Release);
    driver.shared_memory(SmcType::DESTROY_HWC, SmcMessage::new_zeroed());
    assert_eq!(driver.device.status().state, State::Idle);
}

#[test]
fn a_setting_decides_what_becomes_of_the_kernels_datagrams() {
    use crate::protocol::queue::{Cqe, DoorbellRegister, WqeFlags};
    for (gsi, failed) in [
        ("fails", Some(true)),
        ("succeeds", Some(false)),
        ("stalls", None),
    ] {
        let mut driver = driver_with(&format!("gsi = '{gsi}'"));
        let mut rnic = Rnic::open(&mut driver);
        reset(&mut driver).unwrap();
        rnic.gsi_sq
            .put(&mut driver.machine, WqeFlags::new(), &[0; 24], &[]);
        driver.ring_wq(DoorbellRegister::SQ, rnic.gsi_sq);
        assert_eq!(
            rnic.cq
                .take::<Cqe>(&mut driver.machine)
                .map(|cqe| cqe.data[1] != 0),
            failed
        );
    }
}
