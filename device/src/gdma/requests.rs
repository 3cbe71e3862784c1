//! The handlers of GDMA's own requests.

use zerocopy::FromZeros;

use super::notify_ring::NotifyRing;
use super::queues::Eq;
use super::{Gdma, PageHolder, limits};
use crate::io::Io;
use crate::protocol::gdma::*;
use crate::protocol::message::{DeviceType, Opcode, Reply, Request, StatusCode};
use crate::protocol::queue::{Eqe, EqeType, QueueType};
use crate::protocol::{EqId, RegionHandle};
use crate::refusal::{Refusal, require, require_flags};

impl Gdma {
    pub fn serve(
        &mut self,
        io: &mut Io,
        request: &Request,
        hwc_eq: EqId,
    ) -> Result<Reply, Refusal> {
        let adapter = request.header.dev_id.kind;
        match request.opcode() {
            Opcode::VERIFY_VF_DRIVER_VERSION => self.verify_version(&request.body()?),
            Opcode::QUERY_MAX_RESOURCES => Ok(max_resources(self.limits.reported_vectors())),
            Opcode::LIST_DEVICES => Ok(list_devices()),
            // The device has no wish of its own, so the driver's proposal stands.
            Opcode::QUERY_HWC_TIMEOUT if self.capabilities.hwc_timeout => {
                Ok(Reply::new(request.body::<QueryHwcTimeout>()?))
            }
            Opcode::REGISTER_DEVICE => self.register(adapter),
            Opcode::DEREGISTER_DEVICE => self.deregister(adapter),
            Opcode::GENERATE_TEST_EQE => self.test_eq(io, &request.body()?),
            Opcode::CREATE_QUEUE => self.create_eq(adapter, &request.body()?),
            Opcode::DISABLE_QUEUE => self.disable_eq(&request.body()?, hwc_eq),
            Opcode::CHANGE_MSIX_FOR_EQ => self.change_vector(&request.body()?),
            Opcode::ALLOCATE_RESOURCE_RANGE => self.allocate_doorbell_page(&request.body()?),
            Opcode::DESTROY_RESOURCE_RANGE => self.free_doorbell_page(&request.body()?),
            Opcode::CREATE_DMA_REGION => self.create_region(request),
            Opcode::DMA_REGION_ADD_PAGES => self.add_pages(request),
            Opcode::DESTROY_DMA_REGION => self.destroy_region(&request.body()?),
            Opcode::CREATE_PD => self.create_pd(&request.body()?),
            Opcode::DESTROY_PD => self.destroy_pd(&request.body()?),
            Opcode::CREATE_MR => self.create_mr(&request.body()?),
            Opcode::DESTROY_MR => self.destroy_mr(&request.body()?),
            Opcode::ALLOC_DM => self.allocate_dm(&request.body()?),
            Opcode::DESTROY_DM => self.destroy_dm(&request.body()?),
            _ => Err(Refusal::Unsupported("this request")),
        }
    }

    fn verify_version(&mut self, request: &VerifyVerReq) -> Result<Reply, Refusal> {
        let offered = request.protocol_ver_min..=request.protocol_ver_max;
        if !offered.contains(&PROTOCOL_V1) {
            return Err(Refusal::unexpected(
                "protocol_ver_min",
                *offered.start(),
                &[("V1", PROTOCOL_V1)],
            ));
        }
        log::info!(
            "the driver runs on OS version {}.{}.{} and has capabilities {:#x}",
            request.os_ver_major,
            request.os_ver_minor,
            request.os_ver_build,
            request.gd_drv_cap_flags[0],
        );
        self.driver_capabilities = request.gd_drv_cap_flags[0];
        let offered = self.capabilities;
        let flags = [
            (offered.hwc_timeout, PF_CAP_HWC_TIMEOUT_RECONFIG),
            (offered.large_pages, PF_CAP_PAGES_4MB_1GB_2GB),
            (
                offered.interrupt_moderation,
                PF_CAP_DYN_INTERRUPT_MODERATION,
            ),
        ];
        let flags = flags
            .iter()
            .filter_map(|&(on, bit)| on.then_some(bit))
            .sum();
        Ok(Reply::new(VerifyVerResp {
            gdma_protocol_ver: PROTOCOL_V1,
            pf_cap_flags: [flags, 0, 0, 0],
        }))
    }

    fn register(&mut self, adapter: DeviceType) -> Result<Reply, Refusal> {
        let registration = match *self.registration(adapter)? {
            Some(earlier) => earlier,
            None => self.new_registration()?,
        };
        *self.registration(adapter)? = Some(registration);
        Ok(Reply::new(RegisterDeviceResp {
            pdid: registration.access.pd,
            gpa_mkey: registration.access.key,
            db_id: registration.doorbell,
        }))
    }

    fn deregister(&mut self, adapter: DeviceType) -> Result<Reply, Refusal> {
        self.check_registered(adapter)?;
        if let Some(registration) = self.registration(adapter)?.take() {
            self.doorbell_pages.remove(registration.doorbell)?;
            self.memory.revoke_bus_access(registration.access)?;
        }
        Ok(Reply::DONE)
    }

    fn test_eq(&mut self, io: &mut Io, request: &GenerateTestEventReq) -> Result<Reply, Refusal> {
        // The driver takes the test event as proof that no other is on its way.
        self.queues.flush_events(io);
        self.queues
            .post_event(io, request.queue_index, EqeType::TEST_EVENT, 0)?;
        Ok(Reply::DONE)
    }

    fn create_eq(
        &mut self,
        adapter: DeviceType,
        request: &CreateQueueReq,
    ) -> Result<Reply, Refusal> {
        self.check_registered(adapter)?;
        require_eq(request.kind)?;
        self.memory.check_pd(request.pdid)?;
        self.doorbell_pages.get(request.doorbell_id)?;
        let vector = self.check_vector("eq_pci_msix_index", request.eq_pci_msix_index)?;
        require_flags("wq_options", u32::from_le_bytes(request.wq_options), 0)?;
        let size = Some(request.queue_size);
        let plan = self.plan(request.gdma_region, size, NotifyRing::<Eqe>::check_size)?;
        let (entries, limit) = (
            plan.size / size_of::<Eqe>() as u32,
            request.log2_throttle_limit,
        );
        require(limit <= entries.ilog2(), "log2_throttle_limit", limit)?;
        let backlog = (entries - (1 << limit))
            .clamp(1, self.limits.eq_backlog.map_or(u32::MAX, |most| most.0));
        self.queues.eqs.vacant()?;

        let region = self.regions.table.remove(plan.region)?;
        // The driver never arms an EQ before its first event.
        let ring = NotifyRing::new(region, plan.size, true);
        let queue_index =
            self.queues
                .eqs
                .insert(Eq::new(ring, request.doorbell_id, vector, Some(backlog)))?;
        Ok(Reply::new(CreateQueueResp { queue_index }))
    }

    /// This succeeds even while CQs use the EQ, because the driver frees the
    /// ring whatever the answer.
    fn disable_eq(&mut self, request: &DisableQueueReq, hwc_eq: EqId) -> Result<Reply, Refusal> {
        require_eq(request.kind)?;
        let id = request.queue_index;
        require(id != hwc_eq, "queue_index", id.0)?;
        self.queues.eqs.remove(id)?;
        Ok(Reply::DONE)
    }

    fn change_vector(&mut self, request: &ChangeMsixReq) -> Result<Reply, Refusal> {
        let vector = self.check_vector("msix", request.msix)?;
        self.queues.eqs.get_mut(request.queue_index)?.vector = vector;
        Ok(Reply::DONE)
    }

    fn allocate_doorbell_page(
        &mut self,
        request: &AllocateResourceRangeReq,
    ) -> Result<Reply, Refusal> {
        check_one_doorbell_page(request.resource_type, request.num_resources)?;
        // A guest with large pages maps the one that begins with this.
        let page = (self.doorbell_pages).vacant_multiple_of(request.alignment.max(1))?;
        self.doorbell_pages.insert_at(page, PageHolder::UserContext);
        Ok(Reply::new(AllocateResourceRangeResp {
            allocated_resources: page,
        }))
    }

    fn free_doorbell_page(&mut self, request: &DestroyResourceRangeReq) -> Result<Reply, Refusal> {
        check_one_doorbell_page(request.resource_type, request.num_resources)?;
        let page = request.allocated_resources;
        let is_users = *self.doorbell_pages.get(page)? == PageHolder::UserContext;
        require(is_users, "allocated_resources", page.0)?;
        self.doorbell_pages.remove(page)?;
        Ok(Reply::DONE)
    }

    fn create_region(&mut self, request: &Request) -> Result<Reply, Refusal> {
        let body: CreateDmaRegionReq = request.body()?;
        let pages = request.list_after::<CreateDmaRegionReq>(body.page_addr_list_len)?;
        let is_small = body.gdma_page_type <= PAGE_TYPE_2M;
        require(
            is_small || self.capabilities.large_pages,
            "gdma_page_type",
            body.gdma_page_type,
        )?;
        let dma_region_handle = self.regions.create(&body, &pages)?;
        Ok(Reply {
            status: self.region_status(dma_region_handle)?,
            ..Reply::new(CreateDmaRegionResp { dma_region_handle })
        })
    }

    fn add_pages(&mut self, request: &Request) -> Result<Reply, Refusal> {
        let body: DmaRegionAddPagesReq = request.body()?;
        let pages = request.list_after::<DmaRegionAddPagesReq>(body.page_addr_list_len)?;
        let handle = body.dma_region_handle;
        self.regions.table.get_mut(handle)?.add_pages(&pages)?;
        self.region_status(handle).map(Reply::bare)
    }

    fn region_status(&self, handle: RegionHandle) -> Result<StatusCode, Refusal> {
        Ok(if self.regions.table.get(handle)?.is_complete() {
            StatusCode::SUCCESS
        } else {
            StatusCode::MORE_ENTRIES
        })
    }

    fn destroy_region(&mut self, request: &DestroyDmaRegionReq) -> Result<Reply, Refusal> {
        self.regions.table.remove(request.dma_region_handle)?;
        Ok(Reply::DONE)
    }

    fn create_pd(&mut self, request: &CreatePdReq) -> Result<Reply, Refusal> {
        // Every PD number is a short one.
        require_flags(
            "flags",
            request.flags,
            PD_FLAG_ALLOW_GPA_MR | PD_FLAG_ALLOW_FMR_MR | PD_FLAG_SHORT_PDN,
        )?;
        let (pd_handle, pd_id) = self.memory.create_pd(request.flags)?;
        Ok(Reply::new(CreatePdResp {
            pd_handle,
            pd_id,
            reserved: 0,
        }))
    }

    fn destroy_pd(&mut self, request: &DestroyPdReq) -> Result<Reply, Refusal> {
        self.memory.destroy_pd(request.pd_handle)?;
        Ok(Reply::DONE)
    }

    fn create_mr(&mut self, request: &CreateMrReq) -> Result<Reply, Refusal> {
        if request.mr_type == MrType::FMR && !self.capabilities.rdma_kernel_rc {
            return Err(Refusal::Unsupported("fast registration"));
        }
        let (mr_handle, key) = self.memory.create_mr(request, &mut self.regions)?;
        Ok(Reply::new(CreateMrResp {
            mr_handle,
            lkey: key,
            rkey: key,
        }))
    }

    fn allocate_dm(&mut self, request: &AllocDmReq) -> Result<Reply, Refusal> {
        require_flags("flags", request.flags, 0)?;
        let dm_handle = self.memory.on_device.allocate(request)?;
        Ok(Reply::new(DmRef { dm_handle }))
    }

    fn destroy_dm(&mut self, request: &DmRef) -> Result<Reply, Refusal> {
        self.memory.on_device.destroy(request.dm_handle)?;
        Ok(Reply::DONE)
    }

    fn destroy_mr(&mut self, request: &DestroyMrReq) -> Result<Reply, Refusal> {
        self.memory.destroy_mr(request.mr_handle)?;
        Ok(Reply::DONE)
    }
}

fn max_resources(max_msix: u32) -> Reply {
    Reply::new(QueryMaxResourcesResp {
        max_sq: limits::MAX_WQS,
        max_rq: limits::MAX_WQS,
        max_cq: limits::MAX_CQS,
        max_eq: limits::MAX_EQS,
        max_db: limits::DOORBELL_IDS.end,
        max_mst: limits::MAX_MRS,
        max_msix,
        ..FromZeros::new_zeroed()
    })
}

fn list_devices() -> Reply {
    let kinds = [DeviceType::HWC, DeviceType::MANA, DeviceType::MANA_IB];
    let mut list = ListDevicesResp::new_zeroed();
    list.num_of_devs = kinds.len() as u32;
    for (device, kind) in list.devs.iter_mut().zip(kinds) {
        device.kind = kind;
    }
    Reply::new(list)
}

fn check_one_doorbell_page(resource_type: u32, count: u32) -> Result<(), Refusal> {
    match (resource_type, count) {
        (RESOURCE_DOORBELL_PAGE, 1) => Ok(()),
        (RESOURCE_DOORBELL_PAGE, 0) => Err(Refusal::invalid("num_resources", count)),
        (RESOURCE_DOORBELL_PAGE, _) => Err(Refusal::unknown_feature("for several doorbell pages")),
        _ => Err(Refusal::unexpected("resource_type", resource_type, &[])),
    }
}

fn require_eq(kind: QueueType) -> Result<(), Refusal> {
    match kind {
        QueueType::EQ => Ok(()),
        QueueType::SQ | QueueType::RQ | QueueType::CQ => {
            Err(Refusal::unknown_feature("for a queue other than an EQ"))
        }
        _ => Err(Refusal::unexpected("type", kind.0, QueueType::NAMES)),
    }
}
