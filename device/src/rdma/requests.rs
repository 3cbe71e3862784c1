//! The handlers of the RDMA adapter's requests.

use zerocopy::FromZeros;

use super::addresses::Addresses;
use super::context::Context;
use super::limits::*;
use super::{Adapter, Rdma};
use crate::gdma::queues::CqKind;
use crate::gdma::{Gdma, limits};
use crate::io::Io;
use crate::protocol::message::{Opcode, Reply, Request};
use crate::protocol::queue::Cqe;
use crate::protocol::rnic::*;
use crate::protocol::{CqHandle, Name, RqId};
use crate::refusal::{Refusal, require, require_flags};

impl Rdma {
    pub fn serve(
        &mut self,
        io: &mut Io,
        gdma: &mut Gdma,
        request: &Request,
    ) -> Result<Reply, Refusal> {
        match request.opcode() {
            Opcode::GET_ADAPTER_CAP => return Ok(capabilities(self.features())),
            Opcode::CREATE_ADAPTER => return self.create_adapter(gdma, &request.body()?),
            _ => {}
        }
        let AdapterRef { adapter } = request.body()?;
        let adapter = self.adapters.get_mut(adapter)?;
        let done = |()| Reply::DONE;
        match request.opcode() {
            Opcode::DESTROY_ADAPTER => self.destroy_adapter(gdma).map(done),
            Opcode::CONFIG_IP_ADDR => adapter.addresses.configure_ip(&request.body()?).map(done),
            Opcode::CONFIG_MAC_ADDR => adapter.addresses.configure_mac(&request.body()?).map(done),
            Opcode::CREATE_CQ => self.create_cq(gdma, &request.body()?),
            Opcode::DESTROY_CQ => self.destroy_cq(gdma, &request.body()?).map(done),
            Opcode::CREATE_UD_QP => self.create_ud_qp(gdma, &request.body()?),
            Opcode::CREATE_RC_QP => self.create_rc_qp(gdma, &request.body()?),
            Opcode::CREATE_UC_QP => self.create_uc_qp(gdma, &request.body()?),
            Opcode::DESTROY_UD_QP | Opcode::DESTROY_RNIC_QP => {
                self.destroy_qp(gdma, &request.body()?).map(done)
            }
            Opcode::SET_QP_STATE => self.modify_qp(io, gdma, request).map(done),
            Opcode::QUERY_VF_COUNTERS if self.capabilities.rdma_counters => {
                Ok(Reply::new(self.shared.counters))
            }
            // There is no congestion control, so nothing else here ever happens.
            Opcode::QUERY_DEVICE_COUNTERS if self.capabilities.rdma_counters => {
                Ok(Reply::new(DeviceCountersResp {
                    received_ecns: adapter.received_ecns as u32,
                    received_cnp_count: self.shared.counters.received_cnps as u32,
                    ..FromZeros::new_zeroed()
                }))
            }
            _ => Err(Refusal::Unsupported("this request")),
        }
    }

    fn features(&self) -> u64 {
        let offered = self.capabilities;
        let flags = [
            (offered.rdma_error_cqes, FEATURE_CLIENT_ERROR_CQE_SUPPORT),
            (offered.rdma_counters, FEATURE_DEV_COUNTERS_SUPPORT),
            (offered.rdma_multi_port, FEATURE_MULTI_PORTS_SUPPORT),
            (offered.rdma_multi_port_gsi, FEATURE_MULTI_PORT_GSI_SUPPORT),
            (offered.rdma_kernel_rc, FEATURE_MSN_IN_WQE_SUPPORT),
            (offered.rdma_kernel_rc, FEATURE_FMR_IN_OOB_SUPPORT),
            (offered.rdma_kernel_rc, FEATURE_EXTENDED_WQE_FORMAT),
            (offered.rdma_kernel_rc, FEATURE_RC_QP_SQ_POW2_SUPPORT),
        ];
        flags
            .iter()
            .filter_map(|&(on, bit)| on.then_some(bit))
            .sum()
    }

    fn create_adapter(
        &mut self,
        gdma: &Gdma,
        request: &CreateAdapterReq,
    ) -> Result<Reply, Refusal> {
        gdma.queues.eqs.get(request.notify_eq_id)?;
        require_flags(
            "feature_flags",
            request.feature_flags,
            FEATURE_CLIENT_ERROR_CQE_REQUEST,
        )?;
        let error_cqes = request.feature_flags & FEATURE_CLIENT_ERROR_CQE_REQUEST != 0;
        require(
            !error_cqes || self.capabilities.rdma_error_cqes,
            "feature_flags",
            request.feature_flags,
        )?;
        let adapter = self.adapters.insert(Adapter {
            addresses: Addresses::new(self.port_macs.clone()),
            notify_eq: request.notify_eq_id,
            error_cqes,
            received_ecns: 0,
            corrupt: 0,
            dropped: 0,
        })?;
        self.shared.counters.zero();
        Ok(Reply::new(AdapterRef { adapter }))
    }

    /// Takes what is left with it, because the driver frees the rings anyway.
    fn destroy_adapter(&mut self, gdma: &mut Gdma) -> Result<(), Refusal> {
        self.adapters.drain().for_each(drop);
        self.qp_handles.drain().for_each(drop);
        self.cq_users.clear();
        std::mem::take(&mut self.qps)
            .into_values()
            .try_for_each(|qp| qp.destroy(gdma))?;
        self.cqs
            .drain()
            .try_for_each(|cq| gdma.queues.cqs.remove(cq).map(drop))
    }

    fn create_cq(&mut self, gdma: &mut Gdma, request: &CreateCqReq) -> Result<Reply, Refusal> {
        gdma.queues.eqs.get(request.eq_id)?;
        gdma.doorbell_pages.get(request.doorbell_page)?;
        self.cqs.check_room()?;
        let entries = gdma.regions.usable_length(request.gdma_region)? / size_of::<Cqe>() as u64;
        require(entries <= MAX_ENTRIES.into(), "the number of CQEs", entries)?;
        let plan = gdma.plan_cq(request.gdma_region, None)?;
        let cq_id = gdma.create_cq(
            plan,
            Some(request.doorbell_page),
            Some(request.eq_id),
            CqKind::Rnic,
        )?;
        Ok(Reply::new(CreateCqResp {
            cq_handle: self.cqs.insert(cq_id)?,
            cq_id,
            reserved: 0,
        }))
    }

    fn destroy_cq(&mut self, gdma: &mut Gdma, request: &DestroyCqReq) -> Result<(), Refusal> {
        let cq = *self.cqs.get(request.cq_handle)?;
        let mut users = self.cq_users.range((cq, RqId(0))..=(cq, RqId(u32::MAX)));
        if users.next().is_some() {
            let (kind, id) = (CqHandle::KIND, request.cq_handle.0);
            return Err(Refusal::InUse { kind, id });
        }
        self.cqs.remove(request.cq_handle)?;
        gdma.queues.cqs.remove(cq).map(drop)
    }

    fn modify_qp(
        &mut self,
        io: &mut Io,
        gdma: &mut Gdma,
        request: &Request,
    ) -> Result<(), Refusal> {
        let body: SetQpStateReq = request.body()?;
        let adapter = self.adapters.get(body.adapter)?;
        if let Some(qp) = self.qps.get_mut(self.qp_handles.get(body.qp_handle)?) {
            let is_whole = request.holds_all_of::<SetQpStateReq>();
            let next = qp.endpoint.attributes.modified(
                qp.endpoint.kind,
                &body,
                is_whole,
                &adapter.addresses,
            )?;
            let shared = &mut self.shared;
            qp.modify(&mut Context { io, gdma, shared }, adapter, next);
        }
        Ok(())
    }

    fn destroy_qp(&mut self, gdma: &mut Gdma, request: &DestroyQpReq) -> Result<(), Refusal> {
        let qpn = self.qp_handles.remove(request.qp_handle)?;
        let Some(qp) = self.qps.remove(&qpn) else {
            return Ok(());
        };
        for cq in qp.cqs {
            self.cq_users.remove(&(cq, qpn));
        }
        qp.destroy(gdma)
    }
}

fn capabilities(feature_flags: u64) -> Reply {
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
        mw_count: limits::MAX_MWS,
        feature_flags,
        ..FromZeros::new_zeroed()
    })
}
