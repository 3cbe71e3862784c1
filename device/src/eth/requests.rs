//! The handlers of the Ethernet adapter's requests.

use zerocopy::FromZeros;

use super::rss::{INDIRECTION_TABLE_SIZE, MAX_INDIRECTION_TABLE_SIZE};
use super::{ADAPTER_MTU, Ethernet, MAX_QUEUES_PER_PORT, WqObject, stats};
use crate::gdma::Gdma;
use crate::gdma::limits::MAX_EQS;
use crate::gdma::queues::{Client, WqId};
use crate::host::Io;
use crate::protocol::eth::*;
use crate::protocol::message::{Opcode, Reply, Request};
use crate::protocol::queue::QueueType;
use crate::protocol::{VportHandle, WqHandle};
use crate::refusal::{Refusal, require};

const LINK_SPEED_MBPS: u32 = 100_000;

impl Ethernet {
    pub fn serve(
        &mut self,
        io: &mut Io,
        gdma: &mut Gdma,
        request: &Request,
    ) -> Result<Reply, Refusal> {
        match request.opcode() {
            Opcode::QUERY_DEV_CONFIG => self.query_device(&request.body()?),
            Opcode::QUERY_VPORT_CONFIG => self.query_vport(&request.body()?),
            Opcode::CONFIG_VPORT_TX => self.configure_tx(gdma, &request.body()?),
            Opcode::CONFIG_VPORT_RX => self.configure_rx(request),
            Opcode::CREATE_WQ_OBJ => self.create_wq_object(gdma, &request.body()?),
            Opcode::DESTROY_WQ_OBJ => self.destroy_wq_object(gdma, &request.body()?),
            Opcode::FENCE_RQ => self.fence(io, gdma, &request.body()?),
            Opcode::QUERY_LINK_CONFIG => self.query_link(&request.body()?),
            Opcode::QUERY_GF_STAT => Ok(stats::function(&request.body()?, &io.counters.ports)),
            Opcode::QUERY_PHY_STAT => Ok(stats::phy(&request.body()?, &io.counters.ports)),
            _ => Err(Refusal::Unsupported("this request")),
        }
    }

    fn port(&self, handle: VportHandle) -> Result<usize, Refusal> {
        self.ports_by_handle.get(handle).copied()
    }

    fn query_device(&self, request: &QueryDeviceCfgReq) -> Result<Reply, Refusal> {
        let major = request.proto_major_ver;
        require(major == 0, "proto_major_ver", major)?;
        Ok(Reply::new(QueryDeviceCfgResp {
            max_num_vports: self.vports.len() as u16,
            max_num_eqs: MAX_EQS,
            adapter_mtu: ADAPTER_MTU,
            ..FromZeros::new_zeroed()
        }))
    }

    fn query_vport(&self, request: &QueryVportCfgReq) -> Result<Reply, Refusal> {
        let vport = self.vports.get(request.vport_index as usize);
        let vport = vport.ok_or(Refusal::invalid("vport_index", request.vport_index))?;
        Ok(Reply::new(QueryVportCfgResp {
            max_num_sq: MAX_QUEUES_PER_PORT,
            max_num_rq: MAX_QUEUES_PER_PORT,
            num_indirection_ent: INDIRECTION_TABLE_SIZE,
            mac_addr: vport.mac.0,
            vport: vport.handle,
            ..FromZeros::new_zeroed()
        }))
    }

    fn query_link(&self, request: &QueryLinkConfigReq) -> Result<Reply, Refusal> {
        self.port(request.vport)?;
        Ok(Reply::new(QueryLinkConfigResp {
            qos_speed_mbps: LINK_SPEED_MBPS,
            link_speed_mbps: LINK_SPEED_MBPS,
            ..FromZeros::new_zeroed()
        }))
    }

    fn configure_tx(&mut self, gdma: &Gdma, request: &ConfigVportReq) -> Result<Reply, Refusal> {
        let port = self.port(request.vport)?;
        gdma.memory.check_pd(request.pdid)?;
        gdma.doorbell_pages.get(request.doorbell_pageid)?;
        self.vports[port].pd = Some(request.pdid);
        Ok(Reply::new(ConfigVportResp {
            tx_vport_offset: port as u16,
            short_form_allowed: 1,
            reserved: 0,
        }))
    }

    fn configure_rx(&mut self, request: &Request) -> Result<Reply, Refusal> {
        let body: CfgRxSteerReq = request.body()?;
        let port = self.port(body.vport)?;
        let mut steering = self.vports[port].steering.clone();
        set_tri_state(&mut steering.rx_enabled, "rx_enable", body.rx_enable)?;
        set_tri_state(&mut steering.rss_enabled, "rss_enable", body.rss_enable)?;
        if body.update_default_rxobj != 0 {
            steering.default = Some(self.check_rq(port, body.default_rxobj)?);
        }
        if body.update_hashkey != 0 {
            steering.key = body.hashkey;
        }
        if body.update_indir_tab != 0 {
            let entries = u32::from(body.num_indir_entries);
            let valid = entries.is_power_of_two() && entries <= MAX_INDIRECTION_TABLE_SIZE;
            require(valid, "num_indir_entries", entries)?;
            let table = request.list_at(body.indir_tab_offset.into(), entries)?;
            let table = table
                .into_iter()
                .map(|rq| self.check_rq(port, WqHandle(rq)));
            steering.table = table.collect::<Result<_, _>>()?;
        }
        // Requests before version 5 have zero here.
        if body.rss_hash_types != 0 {
            steering.hash_types = body.rss_hash_types;
        }
        self.vports[port].steering = steering;
        Ok(Reply::DONE)
    }

    fn check_rq(&self, port: usize, handle: WqHandle) -> Result<WqHandle, Refusal> {
        let object = self.wq_objects.get(handle)?;
        let valid = object.port == port && matches!(object.queue, WqId::Rq(_));
        require(valid, "steering target", handle.0).map(|()| handle)
    }

    fn create_wq_object(
        &mut self,
        gdma: &mut Gdma,
        request: &CreateWqObjReq,
    ) -> Result<Reply, Refusal> {
        let port = self.port(request.vport)?;
        let is_sq = match request.wq_type {
            QueueType::SQ => gdma.queues.sqs.vacant().map(|_| true)?,
            QueueType::RQ => gdma.queues.rqs.vacant().map(|_| false)?,
            other => return Err(Refusal::invalid("wq_type", other.0)),
        };
        let siblings = self
            .wq_objects
            .values()
            .filter(|object| object.port == port && matches!(object.queue, WqId::Sq(_)) == is_sq);
        if siblings.count() >= MAX_QUEUES_PER_PORT as usize {
            return Err(Refusal::Exhausted("queue on that vPort"));
        }
        self.wq_objects.check_room()?;
        let eq = Some(request.cq_parent_qid).filter(|&eq| eq != CQ_NO_EQ);
        eq.map(|eq| gdma.queues.eqs.get(eq)).transpose()?;
        let (wq_region, cq_region) = (request.wq_gdma_region, request.cq_gdma_region);
        require(wq_region != cq_region, "cq_gdma_region", cq_region.0)?;
        let wq_plan = gdma.plan_wq(wq_region, Some(request.wq_size))?;
        let cq_plan = gdma.plan_cq(cq_region, Some(request.cq_size))?;

        let cq_id = gdma.create_cq(cq_plan, eq)?;
        let client = Client::Ethernet { port };
        let queue = match is_sq {
            true => WqId::Sq(gdma.create_sq(wq_plan, cq_id, client)?),
            false => WqId::Rq(gdma.create_rq(wq_plan, cq_id, client, None)?),
        };
        Ok(Reply::new(CreateWqObjResp {
            wq_id: queue.number(),
            cq_id,
            wq_obj: self.wq_objects.insert(WqObject { port, queue })?,
            ..FromZeros::new_zeroed()
        }))
    }

    fn destroy_wq_object(
        &mut self,
        gdma: &mut Gdma,
        request: &DestroyWqObjReq,
    ) -> Result<Reply, Refusal> {
        let queue = self.wq_objects.get(request.wq_obj_handle)?.queue;
        let kind = match queue {
            WqId::Sq(_) => QueueType::SQ,
            WqId::Rq(_) => QueueType::RQ,
        };
        require(request.wq_type == kind, "wq_type", request.wq_type.0)?;
        self.wq_objects.remove(request.wq_obj_handle)?;
        gdma.destroy_wq_and_cq(queue)?;
        Ok(Reply::DONE)
    }

    fn fence(
        &mut self,
        io: &mut Io,
        gdma: &mut Gdma,
        request: &FenceRqReq,
    ) -> Result<Reply, Refusal> {
        let handle = request.wq_obj_handle;
        let queue = self.wq_objects.get(handle)?.queue;
        require(matches!(queue, WqId::Rq(_)), "wq_obj_handle", handle.0)?;
        let fence = CqeHeader::of(CqeType::RX_OBJECT_FENCE);
        let completion = RxCompOob {
            cqe_hdr: fence,
            ..FromZeros::new_zeroed()
        };
        gdma.queues.complete(io.host, queue, &completion)?;
        Ok(Reply::DONE)
    }
}

fn set_tri_state(setting: &mut bool, field: &'static str, value: TriState) -> Result<(), Refusal> {
    match value {
        TriState::FALSE => *setting = false,
        TriState::TRUE => *setting = true,
        TriState::UNKNOWN => {}
        other => return Err(Refusal::invalid(field, other.0)),
    }
    Ok(())
}
