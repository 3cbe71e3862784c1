//! Many objects at once, to see that each costs no more than when they are few.

use crate::protocol::message::Opcode;
use crate::protocol::queue::Sge;
use crate::protocol::rnic::{DestroyCqReq, DestroyQpReq, QpType};
use crate::protocol::rnic_queue::WqeType;
use crate::test_driver::hwc::PAGE;
use crate::test_driver::rnic::ALL_ACCESS;
use crate::test_driver::verbs::{Completion, Node, address, exchange, join};

/// Two connected nodes whose memory is there already, so that no page fault is timed.
fn nodes(pages: usize) -> [Node; 2] {
    let mut nodes = [1, 2].map(|index| Node::new(index, address(index), QpType::RC));
    for node in &mut nodes {
        let memory = &mut node.driver.machine.memory;
        let used = memory.len();
        memory.resize(used + pages * PAGE, 1);
        memory[used..].fill(0);
    }
    join(&mut nodes);
    nodes
}

fn write(a: &mut Node, b: &mut Node, buffers: [Sge; 2]) {
    a.post(WqeType::WRITE, &buffers[..1], buffers[1]);
    exchange(a, b);
    assert_eq!(a.poll(), Some(Completion::Sent(1)));
    a.forget_sends();
}

/// Returns work that makes `count` pairs of queue pairs with a WRITE on each, and destroys them.
pub fn crowd_of_queue_pairs(count: usize) -> impl FnMut() {
    let mut nodes = nodes(21 * count);
    let buffers = nodes.each_mut().map(|node| node.buffer(64));
    move || {
        let mut made = Vec::new();
        for _ in 0..count {
            made.push(nodes.each_mut().map(Node::change_queue_pair));
            join(&mut nodes);
            let [a, b] = &mut nodes;
            write(a, b, buffers);
        }
        for (pair, side) in made.iter().flat_map(|pair| [(pair, 0), (pair, 1)]) {
            let (Node { driver, rnic, .. }, (qp_handle, cq_handle)) =
                (&mut nodes[side], pair[side]);
            let adapter = rnic.adapter;
            driver.request::<()>(
                Opcode::DESTROY_RNIC_QP,
                &DestroyQpReq { adapter, qp_handle },
            );
            driver.request::<()>(Opcode::DESTROY_CQ, &DestroyCqReq { adapter, cq_handle });
        }
    }
}

/// Returns work that makes `count` MRs, writes to each, and destroys them.
pub fn crowd_of_mrs(count: usize) -> impl FnMut() {
    let [mut a, mut b] = nodes(count);
    let source = a.buffer(64);
    move || {
        let made: Vec<_> = (0..count)
            .map(|_| b.rnic.register(&mut b.driver, 64, ALL_ACCESS))
            .collect();
        made.iter()
            .for_each(|&(target, _)| write(&mut a, &mut b, [source, target]));
        made.iter()
            .for_each(|(_, handle)| b.driver.request(Opcode::DESTROY_MR, handle));
    }
}
