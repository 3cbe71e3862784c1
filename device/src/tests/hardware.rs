//! What public sources say of the hardware.

use std::time::Duration;

use zerocopy::{FromZeros, IntoBytes};

use super::faults::add;
use super::{configured, findings, powered};
use crate::protocol::EqId;
use crate::protocol::eth::*;
use crate::protocol::gdma::{ChangeMsixReq, QueryMaxResourcesResp};
use crate::protocol::message::{DeviceType, Opcode, StatusCode};
use crate::protocol::queue::*;
use crate::test_driver::frames::*;
use crate::test_driver::hwc::{Driver, PAGE, Ring, sge};
use crate::test_driver::port::{Port, wq_request};
use crate::test_driver::rnic::Rnic;
use crate::{Region, ServiceEvent};

fn port(settings: &str) -> (Driver, Port) {
    let mut driver = configured(settings);
    let port = Port::open(&mut driver, 0);
    (driver, port)
}

fn send(driver: &mut Driver, port: &mut Port) -> Option<CqeType> {
    port.send(driver, port.oob(), &pattern(60))
}

fn events(driver: &mut Driver, eq: &mut Ring) -> Vec<EqeType> {
    std::iter::from_fn(|| eq.take::<Eqe>(&mut driver.machine))
        .map(|event| event.kind)
        .collect()
}

#[test]
fn only_ipv4_gets_a_verdict_on_its_header() {
    let (mut driver, mut port) = port("");
    for (ends, has_verdict) in [(V4, true), (V6, false)] {
        let flags = port.receive(&mut driver, &udp(ends, b"a")).1.flags;
        assert_eq!(flags.iphdr_csum_succeed(), has_verdict);
        assert!(flags.udp_csum_succeed() && !flags.iphdr_csum_fail());
    }
}

#[test]
fn a_repeated_doorbell_does_not_arm_and_is_a_finding_if_no_other_follows() {
    for rings_again in [false, true] {
        let (mut driver, mut port) = port("");
        let before = port.tx.cq;
        driver.arm_cq(before);
        send(&mut driver, &mut port);
        driver.arm_cq(before);
        send(&mut driver, &mut port);
        assert_eq!(events(&mut driver, &mut port.eq), [EqeType::COMPLETION]);
        if rings_again {
            driver.arm_cq(port.tx.cq);
        }
        driver.device.set_time(Duration::from_secs(10));
        driver.settle();
        assert_eq!(findings(&driver).contains("repeated"), !rings_again);
    }
}

#[test]
fn a_repeated_doorbell_leaves_a_cq_armed() {
    let (mut driver, mut port) = port("");
    driver.arm_cq(port.tx.cq);
    driver.arm_cq(port.tx.cq);
    send(&mut driver, &mut port);
    assert_eq!(events(&mut driver, &mut port.eq), [EqeType::COMPLETION]);
    assert_eq!(driver.device.next_deadline(), None);
}

#[test]
fn the_tails_of_an_rdma_cq_must_stay_within_four_lengths() {
    for (short_by, is_distant) in [(1, false), (0, true)] {
        let mut driver = Driver::new();
        let cq = Rnic::open(&mut driver).cq;
        driver.arm_cq(cq);
        let count = 4 * cq.entries::<Cqe>() - short_by;
        driver.arm_cq(Ring { count, ..cq });
        assert_eq!(findings(&driver).contains("four lengths"), is_distant);
    }
}

#[test]
fn a_cq_stalls_after_eight_laps_without_a_doorbell_until_the_next() {
    let (mut driver, mut port) = port("");
    let laps = 8 * port.tx.cq.entries::<Cqe>();
    // One that has never been rung is being polled.
    assert!((0..laps + 9).all(|_| send(&mut driver, &mut port).is_some()));
    driver.arm_cq(port.tx.cq);
    assert!((0..laps).all(|_| send(&mut driver, &mut port).is_some()));
    assert_eq!(findings(&driver), "");
    assert_eq!(send(&mut driver, &mut port), None);
    assert!(findings(&driver).contains("wrapped eight times"));
    driver.arm_cq(port.tx.cq);
    assert!(port.tx.cq.take::<Cqe>(&mut driver.machine).is_some());
}

#[test]
fn a_stall_for_doorbells_that_a_fault_drops_is_no_finding() {
    let (mut driver, mut port) = port("");
    driver.arm_cq(port.tx.cq);
    let id = port.tx.cq.id;
    add(
        &mut driver,
        &format!(
            "on = 'doorbell'; match = {{ register = 'CQ', queue = {id} }}; times = 'always'; do = 'drop'"
        ),
    );
    while send(&mut driver, &mut port).is_some() {
        driver.arm_cq(port.tx.cq);
    }
    assert_eq!(findings(&driver), "");
    assert!(
        driver.device.status().doubts[0]
            .text
            .contains("dropped a doorbell")
    );
}

#[test]
fn an_eq_near_its_limit_gets_one_throttle_event_until_it_is_rung() {
    use EqeType as E;
    // The test driver's EQ has 256 entries, and keeps one for this.
    for (settings, room) in [("", 255), ("limits.eq-backlog = 2", 2)] {
        let (mut driver, mut port) = port(settings);
        for _ in 0..room + 3 {
            driver.arm_cq(port.tx.cq);
            send(&mut driver, &mut port);
        }
        let expected = [vec![E::COMPLETION; room], vec![E::THROTTLE]].concat();
        assert_eq!(events(&mut driver, &mut port.eq), expected);
        // Two completions came after the event, which the driver may have read by then.
        driver.arm_eq(port.eq);
        driver.arm_cq(port.tx.cq);
        send(&mut driver, &mut port);
        assert_eq!(
            events(&mut driver, &mut port.eq),
            [E::THROTTLE, E::COMPLETION]
        );
        assert_eq!(findings(&driver), "");
    }
}

#[test]
fn the_msix_table_has_the_configured_size_whatever_is_reported() {
    let settings = "limits = { msix-vectors = 4, reported-msix-vectors = 64 }
        service.returns.limits.msix-vectors = 9";
    let (mut driver, port) = port(settings);
    let mut change = |msix| {
        let request = ChangeMsixReq {
            queue_index: EqId(port.eq.id),
            msix,
            reserved: [0; 2],
        };
        driver.status_of(Opcode::CHANGE_MSIX_FOR_EQ, &request)
    };
    assert_eq!(
        [change(3), change(4)],
        [StatusCode::SUCCESS, StatusCode::INVALID_PARAMETER]
    );
    for reported in [64, 9] {
        let resources: QueryMaxResourcesResp = driver.request(Opcode::QUERY_MAX_RESOURCES, &());
        let mut flags = 0u16;
        driver.device.read(
            Region::Config,
            crate::pci::reg::MSIX_FLAGS as u64,
            flags.as_mut_bytes(),
        );
        assert_eq!((resources.max_msix, flags & 0x7ff), (reported, 3));
        driver.order(ServiceEvent::Reset);
        driver.order(ServiceEvent::Flr);
        driver.start_over();
    }
    assert!(powered("limits.msix-vectors = 2").try_establish() == 0);
}

#[test]
fn the_first_sge_of_a_tso_send_must_be_its_headers() {
    let (mut driver, mut port) = port("");
    let packet = tcp(V4, &pattern(3000));
    let (address, headers) = (driver.store(&packet), packet.len() - 3000);
    let flags = WqeFlags::new()
        .with_client_oob_in_sgl(true)
        .with_client_data_unit(1000);
    let outcomes = [headers - 1, headers, headers + 1].map(|cut| {
        let sges = [
            sge(address, port.key, cut),
            sge(address + cut as u64, port.key, packet.len() - cut),
        ];
        port.post(&mut driver, flags, port.oob(), &sges).unwrap()
    });
    assert_eq!(
        outcomes,
        [
            CqeType::TX_INVALID_OOB,
            CqeType::TX_OKAY,
            CqeType::TX_INVALID_OOB
        ]
    );
}

#[test]
fn a_send_with_no_sge_or_too_many_disables_its_queue_and_says_so() {
    for count in [0, 32] {
        let (mut driver, mut port) = port("");
        let buffer = sge(driver.store(&pattern(60)), port.key, 60);
        let sq = &mut port.tx.wq;
        sq.put(&mut driver.machine, WqeFlags::new(), &[0; 8], &[buffer; 32]);
        driver.machine.at(sq.address + 4, 1).unwrap()[0] = count;
        assert_eq!(send(&mut driver, &mut port), Some(CqeType::TX_GDMA_ERR));
        assert_eq!(send(&mut driver, &mut port), None);
        assert!(driver.machine.frames.is_empty());
    }
}

#[test]
fn a_work_queue_has_at_least_a_page() {
    let (mut driver, port) = port("");
    let (mut request, _) = wq_request(&mut driver, port.vport, QueueType::SQ, CQ_NO_EQ);
    request.wq_size = PAGE as u32 / 2;
    assert_eq!(
        driver.status_of(Opcode::CREATE_WQ_OBJ, &request),
        StatusCode::INVALID_PARAMETER
    );
}

#[test]
fn a_foreign_source_address_is_dropped_where_that_is_checked() {
    let (mut driver, mut port) = port("capabilities.source-check = true");
    let mut frame = pattern(60);
    assert_eq!(
        port.send(&mut driver, port.oob(), &frame),
        Some(CqeType::TX_SA_DROP)
    );
    frame[6..12].copy_from_slice(&driver.device.status().ports[0].mac.0);
    assert_eq!(
        port.send(&mut driver, port.oob(), &frame),
        Some(CqeType::TX_OKAY)
    );
    let stats: QueryGfStatResp = driver.request(Opcode::QUERY_GF_STAT, &QueryStatReq::new_zeroed());
    assert_eq!(
        (stats.tx_err_sa_enforcement, driver.machine.frames.len()),
        (1, 1)
    );
}

#[test]
fn the_order_of_the_statistics_is_a_setting() {
    for (settings, place) in [("", 8), ("capabilities.broadcast-first = true", 6)] {
        let (mut driver, mut port) = port(settings);
        port.receive(&mut driver, &[0xff; 60]);
        let words: [u64; 10] = driver.request(Opcode::QUERY_GF_STAT, &0u64);
        assert_eq!(words[place..place + 2], [1, 60], "{words:?}");
    }
}

#[test]
fn a_cq_with_a_moderation_of_zero_starves_where_that_is_set() {
    for starves in [false, true] {
        let (mut driver, mut port) =
            port(&format!("capabilities.zero-moderation-starves = {starves}"));
        // One that has asked for no moderation never starves.
        driver.arm_cq(port.tx.cq);
        send(&mut driver, &mut port);
        assert_eq!(events(&mut driver, &mut port.eq).len(), 1);

        let (mut request, [wq, cq]) =
            wq_request(&mut driver, port.vport, QueueType::SQ, EqId(port.eq.id));
        request.req_cq_moderation = 1;
        let made: CreateWqObjResp = driver.request(Opcode::CREATE_WQ_OBJ, &request);
        port.tx.wq = Ring {
            id: made.wq_id,
            ..wq
        };
        port.tx.cq = Ring {
            id: made.cq_id.0,
            ..cq
        };
        driver.arm_cq(port.tx.cq);
        send(&mut driver, &mut port);
        assert_eq!(events(&mut driver, &mut port.eq).is_empty(), starves);
        assert_eq!(findings(&driver).contains("so it starves"), starves);

        let least = DimDoorbell::new()
            .with_id(made.cq_id.0)
            .with_mod_usec(1)
            .with_mod_usec_vld(true)
            .with_mod_comps(1)
            .with_mod_comps_vld(true);
        driver.ring(DoorbellRegister::DIM, least.into());
        assert_eq!(
            events(&mut driver, &mut port.eq).len(),
            usize::from(starves)
        );
    }
}

#[test]
fn the_destroy_of_an_invalid_wq_handle_gets_the_hardwares_status() {
    let (mut driver, _) = port("");
    let status = driver.status_of(Opcode::DESTROY_WQ_OBJ, &[2, u64::MAX]);
    assert_eq!(status, StatusCode(0x1d));
}

#[test]
fn a_request_names_the_destination_that_it_was_told_or_but_on_a_pf_none() {
    for (function, takes_none) in [("vf", true), ("pf2", true), ("pf", false)] {
        let settings = format!("function = '{function}'");
        let [rq, cq] = configured(&settings).destination;
        for (named, is_taken) in [
            ([rq, cq], true),
            ([0, 0], takes_none),
            ([cq, rq], false),
            ([rq, 0], false),
        ] {
            let mut driver = configured(&settings);
            driver.destination = named;
            driver.post_request(Opcode::LIST_DEVICES, DeviceType::NONE, &[], 0);
            assert_eq!(driver.take_reply().is_some(), is_taken);
            assert_eq!(findings(&driver).is_empty(), is_taken);
        }
    }
}
