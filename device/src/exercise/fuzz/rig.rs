//! The two devices, their ordinary work, and what must hold at the end.

use std::net::Ipv6Addr;
use std::time::Duration;

use arbitrary::{Result, Unstructured};
use zerocopy::FromZeros;

use super::input::number;
use crate::config::HwcInService;
use crate::config::{FatalEvent, Function};
use crate::protocol::eth::CqeType;
use crate::protocol::gdma::ACCESS_LOCAL_READ;
use crate::protocol::object::Object;
use crate::protocol::queue::Sge;
use crate::protocol::rnic::{QpState, QpType, SetQpStateReq};
use crate::protocol::rnic_queue::WqeType;
use crate::test_driver::frames::pattern;
use crate::test_driver::hwc::{Driver, PAGE, Ring, Sent};
use crate::test_driver::port::Port;
use crate::test_driver::verbs::{Node, address, join};
use crate::{Config, ServiceEvent};

/// Its last page goes on beyond it, and that rest is the guard.
const BUFFER_SIZE: usize = 3 * PAGE - GUARD_SIZE;
const GUARD_SIZE: usize = 1000;
const GUARD: u8 = 0x5a;
/// A guest may ask for endless work, which is not waited for.
const POLLS: usize = 8;

pub struct Rig {
    /// The first is the one that is ill-treated.
    pub nodes: [Node; 2],
    pub buffers: [Sge; 2],
    pub port: Port,
    /// The requests that have set the first device up.
    pub examples: Vec<Sent>,
    /// All that its replies have named.
    pub names: Vec<Object>,
    /// An action may have given the first device a right to write anywhere.
    pub is_unguarded: bool,
    now: Duration,
}

impl Rig {
    pub fn new(input: &mut Unstructured) -> Result<Self> {
        let [is_uc, is_ipv6, hwc_answers, is_pf, is_always_fatal]: [bool; 5] = input.arbitrary()?;
        let mut config = Config::default();
        config.service.hwc = if hwc_answers {
            HwcInService::Answers
        } else {
            HwcInService::Silent
        };
        config.function = if is_pf { Function::Pf2 } else { Function::Vf };
        config.rdma.fatal_event = if is_always_fatal {
            FatalEvent::Always
        } else {
            FatalEvent::Untold
        };
        let [is_deep, is_throttled, skips_newer, checks_source]: [bool; 4] = input.arbitrary()?;
        config.limits.hwc_depth.0 = if is_deep { 8 } else { 1 };
        config.limits.eq_backlog = is_throttled.then(|| 1.try_into().unwrap());
        config.capabilities.newer_versions = Some(skips_newer);
        config.capabilities.source_check = Some(checks_source);
        let mut nodes = [1, 2].map(|index| {
            let mut driver = Driver::power_on(config.for_device(index));
            driver.sent = (index == 1).then(Vec::new);
            driver.establish();
            let address = if is_ipv6 {
                Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, index.into()).into()
            } else {
                address(index)
            };
            Node::on(driver, address, if is_uc { QpType::UC } else { QpType::RC })
        });
        let buffers = nodes.each_mut().map(|node| {
            let buffer = node.buffer(BUFFER_SIZE);
            node.bytes(guard(buffer)).fill(GUARD);
            let gsi = SetQpStateReq {
                qp_handle: node.rnic.gsi.qp_handle,
                ..FromZeros::new_zeroed()
            };
            for state in [QpState::INIT, QpState::RTR, QpState::RTS] {
                node.rnic
                    .set_state(&mut node.driver, QpType::GSI, state, &gsi);
            }
            buffer
        });
        join(&mut nodes);
        let Node {
            driver,
            rnic,
            attributes,
            ..
        } = &mut nodes[0];
        let port = Port::open(driver, 0);
        let (_, mr) = rnic.register(driver, PAGE, ACCESS_LOCAL_READ);
        let names = vec![
            Object::of(rnic.adapter),
            Object::of(rnic.pd),
            Object::of(rnic.cq_handle),
            Object::of(rnic.gsi.qp_handle),
            Object::of(attributes.qp_handle),
            Object::of(mr),
            Object::of(port.vport),
            Object::of(port.tx.handle),
            Object::of(port.rx[0].handle),
            Object::of(port.rx[1].handle),
        ];
        let examples = driver.sent.take().unwrap_or_default();
        driver.device.take_trace();
        nodes.iter_mut().for_each(|node| node.driver.polls = POLLS);
        Ok(Self {
            nodes,
            buffers,
            port,
            examples,
            names,
            is_unguarded: false,
            now: Duration::ZERO,
        })
    }

    pub fn driver(&mut self) -> &mut Driver {
        &mut self.nodes[0].driver
    }

    /// Any ring of the first device.
    pub fn any_ring(&self, input: &mut Unstructured) -> Result<Ring> {
        let (
            Node {
                driver,
                rnic,
                cq,
                sq,
                rq,
                read_rq,
                ..
            },
            Port { eq, tx, rx, .. },
        ) = (&self.nodes[0], &self.port);
        let rings = [
            driver.eq,
            driver.cq,
            driver.sq,
            driver.rq,
            *eq,
            tx.wq,
            tx.cq,
            rx[0].wq,
            rx[0].cq,
            rnic.eq,
            rnic.cq,
            rnic.gsi_sq,
            rnic.gsi_rq,
            *cq,
            *sq,
            *rq,
            *read_rq,
        ];
        input.choose(&rings).copied()
    }

    /// A part of a side's buffer, which may pass its end.
    pub fn part(&self, input: &mut Unstructured, side: usize) -> Result<Sge> {
        let buffer = self.buffers[side];
        Ok(Sge {
            address: buffer.address + number(input)? % PAGE as u64,
            size: (number(input)? % (3 * PAGE as u64)) as u32,
            ..buffer
        })
    }

    pub fn parts(&self, input: &mut Unstructured, side: usize) -> Result<Vec<Sge>> {
        (0..input.int_in_range(0..=3)?)
            .map(|_| self.part(input, side))
            .collect()
    }

    /// Writes a sound WQE, and does not ring for it.
    pub fn stage_work(&mut self, input: &mut Unstructured, side: usize) -> Result<()> {
        use WqeType as W;
        let kind = *input.choose(&[W::RC_SEND, W::RC_SEND_IMM, W::WRITE, W::WRITE_IMM, W::READ])?;
        let (local, remote) = (self.parts(input, side)?, self.part(input, 1 - side)?);
        self.nodes[side].stage(kind, &local, remote, input.ratio(1, 8)?);
        Ok(())
    }

    pub fn post_work(&mut self, input: &mut Unstructured) -> Result<()> {
        let side = input.choose_index(2)?;
        self.stage_work(input, side)?;
        self.nodes[side].ring_sq();
        Ok(())
    }

    pub fn post_receive(&mut self, input: &mut Unstructured) -> Result<()> {
        let side = input.choose_index(2)?;
        let parts = self.parts(input, side)?;
        self.nodes[side].post_receive(&parts);
        Ok(())
    }

    pub fn give_buffer(&mut self, input: &mut Unstructured) -> Result<()> {
        let size = *input.choose(&[PAGE, 64])?;
        for queue in 0..self.port.rx.len() {
            self.port
                .give_buffer(&mut self.nodes[0].driver, queue, size);
        }
        Ok(())
    }

    /// Takes the frames of each side to the other.
    pub fn carry(&mut self, _: &mut Unstructured) -> Result<()> {
        for side in 0..2 {
            for frame in self.nodes[side].take_frames() {
                self.nodes[1 - side].receive(&frame);
            }
            for frame in std::mem::take(&mut self.nodes[side].driver.machine.looped) {
                self.nodes[side].receive(&frame);
            }
            self.nodes[1 - side].driver.settle();
        }
        Ok(())
    }

    pub fn wait(&mut self, input: &mut Unstructured) -> Result<()> {
        self.now += Duration::from_micros(1 << input.int_in_range(0..=31)?);
        for Node { driver, .. } in &mut self.nodes {
            driver.device.set_time(self.now);
            driver.settle();
            driver.device.next_deadline();
        }
        Ok(())
    }

    /// Nothing was written outside an MR, a reset ends all DMA, and the next driver finds a working device.
    pub fn check(mut self) {
        for side in usize::from(self.is_unguarded)..2 {
            let bytes = self.nodes[side].bytes(guard(self.buffers[side]));
            assert!(
                bytes.iter().all(|&byte| byte == GUARD),
                "memory beyond an MR was written"
            );
        }
        let driver = self.driver();
        driver.device.status();
        driver.device.clear_faults();
        // Events that rules have fired come first.
        driver.settle();
        for event in [
            ServiceEvent::Flr,
            ServiceEvent::Release,
            ServiceEvent::LinkUp,
        ] {
            driver.order(event);
        }
        let accesses = driver.machine.accesses;
        driver.enable();
        driver.device.set_time(Duration::MAX / 2);
        driver.settle();
        assert_eq!(
            driver.machine.accesses, accesses,
            "there was DMA after a reset"
        );
        driver.start_over();
        let mut port = Port::open(driver, 0);
        let mut frame = pattern(60);
        frame[6..12].copy_from_slice(&driver.device.status().ports[0].mac.0);
        assert_eq!(
            port.send(driver, port.oob(), &frame),
            Some(CqeType::TX_OKAY)
        );
    }
}

fn guard(buffer: Sge) -> Sge {
    Sge {
        address: buffer.address + BUFFER_SIZE as u64,
        size: GUARD_SIZE as u32,
        ..buffer
    }
}
