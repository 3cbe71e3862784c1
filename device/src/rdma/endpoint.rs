//! What both halves of a queue pair know of it.

use super::attributes::Attributes;
use super::context::{Context, Payload};
use crate::gdma::queues::WqId;
use crate::mac::MacAddress;
use crate::protocol::rnic::{GSI_QPN, QpType};
use crate::protocol::rnic_queue::{RQ_SUBTYPE_REQUESTER, SQ_SUBTYPE_MM, SQ_SUBTYPE_RESPONDER};
use crate::protocol::roce::Service;
use crate::protocol::{PdId, RqId, SqId};
use crate::refusal::Refusal;
use crate::roce::packet::{Operation, Packet};
use crate::roce::psn::Psn;

pub struct Endpoint {
    pub kind: QpType,
    pub pd: PdId,
    /// The requester's SQ.
    pub sq: SqId,
    /// The responder's RQ.
    pub qpn: RqId,
    pub attributes: Attributes,
    pub options: Options,
}

/// What only some requests to create a queue pair give.
#[derive(Clone, Copy, Default)]
pub struct Options {
    /// It has a queue for memory management.
    pub has_mmq: bool,
    /// The size in bytes of each WQE of the requester's SQ.
    pub fixed_wqe_size: Option<u32>,
    /// The port of a GSI queue pair. Without one it hears all, and sends by the first.
    pub mac: Option<MacAddress>,
}

impl Endpoint {
    pub fn is_reliable(&self) -> bool {
        self.kind == QpType::RC
    }

    pub fn service(&self) -> Service {
        match self.kind {
            QpType::RC => Service::RC,
            QpType::UC => Service::UC,
            _ => Service::UD,
        }
    }

    pub fn requester_rq(&self) -> RqId {
        RqId(self.qpn.0 + RQ_SUBTYPE_REQUESTER)
    }

    /// Software posts nothing here. Its turns are those of the responses.
    pub fn responder_sq(&self) -> SqId {
        SqId(self.sq.0 + SQ_SUBTYPE_RESPONDER)
    }

    pub fn mmq(&self) -> SqId {
        SqId(self.sq.0 + SQ_SUBTYPE_MM)
    }

    pub fn queues(&self) -> Vec<WqId> {
        let mut queues = vec![WqId::Sq(self.sq), WqId::Rq(self.qpn)];
        if self.is_reliable() {
            queues.extend([WqId::Sq(self.responder_sq()), WqId::Rq(self.requester_rq())]);
        }
        queues.extend(self.options.has_mmq.then_some(WqId::Sq(self.mmq())));
        queues
    }

    /// The number by which peers know it.
    pub fn number_on_wire(&self) -> RqId {
        if self.kind == QpType::GSI {
            GSI_QPN
        } else {
            self.qpn
        }
    }

    pub fn is_gsi_at(&self, mac: MacAddress) -> bool {
        self.kind == QpType::GSI && self.options.mac.is_none_or(|own| own == mac)
    }

    /// A packet to the connected peer.
    pub fn packet(&self, operation: Operation, psn: Psn) -> Packet {
        Packet::new(self.service(), operation, self.attributes.dest_qpn, psn)
    }

    pub fn transmit(
        &self,
        cx: &mut Context,
        packet: &Packet,
        payload: Option<Payload>,
    ) -> Result<(), Refusal> {
        let path = self.attributes.path.as_ref();
        cx.transmit(
            path.ok_or(Refusal::WrongState("the queue pair has no peer"))?,
            packet,
            payload,
        )
    }
}
