//! The RDMA management adapter (RNIC): addresses, CQs and datagram queue pairs.

mod addresses;
mod qp;
mod requests;

use self::addresses::Addresses;
use self::qp::QueuePair;
use crate::gdma::Gdma;
use crate::gdma::limits::{MAX_CQS, MAX_WQS};
use crate::gdma::queues::WqId;
use crate::gdma::table::{Generation, HandleKind, HandleTable};
use crate::host::Io;
use crate::protocol::queue::SendPosition;
use crate::protocol::rnic::{CQE_TYPE_UD_SEND, UdSendCqe, UdSendResult, VENDOR_ERR_HW_ERROR};
use crate::protocol::{AdapterHandle, CqHandle, CqId, QpHandle, SqId};
use crate::refusal::Refusal;
use crate::status::RdmaStatus;

struct Adapter {
    addresses: Addresses,
}

pub struct Rdma {
    /// The function has room for one, which owns all CQs and QPs here.
    adapters: HandleTable<AdapterHandle, Adapter>,
    cqs: HandleTable<CqHandle, CqId>,
    qps: HandleTable<QpHandle, QueuePair>,
    failed_sends: u64,
}

impl Rdma {
    pub fn new(generation: Generation) -> Self {
        Self {
            adapters: HandleTable::new(generation, HandleKind::Adapter, 1),
            cqs: HandleTable::new(generation, HandleKind::Cq, MAX_CQS),
            qps: HandleTable::new(generation, HandleKind::Qp, MAX_WQS),
            failed_sends: 0,
        }
    }

    pub fn status(&self) -> Option<RdmaStatus> {
        let addresses = &self.adapters.values().next()?.addresses;
        Some(RdmaStatus {
            macs: addresses.macs.clone(),
            addresses: addresses.ips.clone(),
            queue_pairs: self.qps.values().map(QueuePair::status).collect(),
        })
    }

    /// There is no RoCE transport, so every send completes with an error.
    pub fn send(&mut self, io: &mut Io, gdma: &mut Gdma, sq: SqId) -> Result<(), Refusal> {
        let sq = WqId::Sq(sq);
        let Some(wqe) = gdma.queues.pop(io.host, sq)? else {
            return Ok(());
        };
        self.failed_sends += 1;
        let completion = UdSendCqe {
            result: UdSendResult::new()
                .with_cqe_type(CQE_TYPE_UD_SEND)
                .with_vendor_error(VENDOR_ERR_HW_ERROR),
            position: SendPosition::of(wqe.offset),
        };
        gdma.queues.complete(io, sq, &completion)?;
        Err(Refusal::Unsupported("sending on an RDMA queue pair"))
    }
}
