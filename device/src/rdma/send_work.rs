//! A WQE of a connected queue pair, checked and ready to be cut into packets.

use zerocopy::transmute;

use super::context::{Context, Payload};
use super::endpoint::Endpoint;
use super::failure::{Culprit, Failure};
use super::limits::MAX_MESSAGE_SIZE;
use crate::gdma::memory::{Buffer, total_size};
use crate::gdma::queues::WqId;
use crate::gdma::work_ring::{SgeList, Wqe};
use crate::protocol::MemKey;
use crate::protocol::gdma::{ACCESS_LOCAL_READ, ACCESS_LOCAL_WRITE};
use crate::protocol::rnic_queue::{ExtendedOob, SendControl, SendOob, VendorError, WqeType};
use crate::protocol::roce::Reth;
use crate::refusal::Refusal;
use crate::roce::packet::{Operation, Packet, Position, packet_count};
use crate::roce::psn::Psn;

pub struct SendWork {
    pub operation: Operation,
    pub control: SendControl,
    /// Of its WQE in the SQ.
    pub offset: u32,
    pub first_psn: Psn,
    pub packets: u32,
    length: u32,
    /// It waits for the READs before it.
    pub is_fenced: bool,
    immediate: Option<u32>,
    invalidate: Option<MemKey>,
    remote_address: u64,
    rkey: u32,
    /// Where a READ's data goes, or any other's comes from.
    sges: SgeList,
}

impl SendWork {
    /// The WQE must begin at `psn`: software numbers the packets.
    pub fn new(cx: &mut Context, qp: &Endpoint, wqe: &Wqe, psn: Psn) -> Result<Self, Failure> {
        if qp
            .options
            .fixed_wqe_size
            .is_some_and(|size| size != wqe.size)
        {
            return Err(bad(
                VendorError::TX_RDMA_MALFORMED_WQE_SIZE,
                "WQE size",
                wqe.size,
            ));
        }
        let (oob, extended): (SendOob, ExtendedOob) =
            (transmute!(wqe.oob), transmute!(wqe.extra_oob));
        let kind = WqeType(oob.control.wqe_type());
        let (operation, immediate) = match kind {
            WqeType::RC_SEND => (Operation::Send, None),
            WqeType::RC_SEND_IMM => (Operation::Send, Some(oob.address_hi)),
            WqeType::RC_SEND_INV if qp.is_reliable() => (Operation::Send, None),
            WqeType::WRITE => (Operation::Write, None),
            WqeType::WRITE_IMM => (Operation::Write, Some(extended.immediate)),
            WqeType::READ if qp.is_reliable() => (Operation::ReadRequest, None),
            other => return Err(unsupported(other)),
        };
        let mtu = wqe.flags.client_data_unit();
        if u32::from(mtu) != qp.attributes.mtu {
            return Err(bad(VendorError::TX_RDMA_MTU_ERR, "client_data_unit", mtu));
        }
        if oob.control.psn() != psn.get() {
            return Err(bad(
                VendorError::TX_RDMA_MALFORMED_WQE_FIELD,
                "psn",
                oob.control.psn(),
            ));
        }
        let sges = match operation {
            Operation::ReadRequest => read_destination(cx, qp, psn)?,
            _ => wqe.sge_list(),
        };
        let length = total_size(&sges);
        if length > MAX_MESSAGE_SIZE.into()
            || (operation != Operation::Send && length != u64::from(oob.dma_len))
        {
            return Err(bad(
                VendorError::TX_RDMA_WQE_LEN_ERR,
                "the message's length",
                length,
            ));
        }
        let work = Self {
            operation,
            control: oob.control,
            offset: wqe.offset,
            first_psn: psn,
            packets: packet_count(length as u32, qp.attributes.mtu),
            length: length as u32,
            // Since generation 1, the OOB's bit and the header's first are for the MMQ together.
            is_fenced: match (wqe.format.generation1(), oob.control.fence()) {
                (false, is_fenced) => is_fenced,
                (true, false) => wqe.flags.fence(),
                (true, true) => wqe.flags.fence_extended(),
            },
            immediate,
            invalidate: (kind == WqeType::RC_SEND_INV).then_some(MemKey(oob.address_hi)),
            remote_address: u64::from(oob.address_hi) << 32 | u64::from(oob.address_low),
            rkey: oob.rkey,
            sges,
        };
        let checked = cx.gdma.memory.check(work.buffer(qp));
        checked.map_err(|refusal| Failure::access(Culprit::Send, refusal))?;
        Ok(work)
    }

    pub fn is_read(&self) -> bool {
        self.operation == Operation::ReadRequest
    }

    /// The PSN after its last.
    pub fn end_psn(&self) -> Psn {
        self.first_psn + self.packets
    }

    fn buffer(&self, qp: &Endpoint) -> Buffer<'_> {
        Buffer {
            pd: qp.pd,
            sges: &self.sges,
            access: if self.is_read() {
                ACCESS_LOCAL_WRITE
            } else {
                ACCESS_LOCAL_READ
            },
        }
    }

    /// The part of the message that has `psn`.
    pub fn payload(&self, qp: &Endpoint, psn: Psn) -> Payload<'_> {
        let offset = (psn - self.first_psn) * qp.attributes.mtu;
        Payload {
            buffer: self.buffer(qp),
            offset,
            size: (self.length - offset).min(qp.attributes.mtu),
        }
    }

    /// The headers of the packet with `psn`. A READ asks for all from there on.
    pub fn packet(&self, qp: &Endpoint, psn: Psn) -> Packet {
        let mut packet = qp.packet(self.operation, psn);
        if !self.is_read() {
            packet.position = Position::of(psn - self.first_psn, self.packets);
        }
        if packet.needs_reth() {
            let offset = self.payload(qp, psn).offset;
            packet.reth = Some(Reth {
                virtual_address: self.remote_address.wrapping_add(offset.into()).into(),
                rkey: self.rkey.into(),
                dma_length: (self.length - offset).into(),
            });
        }
        if packet.position.is_last() {
            (packet.immediate, packet.invalidate) = (self.immediate, self.invalidate);
            let consumes_receive = self.operation == Operation::Send || self.immediate.is_some();
            packet.solicited = self.control.solicited() && consumes_receive;
        }
        packet
    }
}

/// A send whose keys may be yet to be registered waits for the MMQ's WQEs before this FSN.
pub fn awaited_fsn(wqe: &Wqe) -> Option<Psn> {
    let (oob, extended): (SendOob, ExtendedOob) = (transmute!(wqe.oob), transmute!(wqe.extra_oob));
    (wqe.format.generation1() && oob.control.fence()).then_some(Psn::new(extended.fsn))
}

pub fn pop(cx: &mut Context, queue: WqId) -> Result<Option<Wqe>, Failure> {
    let popped = cx.gdma.queues.pop(cx.io, queue);
    popped.map_err(|refusal| Failure::send(VendorError::TX_GDMA_CORRUPTED_WQE).because(refusal))
}

pub fn bad(code: VendorError, field: &'static str, value: impl Into<u64>) -> Failure {
    Failure::send(code).because(Refusal::invalid(field, value))
}

pub fn unsupported(kind: WqeType) -> Failure {
    let why = Refusal::unexpected("wqe_type", kind.0, WqeType::NAMES);
    Failure::send(VendorError::TX_RDMA_WQE_UNSUPPORTED).because(why)
}

/// A READ's buffers are posted beforehand on the requester's RQ, with its PSN.
fn read_destination(cx: &mut Context, qp: &Endpoint, psn: Psn) -> Result<SgeList, Failure> {
    let starts_at = |wqe: &Wqe| {
        let [psn_start, ..]: [u32; 6] = transmute!(wqe.oob);
        Psn::new(psn_start)
    };
    match pop(cx, WqId::Rq(qp.requester_rq()))? {
        Some(wqe) if starts_at(&wqe) == psn => Ok(wqe.sge_list()),
        _ => Err(Failure::send(VendorError::TX_RDMA_MALFORMED_WQE_FIELD)
            .because(Refusal::WrongState("no buffer was posted for the READ"))),
    }
}
