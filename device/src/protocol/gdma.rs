//! The requests that GDMA itself serves.

use super::message::DevId;
use super::queue::QueueType;
use super::{DmHandle, DoorbellPage, EqId, MemKey, MrHandle, PdHandle, PdId, RegionHandle};

pub const PROTOCOL_V1: u64 = 1;
pub const PF_CAP_HWC_TIMEOUT_RECONFIG: u64 = 1 << 3;
pub const PF_CAP_PAGES_4MB_1GB_2GB: u64 = 1 << 4;
pub const PF_CAP_DYN_INTERRUPT_MODERATION: u64 = 1 << 15;
pub const DRV_CAP_HW_VPORT_LINK_AWARE: u64 = 1 << 6;
pub const RESOURCE_DOORBELL_PAGE: u32 = 27;
pub const PAGE_TYPE_2M: u32 = 9;
pub const PD_FLAG_ALLOW_GPA_MR: u32 = 1 << 0;
pub const PD_FLAG_ALLOW_FMR_MR: u32 = 1 << 1;
pub const PD_FLAG_SHORT_PDN: u32 = 1 << 2;
pub const ACCESS_LOCAL_READ: u32 = 1 << 0;
pub const ACCESS_LOCAL_WRITE: u32 = 1 << 1;
pub const ACCESS_REMOTE_READ: u32 = 1 << 2;
pub const ACCESS_REMOTE_WRITE: u32 = 1 << 3;
/// With those for atomics and for binding windows.
pub const ACCESS_ALL: u32 = 0x3f;
pub const ACCESS_INVALIDATE: u32 = 1 << 6;
pub const PTE_VALID: u64 = 1;

open_enums! {
    enum MrType: u32 {
        GPA = 1,
        GVA = 2,
        FMR = 3,
        ZBVA = 4,
        DM = 5,
        MW1 = 6,
        MW2 = 7,
    }
}

layouts! {
    struct VerifyVerReq[600] {
        protocol_ver_min: u64,
        protocol_ver_max: u64,
        gd_drv_cap_flags: [u64; 4],
        drv_ver: u64,
        os_type: u32,
        reserved1: u32,
        os_ver_major: u32,
        os_ver_minor: u32,
        os_ver_build: u32,
        os_ver_platform: u32,
        reserved2: u64,
        os_ver_str: [[u8; 128]; 4],
    }

    struct VerifyVerResp[40] {
        gdma_protocol_ver: u64,
        pf_cap_flags: [u64; 4],
    }

    struct QueryMaxResourcesResp[40] {
        status: u32,
        max_sq: u32,
        max_rq: u32,
        max_cq: u32,
        max_eq: u32,
        max_db: u32,
        max_mst: u32,
        max_cq_mod_ctx: u32,
        max_mod_cq: u32,
        max_msix: u32,
    }

    struct ListDevicesResp[264] {
        num_of_devs: u32,
        reserved: u32,
        devs: [DevId; 64],
    }

    struct RegisterDeviceResp[12] {
        pdid: PdId,
        gpa_mkey: MemKey,
        db_id: DoorbellPage,
    }

    struct GenerateTestEventReq[4] {
        queue_index: EqId,
    }

    struct CreateQueueReq[56] {
        kind: QueueType,
        reserved1: u32,
        pdid: PdId,
        doorbell_id: DoorbellPage,
        gdma_region: RegionHandle,
        reserved2: u32,
        queue_size: u32,
        log2_throttle_limit: u32,
        eq_pci_msix_index: u32,
        cq_mod_ctx_id: u32,
        cq_parent_eq_id: u32,
        wq_options: [u8; 4],
        reserved3: u32,
    }

    struct CreateQueueResp[4] {
        queue_index: EqId,
    }

    struct DisableQueueReq[12] {
        kind: QueueType,
        queue_index: EqId,
        alloc_res_id_on_creation: u32,
    }

    struct ChangeMsixReq[16] {
        queue_index: EqId,
        msix: u32,
        reserved: [u32; 2],
    }

    /// Both the request and the reply.
    struct QueryHwcTimeout[8] {
        timeout_ms: u32,
        reserved: u32,
    }

    struct AllocateResourceRangeReq[16] {
        resource_type: u32,
        num_resources: u32,
        alignment: u32,
        allocated_resources: u32,
    }

    struct AllocateResourceRangeResp[4] {
        allocated_resources: DoorbellPage,
    }

    struct DestroyResourceRangeReq[12] {
        resource_type: u32,
        num_resources: u32,
        allocated_resources: DoorbellPage,
    }

    /// Page addresses follow.
    struct CreateDmaRegionReq[24] {
        length: u64,
        offset_in_page: u32,
        gdma_page_type: u32,
        page_count: u32,
        page_addr_list_len: u32,
    }

    struct CreateDmaRegionResp[8] {
        dma_region_handle: RegionHandle,
    }

    /// Page addresses follow.
    struct DmaRegionAddPagesReq[16] {
        dma_region_handle: RegionHandle,
        page_addr_list_len: u32,
        reserved: u32,
    }

    struct DestroyDmaRegionReq[8] {
        dma_region_handle: RegionHandle,
    }

    struct CreatePdReq[8] {
        flags: u32,
        reserved: u32,
    }

    struct CreatePdResp[16] {
        pd_handle: PdHandle,
        pd_id: PdId,
        reserved: u32,
    }

    struct DestroyPdReq[8] {
        pd_handle: PdHandle,
    }

    struct CreateMrReq[48, from 40] {
        pd_handle: PdHandle,
        mr_type: MrType,
        reserved1: u32,
        /// An MR on device memory has that memory's handle here, and one for fast
        /// registration its number of pages in the high half.
        dma_region_handle: RegionHandle,
        /// A zero-based MR has its access flags in the low half of this, and one
        /// on device memory its offset.
        virtual_address: u64,
        access_flags: u32,
        reserved2: u32,
        dm_length: u64,
    }

    /// What a fast registration brings, after its pages.
    struct FmrMstEntry[64] {
        reserved1: [u8; 5],
        /// In its low five bits, as a shift of 4 KiB.
        page_size: u8,
        access_right: u8,
        /// In its low two bits.
        addr_type: u8,
        reserved2: u64,
        start_va: u64,
        length: u64,
        reserved3: [u64; 4],
    }

    struct CreateMrResp[16] {
        mr_handle: MrHandle,
        lkey: MemKey,
        rkey: MemKey,
    }

    struct AllocDmReq[16] {
        length: u64,
        alignment: u32,
        flags: u32,
    }

    /// The reply to `ALLOC_DM`, and the request to destroy it.
    struct DmRef[8] {
        dm_handle: DmHandle,
    }

    struct DestroyMrReq[8] {
        mr_handle: MrHandle,
    }
}
