//! The hot paths, as loops that allocate nothing of their own.

use crate::fault::text::RuleText;
use crate::protocol::catalog::CATALOG;
use crate::protocol::eth::CqeType;
use crate::protocol::queue::{Cqe, Eqe, Sge, WqeFlags};
use crate::protocol::rnic::QpType;
use crate::protocol::rnic_queue::WqeType;
use crate::test_driver::frames::{V4, pattern, seed, tcp};
use crate::test_driver::hwc::{Driver, PAGE, sge};
use crate::test_driver::port::Port;
use crate::test_driver::verbs::{Completion, Node, address, exchange, join};

/// Two connected devices, and a buffer on each.
pub struct WriteLoop {
    nodes: [Node; 2],
    buffers: [Sge; 2],
}

impl WriteLoop {
    /// `mtu` is one of InfiniBand's, in bytes.
    pub fn new(size: usize, mtu: u32) -> Self {
        let mut nodes = [1, 2].map(|index| Node::new(index, address(index), QpType::RC));
        let buffers = nodes.each_mut().map(|node| {
            node.attributes.path_mtu = (mtu / 128).ilog2();
            // Enough for a window of the longest frames.
            node.driver.machine.spare = vec![vec![0; 2 * PAGE]; 512];
            node.buffer(size)
        });
        join(&mut nodes);
        nodes[0].bytes(buffers[0]).fill(0xa5);
        let mut pair = Self { nodes, buffers };
        pair.write();
        let (source, destination) = pair.buffers();
        assert!(source == destination, "the data did not arrive");
        pair
    }

    /// Writes one buffer to the other, and waits for the completion.
    pub fn write(&mut self) {
        self.transfer(WqeType::WRITE);
    }

    /// Likewise with a SEND, and then with a READ.
    pub fn send_and_read(&mut self) {
        self.nodes[1].post_receive(&self.buffers[1..]);
        self.transfer(WqeType::RC_SEND);
        assert!(matches!(
            self.nodes[1].poll(),
            Some(Completion::Received { .. })
        ));
        self.transfer(WqeType::READ);
    }

    fn transfer(&mut self, kind: WqeType) {
        let [a, b] = &mut self.nodes;
        a.post(kind, &self.buffers[..1], self.buffers[1]);
        exchange(a, b);
        assert_eq!(a.poll(), Some(Completion::Sent(1)));
        a.forget_sends();
    }

    /// The source and the destination.
    pub fn buffers(&mut self) -> (&mut [u8], &mut [u8]) {
        let [a, b] = &mut self.nodes;
        (a.bytes(self.buffers[0]), b.bytes(self.buffers[1]))
    }
}

/// TCP from one port of a device to its other, with checksums, RSS and interrupts.
pub struct FrameLoop {
    driver: Driver,
    ports: [Port; 2],
    flags: WqeFlags,
    packet: Vec<Sge>,
    buffer: Sge,
    /// The RQ that RSS chooses.
    queue: usize,
}

impl FrameLoop {
    const MSS: usize = 1448;

    /// A `payload` of more than one segment is sent by TSO.
    pub fn new(payload: usize) -> Self {
        let mut driver = Driver::new();
        let mut ports = [0, 1].map(|index| Port::open(&mut driver, index));
        let (queue, _) = ports[1].receive(&mut driver, &tcp(V4, &[]));
        let (mut packet, is_tso) = (tcp(V4, &pattern(payload)), payload > Self::MSS);
        seed(&mut packet, is_tso);
        let (headers, data) = packet.split_at(packet.len() - payload);
        let parts = if is_tso {
            vec![headers, data]
        } else {
            vec![&packet[..]]
        };
        Self {
            flags: WqeFlags::new()
                .with_client_oob_in_sgl(is_tso)
                .with_client_data_unit(Self::MSS as u16),
            packet: (parts.iter())
                .map(|part| sge(driver.store(part), ports[0].key, part.len()))
                .collect(),
            buffer: sge(driver.allocate(PAGE), ports[1].key, PAGE),
            driver,
            ports,
            queue,
        }
    }

    /// Starts the trace, and adds a rule that never fires for every request.
    pub fn with_idle_rules_and_trace(mut self) -> Self {
        self.driver.device.take_trace();
        for request in CATALOG {
            let rule = RuleText {
                on: request.name.into(),
                action: "fail".into(),
                ..RuleText::default()
            };
            self.driver
                .device
                .add_fault(rule.try_into().unwrap())
                .unwrap();
        }
        self
    }

    /// Sends once, and takes the completions and events at both ends.
    pub fn send(&mut self) {
        let (driver, [from, to]) = (&mut self.driver, &mut self.ports);
        let mut oob = from.oob();
        oob.short = oob
            .short
            .with_comp_iphdr_csum(true)
            .with_comp_tcp_csum(true);
        assert_eq!(
            from.post(driver, self.flags, oob, &self.packet),
            Some(CqeType::TX_OKAY)
        );
        let mut frames = std::mem::take(&mut driver.machine.frames);
        for (_, frame) in frames.drain(..) {
            to.post_buffer(driver, self.queue, self.buffer);
            driver.device.receive(&mut driver.machine, to.index, &frame);
            driver.settle();
            assert!(
                to.rx[self.queue]
                    .cq
                    .take::<Cqe>(&mut driver.machine)
                    .is_some()
            );
            driver.machine.spare.push(frame);
        }
        driver.machine.frames = frames;
        for (cq, eq) in [
            (from.tx.cq, &mut from.eq),
            (to.rx[self.queue].cq, &mut to.eq),
        ] {
            while eq.take::<Eqe>(&mut driver.machine).is_some() {}
            driver.arm_cq(cq);
            driver.arm_eq(*eq);
        }
        driver.machine.interrupts.clear();
    }
}
