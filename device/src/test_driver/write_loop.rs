//! The work that the RDMA WRITE benchmark times.

use std::net::Ipv4Addr;

use super::verbs::{Completion, Node, exchange};
use crate::protocol::queue::Sge;
use crate::protocol::rnic::QpType;
use crate::protocol::rnic_queue::WqeType;

/// Two connected devices, and a buffer on each.
pub struct WriteLoop {
    nodes: [Node; 2],
    buffers: [Sge; 2],
}

impl WriteLoop {
    /// `mtu` is one of InfiniBand's, in bytes.
    pub fn new(size: usize, mtu: u32) -> Self {
        let mut nodes = [1, 2]
            .map(|index| Node::new(index, Ipv4Addr::new(192, 0, 2, index).into(), QpType::RC));
        let buffers = nodes.each_mut().map(|node| {
            node.attributes.path_mtu = (mtu / 128).ilog2();
            node.buffer(size)
        });
        let [a, b] = &mut nodes;
        a.connect(b);
        b.connect(a);
        a.bytes(buffers[0]).fill(0xa5);
        Self { nodes, buffers }
    }

    /// Writes one buffer to the other, and waits for the completion.
    pub fn write(&mut self) {
        let [a, b] = &mut self.nodes;
        a.post(WqeType::WRITE, &self.buffers[..1], self.buffers[1]);
        exchange(a, b);
        assert_eq!(a.poll(), Some(Completion::Sent(a.end_psns.len())));
    }

    /// The source and the destination.
    pub fn buffers(&mut self) -> (&mut [u8], &mut [u8]) {
        let [a, b] = &mut self.nodes;
        (a.bytes(self.buffers[0]), b.bytes(self.buffers[1]))
    }
}
