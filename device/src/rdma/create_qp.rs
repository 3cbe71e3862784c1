//! Building a queue pair of any kind from its regions.

use super::Rdma;
use super::attributes::Attributes;
use super::endpoint::Endpoint;
use super::limits::{MAX_ENTRIES, MAX_QUEUE_SIZE, MAX_RECV_SGES, MAX_SEND_SGES};
use super::qp::QueuePair;
use crate::gdma::queues::Client;
use crate::gdma::{Gdma, RingPlan};
use crate::protocol::message::Reply;
use crate::protocol::rnic::*;
use crate::protocol::rnic_queue::{
    ROLLBACK_SIZE, RQ_SUBTYPE_REQUESTER, SQ_SUBTYPE_MM, SQ_SUBTYPE_RESPONDER,
};
use crate::protocol::{CqHandle, DoorbellPage, Name, PdHandle, QpHandle, RegionHandle, RqId, SqId};
use crate::refusal::{Refusal, require, require_flags};

/// What the three requests have in common.
struct Blueprint<'a> {
    kind: QpType,
    pd: PdHandle,
    /// For sends and for receives.
    cqs: [CqHandle; 2],
    doorbell_page: DoorbellPage,
    /// WRs and then SGEs, each for sends and for receives.
    maxima: [u32; 4],
    /// Each with its subtype, of which 0 comes first.
    sqs: &'a [(u32, RegionHandle)],
    rqs: &'a [(u32, RegionHandle)],
}

/// The fields that every request to create a queue pair has.
macro_rules! blueprint {
    ($request:ident, $kind:expr, $sqs:expr, $rqs:expr) => {
        Blueprint {
            kind: $kind,
            pd: $request.pd_handle,
            cqs: [$request.send_cq_handle, $request.recv_cq_handle],
            doorbell_page: $request.doorbell_page,
            maxima: [
                $request.max_send_wr,
                $request.max_recv_wr,
                $request.max_send_sge,
                $request.max_recv_sge,
            ],
            sqs: &$sqs,
            rqs: &$rqs,
        }
    };
}

impl Rdma {
    pub(super) fn create_ud_qp(
        &mut self,
        gdma: &mut Gdma,
        request: &CreateUdQpReq,
    ) -> Result<Reply, Refusal> {
        let kind = request.qp_type;
        require(matches!(kind, QpType::GSI | QpType::UD), "qp_type", kind.0)?;
        let (sqs, rqs) = ([(0, request.send_region)], [(0, request.recv_region)]);
        let (qp_handle, sq_id, rq_id) =
            self.create_qp(gdma, &blueprint!(request, kind, sqs, rqs))?;
        Ok(Reply::new(CreateUdQpResp {
            qp_handle,
            sq_id,
            rq_id,
        }))
    }

    pub(super) fn create_uc_qp(
        &mut self,
        gdma: &mut Gdma,
        request: &CreateUcQpReq,
    ) -> Result<Reply, Refusal> {
        require_flags("flags", request.flags, 0)?;
        let sqs = [(0, request.send_region), (SQ_SUBTYPE_MM, request.mm_region)];
        let rqs = [(0, request.recv_region)];
        let (qp_handle, sq_id, rq_id) =
            self.create_qp(gdma, &blueprint!(request, QpType::UC, sqs, rqs))?;
        Ok(Reply::new(CreateUcQpResp {
            qp_handle,
            sq_id,
            rq_id,
            mmq_id: SqId(sq_id.0 + SQ_SUBTYPE_MM),
            reserved: 0,
        }))
    }

    pub(super) fn create_rc_qp(
        &mut self,
        gdma: &mut Gdma,
        request: &CreateRcQpReq,
    ) -> Result<Reply, Refusal> {
        require_flags("flags", request.flags, RC_FLAG_NO_FMR)?;
        if request.flags & RC_FLAG_NO_FMR == 0 {
            return Err(Refusal::Unsupported("a queue for fast memory registration"));
        }
        let sqs = [
            (0, request.requester_sq_region),
            (SQ_SUBTYPE_RESPONDER, request.responder_sq_region),
        ];
        let rqs = [
            (0, request.responder_rq_region),
            (RQ_SUBTYPE_REQUESTER, request.requester_rq_region),
        ];
        let (qp_handle, sq, rq) =
            self.create_qp(gdma, &blueprint!(request, QpType::RC, sqs, rqs))?;
        Ok(Reply::new(CreateRcQpResp {
            qp_handle,
            requester_sq_id: sq,
            responder_sq_id: SqId(sq.0 + SQ_SUBTYPE_RESPONDER),
            fmr_id: 0,
            requester_rq_id: RqId(rq.0 + RQ_SUBTYPE_REQUESTER),
            responder_rq_id: rq,
            reserved: 0,
        }))
    }

    fn create_qp(
        &mut self,
        gdma: &mut Gdma,
        blueprint: &Blueprint,
    ) -> Result<(QpHandle, SqId, RqId), Refusal> {
        let kind = blueprint.kind;
        let qpn = match kind {
            QpType::GSI if self.qps.contains_key(&GSI_QPN) => {
                let (kind, id) = (RqId::KIND, GSI_QPN.0.into());
                return Err(Refusal::InUse { kind, id });
            }
            QpType::GSI => GSI_QPN,
            _ => gdma.queues.rqs.vacant()?,
        };
        let sq = gdma.queues.sqs.vacant()?;
        self.qp_handles.check_room()?;
        let pd = gdma.memory.pd_id(blueprint.pd)?;
        let [send_cq, recv_cq] = blueprint.cqs.map(|handle| self.cqs.get(handle).copied());
        let (send_cq, recv_cq) = (send_cq?, recv_cq?);
        gdma.doorbell_pages.get(blueprint.doorbell_page)?;
        let plans = blueprint.plan(gdma)?;

        let (sq_plans, rq_plans) = plans.split_at(blueprint.sqs.len());
        let client = Client::Rdma(qpn);
        for (&(subtype, _), &plan) in blueprint.sqs.iter().zip(sq_plans) {
            let cq = if subtype == SQ_SUBTYPE_RESPONDER {
                recv_cq
            } else {
                send_cq
            };
            gdma.create_sq(plan, cq, client, Some(SqId(sq.0 + subtype)))?;
        }
        for (&(subtype, _), &plan) in blueprint.rqs.iter().zip(rq_plans) {
            let cq = if subtype == RQ_SUBTYPE_REQUESTER {
                send_cq
            } else {
                recv_cq
            };
            gdma.create_rq(plan, cq, client, Some(RqId(qpn.0 + subtype)))?;
        }
        gdma.memory.hold_pd(pd)?;
        let attributes = Attributes::default();
        let endpoint = Endpoint {
            kind,
            pd,
            sq,
            qpn,
            attributes,
        };
        self.cq_users.extend([(send_cq, qpn), (recv_cq, qpn)]);
        self.qps
            .insert(qpn, QueuePair::new(endpoint, [send_cq, recv_cq]));
        Ok((self.qp_handles.insert(qpn)?, sq, qpn))
    }
}

impl Blueprint<'_> {
    /// Checks the limits, which the driver does not, and plans the SQs and then the RQs.
    fn plan(&self, gdma: &Gdma) -> Result<Vec<RingPlan>, Refusal> {
        let limits = [
            ("max_send_wr", MAX_ENTRIES),
            ("max_recv_wr", MAX_ENTRIES),
            ("max_send_sge", MAX_SEND_SGES),
            ("max_recv_sge", MAX_RECV_SGES),
        ];
        for ((field, most), value) in limits.into_iter().zip(self.maxima) {
            require(value <= most, field, value)?;
        }
        let regions: Vec<_> = self
            .sqs
            .iter()
            .chain(self.rqs)
            .map(|&(_, region)| region)
            .collect();
        let plan = |(index, &region): (usize, &RegionHandle)| {
            require(!regions[..index].contains(&region), "dma_region", region.0)?;
            let length = gdma.regions.usable_length(region)?;
            let has_rollback = self.kind == QpType::RC && index == 0 && !length.is_power_of_two();
            let size = if has_rollback {
                length.saturating_sub(ROLLBACK_SIZE)
            } else {
                length
            };
            require(size <= MAX_QUEUE_SIZE.into(), "queue size", size)?;
            gdma.plan_wq(region, Some(size as u32))
        };
        regions.iter().enumerate().map(plan).collect()
    }
}
