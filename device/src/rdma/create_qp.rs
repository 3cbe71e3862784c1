//! Building a queue pair of any kind from its regions.

use super::Rdma;
use super::addresses::reversed_mac;
use super::attributes::Attributes;
use super::endpoint::{Endpoint, Options};
use super::limits::{MAX_ENTRIES, MAX_QUEUE_SIZE, MAX_RECV_SGES, MAX_SEND_SGES};
use super::qp::QueuePair;
use crate::gdma::queues::Client;
use crate::gdma::{Gdma, RingPlan};
use crate::protocol::message::Reply;
use crate::protocol::queue::{MAX_SQE_SIZE, WQE_BU_SIZE};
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
    options: Options,
    state: QpState,
}

/// The fields that every request to create a queue pair has.
macro_rules! blueprint {
    ($request:ident, $kind:expr, $sqs:expr, $rqs:expr, $options:expr) => {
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
            options: $options,
            state: QpState::RESET,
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
        if !matches!(kind, QpType::GSI | QpType::UD) {
            return Err(Refusal::unexpected("qp_type", kind.0, QpType::NAMES));
        }
        let (sqs, rqs) = ([(0, request.send_region)], [(0, request.recv_region)]);
        require_flags("flags", request.flags, UD_QP_FLAG_CREATE_IN_INIT)?;
        let mac = (request.mac != [0; 6]).then(|| reversed_mac(request.mac));
        if (mac.is_some() || request.flags != 0) && !self.capabilities.rdma_multi_port_gsi {
            return Err(Refusal::Unsupported("a GSI queue pair for each port"));
        }
        if mac.is_some_and(|mac| kind != QpType::GSI || !self.port_macs.contains(&mac)) {
            return Err(Refusal::WrongState(
                "only a GSI queue pair has a MAC address, and only a port's",
            ));
        }
        let options = Options {
            mac,
            ..Options::default()
        };
        let mut blueprint = blueprint!(request, kind, sqs, rqs, options);
        if request.flags & UD_QP_FLAG_CREATE_IN_INIT != 0 {
            blueprint.state = QpState::INIT;
        }
        let (qp_handle, sq_id, rq_id) = self.create_qp(gdma, &blueprint)?;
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
        let options = Options {
            has_mmq: true,
            ..Options::default()
        };
        let (qp_handle, sq_id, rq_id) =
            self.create_qp(gdma, &blueprint!(request, QpType::UC, sqs, rqs, options))?;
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
        let has = |flag| request.flags & flag != 0;
        require_flags(
            "flags",
            request.flags,
            RC_FLAG_NO_FMR | RC_FLAG_FIXED_SIZE_WQE | RC_FLAG_MSN_IN_WQE,
        )?;
        let is_offered = !has(RC_FLAG_MSN_IN_WQE) || self.capabilities.rdma_kernel_rc;
        require(is_offered, "flags", request.flags)?;
        let size = u32::from(request.wqe_size_in_bu) * WQE_BU_SIZE;
        let options = Options {
            has_mmq: !has(RC_FLAG_NO_FMR),
            fixed_wqe_size: has(RC_FLAG_FIXED_SIZE_WQE).then_some(size),
            mac: None,
        };
        let is_possible = |size: u32| size.is_power_of_two() && size <= MAX_SQE_SIZE;
        let is_valid = options.fixed_wqe_size.is_none_or(is_possible);
        require(is_valid, "wqe_size_in_bu", request.wqe_size_in_bu)?;
        let sqs = [
            (0, request.requester_sq_region),
            (SQ_SUBTYPE_RESPONDER, request.responder_sq_region),
            (SQ_SUBTYPE_MM, request.fmr_region),
        ];
        let sqs = &sqs[..2 + usize::from(options.has_mmq)];
        let rqs = [
            (0, request.responder_rq_region),
            (RQ_SUBTYPE_REQUESTER, request.requester_rq_region),
        ];
        let (qp_handle, sq, rq) =
            self.create_qp(gdma, &blueprint!(request, QpType::RC, *sqs, rqs, options))?;
        Ok(Reply::new(CreateRcQpResp {
            qp_handle,
            requester_sq_id: sq,
            responder_sq_id: SqId(sq.0 + SQ_SUBTYPE_RESPONDER),
            fmr_id: if options.has_mmq {
                sq.0 + SQ_SUBTYPE_MM
            } else {
                0
            },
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
        let (options, mut endpoints) =
            (blueprint.options, self.qps.values().map(|qp| &qp.endpoint));
        let is_rival = |other: &&Endpoint| {
            options
                .mac
                .map_or(other.kind == QpType::GSI, |mac| other.is_gsi_at(mac))
        };
        if let Some(rival) = (kind == QpType::GSI)
            .then(|| endpoints.find(is_rival))
            .flatten()
        {
            let (kind, id) = (RqId::KIND, rival.qpn.0.into());
            return Err(Refusal::InUse { kind, id });
        }
        let qpn = if kind == QpType::GSI && !self.qps.contains_key(&GSI_QPN) {
            GSI_QPN
        } else {
            gdma.queues.rqs.vacant()?
        };
        let sq = gdma.queues.sqs.vacant()?;
        self.qp_handles.check_room()?;
        let pd = gdma.memory.pd_id(blueprint.pd)?;
        let [send_cq, recv_cq] = blueprint.cqs.map(|handle| self.cqs.get(handle).copied());
        let (send_cq, recv_cq) = (send_cq?, recv_cq?);
        gdma.doorbell_pages.get(blueprint.doorbell_page)?;
        let plans = blueprint.plan(gdma)?;

        let (sq_plans, rq_plans) = plans.split_at(blueprint.sqs.len());
        let (client, page) = (Client::Rdma(qpn, kind), Some(blueprint.doorbell_page));
        for (&(subtype, _), &plan) in blueprint.sqs.iter().zip(sq_plans) {
            let cq = if subtype == SQ_SUBTYPE_RESPONDER {
                recv_cq
            } else {
                send_cq
            };
            gdma.create_sq(plan, page, cq, client, Some(SqId(sq.0 + subtype)))?;
        }
        for (&(subtype, _), &plan) in blueprint.rqs.iter().zip(rq_plans) {
            let cq = if subtype == RQ_SUBTYPE_REQUESTER {
                send_cq
            } else {
                recv_cq
            };
            gdma.create_rq(plan, page, cq, client, Some(RqId(qpn.0 + subtype)))?;
        }
        gdma.memory.hold_pd(pd)?;
        let mut attributes = Attributes::default();
        attributes.state = blueprint.state;
        let endpoint = Endpoint {
            kind,
            pd,
            sq,
            qpn,
            attributes,
            options,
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
