//! The handlers of the Ethernet adapter's requests.

use zerocopy::FromZeros;

use super::{Clamp, Coalescing, Ethernet, VportIndex, WqObject, stats};
use crate::config::TableSize;
use crate::gdma::Gdma;
use crate::gdma::limits::MAX_EQS;
use crate::gdma::queues::{Client, CqKind, Moderation, WqId};
use crate::io::Io;
use crate::protocol::WqHandle;
use crate::protocol::eth::*;
use crate::protocol::message::{Opcode, Reply, Request};
use crate::protocol::queue::QueueType;
use crate::refusal::{Refusal, require, require_flags};

/// The driver sets a clamp in steps of this.
const CLAMP_STEP_MBPS: u32 = 100;

impl Ethernet {
    pub fn serve(
        &mut self,
        io: &mut Io,
        gdma: &mut Gdma,
        request: &Request,
    ) -> Result<Reply, Refusal> {
        let offered = self.capabilities;
        match request.opcode() {
            Opcode::QUERY_DEV_CONFIG => self.query_device(&request.body()?),
            Opcode::QUERY_VPORT_CONFIG => self.query_vport(&request.body()?),
            Opcode::CONFIG_VPORT_TX => self.configure_tx(gdma, &request.body()?),
            Opcode::CONFIG_VPORT_RX => self.configure_rx(request),
            Opcode::CREATE_WQ_OBJ => self.create_wq_object(gdma, &request.body()?),
            Opcode::DESTROY_WQ_OBJ => self.destroy_wq_object(gdma, &request.body()?),
            Opcode::FENCE_RQ => self.fence(io, gdma, &request.body()?),
            Opcode::SET_BW_CLAMP if offered.link_config => self.set_clamp(&request.body()?),
            Opcode::QUERY_LINK_CONFIG if offered.link_config => self.query_link(&request.body()?),
            Opcode::QUERY_GF_STAT => Ok(stats::function(
                &request.body()?,
                &io.counters.ports,
                offered.broadcast_first,
            )),
            Opcode::QUERY_PHY_STAT if offered.phy_stats => {
                Ok(stats::phy(&request.body()?, &io.counters.ports))
            }
            Opcode::VTL2_ASSIGN_SERIAL_NUMBER => self.assign_serial_number(&request.body()?),
            Opcode::VTL2_MOVE_FILTER => self.move_filter(&request.body()?),
            Opcode::REGISTER_HW_PORT
            | Opcode::DEREGISTER_HW_PORT
            | Opcode::REGISTER_FILTER
            | Opcode::DEREGISTER_FILTER => self.serve_pf(request),
            _ => Err(Refusal::Unsupported("this request")),
        }
    }

    fn query_device(&self, request: &QueryDeviceCfgReq) -> Result<Reply, Refusal> {
        let major = request.proto_major_ver;
        // Linux and FreeBSD say 0, and OpenVMM 1.
        if major > 1 {
            return Err(Refusal::unknown_value("proto_major_ver", major));
        }
        let flags = u64::from(self.capabilities.eight_packet_cqes) * PF_FLAG_CQE_8_COALESCING;
        Ok(Reply::new(QueryDeviceCfgResp {
            pf_cap_flags: [flags, 0, 0, 0],
            bm_hostmode: self.capabilities.bare_metal.into(),
            max_num_vports: self.ports.len() as u16,
            max_num_eqs: MAX_EQS,
            adapter_mtu: self.adapter_mtu() as u16,
            adapter_link_speed_mbps: self.limits.link_speed_mbps.0,
            ..FromZeros::new_zeroed()
        }))
    }

    fn query_vport(&self, request: &QueryVportCfgReq) -> Result<Reply, Refusal> {
        let port = self.ports.get(request.vport_index as usize);
        let port = port.ok_or(Refusal::invalid("vport_index", request.vport_index))?;
        Ok(Reply::new(QueryVportCfgResp {
            max_num_sq: self.limits.queues_per_port.0,
            max_num_rq: self.limits.queues_per_port.0,
            num_indirection_ent: self.limits.indirection_table_size.0,
            mac_addr: port.mac.0,
            vport: port.handle,
            ..FromZeros::new_zeroed()
        }))
    }

    fn query_link(&self, request: &QueryLinkConfigReq) -> Result<Reply, Refusal> {
        let clamp = self.vports[self.vport_index(request.vport)?.0]
            .clamp
            .as_ref();
        let full_speed = self.limits.link_speed_mbps.0;
        Ok(Reply::new(QueryLinkConfigResp {
            qos_speed_mbps: full_speed,
            link_speed_mbps: clamp.map_or(full_speed, |clamp| clamp.mbps),
            ..FromZeros::new_zeroed()
        }))
    }

    fn set_clamp(&mut self, request: &SetBwClampReq) -> Result<Reply, Refusal> {
        let index = self.vport_index(request.vport)?;
        let mbps = request.link_speed_mbps;
        self.vports[index.0].clamp = match request.enable_clamping {
            TriState::FALSE => None,
            TriState::TRUE => {
                let possible = (1..=self.limits.link_speed_mbps.0).contains(&mbps);
                require(
                    possible && mbps.is_multiple_of(CLAMP_STEP_MBPS),
                    "link_speed_mbps",
                    mbps,
                )?;
                Some(Clamp::new(mbps))
            }
            other => {
                return Err(Refusal::unexpected(
                    "enable_clamping",
                    other.0,
                    TriState::NAMES,
                ));
            }
        };
        Ok(Reply::DONE)
    }

    fn assign_serial_number(&mut self, request: &SerialNumberReq) -> Result<Reply, Refusal> {
        let index = self.vport_index(request.vport)?;
        self.vports[index.0].serial_number = Some(request.serial_no);
        Ok(Reply::DONE)
    }

    fn move_filter(&mut self, request: &MoveFilterReq) -> Result<Reply, Refusal> {
        let (index, direction) = (self.vport_index(request.vport)?, request.direction_to_vtl0);
        if direction > 1 {
            return Err(Refusal::unknown_value("direction_to_vtl0", direction));
        }
        self.vports[index.0].is_bypassed = direction == 1;
        Ok(Reply::DONE)
    }

    fn configure_tx(
        &mut self,
        gdma: &mut Gdma,
        request: &ConfigVportReq,
    ) -> Result<Reply, Refusal> {
        let vport = self.vport_index(request.vport)?;
        gdma.memory.check_pd(request.pdid)?;
        gdma.doorbell_pages.get(request.doorbell_pageid)?;
        self.vports[vport.0].pd = Some(request.pdid);
        self.vports[vport.0].page = Some(request.doorbell_pageid);
        // Linux 6.12 lets a program make its RQs before the request that brings its page.
        for object in self.wq_objects.values().filter(|wq| wq.vport == vport) {
            (gdma.queues).move_to_page(object.queue, request.doorbell_pageid)?;
        }
        Ok(Reply::new(ConfigVportResp {
            tx_vport_offset: vport.0 as u16,
            short_form_allowed: 1,
            reserved: 0,
        }))
    }

    fn configure_rx(&mut self, request: &Request) -> Result<Reply, Refusal> {
        let body: CfgRxSteerReq = request.body()?;
        let vport = self.vport_index(body.vport)?;
        let mut steering = self.vports[vport.0].steering.clone();
        set_tri_state(&mut steering.rx_enabled, "rx_enable", body.rx_enable)?;
        set_tri_state(&mut steering.rss_enabled, "rss_enable", body.rss_enable)?;
        if body.update_default_rxobj != 0 {
            steering.default = Some(self.check_rq(vport, body.default_rxobj)?);
        }
        if body.update_hashkey != 0 {
            steering.key = body.hashkey;
        }
        if body.update_indir_tab != 0 {
            let entries = u32::from(body.num_indir_entries);
            let valid = entries.is_power_of_two() && entries <= TableSize::MAX;
            require(valid, "num_indir_entries", entries)?;
            let table = request.list_at(body.indir_tab_offset.into(), entries)?;
            let table = table
                .into_iter()
                .map(|rq| self.check_rq(vport, WqHandle(rq)));
            steering.table = table.collect::<Result<_, _>>()?;
        }
        require_flags("rss_hash_types", body.rss_hash_types, HASH_TYPES)?;
        if body.rss_hash_types != 0 {
            steering.hash_types = body.rss_hash_types;
        }
        self.vports[vport.0].coalescing =
            match (body.cqe_coalescing_enable, body.cqe8_coalescing_enable) {
                (0, _) => Coalescing::One,
                (_, 1..) if self.capabilities.eight_packet_cqes => Coalescing::Eight,
                _ => Coalescing::Four,
            };
        self.vports[vport.0].steering = steering;
        Ok(Reply::DONE)
    }

    fn check_rq(&self, vport: VportIndex, handle: WqHandle) -> Result<WqHandle, Refusal> {
        let object = self.wq_objects.get(handle)?;
        let valid = object.vport == vport && matches!(object.queue, WqId::Rq(_));
        require(valid, "steering target", handle.0).map(|()| handle)
    }

    fn create_wq_object(
        &mut self,
        gdma: &mut Gdma,
        request: &CreateWqObjReq,
    ) -> Result<Reply, Refusal> {
        let vport = self.vport_index(request.vport)?;
        if request.allow_rqwqe_chain != 0 {
            return Err(Refusal::unknown_feature("with a chain of receive WQEs"));
        }
        if request.cq_moderation_ctx_id != 0 {
            return Err(Refusal::unknown_feature("with a moderation context"));
        }
        let is_sq = match request.wq_type {
            QueueType::SQ => gdma.queues.sqs.vacant().map(|_| true)?,
            QueueType::RQ => gdma.queues.rqs.vacant().map(|_| false)?,
            other => return Err(Refusal::unexpected("wq_type", other.0, QueueType::NAMES)),
        };
        let siblings = self
            .wq_objects
            .values()
            .filter(|object| object.vport == vport && matches!(object.queue, WqId::Sq(_)) == is_sq);
        if siblings.count() >= self.limits.queues_per_port.0 as usize {
            return Err(Refusal::Exhausted("queue on that vPort"));
        }
        self.wq_objects.check_room()?;
        let eq = Some(request.cq_parent_qid).filter(|&eq| eq != CQ_NO_EQ);
        eq.map(|eq| gdma.queues.eqs.get(eq)).transpose()?;
        let (wq_region, cq_region) = (request.wq_gdma_region, request.cq_gdma_region);
        require(wq_region != cq_region, "cq_gdma_region", cq_region.0)?;
        let wq_plan = gdma.plan_wq(wq_region, Some(request.wq_size))?;
        let cq_plan = gdma.plan_cq(cq_region, Some(request.cq_size))?;

        let page = self.vports[vport.0].page;
        let cq_id = gdma.create_cq(cq_plan, page, eq, CqKind::Other)?;
        let is_moderated = request.req_cq_moderation != 0 && self.capabilities.interrupt_moderation;
        let moderation = is_moderated.then_some(Moderation {
            usec: request.cq_moderation_usec,
            comps: request.cq_moderation_comp,
        });
        gdma.queues.cqs.get_mut(cq_id)?.moderation = moderation;
        let Moderation { usec, comps } = moderation.unwrap_or_default();
        let client = Client::Ethernet(vport);
        let queue = if is_sq {
            WqId::Sq(gdma.create_sq(wq_plan, page, cq_id, client, None)?)
        } else {
            WqId::Rq(gdma.create_rq(wq_plan, page, cq_id, client, None)?)
        };
        Ok(Reply::new(CreateWqObjResp {
            wq_id: queue.number(),
            cq_id,
            wq_obj: self.wq_objects.insert(WqObject {
                vport,
                queue,
                batch: None,
            })?,
            cq_moderation_usec: usec,
            cq_moderation_comp: comps,
            cq_moderation_enabled: is_moderated.into(),
            reserved: [0; 3],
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
        if request.wq_type != kind {
            return Err(Refusal::unexpected(
                "wq_type",
                request.wq_type.0,
                QueueType::NAMES,
            ));
        }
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
        gdma.queues.complete(io, queue, &completion)?;
        Ok(Reply::DONE)
    }
}

fn set_tri_state(setting: &mut bool, field: &'static str, value: TriState) -> Result<(), Refusal> {
    match value {
        TriState::FALSE => *setting = false,
        TriState::TRUE => *setting = true,
        TriState::UNKNOWN => {}
        other => return Err(Refusal::unknown_value(field, other.0)),
    }
    Ok(())
}
