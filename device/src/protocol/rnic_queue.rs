//! The WQEs and CQEs of RDMA queue pairs.

use bitfield_struct::bitfield;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Field;
use super::queue::SendPosition;

// A queue pair has a block of four ids in each direction, of which the
// requester's SQ and the responder's RQ have the first.
pub const SQ_SUBTYPE_RESPONDER: u32 = 1;
pub const SQ_SUBTYPE_MM: u32 = 2;
pub const RQ_SUBTYPE_REQUESTER: u32 = 1;
/// rdma-core's block of positions behind the ring of an RC requester's SQ.
pub const ROLLBACK_SIZE: u64 = 16;

open_enums! {
    enum WqeType: u8 {
        UD_SEND = 0,
        UD_SEND_IMM = 1,
        RC_SEND = 2,
        RC_SEND_IMM = 3,
        RC_SEND_INV = 4,
        WRITE = 5,
        WRITE_IMM = 6,
        READ = 7,
        REG_MR = 10,
        LOCAL_INV = 12,
    }

    enum RdmaCqeType: u8 {
        UD_SEND = 1,
        UD_SEND_IMM = 2,
        RC_SEND = 3,
        RC_SEND_IMM = 4,
        RC_SEND_INV = 5,
        RC_WRITE_IMM = 6,
        ARMED_CMPL = 7,
        LWR = 8,
        ERROR = 34,
    }

    /// Those of rdma-core's `mana_error_code` that the device gives.
    enum VendorError: u16 {
        OK = 0,
        RX_OP_REQ = 0x03,
        RX_PKT_LEN = 0x05,
        RX_ATB_RKEY_MISCONFIG_ERR = 0x43,
        RX_ATB_RKEY_ADDR_RIGHT = 0x83,
        RX_ATB_RKEY_ADDR_RANGE = 0xc3,
        RX_MSG_LEN_OVFL = 0x102,
        RX_MALFORMED_WQE = 0x109,
        RX_PCIE = 0x10c,
        RX_READRESP_LEN_MISMATCH = 0x10f,
        RX_ATB_SGE_MISSCONFIG = 0x143,
        RX_INVALID_REQ_NAK = 0x161,
        RX_REMOTE_ACCESS_NAK = 0x162,
        RX_REMOTE_OP_ERR_NAK = 0x163,
        RX_RNR_NAK = 0x164,
        RX_ATB_SGE_ADDR_RIGHT = 0x183,
        RX_ATB_SGE_ADDR_RANGE = 0x1c3,
        TX_RETRY_LIMIT_EXCEEDED = 0x1c6,
        /// A flush.
        RX_NOT_EMPTY_ON_DISABLE = 0x1c7,
        TX_GDMA_CORRUPTED_WQE = 0x201,
        TX_ATB_MSG_ACCESS_VIOLATION = 0x206,
        TX_ATB_MSG_ADDR_RANGE = 0x207,
        TX_ATB_MSG_CONFIG_ERR = 0x208,
        TX_PCIE_MSG = 0x209,
        TX_GDMA_INVALID_STATE = 0x20a,
        TX_RDMA_MALFORMED_WQE_SIZE = 0x210,
        TX_RDMA_MALFORMED_WQE_FIELD = 0x211,
        TX_RDMA_INVALID_SGID = 0x214,
        TX_RDMA_WQE_UNSUPPORTED = 0x215,
        TX_RDMA_WQE_LEN_ERR = 0x216,
        TX_RDMA_MTU_ERR = 0x217,
        TX_RDMA_ATB_CMD_TAG_MISMATCH_ERROR = 0x222,
        TX_RDMA_ATB_CMD_PDID_MISMATCH_ERROR = 0x223,
        TX_RDMA_ATB_CMD_AR_ERROR = 0x224,
        TX_RDMA_ATB_CMD_PT_OVF = 0x225,
        TX_RDMA_ATB_CMD_ILLEGAL_CMD = 0x227,
    }
}

layouts! {
    /// Of a WRITE or a READ. A SEND has its immediate or the key that it invalidates in
    /// `address_hi`. A WQE of the MMQ has its key there, and its FSN in the PSN's place.
    struct SendOob[24] {
        control: SendControl,
        ssn: u32,
        address_hi: u32,
        address_low: u32,
        rkey: u32,
        dma_len: u32,
    }

    /// What an extra large OOB has beyond a large one.
    struct ExtendedOob[16] {
        /// Of a WRITE.
        immediate: u32,
        /// A fenced send waits for the MMQ's WQEs before this FSN. One of the MMQ has a PSN here.
        fsn: u32,
        reserved: u64,
    }

    struct UdSendOob[24] {
        control: SendControl,
        remote_qpn: u32,
        remote_qkey: u32,
        immediate: u32,
        reserved: [u32; 2],
    }

    /// What the first SGE of a datagram points at. Addresses are last byte
    /// first, and one of IPv4 fills the last four bytes.
    struct AddressVector[48] {
        dest_ip: [u8; 16],
        dest_mac: [u8; 6],
        udp_src_port: u16,
        src_ip: [u8; 16],
        options: AddressOptions,
        reserved: u32,
    }

    struct UdSendCqe[8] {
        header: RdmaCqeHeader,
        position: SendPosition,
    }

    struct RecvCqe[20] {
        header: RdmaCqeHeader,
        msg_len: u32,
        /// A datagram has its source QPN here.
        psn: u32,
        imm_data: u32,
        rx_wqe_offset: u32,
    }

    struct ArmedCqe[12] {
        header: RdmaCqeHeader,
        msn: MsnAndSyndrome,
        psn: u32,
    }

    /// Of a WQE of the MMQ.
    struct LwrCqe[12] {
        header: RdmaCqeHeader,
        psn: u32,
        fsn: u32,
    }

    struct ErrorCqe[20] {
        header: RdmaCqeHeader,
        msn: MsnAndSyndrome,
        psn: u32,
        rsp_msn: u32,
        rsp_psn: u32,
    }
}

#[bitfield(u32)]
#[derive(FromBytes, IntoBytes, Immutable)]
pub struct SendControl {
    #[bits(5)]
    pub wqe_type: u8,
    pub fence: bool,
    pub signaled: bool,
    pub solicited: bool,
    #[bits(24)]
    pub psn: u32,
}

#[bitfield(u32)]
#[derive(FromBytes, IntoBytes, Immutable)]
pub struct AddressOptions {
    pub hop_limit: u8,
    #[bits(12)]
    __: u16,
    #[bits(6)]
    pub dscp: u8,
    #[bits(5)]
    __: u8,
    pub is_ipv6: bool,
}

#[bitfield(u32)]
#[derive(FromBytes, IntoBytes, Immutable)]
pub struct RdmaCqeHeader {
    pub cqe_type: u8,
    #[bits(10)]
    pub vendor_error: u16,
    #[bits(14)]
    __: u16,
}

impl RdmaCqeHeader {
    pub const CQE_TYPE: Field =
        Field::bits("cqe_type", 0, Self::CQE_TYPE_OFFSET, Self::CQE_TYPE_BITS)
            .with_names(RdmaCqeType::NAMES);
    pub const VENDOR_ERROR: Field = Field::bits(
        "vendor_error",
        0,
        Self::VENDOR_ERROR_OFFSET,
        Self::VENDOR_ERROR_BITS,
    )
    .with_names(VendorError::NAMES);

    pub fn of(kind: RdmaCqeType) -> Self {
        Self::new().with_cqe_type(kind.0)
    }
}

#[bitfield(u32)]
#[derive(FromBytes, IntoBytes, Immutable)]
pub struct MsnAndSyndrome {
    #[bits(24)]
    pub msn: u32,
    pub syndrome: u8,
}
