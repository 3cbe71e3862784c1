//! The RDMA adapter's requests and completions.

use bitfield_struct::bitfield;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::queue::SendPosition;
use super::{
    AdapterHandle, CqHandle, CqId, DoorbellPage, EqId, PdHandle, QpHandle, RegionHandle, RqId, SqId,
};

/// A QP's number is the id of its receive queue.
pub const GSI_QPN: RqId = RqId(1);
/// The bit of `attr_mask` that makes `qp_state` count.
pub const QP_ATTR_STATE: u64 = 1 << 0;
pub const CQE_TYPE_UD_SEND: u8 = 1;
/// A vendor code that rdma-core reports as `IBV_WC_FATAL_ERR`.
pub const VENDOR_ERR_HW_ERROR: u16 = 0x108;

open_enums! {
    enum AddrOp: u32 {
        ADD = 1,
        REMOVE = 2,
    }

    enum SgidType: u32 {
        IPV4 = 1,
        IPV6 = 2,
    }

    /// Linux's `ib_qp_type`.
    enum QpType: u32 {
        GSI = 1,
        UD = 4,
    }

    /// Linux's `ib_qp_state`.
    enum QpState: u32 {
        RESET = 0,
        INIT = 1,
        RTR = 2,
        RTS = 3,
        SQD = 4,
        SQE = 5,
        ERR = 6,
    }
}

layouts! {
    struct AdapterCapsResp[80] {
        max_sq_id: u32,
        max_rq_id: u32,
        max_cq_id: u32,
        max_qp_count: u32,
        max_cq_count: u32,
        max_mr_count: u32,
        max_pd_count: u32,
        max_inbound_read_limit: u32,
        max_outbound_read_limit: u32,
        mw_count: u32,
        max_srq_count: u32,
        max_requester_sq_size: u32,
        max_responder_sq_size: u32,
        max_requester_rq_size: u32,
        max_responder_rq_size: u32,
        max_send_sge_count: u32,
        max_recv_sge_count: u32,
        max_inline_data_size: u32,
        feature_flags: u64,
    }

    struct CreateAdapterReq[16] {
        notify_eq_id: EqId,
        reserved: u32,
        feature_flags: u64,
    }

    /// The reply to `CREATE_ADAPTER`, and the start of every later request.
    struct AdapterRef[8] {
        adapter: AdapterHandle,
    }

    struct ConfigAddrReq[32] {
        adapter: AdapterHandle,
        op: AddrOp,
        sgid_type: SgidType,
        /// The GID, last byte first.
        ip_addr: [u8; 16],
    }

    struct ConfigMacAddrReq[24] {
        adapter: AdapterHandle,
        op: AddrOp,
        /// Last byte first.
        mac_addr: [u8; 6],
        reserved: [u8; 6],
    }

    struct CreateCqReq[24] {
        adapter: AdapterHandle,
        gdma_region: RegionHandle,
        eq_id: EqId,
        doorbell_page: DoorbellPage,
    }

    struct CreateCqResp[16] {
        cq_handle: CqHandle,
        cq_id: CqId,
        reserved: u32,
    }

    struct DestroyCqReq[16] {
        adapter: AdapterHandle,
        cq_handle: CqHandle,
    }

    struct CreateUdQpReq[72] {
        adapter: AdapterHandle,
        pd_handle: PdHandle,
        send_cq_handle: CqHandle,
        recv_cq_handle: CqHandle,
        send_region: RegionHandle,
        recv_region: RegionHandle,
        qp_type: QpType,
        doorbell_page: DoorbellPage,
        max_send_wr: u32,
        max_recv_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
    }

    struct CreateUdQpResp[16] {
        qp_handle: QpHandle,
        sq_id: SqId,
        rq_id: RqId,
    }

    struct DestroyQpReq[16] {
        adapter: AdapterHandle,
        qp_handle: QpHandle,
    }

    struct AhAttr[56] {
        src_addr: [u8; 16],
        dest_addr: [u8; 16],
        src_mac: [u8; 6],
        dest_mac: [u8; 6],
        src_addr_type: u8,
        dest_addr_type: u8,
        hop_limit: u8,
        traffic_class: u8,
        src_port: u16,
        dest_port: u16,
        flow_label: u32,
    }

    struct SetQpStateReq[144, from 120] {
        adapter: AdapterHandle,
        qp_handle: QpHandle,
        attr_mask: u64,
        qp_state: QpState,
        path_mtu: u32,
        rq_psn: u32,
        sq_psn: u32,
        dest_qpn: u32,
        max_dest_rd_atomic: u32,
        retry_cnt: u32,
        rnr_retry: u32,
        min_rnr_timer: u32,
        rate_limit: u32,
        ah_attr: AhAttr,
        reserved1: u64,
        qkey: u32,
        qp_access_flags: u32,
        local_ack_timeout: u8,
        max_rd_atomic: u8,
        reserved2: [u8; 6],
    }

    struct VfCountersResp[272] {
        /// Timeouts, NAKs and protection errors of the transport.
        transport_errors: [u64; 17],
        general_hw_err: u64,
        /// Exceeded retries, congestion and traffic.
        transport_events: [u64; 16],
    }

    struct UdSendCqe[8] {
        result: UdSendResult,
        position: SendPosition,
    }
}

#[bitfield(u32)]
#[derive(FromBytes, IntoBytes, Immutable)]
pub struct UdSendResult {
    pub cqe_type: u8,
    #[bits(9)]
    pub vendor_error: u16,
    #[bits(15)]
    __: u16,
}
