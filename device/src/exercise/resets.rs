//! Resets at random points of RDMA and Ethernet traffic between two devices.

use std::collections::VecDeque;

use fastrand::Rng;
use zerocopy::{FromZeros, IntoBytes};

use crate::protocol::bootstrap::SmcType;
use crate::protocol::message::{DeviceType, Opcode};
use crate::protocol::queue::{Sge, WqeFlags};
use crate::protocol::rnic::QpType;
use crate::protocol::rnic_queue::WqeType;
use crate::test_driver::frames::{V4, udp};
use crate::test_driver::hwc::{Driver, PAGE, sge};
use crate::test_driver::port::Port;
use crate::test_driver::verbs::{Completion, Node, address, join};
use crate::{Config, ServiceEvent};

/// Of each side in a round. Each has a slot of its own in both sides' buffers.
const MAX_WORKS: usize = 4;
const SLOT_SIZE: usize = 2000;
const MAX_STEPS: usize = 120;

/// Two devices that live through all rounds.
pub struct ResetLoop {
    drivers: Option<[Driver; 2]>,
    random: Rng,
    /// How many completed transfers have had their data compared.
    pub transfers: u64,
    /// How many resets have cut a transfer short.
    pub interruptions: u64,
}

impl ResetLoop {
    /// The same seed gives the same rounds.
    pub fn new(seed: u64) -> Self {
        let drivers = [1, 2].map(|index| Driver::power_on(Config::default().for_device(index)));
        Self {
            drivers: Some(drivers),
            random: Rng::with_seed(seed),
            transfers: 0,
            interruptions: 0,
        }
    }

    /// Sets both devices up, runs traffic for a random number of steps, and resets the first.
    pub fn round(&mut self) {
        let mut round = Round::new(
            self.drivers.take().expect("no round has failed"),
            self.random.fork(),
        );
        (0..self.random.usize(..MAX_STEPS)).for_each(|_| round.step());
        round.reset();
        self.transfers += round.transfers;
        self.interruptions += u64::from(round.works.iter().any(|works| !works.is_empty()));
        self.drivers = Some(round.nodes.map(|mut node| {
            node.driver.device.reset_function();
            node.driver
        }));
    }
}

struct Round {
    nodes: [Node; 2],
    /// Each side's own slots, and then those for the other's works.
    buffers: [Sge; 2],
    /// For each side, its works that are not done: their numbers and their two slots.
    works: [VecDeque<(usize, [Sge; 2])>; 2],
    port: Port,
    /// The frame that arrives again and again, and the buffers that each RQ has for it.
    frame: Vec<u8>,
    posted: [VecDeque<u64>; 2],
    /// Where the rings end and the buffers begin, in the first side's memory.
    data_start: usize,
    random: Rng,
    transfers: u64,
}

impl Round {
    fn new(drivers: [Driver; 2], mut random: Rng) -> Self {
        let mut indices = 1..;
        let mut nodes = drivers.map(|mut driver| {
            driver.start_over();
            Node::on(driver, address(indices.next().unwrap()), QpType::RC)
        });
        // RoCE has the first port.
        let port = Port::open(&mut nodes[0].driver, 1);
        let buffers = nodes.each_mut().map(|node| {
            let buffer = node.buffer(2 * MAX_WORKS * SLOT_SIZE);
            random.fill(node.bytes(buffer));
            buffer
        });
        join(&mut nodes);
        // From here on a device works only in a step that polls it.
        nodes.iter_mut().for_each(|node| node.driver.polls = 0);
        Self {
            data_start: buffers[0].address as usize,
            frame: udp(V4, random.u64(..).as_bytes()),
            nodes,
            buffers,
            works: Default::default(),
            posted: Default::default(),
            port,
            random,
            transfers: 0,
        }
    }

    fn step(&mut self) {
        let side = self.random.usize(..2);
        let driver = &mut self.nodes[0].driver;
        match self.random.u8(..16) {
            0..2 => self.post_work(side),
            2..6 => self.poll(side),
            6..12 => self.carry(side),
            12 => self.reap(),
            13 => {
                self.posted[side].push_back(self.port.give_buffer(driver, side, PAGE));
                driver
                    .device
                    .receive(&mut driver.machine, self.port.index, &self.frame);
            }
            14 => {
                let packet = sge(driver.store(&self.frame), self.port.key, self.frame.len());
                self.port
                    .post(driver, WqeFlags::new(), self.port.oob(), &[packet]);
            }
            _ => driver.post_request(Opcode::CREATE_PD, DeviceType::MANA, &[0; 8], 16),
        }
    }

    fn poll(&mut self, side: usize) {
        let driver = &mut self.nodes[side].driver;
        driver.device.poll(&mut driver.machine);
    }

    fn post_work(&mut self, side: usize) {
        let number = self.nodes[side].end_psns.len();
        if number == MAX_WORKS {
            return;
        }
        let size = self.random.u32(1..=SLOT_SIZE as u32);
        let slot = |buffer: Sge, index| Sge {
            address: buffer.address + (index * SLOT_SIZE) as u64,
            size,
            ..buffer
        };
        let (own, other) = (
            slot(self.buffers[side], number),
            slot(self.buffers[1 - side], MAX_WORKS + number),
        );
        let kind = [WqeType::WRITE, WqeType::READ, WqeType::RC_SEND][self.random.usize(..3)];
        if kind == WqeType::RC_SEND {
            self.nodes[1 - side].post_receive(&[other]);
        }
        self.nodes[side].post(kind, &[own], other);
        self.works[side].push_back((number, [own, other]));
    }

    /// Takes a few frames from one side to the other.
    fn carry(&mut self, side: usize) {
        let frames = &mut self.nodes[side].driver.machine.frames;
        let frames: Vec<_> = frames.drain(..frames.len().min(3)).collect();
        for (port, frame) in frames {
            if port == self.port.index {
                assert_eq!(frame, self.frame, "a frame left damaged")
            } else {
                self.nodes[1 - side].receive(&frame)
            }
        }
    }

    /// Compares the data of all that has completed.
    fn reap(&mut self) {
        for side in 0..2 {
            for completion in self.nodes[side].completions() {
                let sent = match completion {
                    Completion::Sent(sent) => sent,
                    Completion::Received { .. } => continue,
                    failure => panic!("a transfer failed: {failure:?}"),
                };
                while let Some(&(_, [own, other])) =
                    self.works[side].front().filter(|work| work.0 < sent)
                {
                    let own = self.nodes[side].bytes(own).to_vec();
                    assert!(
                        own == self.nodes[1 - side].bytes(other),
                        "a completed transfer is damaged"
                    );
                    self.works[side].pop_front();
                    self.transfers += 1;
                }
            }
        }
        let driver = &mut self.nodes[0].driver;
        while let Some((queue, completion)) = self.port.take_received(driver) {
            for _ in completion.ppi.iter().filter(|packet| packet.pkt_len > 0) {
                let buffer = self.posted[queue].pop_front().expect("a buffer was posted");
                assert!(
                    driver.machine.at(buffer, self.frame.len()).unwrap() == self.frame,
                    "a frame arrived damaged"
                );
                self.transfers += 1;
            }
        }
    }

    fn reset(&mut self) {
        let is_service = self.random.bool();
        let driver = &mut self.nodes[0].driver;
        driver.order(if is_service {
            ServiceEvent::Reset
        } else {
            ServiceEvent::Flr
        });
        let (data, sent) = (
            driver.machine.memory[self.data_start..].to_vec(),
            driver.machine.frames.len(),
        );
        // Until the HWC goes, the rings still get the completions of failed sends.
        if is_service {
            self.press_on();
            let driver = &mut self.nodes[0].driver;
            driver.polls = 1;
            assert_eq!(
                driver.shared_memory(SmcType::DESTROY_HWC, FromZeros::new_zeroed()),
                0
            );
        }
        let accesses = self.nodes[0].driver.machine.accesses;
        self.nodes[0].driver.enable();
        self.press_on();
        let machine = &self.nodes[0].driver.machine;
        assert_eq!(machine.accesses, accesses, "there was DMA after the reset");
        assert!(
            machine.memory[self.data_start..] == data,
            "a buffer changed after the reset"
        );
        assert_eq!(machine.frames.len(), sent, "a frame left after the reset");
        self.reap();
    }

    /// The peer and the wire go on as if nothing had happened, and every timer runs out.
    fn press_on(&mut self) {
        for _ in 0..4 {
            self.poll(1);
            self.carry(1);
            let driver = &mut self.nodes[0].driver;
            driver
                .device
                .receive(&mut driver.machine, self.port.index, &self.frame);
            driver.skip_to_deadline();
            self.poll(0);
        }
    }
}
