//! The Ethernet driver's side of one port.

use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::protocol::eth::*;
use crate::protocol::message::{DeviceType, Opcode, RequestHeader};
use crate::protocol::queue::*;
use crate::protocol::*;
use crate::test_driver::hwc::{Driver, PAGE, Ring, sge};

pub const VECTOR: u16 = 3;
/// The key of Microsoft's published RSS test vectors.
pub const RSS_KEY: [u8; HASH_KEY_SIZE] = *b"\x6d\x5a\x56\xda\x25\x5b\x0e\xc2\x41\x67\x25\x3d\x43\xa3\
    \x8f\xb0\xd0\xca\x2b\xcb\xae\x7b\x30\xb4\x77\xcb\x2d\xa3\x80\x30\xf2\x0c\x6a\x42\xb7\x3b\xbe\xac\x01\xfa";

#[derive(Clone, Copy)]
pub struct Queue {
    pub handle: WqHandle,
    pub wq: Ring,
    pub cq: Ring,
}

pub struct Port {
    pub index: usize,
    pub vport: VportHandle,
    pub key: MemKey,
    pub eq: Ring,
    pub tx: Queue,
    pub rx: [Queue; 2],
}

impl Port {
    /// Brings a port up with one SQ, and RSS over two empty RQs.
    pub fn open(driver: &mut Driver, index: usize) -> Self {
        let registration = driver.register(DeviceType::MANA);
        let config: QueryVportCfgResp = driver.request(Opcode::QUERY_VPORT_CONFIG, &(index as u32));
        let vport = config.vport;
        let eq = driver.create_eq(DeviceType::MANA, VECTOR.into());
        let mut queue = |kind| create_queue(driver, vport, kind, EqId(eq.id));
        let port = Self {
            index,
            vport,
            key: registration.gpa_mkey,
            eq,
            tx: queue(QueueType::SQ),
            rx: [queue(QueueType::RQ), queue(QueueType::RQ)],
        };
        port.bind_pd(driver, registration.pdid);
        let steering = port.steering(&port.rx.map(|queue| queue.handle), |_| {});
        driver.request::<()>(Opcode::CONFIG_VPORT_RX, &steering[..]);
        port
    }

    pub fn bind_pd(&self, driver: &mut Driver, pdid: PdId) {
        let request = ConfigVportReq {
            vport: self.vport,
            pdid,
            doorbell_pageid: driver.doorbell_page,
        };
        driver.request::<()>(Opcode::CONFIG_VPORT_TX, &request);
    }

    pub fn steering(&self, table: &[WqHandle], adjust: impl FnOnce(&mut CfgRxSteerReq)) -> Vec<u8> {
        let mut request = CfgRxSteerReq {
            vport: self.vport,
            num_indir_entries: table.len() as u16,
            indir_tab_offset: (size_of::<RequestHeader>() + size_of::<CfgRxSteerReq>()) as u16,
            rx_enable: TriState::TRUE,
            rss_enable: TriState::TRUE,
            update_default_rxobj: 1,
            update_hashkey: 1,
            update_indir_tab: 1,
            default_rxobj: self.rx[0].handle,
            hashkey: RSS_KEY,
            ..FromZeros::new_zeroed()
        };
        adjust(&mut request);
        [request.as_bytes(), table.as_bytes()].concat()
    }

    pub fn oob(&self) -> TxOob {
        let short = TxShortOob::new().with_short_vp_offset(self.index as u8);
        TxOob {
            short,
            ..FromZeros::new_zeroed()
        }
    }

    /// Posts a send, and returns the type of its CQE if it got one.
    pub fn post(
        &mut self,
        driver: &mut Driver,
        flags: WqeFlags,
        oob: TxOob,
        sges: &[Sge],
    ) -> Option<CqeType> {
        let size = if oob.short.pkt_fmt() == LONG_PKT_FMT {
            24
        } else {
            8
        };
        self.tx
            .wq
            .put(&mut driver.machine, flags, &oob.as_bytes()[..size], sges);
        driver.ring_wq(DoorbellRegister::SQ, self.tx.wq);
        let cqe: Cqe = self.tx.cq.take(&mut driver.machine)?;
        assert!(cqe.info.is_sq() && cqe.info.wq_num() == self.tx.wq.id);
        Some(CqeType(
            CqeHeader::read_from_prefix(&cqe.data).unwrap().0.cqe_type(),
        ))
    }

    pub fn send(&mut self, driver: &mut Driver, oob: TxOob, frame: &[u8]) -> Option<CqeType> {
        let sge = sge(driver.store(frame), self.key, frame.len());
        self.post(driver, WqeFlags::new(), oob, &[sge])
    }

    /// Posts a receive buffer, and returns its address.
    pub fn give_buffer(&mut self, driver: &mut Driver, queue: usize, size: usize) -> u64 {
        let address = driver.allocate(size);
        self.post_buffer(driver, queue, sge(address, self.key, size));
        address
    }

    pub fn post_buffer(&mut self, driver: &mut Driver, queue: usize, buffer: Sge) {
        let rq = &mut self.rx[queue].wq;
        rq.put(&mut driver.machine, WqeFlags::new(), &[0; 8], &[buffer]);
        driver.ring_wq(DoorbellRegister::RQ, *rq);
    }

    /// Takes a receive completion from whichever queue has one.
    pub fn take_received(&mut self, driver: &mut Driver) -> Option<(usize, RxCompOob)> {
        self.rx.iter_mut().enumerate().find_map(|(index, queue)| {
            let cqe: Cqe = queue.cq.take(&mut driver.machine)?;
            assert!(!cqe.info.is_sq() && cqe.info.wq_num() == queue.wq.id);
            Some((index, zerocopy::transmute!(cqe.data)))
        })
    }

    pub fn arrive(&mut self, driver: &mut Driver, frame: &[u8]) -> Option<(usize, RxCompOob)> {
        driver
            .device
            .receive(&mut driver.machine, self.index, frame);
        driver.settle();
        self.take_received(driver)
    }

    /// Has a frame arrive at a port with buffers on both queues.
    pub fn receive(&mut self, driver: &mut Driver, frame: &[u8]) -> (usize, RxCompOob) {
        for queue in 0..self.rx.len() {
            self.give_buffer(driver, queue, PAGE);
        }
        self.arrive(driver, frame).expect("the frame is delivered")
    }
}

pub fn wq_request(
    driver: &mut Driver,
    vport: VportHandle,
    wq_type: QueueType,
    eq: EqId,
) -> (CreateWqObjReq, [Ring; 2]) {
    let (wq, wq_gdma_region) = driver.region_ring(PAGE as u32);
    // Three pages, because DPDK's CQs need not be a power of two.
    let (cq, cq_gdma_region) = driver.region_ring(3 * PAGE as u32);
    let request = CreateWqObjReq {
        vport,
        wq_type,
        wq_gdma_region,
        cq_gdma_region,
        wq_size: wq.size,
        cq_size: cq.size,
        cq_parent_qid: eq,
        ..FromZeros::new_zeroed()
    };
    (request, [wq, cq])
}

fn create_queue(driver: &mut Driver, vport: VportHandle, kind: QueueType, eq: EqId) -> Queue {
    let (request, [wq, cq]) = wq_request(driver, vport, kind, eq);
    let reply: CreateWqObjResp = driver.request(Opcode::CREATE_WQ_OBJ, &request);
    Queue {
        handle: reply.wq_obj,
        wq: Ring {
            id: reply.wq_id,
            ..wq
        },
        cq: Ring {
            id: reply.cq_id.0,
            ..cq
        },
    }
}
