//! The handlers of the RDMA adapter's requests.

use zerocopy::FromZeros;

use super::qp::QueuePair;
use super::{Adapter, Addresses, Rdma};
use crate::gdma::queues::Client;
use crate::gdma::{Gdma, limits};
use crate::protocol::message::{Opcode, Reply, Request};
use crate::protocol::rnic::*;
use crate::protocol::{CqHandle, Name, RqId};
use crate::refusal::{Refusal, require};

const MAX_QUEUE_SIZE: u32 = 1 << 20;
const MAX_SEND_SGES: u32 = 30;
const MAX_RECV_SGES: u32 = 15;
const MAX_OUTSTANDING_READS: u32 = 16;

impl Rdma {
    pub fn serve(&mut self, gdma: &mut Gdma, request: &Request) -> Result<Reply, Refusal> {
        match request.opcode() {
            Opcode::GET_ADAPTER_CAP => return Ok(capabilities()),
            Opcode::CREATE_ADAPTER => return self.create_adapter(gdma, &request.body()?),
            _ => {}
        }
        let AdapterRef { adapter } = request.body()?;
        let addresses = &mut self.adapters.get_mut(adapter)?.addresses;
        let done = |()| Reply::DONE;
        match request.opcode() {
            Opcode::DESTROY_ADAPTER => self.destroy_adapter(gdma).map(done),
            Opcode::CONFIG_IP_ADDR => addresses.configure_ip(&request.body()?).map(done),
            Opcode::CONFIG_MAC_ADDR => addresses.configure_mac(&request.body()?).map(done),
            Opcode::CREATE_CQ => self.create_cq(gdma, &request.body()?),
            Opcode::DESTROY_CQ => self.destroy_cq(gdma, &request.body()?).map(done),
            Opcode::CREATE_UD_QP => self.create_ud_qp(gdma, &request.body()?),
            Opcode::DESTROY_UD_QP => self.destroy_qp(gdma, &request.body()?).map(done),
            Opcode::SET_QP_STATE => self.modify_qp(gdma, &request.body()?).map(done),
            Opcode::QUERY_VF_COUNTERS => Ok(Reply::new(VfCountersResp {
                general_hw_err: self.failed_sends,
                ..FromZeros::new_zeroed()
            })),
            _ => Err(Refusal::Unsupported("this request")),
        }
    }

    fn create_adapter(
        &mut self,
        gdma: &Gdma,
        request: &CreateAdapterReq,
    ) -> Result<Reply, Refusal> {
        gdma.queues.eqs.get(request.notify_eq_id)?;
        let addresses = Addresses::default();
        let adapter = self.adapters.insert(Adapter { addresses })?;
        Ok(Reply::new(AdapterRef { adapter }))
    }

    /// Takes what is left with it, because the driver frees the rings anyway.
    fn destroy_adapter(&mut self, gdma: &mut Gdma) -> Result<(), Refusal> {
        self.adapters.drain().for_each(drop);
        self.qps.drain().try_for_each(|qp| qp.destroy(gdma))?;
        self.cqs
            .drain()
            .try_for_each(|cq| gdma.queues.cqs.remove(cq).map(drop))
    }

    fn create_cq(&mut self, gdma: &mut Gdma, request: &CreateCqReq) -> Result<Reply, Refusal> {
        gdma.queues.eqs.get(request.eq_id)?;
        gdma.doorbell_pages.get(request.doorbell_page)?;
        self.cqs.check_room()?;
        let plan = gdma.plan_cq(request.gdma_region, None)?;
        let cq_id = gdma.create_cq(plan, Some(request.eq_id))?;
        Ok(Reply::new(CreateCqResp {
            cq_handle: self.cqs.insert(cq_id)?,
            cq_id,
            reserved: 0,
        }))
    }

    fn destroy_cq(&mut self, gdma: &mut Gdma, request: &DestroyCqReq) -> Result<(), Refusal> {
        let cq = *self.cqs.get(request.cq_handle)?;
        if self.qps.values().any(|qp| qp.cqs.contains(&cq)) {
            let (kind, id) = (CqHandle::KIND, request.cq_handle.0);
            return Err(Refusal::InUse { kind, id });
        }
        self.cqs.remove(request.cq_handle)?;
        gdma.queues.cqs.remove(cq).map(drop)
    }

    fn create_ud_qp(&mut self, gdma: &mut Gdma, request: &CreateUdQpReq) -> Result<Reply, Refusal> {
        let reserved_qpn = match request.qp_type {
            QpType::GSI if gdma.queues.rqs.get(GSI_QPN).is_ok() => {
                let (kind, id) = (RqId::KIND, GSI_QPN.0.into());
                return Err(Refusal::InUse { kind, id });
            }
            QpType::GSI => Some(GSI_QPN),
            QpType::UD => gdma.queues.rqs.vacant().map(|_| None)?,
            other => return Err(Refusal::invalid("qp_type", other.0)),
        };
        gdma.queues.sqs.vacant()?;
        self.qps.check_room()?;
        let pd = gdma.memory.pd_id(request.pd_handle)?;
        let send_cq = *self.cqs.get(request.send_cq_handle)?;
        let recv_cq = *self.cqs.get(request.recv_cq_handle)?;
        gdma.doorbell_pages.get(request.doorbell_page)?;
        require(
            request.max_send_sge <= MAX_SEND_SGES,
            "max_send_sge",
            request.max_send_sge,
        )?;
        require(
            request.max_recv_sge <= MAX_RECV_SGES,
            "max_recv_sge",
            request.max_recv_sge,
        )?;
        require(
            request.send_region != request.recv_region,
            "dma_region",
            request.recv_region.0,
        )?;
        let send_plan = gdma.plan_wq(request.send_region, None)?;
        let recv_plan = gdma.plan_wq(request.recv_region, None)?;

        let sq_id = gdma.create_sq(send_plan, send_cq, Client::Rdma)?;
        let rq_id = gdma.create_rq(recv_plan, recv_cq, Client::Rdma, reserved_qpn)?;
        gdma.memory.hold_pd(pd)?;
        let qp_handle = self.qps.insert(QueuePair {
            kind: request.qp_type,
            state: QpState::RESET,
            pd,
            sq: sq_id,
            rq: rq_id,
            cqs: [send_cq, recv_cq],
        })?;
        Ok(Reply::new(CreateUdQpResp {
            qp_handle,
            sq_id,
            rq_id,
        }))
    }

    fn modify_qp(&mut self, gdma: &mut Gdma, request: &SetQpStateReq) -> Result<(), Refusal> {
        self.qps.get_mut(request.qp_handle)?.modify(gdma, request)
    }

    fn destroy_qp(&mut self, gdma: &mut Gdma, request: &DestroyQpReq) -> Result<(), Refusal> {
        self.qps.remove(request.qp_handle)?.destroy(gdma)
    }
}

fn capabilities() -> Reply {
    Reply::new(AdapterCapsResp {
        max_sq_id: limits::WQ_IDS.end - 1,
        max_rq_id: limits::WQ_IDS.end - 1,
        max_cq_id: limits::CQ_IDS.end - 1,
        max_qp_count: limits::MAX_WQS,
        max_cq_count: limits::MAX_CQS,
        max_mr_count: limits::MAX_MRS,
        max_pd_count: limits::MAX_PDS,
        max_inbound_read_limit: MAX_OUTSTANDING_READS,
        max_outbound_read_limit: MAX_OUTSTANDING_READS,
        max_requester_sq_size: MAX_QUEUE_SIZE,
        max_responder_sq_size: MAX_QUEUE_SIZE,
        max_requester_rq_size: MAX_QUEUE_SIZE,
        max_responder_rq_size: MAX_QUEUE_SIZE,
        max_send_sge_count: MAX_SEND_SGES,
        max_recv_sge_count: MAX_RECV_SGES,
        ..FromZeros::new_zeroed()
    })
}
