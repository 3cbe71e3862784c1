//! The RDMA adapter (RNIC): its management, and the RoCEv2 transport.

mod adapter;
mod addresses;
mod attributes;
mod context;
mod create_qp;
mod datagram;
mod endpoint;
mod failure;
mod limits;
mod memory_queue;
mod qp;
mod receive;
mod requester;
mod requests;
mod responder;
mod responses;
mod send_work;

use std::collections::{BTreeMap, BTreeSet};

use zerocopy::FromZeros;

use self::adapter::Adapter;
use self::context::{Context, Shared};
pub use self::datagram::discard_datagram;
use self::failure::{Culprit, Failure};
use self::qp::QueuePair;
use crate::config::{Capabilities, Config};
use crate::gdma::Gdma;
use crate::gdma::limits::{MAX_CQS, MAX_WQS};
use crate::gdma::queues::Client;
use crate::gdma::table::{Generation, HandleKind, HandleTable};
use crate::io::Io;
use crate::mac::MacAddress;
use crate::protocol::rnic::{GSI_QPN, QpState, QpType};
use crate::protocol::rnic_queue::VendorError;
use crate::protocol::{AdapterHandle, CqHandle, CqId, Layout, QpHandle, RqId, SqId};
use crate::refusal::Refusal;
use crate::roce::frame::{Arrival, is_congestion_notice};
use crate::roce::icrc::Icrc;
use crate::roce::packet::Packet;
use crate::roce::psn::Psn;
use crate::status::RdmaStatus;

pub struct Rdma {
    capabilities: Capabilities,
    port_macs: Vec<MacAddress>,
    /// The function has room for one, which owns all CQs and QPs here.
    adapters: HandleTable<AdapterHandle, Adapter>,
    cqs: HandleTable<CqHandle, CqId>,
    /// Each CQ with the queue pairs that complete on it.
    cq_users: BTreeSet<(CqId, RqId)>,
    qp_handles: HandleTable<QpHandle, RqId>,
    qps: BTreeMap<RqId, QueuePair>,
    shared: Shared,
}

impl Rdma {
    pub fn new(config: &Config, generation: Generation) -> Self {
        Self {
            capabilities: config.capabilities(),
            port_macs: config.macs().collect(),
            adapters: HandleTable::new(generation, HandleKind::Adapter, 1),
            cqs: HandleTable::new(generation, HandleKind::Cq, MAX_CQS),
            qp_handles: HandleTable::new(generation, HandleKind::Qp, MAX_WQS),
            qps: BTreeMap::new(),
            cq_users: BTreeSet::new(),
            shared: Shared {
                tx_icrc: Icrc::default(),
                rx_icrc: Icrc::default(),
                settings: config.rdma,
                counters: FromZeros::new_zeroed(),
                frame: Vec::new(),
            },
        }
    }

    pub fn status(&self) -> Option<RdmaStatus> {
        let adapter = self.adapters.values().next()?;
        let counters = self.shared.counters.numbers();
        Some(RdmaStatus {
            macs: adapter.addresses.macs.clone(),
            addresses: adapter.addresses.ips.clone(),
            queue_pairs: self.qps.values().map(QueuePair::status).collect(),
            counters: counters
                .map(|(name, count)| (name.to_owned(), count))
                .collect(),
            corrupt: adapter.corrupt,
            dropped: adapter.dropped,
        })
    }

    /// Serves an SQ of the queue pair `qpn`, which arranges its own next turn.
    pub fn take_turn(&mut self, io: &mut Io, gdma: &mut Gdma, qpn: RqId, sq: SqId) {
        if let (Some(qp), Some(adapter)) = (self.qps.get_mut(&qpn), self.adapters.values().next()) {
            let shared = &mut self.shared;
            qp.take_turn(&mut Context { io, gdma, shared }, adapter, sq);
        }
    }

    /// Takes the doorbell that asks for a CQE at a PSN.
    pub fn arm(&mut self, gdma: &mut Gdma, rq: RqId, psn: u32) -> Result<(), Refusal> {
        let qp = match gdma.queues.rqs.get(rq)?.client {
            Client::Rdma(qpn, _) if qpn != rq => self.qps.get_mut(&qpn),
            _ => None,
        };
        let qp = qp.ok_or(Refusal::WrongState("only a requester's RQ takes a PSN"))?;
        qp.arm(gdma, Psn::new(psn));
        Ok(())
    }

    /// Without a `qpn`, fails all that are in use except the GSI queue pairs.
    pub fn fail_queue_pairs(
        &mut self,
        io: &mut Io,
        gdma: &mut Gdma,
        qpn: Option<RqId>,
    ) -> Result<(), Refusal> {
        let is_chosen = |qp: &&mut QueuePair| {
            let own = qp.endpoint.qpn;
            qpn.map_or(qp.endpoint.kind != QpType::GSI, |qpn| own == qpn)
                && !matches!(qp.state(), QpState::RESET | QpState::ERR)
        };
        let mut chosen = self.qps.values_mut().filter(is_chosen).peekable();
        let adapter = chosen.peek().and(self.adapters.values().next());
        let adapter = adapter.ok_or(Refusal::WrongState("no such queue pair is in use"))?;
        let cx = &mut Context {
            io,
            gdma,
            shared: &mut self.shared,
        };
        for qp in chosen {
            let failure = Failure::new(Culprit::Peer, VendorError::RX_NOT_EMPTY_ON_DISABLE);
            qp.enter_error(
                cx,
                adapter,
                Some(failure.because(Refusal::WrongState("a fatal error was ordered"))),
            );
        }
        Ok(())
    }

    /// Takes a frame if it is RoCE for one of the adapter's addresses. Returns whether it was.
    pub fn receive(&mut self, io: &mut Io, gdma: &mut Gdma, frame: &[u8]) -> bool {
        let Some((adapter, arrival)) = self
            .adapters
            .values_mut()
            .next()
            .zip(Arrival::recognise(frame))
        else {
            return false;
        };
        if !adapter
            .addresses
            .has(arrival.dest_mac, arrival.hosts().destination())
        {
            return false;
        }
        let Some(transport) = arrival.verify(&mut self.shared.rx_icrc) else {
            adapter.corrupt += 1;
            return true;
        };
        let shared = &mut self.shared;
        shared.counters.rx_pkt += 1;
        shared.counters.rx_bytes += frame.len() as u64;
        adapter.received_ecns += u64::from(arrival.met_congestion);
        if is_congestion_notice(transport) {
            shared.counters.received_cnps += 1;
            return true;
        }
        let is_taken = Packet::decode(transport).is_some_and(|(packet, payload)| {
            let cx = &mut Context { io, gdma, shared };
            let qp = match packet.dest_qpn {
                GSI_QPN => {
                    (self.qps.values_mut()).find(|qp| qp.endpoint.is_gsi_at(arrival.dest_mac))
                }
                qpn => (self.qps.get_mut(&qpn)).filter(|qp| qp.endpoint.kind != QpType::GSI),
            };
            qp.is_some_and(|qp| qp.receive(cx, adapter, &arrival, &packet, payload))
        });
        adapter.dropped += u64::from(!is_taken);
        true
    }
}
