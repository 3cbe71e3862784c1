//! GDMA: the queues and memory objects that both adapters are built from.

mod completions;
mod cq_doorbell;
mod device_memory;
pub mod limits;
pub mod memory;
pub mod notify_ring;
pub mod queues;
pub mod region;
mod requests;
pub mod table;
mod timers;
pub mod work_ring;

use self::memory::{BusAccess, Memory};
use self::notify_ring::NotifyRing;
use self::queues::{Client, Cq, CqKind, Queues, Wq, WqId};
use self::region::Regions;
use self::table::{Generation, IdTable};
use self::work_ring::WorkRing;
use crate::config::{Capabilities, Config, Limits};
use crate::protocol::message::DeviceType;
use crate::protocol::queue::{Cqe, MAX_RQE_SIZE, MAX_SQE_SIZE};
use crate::protocol::{CqId, DoorbellPage, EqId, RegionHandle, RqId, SqId};
use crate::refusal::{Refusal, require};
use crate::service::IdKind;
use crate::status::Objects;

/// What the kernel driver gets to work with the HWC or with an adapter.
#[derive(Clone, Copy)]
pub struct Registration {
    pub access: BusAccess,
    pub doorbell: DoorbellPage,
}

/// Who holds a doorbell page.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PageHolder {
    Kernel,
    UserContext,
}

/// A region that has been found fit for a ring of `size` bytes.
///
/// A refused request must leave its regions with the driver. So a handler makes
/// all its checks first, and only then builds queues from these.
#[derive(Clone, Copy)]
pub struct RingPlan {
    region: RegionHandle,
    size: u32,
}

pub struct Gdma {
    pub queues: Queues,
    pub regions: Regions,
    pub memory: Memory,
    pub doorbell_pages: IdTable<DoorbellPage, PageHolder>,
    /// From `VERIFY_VF_DRIVER_VERSION`.
    pub driver_capabilities: u64,
    pub capabilities: Capabilities,
    limits: Limits,
    ethernet: Option<Registration>,
    rdma: Option<Registration>,
}

impl Gdma {
    pub fn new(config: &Config, generation: Generation) -> Self {
        Self {
            queues: Queues::new(generation, config.capabilities().zero_moderation_starves),
            regions: Regions::new(generation),
            memory: Memory::new(generation),
            doorbell_pages: IdTable::new(generation, limits::DOORBELL_IDS, 1),
            driver_capabilities: 0,
            capabilities: config.capabilities(),
            limits: config.limits,
            ethernet: None,
            rdma: None,
        }
    }

    pub fn objects(&self) -> Objects {
        Objects {
            eqs: self.queues.eqs.values().len(),
            cqs: self.queues.cqs.values().len(),
            sqs: self.queues.sqs.values().len(),
            rqs: self.queues.rqs.values().len(),
            dma_regions: self.regions.table.values().len(),
            doorbell_pages: self.doorbell_pages.values().len(),
            pds: self.memory.pd_count(),
            mrs: self.memory.mr_count(),
        }
    }

    pub fn choose_next_id(&mut self, kind: IdKind, id: u32) -> Result<(), Refusal> {
        match kind {
            IdKind::Eq => self.queues.eqs.aim_at(id),
            IdKind::Cq => self.queues.cqs.aim_at(id),
            IdKind::Sq => self.queues.sqs.aim_at(id),
            IdKind::Rq => self.queues.rqs.aim_at(id),
            IdKind::Doorbell => self.doorbell_pages.aim_at(id),
        }
    }

    /// It must be in the table, and among those that the driver is told of.
    pub fn check_vector(&self, field: &'static str, vector: u32) -> Result<u16, Refusal> {
        let usable = self
            .limits
            .reported_vectors()
            .min(self.limits.msix_vectors.0);
        require(vector < usable, field, vector).map(|()| vector as u16)
    }

    pub fn new_registration(&mut self) -> Result<Registration, Refusal> {
        Ok(Registration {
            doorbell: self.doorbell_pages.insert(PageHolder::Kernel)?,
            access: self.memory.grant_bus_access()?,
        })
    }

    fn registration(&mut self, adapter: DeviceType) -> Result<&mut Option<Registration>, Refusal> {
        match adapter {
            DeviceType::MANA => Ok(&mut self.ethernet),
            DeviceType::MANA_IB => Ok(&mut self.rdma),
            other => Err(Refusal::unexpected(
                "device type",
                other.0,
                DeviceType::NAMES,
            )),
        }
    }

    pub fn check_registered(&mut self, adapter: DeviceType) -> Result<(), Refusal> {
        let found = self.registration(adapter)?.map(drop);
        found.ok_or(Refusal::WrongState("the adapter is not registered"))
    }

    /// Plans an SQ or an RQ. Without a `size`, it fills the region.
    pub fn plan_wq(&self, region: RegionHandle, size: Option<u32>) -> Result<RingPlan, Refusal> {
        self.plan(region, size, WorkRing::check_size)
    }

    /// Plans a CQ. Without a `size`, it fills the region.
    pub fn plan_cq(&self, region: RegionHandle, size: Option<u32>) -> Result<RingPlan, Refusal> {
        self.queues.cqs.vacant()?;
        self.plan(region, size, NotifyRing::<Cqe>::check_size)
    }

    fn plan(
        &self,
        region: RegionHandle,
        size: Option<u32>,
        check_size: fn(u64, u64) -> Result<u32, Refusal>,
    ) -> Result<RingPlan, Refusal> {
        let length = self.regions.usable_length(region)?;
        let size = check_size(size.map_or(length, u64::from), length)?;
        Ok(RingPlan { region, size })
    }

    pub fn create_cq(
        &mut self,
        plan: RingPlan,
        page: Option<DoorbellPage>,
        eq: Option<EqId>,
        kind: CqKind,
    ) -> Result<CqId, Refusal> {
        let ring = NotifyRing::new(self.regions.table.remove(plan.region)?, plan.size, false);
        self.queues.cqs.insert(Cq::new(ring, page, eq, kind))
    }

    /// Without an `id` it takes the next vacant one.
    pub fn create_sq(
        &mut self,
        plan: RingPlan,
        page: Option<DoorbellPage>,
        cq: CqId,
        client: Client,
        id: Option<SqId>,
    ) -> Result<SqId, Refusal> {
        let id = id.map_or_else(|| self.queues.sqs.vacant(), Ok)?;
        let ring = self.work_ring(plan, MAX_SQE_SIZE)?;
        self.queues.sqs.insert_at(
            id,
            Wq {
                ring,
                page,
                cq,
                client,
            },
        );
        Ok(id)
    }

    /// Without an `id` it takes the next vacant one.
    pub fn create_rq(
        &mut self,
        plan: RingPlan,
        page: Option<DoorbellPage>,
        cq: CqId,
        client: Client,
        id: Option<RqId>,
    ) -> Result<RqId, Refusal> {
        let id = id.map_or_else(|| self.queues.rqs.vacant(), Ok)?;
        let ring = self.work_ring(plan, MAX_RQE_SIZE)?;
        self.queues.rqs.insert_at(
            id,
            Wq {
                ring,
                page,
                cq,
                client,
            },
        );
        Ok(id)
    }

    fn work_ring(&mut self, plan: RingPlan, max_wqe_size: u32) -> Result<WorkRing, Refusal> {
        let region = self.regions.table.remove(plan.region)?;
        Ok(WorkRing::new(region, plan.size, max_wqe_size))
    }

    /// Destroys a work queue and the CQ that serves it alone.
    pub fn destroy_wq_and_cq(&mut self, id: WqId) -> Result<(), Refusal> {
        let wq = self.queues.remove_wq(id)?;
        self.queues.cqs.remove(wq.cq).map(drop)
    }
}
