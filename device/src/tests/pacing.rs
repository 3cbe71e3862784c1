//! Coalesced CQEs, interrupt moderation, the bandwidth clamp and the link.

use std::time::Duration;

use zerocopy::{FromZeros, IntoBytes};

use crate::protocol::eth::*;
use crate::protocol::gdma::{DRV_CAP_HW_VPORT_LINK_AWARE, VerifyVerReq};
use crate::protocol::message::{Opcode, StatusCode};
use crate::protocol::queue::*;
use crate::test_driver::frames::{V4, pattern, tcp, udp};
use crate::test_driver::hwc::{Driver, PAGE, sge};
use crate::test_driver::port::{Port, VECTOR};

fn at(driver: &mut Driver, micros: u64) {
    driver.device.set_time(Duration::from_micros(micros));
    driver.settle();
}

/// Has frames arrive between two polls, and returns their CQEs' types and data.
fn burst(eight: bool, frames: &[Vec<u8>]) -> Vec<(CqeType, RxCompOob)> {
    let mut driver = Driver::new();
    let mut port = Port::open(&mut driver, 0);
    let steering = port.steering(&[port.rx[0].handle], |request| {
        (
            request.cqe_coalescing_enable,
            request.cqe8_coalescing_enable,
        ) = (1, eight.into());
    });
    driver.request::<()>(Opcode::CONFIG_VPORT_RX, &steering[..]);
    for _ in frames {
        port.give_buffer(&mut driver, 0, 200);
    }
    for frame in frames {
        driver.device.receive(&mut driver.machine, 0, frame);
    }
    driver.settle();
    let completions = std::iter::from_fn(|| port.take_received(&mut driver));
    completions
        .map(|(_, oob)| (CqeType(oob.cqe_hdr.cqe_type()), oob))
        .collect()
}

#[test]
fn four_packets_share_a_cqe_unless_they_differ_or_one_is_truncated() {
    let mut frames: Vec<_> = (0..6).map(|size| udp(V4, &pattern(size))).collect();
    frames.extend([tcp(V4, b""), tcp(V4, &pattern(PAGE)), tcp(V4, b"")]);
    let cqes: Vec<_> = burst(false, &frames)
        .iter()
        .map(|(kind, oob)| (*kind, oob.ppi.map(|slot| slot.pkt_len)))
        .collect();
    let expected = [
        (CqeType::RX_COALESCED_4, [42, 43, 44, 45]),
        (CqeType::RX_COALESCED_4, [46, 47, 0, 0]),
        (CqeType::RX_OKAY, [54, 0, 0, 0]),
        (CqeType::RX_TRUNCATED, [0; 4]),
        (CqeType::RX_OKAY, [54, 0, 0, 0]),
    ];
    assert_eq!(cqes, expected);
}

#[test]
fn eight_packets_share_a_cqe_in_the_other_layout() {
    let ends = ["66.9.149.187:2794", "161.142.100.80:1766"];
    let frames: Vec<_> = (0..9).map(|size| udp(ends, &pattern(size))).collect();
    let [(kind, full), (_, rest)] = burst(true, &frames)[..] else {
        panic!("expected two CQEs")
    };
    assert_eq!(kind, CqeType::RX_COALESCED_8);
    assert_eq!(
        full.ppi[3].as_bytes(),
        [0x51ccc178u32, 48 | 49 << 16, 0x51ccc178].as_bytes()
    );
    assert_eq!((rest.ppi[0].pkt_len0, rest.ppi[0].pkt_len1), (50, 0));
}

#[test]
fn a_moderated_event_waits_for_its_time_or_its_count() {
    let mut driver = Driver::new();
    let mut port = Port::open(&mut driver, 0);
    let dim = DimDoorbell::new()
        .with_id(port.tx.cq.id)
        .with_mod_usec(100)
        .with_mod_comps(3);
    driver.ring(
        DoorbellRegister::DIM,
        dim.with_mod_usec_vld(true).with_mod_comps_vld(true).into(),
    );
    driver.arm_cq(port.tx.cq);
    port.send(&mut driver, port.oob(), &pattern(60));
    at(&mut driver, 99);
    assert!(!driver.machine.interrupts.contains(&VECTOR));
    assert_eq!(
        driver.device.next_deadline(),
        Some(Duration::from_micros(100))
    );
    at(&mut driver, 100);
    assert!(port.eq.take::<Eqe>(&mut driver.machine).is_some());

    driver.arm_cq(port.tx.cq);
    for is_third in [false, false, true, false] {
        port.send(&mut driver, port.oob(), &pattern(60));
        assert_eq!(port.eq.take::<Eqe>(&mut driver.machine).is_some(), is_third);
    }
    assert_eq!(driver.device.next_deadline(), None);
}

#[test]
fn the_clamp_paces_sends_but_not_the_hwc() {
    let mut driver = Driver::new();
    let mut port = Port::open(&mut driver, 0);
    let mut clamp = SetBwClampReq {
        vport: port.vport,
        enable_clamping: TriState::TRUE,
        link_speed_mbps: 150,
    };
    assert_eq!(
        driver.status_of(Opcode::SET_BW_CLAMP, &clamp),
        StatusCode::INVALID_PARAMETER
    );
    clamp.link_speed_mbps = 100;
    driver.request::<()>(Opcode::SET_BW_CLAMP, &clamp);
    // Each takes 100 microseconds at that rate.
    for _ in 0..50 {
        port.send(&mut driver, port.oob(), &pattern(1250));
    }
    for (micros, sent) in [(0, 1), (99, 1), (100, 2), (1000, 11)] {
        at(&mut driver, micros);
        assert_eq!(driver.machine.frames.len(), sent);
    }
    let link: QueryLinkConfigResp = driver.request(Opcode::QUERY_LINK_CONFIG, &port.vport);
    assert_eq!((link.link_speed_mbps, link.qos_speed_mbps), (100, 100_000));

    clamp.enable_clamping = TriState::FALSE;
    driver.request::<()>(Opcode::SET_BW_CLAMP, &clamp);
    at(&mut driver, 1100);
    assert_eq!(driver.machine.frames.len(), 50);
}

#[test]
fn a_dead_link_drops_frames_and_only_an_aware_driver_is_told() {
    for is_aware in [false, true] {
        let mut driver = Driver::new();
        let mut version = VerifyVerReq {
            protocol_ver_max: 1,
            ..FromZeros::new_zeroed()
        };
        version.gd_drv_cap_flags[0] = u64::from(is_aware) * DRV_CAP_HW_VPORT_LINK_AWARE;
        driver.request::<()>(Opcode::VERIFY_VF_DRIVER_VERSION, &version);
        let mut port = Port::open(&mut driver, 0);
        port.give_buffer(&mut driver, 0, PAGE);

        driver.order(crate::ServiceEvent::LinkDown);
        assert_eq!(
            port.send(&mut driver, port.oob(), &pattern(60)),
            Some(CqeType::TX_OKAY)
        );
        assert!(
            driver.machine.frames.is_empty() && port.arrive(&mut driver, &pattern(60)).is_none()
        );
        driver.order(crate::ServiceEvent::LinkUp);
        assert!(port.arrive(&mut driver, &pattern(60)).is_some());
        let events = std::iter::from_fn(|| driver.eq.take::<Eqe>(&mut driver.machine));
        let keys: Vec<_> = events
            .map(|event| (event.kind.0, event.details[0] >> 24))
            .collect();
        assert_eq!(
            keys,
            if is_aware {
                // One for each port.
                &[(133, 3), (133, 3), (133, 2), (133, 2)][..]
            } else {
                &[]
            }
        );
    }
}

#[test]
fn short_doorbells_move_by_a_distance() {
    let mut driver = Driver::new();
    let mut port = Port::open(&mut driver, 0);
    let ring = |driver: &mut Driver, register, id, increment, arm| {
        let doorbell = ShortDoorbell::new()
            .with_id(id)
            .with_increment(increment)
            .with_arm(arm);
        driver.write_doorbell(register, doorbell.into_bits().as_bytes());
    };
    let buffer = sge(driver.store(&pattern(60)), port.key, 60);
    for _ in 0..2 {
        port.tx
            .wq
            .put(&mut driver.machine, WqeFlags::new(), &[0; 8], &[buffer]);
        ring(
            &mut driver,
            DoorbellRegister::SHORT_SQ,
            port.tx.wq.id,
            32,
            false,
        );
    }
    assert_eq!(driver.machine.frames.len(), 2);
    ring(
        &mut driver,
        DoorbellRegister::SHORT_CQ,
        port.tx.cq.id,
        2,
        true,
    );
    assert!(
        !driver.machine.interrupts.contains(&VECTOR),
        "both CQEs were consumed"
    );

    port.rx[0]
        .wq
        .put(&mut driver.machine, WqeFlags::new(), &[0; 8], &[buffer]);
    ring(
        &mut driver,
        DoorbellRegister::SHORT_RQ,
        port.rx[0].wq.id,
        32,
        false,
    );
    assert!(port.arrive(&mut driver, &pattern(60)).is_some());
}
