//! The conversations of drivers that no guest here runs.
//!
//! Messages are plain numbers at the offsets of those drivers' own sources, so that they do
//! not lean on the model's layouts.

mod freebsd;
mod openvmm;

use zerocopy::IntoBytes;

use super::findings;
use crate::protocol::bootstrap::SmcType;
use crate::protocol::queue::{Cqe, DoorbellRegister, Eqe, WqeFlags};
use crate::protocol::{DoorbellPage, MemKey};
use crate::test_driver::hwc::{Driver, PAGE, Ring, sge};

const HWC: u32 = 1;
const MANA: u32 = 2;
const SQ: u32 = 1;
const RQ: u32 = 2;

/// A message's body in dwords.
type Dwords = Vec<u32>;

fn halves(value: u64) -> [u32; 2] {
    [value as u32, (value >> 32) as u32]
}

struct Foreign {
    driver: Driver,
    activity: u32,
    /// From `REGISTER_DEVICE`.
    pdid: u32,
    key: u32,
    doorbell: u32,
}

struct Queue {
    kind: u32,
    handle: [u32; 2],
    wq: Ring,
    cq: Ring,
}

impl Foreign {
    fn new(driver: Driver) -> Self {
        Self {
            driver,
            activity: 0x1234_0000,
            pdid: 0,
            key: 0,
            doorbell: 0,
        }
    }

    /// `versions` are the request's and the reply's. Gives `size` dwords of the reply's body.
    #[track_caller]
    fn ask_as(
        &mut self,
        versions: [u32; 2],
        device: u32,
        opcode: u32,
        body: &[u32],
        size: u32,
    ) -> Dwords {
        self.activity += 1;
        let request = [0, opcode, versions[0] | 7 << 16, 40 + 4 * body.len() as u32];
        let reply = [0, opcode, versions[1] | 7 << 16, 32 + 4 * size];
        let message = [&request[..], &reply, &[device, self.activity], body].concat();
        let (sends, driver) = (self.driver.completed_sends, &mut self.driver);
        let address = driver.store(message.as_bytes());
        driver.post_message(address, 4 * message.len());
        let (status, body) = driver.take_reply().unwrap();
        assert_eq!(status.0, 0, "{opcode:#x}: {}", driver.last_refusal());
        assert_eq!(driver.completed_sends, sends + 1);
        body.as_chunks()
            .0
            .iter()
            .copied()
            .map(u32::from_le_bytes)
            .collect()
    }

    #[track_caller]
    fn ask(&mut self, device: u32, opcode: u32, body: &[u32], size: u32) -> Dwords {
        self.ask_as([1, 1], device, opcode, body, size)
    }

    fn verify_version(&mut self, capabilities: u32, os_type: u32) {
        let mut body = vec![0; 150];
        (body[0], body[2], body[4], body[14]) = (1, 1, capabilities, os_type);
        assert_eq!(self.ask(HWC, 1, &body, 10)[0], 1);
    }

    fn register(&mut self) {
        let devices = self.ask(HWC, 3, &[], 66);
        assert!(devices[2..][..devices[0] as usize].contains(&MANA));
        let reply = self.ask(MANA, 4, &[], 3);
        (self.pdid, self.key, self.doorbell) = (reply[0], reply[1], reply[2]);
    }

    /// The list of pages is filled up to `room` entries.
    fn region(&mut self, pages: u32, room: usize) -> (Ring, [u32; 2]) {
        let ring = self.driver.new_ring(pages * PAGE as u32);
        let mut body = vec![ring.size, 0, 0, 0, pages, pages];
        body.extend(
            (ring.address..)
                .step_by(PAGE)
                .take(pages as usize)
                .flat_map(halves),
        );
        body.resize(body.len().max(6 + 2 * room), 0);
        let reply = self.ask(MANA, 25, &body, 2);
        (ring, [reply[0], reply[1]])
    }

    fn create_eq(
        &mut self,
        (ring, [low, high]): (Ring, [u32; 2]),
        throttle: u32,
        vector: u32,
    ) -> Ring {
        let body = [
            4,
            0,
            self.pdid,
            self.doorbell,
            low,
            high,
            0,
            ring.size,
            throttle,
            vector,
            0,
            0,
            0,
            0,
        ];
        Ring {
            id: self.ask(MANA, 12, &body, 1)[0],
            ..ring
        }
    }

    fn create_queue(&mut self, vport: &[u32], kind: u32, eq: Ring, room: usize) -> Queue {
        let [(wq, wq_region), (cq, cq_region)] = [2, 4].map(|pages| self.region(pages, room));
        let body = [
            vport,
            &[kind, 0],
            &wq_region,
            &cq_region,
            &[wq.size, cq.size, 0, eq.id],
        ]
        .concat();
        let reply = self.ask(MANA, 0x20004, &body, 4);
        let queue = Queue {
            kind,
            handle: [reply[2], reply[3]],
            wq: Ring { id: reply[0], ..wq },
            cq: Ring { id: reply[1], ..cq },
        };
        self.on_own_page(|driver| driver.arm_cq(queue.cq));
        queue
    }

    fn destroy_queue(&mut self, queue: &Queue) {
        self.ask(
            MANA,
            0x20005,
            &[queue.kind, 0, queue.handle[0], queue.handle[1]],
            0,
        );
    }

    /// Version 1 of `CONFIG_VPORT_RX`, whose table follows the key.
    fn steer(&mut self, vport: &[u32], switches: [u32; 3], default: &Queue, table: &[u32]) {
        let place = (table.len() as u32 / 2) | 112 << 16;
        let key = crate::test_driver::port::RSS_KEY
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u32::from_le_bytes);
        let body = [
            vport,
            &[place],
            &switches,
            &default.handle,
            &key.collect::<Dwords>(),
            table,
        ]
        .concat();
        self.ask(MANA, 0x20007, &body, 0);
    }

    fn on_own_page(&mut self, work: impl FnOnce(&mut Driver)) {
        let hwcs = std::mem::replace(&mut self.driver.doorbell_page, DoorbellPage(self.doorbell));
        work(&mut self.driver);
        self.driver.doorbell_page = hwcs;
    }

    /// Both drivers give a count of WQEs in the doorbell of an RQ. Returns the buffer's address.
    fn post(&mut self, queue: &mut Queue, oob: [u32; 2], bytes: &[u8]) -> u64 {
        let buffer = sge(self.driver.store(bytes), MemKey(self.key), bytes.len());
        queue.wq.put(
            &mut self.driver.machine,
            WqeFlags::new(),
            oob.as_bytes(),
            &[buffer],
        );
        let (register, count) = match queue.kind {
            SQ => (DoorbellRegister::SQ, 0),
            _ => (DoorbellRegister::RQ, 1),
        };
        let value = u64::from(queue.wq.count) << 32 | count << 24 | u64::from(queue.wq.id);
        self.on_own_page(|driver| driver.ring(register, value));
        buffer.address
    }

    /// The first dwords of a queue's next CQE, which its EQ must have told of.
    fn completion(&mut self, queue: &mut Queue, eq: &mut Ring) -> Option<[u32; 3]> {
        let cqe: Cqe = queue.cq.take(&mut self.driver.machine)?;
        let event: Eqe = eq.take(&mut self.driver.machine).unwrap();
        assert_eq!((event.kind.0, event.details[0]), (3, queue.cq.id));
        self.on_own_page(|driver| {
            driver.arm_eq(*eq);
            driver.arm_cq(queue.cq);
        });
        Some(std::array::from_fn(|index| {
            u32::from_le_bytes(cqe.data.as_chunks().0[index])
        }))
    }

    fn send(&mut self, queue: &mut Queue, eq: &mut Ring, offset: u32, frame: &[u8]) {
        self.post(queue, [queue.cq.id << 8, offset << 24], frame);
        assert_eq!(self.completion(queue, eq).unwrap()[0] & 0xff, 1 << 6 | 32);
        assert_eq!(self.driver.machine.frames.pop().unwrap().1, frame);
    }

    fn arrive(&mut self, port: usize, frame: &[u8]) {
        self.driver
            .device
            .receive(&mut self.driver.machine, port, frame);
        self.driver.settle();
    }

    fn leave(mut self) {
        self.ask(MANA, 5, &[], 0);
        let message = zerocopy::FromZeros::new_zeroed();
        assert_eq!(self.driver.shared_memory(SmcType::DESTROY_HWC, message), 0);
        let status = self.driver.device.status();
        assert_eq!(findings(&self.driver), "");
        assert_eq!(status.limits, []);
        assert_eq!((status.refusals, status.audited_generation), (0, 1));
    }
}
