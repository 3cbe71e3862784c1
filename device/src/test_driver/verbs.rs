//! What rdma-core does with a connected queue pair.

use std::net::IpAddr;

use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::hwc::{Driver, Machine, Ring};
use super::rnic::{ALL_ACCESS, QueuePair, Rnic, gid, mac};
use crate::Config;
use crate::protocol::message::StatusCode;
use crate::protocol::queue::*;
use crate::protocol::rnic::*;
use crate::protocol::rnic_queue::*;
use crate::protocol::{CqHandle, QpHandle};

pub const IMMEDIATE: u32 = 0x0102_0304;
const PSN_MASK: u32 = 0xff_ffff;

/// That of a WRITE with an immediate.
#[repr(C)]
#[derive(IntoBytes, zerocopy::Immutable)]
struct LongOob(SendOob, [u32; 4]);

/// What a CQE says.
#[derive(Debug, PartialEq, Eq)]
pub enum Completion {
    /// Of so many sends in all.
    Sent(usize),
    Received {
        kind: RdmaCqeType,
        length: u32,
        immediate: u32,
    },
    SendFailed {
        sent: usize,
        code: VendorError,
    },
    ReceiveFailed(VendorError),
    /// The WQE of the MMQ with this FSN.
    Managed(u32, VendorError),
}

/// A device with one queue pair.
pub struct Node {
    pub driver: Driver,
    pub rnic: Rnic,
    pub address: IpAddr,
    /// Kept, because the status that tells it lists every queue pair.
    mac: [u8; 6],
    pub kind: QpType,
    /// Change them before connecting.
    pub attributes: SetQpStateReq,
    pub cq: Ring,
    pub sq: Ring,
    pub rq: Ring,
    pub read_rq: Ring,
    pub mmq: Ring,
    /// For each send, the PSN after its last.
    pub end_psns: Vec<u32>,
    sent: usize,
}

impl Node {
    /// Its MAC address follows from `index`.
    pub fn new(index: u8, address: IpAddr, kind: QpType) -> Self {
        let mut driver = Driver::power_on(Config::default().for_device(index));
        driver.establish();
        Self::on(driver, address, kind)
    }

    /// On a driver that has its HWC.
    pub fn on(mut driver: Driver, address: IpAddr, kind: QpType) -> Self {
        let rnic = Rnic::open(&mut driver);
        rnic.add_address(&mut driver, address);
        let QueuePair {
            handle: qp_handle,
            cq,
            sq,
            rq,
            read_rq,
            mmq,
            ..
        } = rnic.create_qp(&mut driver, kind);
        let attributes = SetQpStateReq {
            qp_handle,
            path_mtu: 1,
            max_dest_rd_atomic: 2,
            max_rd_atomic: 2,
            retry_cnt: 7,
            rnr_retry: 7,
            min_rnr_timer: 12,
            local_ack_timeout: 14,
            qp_access_flags: QP_ACCESS_REMOTE_READ | QP_ACCESS_REMOTE_WRITE,
            ..FromZeros::new_zeroed()
        };
        Self {
            mac: mac(&driver),
            driver,
            rnic,
            address,
            kind,
            attributes,
            cq,
            sq,
            rq,
            read_rq,
            mmq,
            end_psns: Vec::new(),
            sent: 0,
        }
    }

    /// Works with a new queue pair from now on. Returns its handle and its CQ's.
    pub fn change_queue_pair(&mut self) -> (QpHandle, CqHandle) {
        let qp = self.rnic.create_qp(&mut self.driver, self.kind);
        self.forget_sends();
        self.attributes.qp_handle = qp.handle;
        (self.cq, self.sq, self.rq, self.read_rq) = (qp.cq, qp.sq, qp.rq, qp.read_rq);
        self.mmq = qp.mmq;
        (qp.handle, qp.cq_handle)
    }

    pub fn set_state(&mut self, state: QpState) -> StatusCode {
        self.rnic
            .set_state(&mut self.driver, self.kind, state, &self.attributes)
    }

    pub fn aim_at(&mut self, peer: &Self) {
        let ((kind, src_addr), (_, dest_addr)) = (gid(self.address), gid(peer.address));
        (self.attributes.dest_qpn, self.attributes.rq_psn) = (peer.rq.id, peer.attributes.sq_psn);
        self.attributes.ah_attr = AhAttr {
            src_addr,
            dest_addr,
            src_mac: self.mac,
            dest_mac: peer.mac,
            src_addr_type: kind.0 as u8,
            dest_addr_type: kind.0 as u8,
            hop_limit: 64,
            ..FromZeros::new_zeroed()
        };
    }

    pub fn connect(&mut self, peer: &Self) {
        self.aim_at(peer);
        for state in [QpState::INIT, QpState::RTR, QpState::RTS] {
            assert_eq!(
                self.set_state(state),
                StatusCode::SUCCESS,
                "{}",
                self.driver.last_refusal()
            );
        }
        if self.kind == QpType::RC {
            self.arm(self.attributes.sq_psn);
        }
    }

    pub fn arm(&mut self, psn: u32) {
        let doorbell = WqDoorbell::new()
            .with_id(self.read_rq.id)
            .with_wqe_cnt(RQ_CLIENT_ARM_NORMAL);
        self.driver.ring(
            DoorbellRegister::RQ_CLIENT,
            doorbell.with_tail_ptr(psn).into(),
        );
    }

    pub fn buffer(&mut self, size: usize) -> Sge {
        let (sge, _) = self
            .rnic
            .register(&mut self.driver, size.max(1), ALL_ACCESS);
        Sge {
            size: size as u32,
            ..sge
        }
    }

    pub fn bytes(&mut self, buffer: Sge) -> &mut [u8] {
        self.driver
            .machine
            .at(buffer.address, buffer.size as usize)
            .unwrap()
    }

    pub fn post_receive(&mut self, sges: &[Sge]) {
        self.rq
            .put(&mut self.driver.machine, WqeFlags::new(), &[0; 8], sges);
        self.driver.ring_wq(DoorbellRegister::RQ, self.rq);
    }

    pub fn post(&mut self, kind: WqeType, local: &[Sge], remote: Sge) {
        self.stage(kind, local, remote, false);
        self.ring_sq();
    }

    pub fn ring_sq(&mut self) {
        self.driver.ring_wq(DoorbellRegister::SQ, self.sq);
    }

    /// Writes a WQE without ringing for it.
    pub fn stage(&mut self, kind: WqeType, mut local: &[Sge], remote: Sge, fence: bool) {
        let (mtu, psn) = (
            128 << self.attributes.path_mtu,
            self.psn_after(self.end_psns.len()),
        );
        let dma_len: u32 = local.iter().map(|sge| sge.size).sum();
        self.end_psns
            .push((psn + dma_len.div_ceil(mtu).max(1)) & PSN_MASK);
        if kind == WqeType::READ {
            self.read_rq.put(
                &mut self.driver.machine,
                WqeFlags::new(),
                [psn, 0].as_bytes(),
                local,
            );
            self.driver.ring_wq(DoorbellRegister::RQ, self.read_rq);
            local = &[];
        }
        let oob = SendOob {
            control: SendControl::new()
                .with_wqe_type(kind.0)
                .with_signaled(true)
                .with_fence(fence)
                .with_psn(psn),
            ssn: self.end_psns.len() as u32,
            address_hi: if kind == WqeType::RC_SEND_IMM {
                IMMEDIATE
            } else {
                (remote.address >> 32) as u32
            },
            address_low: remote.address as u32,
            rkey: remote.mem_key.0,
            dma_len,
        };
        let long_oob = LongOob(oob, [IMMEDIATE, 0, 0, 0]);
        let oob = if kind == WqeType::WRITE_IMM {
            long_oob.as_bytes()
        } else {
            oob.as_bytes()
        };
        self.sq.put(
            &mut self.driver.machine,
            WqeFlags::new().with_client_data_unit(mtu as u16),
            oob,
            local,
        );
    }

    pub fn psn_after(&self, sends: usize) -> u32 {
        *self.end_psns[..sends]
            .last()
            .unwrap_or(&self.attributes.sq_psn)
    }

    /// Keeps an endless run from growing. All sends must be done.
    pub fn forget_sends(&mut self) {
        self.attributes.sq_psn = self.psn_after(self.end_psns.len());
        self.end_psns.clear();
        self.sent = 0;
    }

    /// Counts the sends that lie before `psn` as done.
    fn retire(&mut self, psn: u32) -> usize {
        let is_done = |end: &&u32| psn.wrapping_sub(**end) & PSN_MASK < PSN_MASK / 2;
        self.sent += self.end_psns[self.sent..]
            .iter()
            .take_while(is_done)
            .count();
        self.sent
    }

    pub fn poll(&mut self) -> Option<Completion> {
        let cqe: Cqe = self.cq.take(&mut self.driver.machine)?;
        let (error, _) = ErrorCqe::read_from_prefix(&cqe.data).unwrap();
        let code = VendorError(error.header.vendor_error());
        Some(match RdmaCqeType(error.header.cqe_type()) {
            RdmaCqeType::LWR => {
                Completion::Managed(LwrCqe::read_from_prefix(&cqe.data).unwrap().0.fsn, code)
            }
            RdmaCqeType::ERROR if cqe.info.is_sq() && cqe.info.wq_num() == self.mmq.id => {
                Completion::Managed(error.psn, code)
            }
            RdmaCqeType::ERROR if cqe.info.is_sq() => Completion::SendFailed {
                sent: self.retire(error.psn),
                code,
            },
            RdmaCqeType::ERROR => Completion::ReceiveFailed(code),
            RdmaCqeType::UD_SEND => Completion::Sent(self.retire(self.end_psns[self.sent])),
            RdmaCqeType::ARMED_CMPL => {
                let next = (ArmedCqe::read_from_prefix(&cqe.data).unwrap().0.psn + 1) & PSN_MASK;
                self.arm(next);
                Completion::Sent(self.retire(next))
            }
            kind => {
                let (received, _) = RecvCqe::read_from_prefix(&cqe.data).unwrap();
                Completion::Received {
                    kind,
                    length: received.msg_len,
                    immediate: received.imm_data,
                }
            }
        })
    }

    pub fn completions(&mut self) -> Vec<Completion> {
        std::iter::from_fn(|| self.poll()).collect()
    }

    pub fn take_frames(&mut self) -> Vec<Vec<u8>> {
        self.driver
            .machine
            .frames
            .drain(..)
            .map(|(_, frame)| frame)
            .collect()
    }

    pub fn receive(&mut self, frame: &[u8]) {
        self.driver
            .device
            .receive(&mut self.driver.machine, 0, frame);
    }
}

/// Carries frames both ways until there are none.
pub fn exchange(a: &mut Node, b: &mut Node) {
    while carry(a, b) | carry(b, a) {}
}

fn carry(from: &mut Node, to: &mut Node) -> bool {
    let Machine { frames, spare, .. } = &mut from.driver.machine;
    let has_carried = !frames.is_empty();
    for (_, frame) in frames.drain(..) {
        to.receive(&frame);
        spare.push(frame);
    }
    to.driver.settle();
    has_carried
}

/// Connects two nodes with each other.
pub fn join([a, b]: &mut [Node; 2]) {
    a.connect(b);
    b.connect(a);
}

/// Of the node with this index.
pub fn address(index: u8) -> IpAddr {
    [192, 0, 2, index].into()
}
