//! Whatever a peer sends or a program posts, the transport neither panics nor
//! touches memory outside its MRs.

use std::net::Ipv4Addr;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::protocol::queue::{DoorbellRegister, Sge};
use crate::protocol::rnic::QpType;
use crate::protocol::rnic_queue::WqeType;
use crate::rdma::reseal;
use crate::test_driver::verbs::Node;

/// Where the BTH begins in a frame over IPv4.
const TRANSPORT: usize = 42;
const GUARD: u8 = 0x5a;

/// Changes to the first bytes of a WQE or of a packet's transport headers.
type Damage = Vec<(Index, u8)>;

fn damage() -> impl Strategy<Value = Damage> {
    let byte = prop_oneof![0..24u8, any::<u8>()];
    prop_oneof![3 => Just(Vec::new()), 1 => vec((any::<Index>(), byte), 1..3)]
}

/// An MR of 3000 bytes, whose page goes on beyond it.
fn guarded_buffer(node: &mut Node) -> (Sge, Sge) {
    let buffer = node.buffer(3000);
    let guard = Sge {
        address: buffer.address + 3000,
        size: 1000,
        ..buffer
    };
    node.bytes(guard).fill(GUARD);
    (buffer, guard)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damaged_wqes_and_packets_stay_inside_their_mrs(
        kind in select(&[QpType::RC, QpType::UC][..]),
        works in vec((2..8u8, 0..3000u32, damage()), 1..6),
        packets in vec(damage(), 1..30),
    ) {
        let mut nodes = [1, 2].map(|index| Node::new(index, Ipv4Addr::new(192, 0, 2, index).into(), kind));
        let buffers = nodes.each_mut().map(guarded_buffer);
        let [a, b] = &mut nodes;
        a.connect(b);
        b.connect(a);
        for (wqe_type, size, damage) in works {
            let start = a.sq.address + u64::from(a.sq.count);
            a.stage(WqeType(wqe_type), &[Sge { size, ..buffers[0].0 }], buffers[1].0, false);
            let wqe = a.driver.machine.at(start, 48).unwrap();
            damage.iter().for_each(|(index, byte)| *index.get_mut(wqe) = *byte);
            a.driver.ring_wq(DoorbellRegister::SQ, a.sq);
            b.post_receive(&[buffers[1].0]);
        }
        let mut packets = packets.iter().cycle();
        for round in 0..40 {
            let (from, to) = (round % 2, 1 - round % 2);
            for (mut frame, damage) in nodes[from].take_frames().into_iter().zip(&mut packets) {
                let end = (frame.len() - 4).min(TRANSPORT + 28);
                damage.iter().for_each(|(index, byte)| *index.get_mut(&mut frame[TRANSPORT..end]) = *byte);
                reseal(&mut frame);
                nodes[to].receive(&frame);
            }
            let driver = &mut nodes[to].driver;
            driver.settle();
            driver.device.next_deadline().into_iter().for_each(|time| driver.device.set_time(time));
            driver.settle();
        }
        for (node, (_, guard)) in nodes.iter_mut().zip(buffers) {
            prop_assert!(node.bytes(guard).iter().all(|&byte| byte == GUARD));
        }
    }
}
