//! The corners of the transport that a stock driver does not reach.

use std::net::Ipv4Addr;
use std::time::Duration;

use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::Region;
use crate::bar::DOORBELL_OFFSET;
use crate::protocol::eth::CqeType;
use crate::protocol::message::{Opcode, StatusCode};
use crate::protocol::queue::*;
use crate::protocol::rnic::*;
use crate::protocol::rnic_queue::*;
use crate::protocol::roce::GSI_QKEY;
use crate::test_driver::frames::pattern;
use crate::test_driver::port::Port;
use crate::test_driver::rnic::{ALL_ACCESS, mac};
use crate::test_driver::verbs::{Completion, Node, exchange};

const FLUSH: VendorError = VendorError::RX_NOT_EMPTY_ON_DISABLE;

fn nodes() -> [Node; 2] {
    [1, 2].map(|index| Node::new(index, Ipv4Addr::new(192, 0, 2, index).into(), QpType::RC))
}

fn connected() -> [Node; 2] {
    let [mut a, mut b] = nodes();
    a.connect(&b);
    b.connect(&a);
    [a, b]
}

fn nowhere() -> Sge {
    Sge::new_zeroed()
}

fn counter(node: &Node, name: &str) -> u64 {
    node.driver.device.status().rdma.unwrap().counters[name]
}

#[test]
fn an_arm_fires_once_and_only_with_news() {
    let [mut a, mut b] = connected();
    for _ in 0..3 {
        a.post(WqeType::WRITE, &[], nowhere());
        exchange(&mut a, &mut b);
    }
    // The second CQE answers an arm for a PSN that had already completed.
    assert_eq!(a.completions(), [Completion::Sent(1), Completion::Sent(3)]);
    a.arm(0);
    a.arm(9);
    assert_eq!(a.completions(), []);
    a.post(WqeType::WRITE, &[], nowhere());
    exchange(&mut a, &mut b);
    assert_eq!(
        a.completions(),
        [Completion::Sent(4)],
        "the earlier arm counts"
    );
}

#[test]
fn the_error_state_gives_one_cqe_a_side_and_ignores_doorbells() {
    let [mut a, _] = connected();
    for _ in 0..2 {
        a.post(WqeType::RC_SEND, &[], nowhere());
        a.post_receive(&[]);
        a.post_receive(&[]);
    }
    a.set_state(QpState::ERR);
    assert_eq!(
        a.completions(),
        [
            Completion::SendFailed {
                sent: 0,
                code: FLUSH
            },
            Completion::ReceiveFailed(FLUSH)
        ]
    );
    a.take_frames();
    a.post(WqeType::RC_SEND, &[], nowhere());
    a.post_receive(&[]);
    assert_eq!(a.set_state(QpState::ERR), StatusCode::SUCCESS);
    a.driver.device.set_time(Duration::from_secs(100));
    a.driver.settle();
    assert!(a.completions().is_empty() && a.take_frames().is_empty());
    assert_eq!(a.driver.device.status().refusals, 0);
}

#[test]
fn a_read_completes_before_a_later_request_is_refused() {
    let [mut a, mut b] = connected();
    let (local, remote) = (a.buffer(5000), b.buffer(5000));
    b.bytes(remote).fill(7);
    a.post(WqeType::READ, &[local], remote);
    a.post(WqeType::WRITE, &[local], nowhere());
    exchange(&mut a, &mut b);
    let code = VendorError::RX_REMOTE_ACCESS_NAK;
    assert_eq!(
        a.completions().pop(),
        Some(Completion::SendFailed { sent: 1, code })
    );
    assert_eq!(a.bytes(local), [7; 5000]);
    let event: Eqe = b.rnic.eq.take(&mut b.driver.machine).unwrap();
    assert_eq!(
        (event.kind, event.details[0]),
        (EqeType::RNIC_QP_FATAL, b.rq.id)
    );
}

#[test]
fn a_write_stops_when_its_mr_goes() {
    let [mut a, mut b] = connected();
    let (local, (remote, mr)) = (
        a.buffer(512),
        b.rnic.register(&mut b.driver, 512, ALL_ACCESS),
    );
    a.bytes(local).fill(7);
    a.post(WqeType::WRITE, &[local], remote);
    let frames = a.take_frames();
    b.receive(&frames[0]);
    b.driver.request::<()>(Opcode::DESTROY_MR, &mr);
    b.receive(&frames[1]);
    assert_eq!(b.bytes(remote), [[7; 256], [0; 256]].concat());
    b.driver.settle();
    assert_eq!(counter(&b, "responder_rem_access_err"), 1);
}

#[test]
fn more_reads_than_agreed_are_an_invalid_request() {
    let [mut a, mut b] = nodes();
    b.attributes.max_dest_rd_atomic = 1;
    a.connect(&b);
    b.connect(&a);
    a.post(WqeType::READ, &[], nowhere());
    a.post(WqeType::READ, &[], nowhere());
    exchange(&mut a, &mut b);
    let code = VendorError::RX_INVALID_REQ_NAK;
    assert_eq!(
        a.completions().pop(),
        Some(Completion::SendFailed { sent: 1, code })
    );
}

#[test]
fn a_silent_peer_gets_the_agreed_retries_and_a_bounded_window() {
    let [mut a, b] = nodes();
    a.attributes.retry_cnt = 2;
    a.connect(&b);
    let buffer = a.buffer(1 << 20);
    a.post(WqeType::RC_SEND, &[buffer], nowhere());
    let mut bursts = vec![a.take_frames().len()];
    while let Some(deadline) = a.driver.device.next_deadline() {
        a.driver.device.set_time(deadline);
        a.driver.settle();
        bursts.push(a.take_frames().len());
    }
    assert_eq!(bursts, [128, 128, 128, 0]);
    assert_eq!(
        a.completions(),
        [Completion::SendFailed {
            sent: 0,
            code: VendorError::TX_RETRY_LIMIT_EXCEEDED
        }]
    );
    assert_eq!(counter(&a, "requester_timeout"), 3);
}

#[test]
fn a_long_read_starves_neither_ethernet_nor_the_hwc() {
    let [mut a, mut b] = connected();
    let mut port = Port::open(&mut b.driver, 1);
    let (local, remote) = (a.buffer(1 << 20), b.buffer(1 << 20));
    a.post(WqeType::READ, &[local], remote);
    b.receive(&a.take_frames()[0]);
    b.driver.polls = 1;
    assert_eq!(
        port.send(&mut b.driver, port.oob(), &pattern(60)),
        Some(CqeType::TX_OKAY)
    );
    b.driver
        .register(crate::protocol::message::DeviceType::MANA);
    assert!(b.driver.machine.frames.len() < 2048, "of the READ's 4096");
}

#[test]
fn only_the_peer_with_a_right_icrc_is_heard() {
    let [mut a, mut b] = connected();
    let mut stranger = Node::new(3, Ipv4Addr::new(192, 0, 2, 3).into(), QpType::RC);
    stranger.connect(&b);
    stranger.post(WqeType::RC_SEND, &[], nowhere());
    a.post(WqeType::RC_SEND, &[], nowhere());
    b.post_receive(&[]);
    let mut frame = a.take_frames().remove(0);
    b.receive(&stranger.take_frames()[0]);
    *frame.last_mut().unwrap() ^= 1;
    b.receive(&frame);
    let status = b.driver.device.status().rdma.unwrap();
    assert_eq!((status.dropped, status.corrupt, b.poll()), (1, 1, None));

    *frame.last_mut().unwrap() ^= 1;
    let time_to_live = 14 + 8;
    frame[time_to_live] -= 1;
    b.receive(&frame);
    assert!(
        matches!(b.poll(), Some(Completion::Received { .. })),
        "a router's change is no damage"
    );
}

#[test]
fn a_wqe_that_miscounts_psns_fails() {
    let [mut a, _] = connected();
    a.end_psns.push(5);
    a.post(WqeType::RC_SEND, &[], nowhere());
    assert!(matches!(
        a.poll(),
        Some(Completion::SendFailed {
            code: VendorError::TX_RDMA_MALFORMED_WQE_FIELD,
            ..
        })
    ));
    assert!(a.take_frames().is_empty());
}

#[test]
fn a_refused_change_of_state_changes_nothing() {
    let [mut a, b] = nodes();
    a.aim_at(&b);
    a.set_state(QpState::INIT);
    let good = a.attributes;
    let foreign = AhAttr {
        src_addr: good.ah_attr.dest_addr,
        ..good.ah_attr
    };
    for (bad, why) in [
        (
            SetQpStateReq {
                path_mtu: 6,
                ..good
            },
            "path_mtu",
        ),
        (
            SetQpStateReq {
                max_dest_rd_atomic: 17,
                ..good
            },
            "max_dest_rd_atomic",
        ),
        (
            SetQpStateReq {
                ah_attr: foreign,
                ..good
            },
            "source address",
        ),
    ] {
        assert_ne!(
            a.rnic
                .set_state(&mut a.driver, QpType::RC, QpState::RTR, &bad),
            StatusCode::SUCCESS
        );
        assert!(a.driver.last_refusal().contains(why));
    }
    a.rnic
        .set_state(&mut a.driver, QpType::UC, QpState::RTR, &good);
    assert!(a.driver.last_refusal().contains("attr_mask"));
    assert_eq!(a.set_state(QpState::RTR), StatusCode::SUCCESS);
}

#[test]
fn a_reset_stops_a_transfer() {
    let [mut a, mut b] = connected();
    let (local, remote) = (a.buffer(512), b.buffer(512));
    a.post(WqeType::WRITE, &[local], remote);
    for node in [&mut a, &mut b] {
        node.driver
            .device
            .order(&mut node.driver.machine, crate::ServiceEvent::Reset)
            .unwrap();
        node.driver.machine.accesses = 0;
    }
    a.driver.device.set_time(Duration::from_secs(100));
    a.driver.device.write(
        Region::Bar0,
        DOORBELL_OFFSET + 0x408,
        0x100_0005u64.as_bytes(),
    );
    a.driver.settle();
    exchange(&mut a, &mut b);
    assert_eq!(
        [a.driver.machine.accesses, b.driver.machine.accesses],
        [0, 0]
    );
}

/// Sends 256 bytes from the GSI queue pair to itself, and returns the send's code.
fn send_datagram(node: &mut Node, source: Ipv4Addr) -> VendorError {
    let reversed = |address: Ipv4Addr| (u128::from(address.to_bits()) << 96).to_le_bytes();
    let vector = AddressVector {
        dest_ip: reversed(Ipv4Addr::new(192, 0, 2, 1)),
        dest_mac: mac(&node.driver),
        src_ip: reversed(source),
        ..FromZeros::new_zeroed()
    };
    let sges = [node.buffer(size_of::<AddressVector>()), node.buffer(256)];
    node.bytes(sges[0]).copy_from_slice(vector.as_bytes());
    node.bytes(sges[1]).fill(9);
    let oob = UdSendOob {
        remote_qpn: 1,
        remote_qkey: GSI_QKEY,
        ..FromZeros::new_zeroed()
    };
    node.rnic.gsi_sq.put(
        &mut node.driver.machine,
        WqeFlags::new().with_client_oob_in_sgl(true),
        oob.as_bytes(),
        &sges,
    );
    node.driver.ring_wq(DoorbellRegister::SQ, node.rnic.gsi_sq);
    let cqe: Cqe = node.rnic.cq.take(&mut node.driver.machine).unwrap();
    VendorError(
        UdSendCqe::read_from_prefix(&cqe.data)
            .unwrap()
            .0
            .header
            .vendor_error(),
    )
}

#[test]
fn a_datagram_comes_with_its_ip_header_and_a_bad_one_stops_the_sq() {
    let [mut a, _] = nodes();
    let attributes = SetQpStateReq {
        qp_handle: a.rnic.gsi.qp_handle,
        qkey: GSI_QKEY,
        ..a.attributes
    };
    for state in [QpState::INIT, QpState::RTR, QpState::RTS] {
        a.rnic
            .set_state(&mut a.driver, QpType::GSI, state, &attributes);
    }
    let buffer = a.buffer(296);
    a.rnic
        .gsi_rq
        .put(&mut a.driver.machine, WqeFlags::new(), &[0; 8], &[buffer]);
    a.driver.ring_wq(DoorbellRegister::RQ, a.rnic.gsi_rq);
    assert_eq!(
        send_datagram(&mut a, Ipv4Addr::new(192, 0, 2, 1)),
        VendorError::OK
    );
    assert!(a.take_frames().is_empty(), "it stays off the wire");
    let frame = a.driver.machine.looped.remove(0);
    a.receive(&frame);
    let cqe: Cqe = a.rnic.cq.take(&mut a.driver.machine).unwrap();
    let (received, _) = RecvCqe::read_from_prefix(&cqe.data).unwrap();
    assert_eq!((received.msg_len, received.psn), (296, 1));
    assert_eq!(
        a.bytes(buffer),
        [&[0; 20], &frame[14..34], &[9; 256]].concat()
    );

    assert_eq!(
        send_datagram(&mut a, Ipv4Addr::new(192, 0, 2, 9)),
        VendorError::TX_RDMA_INVALID_SGID
    );
    assert_eq!(
        a.driver.device.status().rdma.unwrap().queue_pairs[0].state,
        "SQE"
    );
}
