//! BAR0's registers and the shared-memory channel, which sets up the HWC.

use bitfield_struct::bitfield;
use zerocopy::{FromBytes, Immutable, IntoBytes};

layouts! {
    /// The start of a VF's BAR0.
    struct Registers[40] {
        reserved1: u64,
        db_page_offset: u64,
        db_page_size: u16,
        reserved2: [u8; 6],
        shm_offset: u64,
        shm_size: u16,
        reserved3: [u8; 6],
    }

    /// The start of a PF's BAR0. The shared memory lies at the sum of
    /// `sriov_base_offset` and what is found 0x70 past it.
    struct PfRegisters[0x110] {
        reserved1: [u8; 0x70],
        shm_offset: u64,
        reserved2: [u8; 0x50],
        db_page_offset: u64,
        db_page_size: u16,
        reserved3: [u8; 0x36],
        sriov_base_offset: u64,
    }

    /// The shared memory. Writing `header` submits it.
    struct SmcMessage[32] {
        /// The low 48 bits of the EQ's, CQ's, RQ's and SQ's page frames.
        frames_low: [[u8; 6]; 4],
        /// Their top four bits each, the EQ's lowest.
        frames_high: u16,
        eq_msix_index: u16,
        header: SmcHeader,
    }

    /// The shared memory with `REPORT_HWC_TIMEOUT`.
    struct HwcTimeoutReport[32] {
        /// The driver's places in the RQ, the SQ, the CQ and the EQ.
        positions: [u32; 4],
        reserved: [u32; 2],
        wait: HwcWait,
        header: SmcHeader,
    }

    /// The OOB of a request. Each id has flags above its 24 bits.
    struct HwcTxOob[24] {
        reserved: [u32; 2],
        vrq_id: u32,
        vrcq_id: u32,
        vscq_id: u32,
        vsq_id: u32,
    }

    /// The data of a CQE of the HWC.
    struct HwcRxOob[32] {
        reserved1: [u32; 3],
        wqe_offset: u32,
        reserved2: [u32; 2],
        tx_oob_data_size: u32,
        reserved3: u32,
    }
}

impl SmcMessage {
    /// The bus addresses of the HWC's EQ, CQ, RQ and SQ.
    pub fn ring_addresses(&self) -> [u64; 4] {
        std::array::from_fn(|ring| {
            let mut frame = [0; 8];
            frame[..6].copy_from_slice(&self.frames_low[ring]);
            frame[6] = (self.frames_high >> (4 * ring)) as u8 & 0xf;
            u64::from_le_bytes(frame) * super::PAGE_SIZE
        })
    }
}

#[bitfield(u32)]
#[derive(FromBytes, IntoBytes, Immutable)]
pub struct SmcHeader {
    #[bits(3)]
    pub msg_type: u8,
    #[bits(3)]
    pub msg_version: u8,
    __: bool,
    pub is_response: bool,
    pub status: u8,
    __: u8,
    pub reset_vf: bool,
    #[bits(6)]
    __: u8,
    pub owner_is_pf: bool,
}

#[bitfield(u32)]
#[derive(FromBytes, IntoBytes, Immutable)]
pub struct HwcWait {
    #[bits(24)]
    pub ms_elapsed: u32,
    pub last_cmd_failed: bool,
    pub interrupt_loss: bool,
    #[bits(6)]
    __: u8,
}

impl SmcType {
    /// The newest that the device knows.
    pub fn version(self) -> u8 {
        (self == Self::REPORT_HWC_TIMEOUT).into()
    }
}

/// The data of `HWC_INIT_EQ_ID_DB`.
#[bitfield(u32)]
pub struct InitEqIdDb {
    pub eq_id: u16,
    pub doorbell: u16,
}

/// The data of `HWC_INIT_DATA` and `HWC_SOC_RECONFIG_DATA`.
#[bitfield(u32)]
pub struct InitData {
    #[bits(24)]
    pub value: u32,
    pub key: u8,
}

impl InitData {
    pub const MAX_VALUE: u32 = (1 << Self::VALUE_BITS) - 1;
}

/// The data of `HWC_SOC_SERVICE`.
#[bitfield(u32)]
pub struct SocService {
    #[bits(28)]
    __: u32,
    #[bits(4)]
    pub kind: u8,
}

open_enums! {
    enum ServiceType: u8 {
        RDMA_SUSPEND = 1,
        RDMA_RESUME = 2,
    }

    enum SmcType: u8 {
        ESTABLISH_HWC = 1,
        DESTROY_HWC = 2,
        REPORT_HWC_TIMEOUT = 4,
    }

    enum InitKey: u8 {
        CQID = 1,
        RQID = 2,
        SQID = 3,
        QUEUE_DEPTH = 4,
        MAX_REQUEST = 5,
        MAX_RESPONSE = 6,
        MAX_NUM_CQS = 7,
        PDID = 8,
        GPA_MKEY = 9,
        PF_DEST_RQ_ID = 10,
        PF_DEST_CQ_ID = 11,
    }

    enum ReconfigKey: u8 {
        CFG_HWC_TIMEOUT = 1,
        HW_LINK_CONNECT = 2,
        HW_LINK_DISCONNECT = 3,
    }
}
