//! The RDMA adapter's requests.

use super::{
    AdapterHandle, CqHandle, CqId, DoorbellPage, EqId, PdHandle, QpHandle, RegionHandle, RqId, SqId,
};

/// A QP's number is the id of its receive queue. On the wire, each port's GSI QP has this one.
pub const GSI_QPN: RqId = RqId(1);
pub const FEATURE_CLIENT_ERROR_CQE_SUPPORT: u64 = 1 << 4;
pub const FEATURE_DEV_COUNTERS_SUPPORT: u64 = 1 << 5;
pub const FEATURE_MULTI_PORTS_SUPPORT: u64 = 1 << 6;
pub const FEATURE_MSN_IN_WQE_SUPPORT: u64 = 1 << 7;
pub const FEATURE_FMR_IN_OOB_SUPPORT: u64 = 1 << 8;
pub const FEATURE_EXTENDED_WQE_FORMAT: u64 = 1 << 9;
pub const FEATURE_RC_QP_SQ_POW2_SUPPORT: u64 = 1 << 14;
pub const FEATURE_MULTI_PORT_GSI_SUPPORT: u64 = 1 << 15;
pub const FEATURE_CLIENT_ERROR_CQE_REQUEST: u64 = 1 << 1;
pub const RC_FLAG_NO_FMR: u64 = 1 << 1;
pub const RC_FLAG_FIXED_SIZE_WQE: u64 = 1 << 3;
pub const RC_FLAG_MSN_IN_WQE: u64 = 1 << 4;
pub const UD_QP_FLAG_CREATE_IN_INIT: u16 = 1 << 0;
// These are Linux's `ib_access_flags`, unlike an MR's.
pub const QP_ACCESS_REMOTE_WRITE: u32 = 1 << 1;
pub const QP_ACCESS_REMOTE_READ: u32 = 1 << 2;

/// Linux's `ib_qp_attr_mask`.
pub mod qp_attr {
    macro_rules! bits {
        ($($name:ident = $bit:literal,)*) => {
            $(pub const $name: u64 = 1 << $bit;)*
            pub const ALL: u64 = $($name)|*;
            pub const NAMES: crate::protocol::Names = &[$((stringify!($name), $name),)*];
        };
    }

    bits! {
        STATE = 0,
        CUR_STATE = 1,
        EN_SQD_ASYNC_NOTIFY = 2,
        ACCESS_FLAGS = 3,
        PKEY_INDEX = 4,
        PORT = 5,
        QKEY = 6,
        AV = 7,
        PATH_MTU = 8,
        TIMEOUT = 9,
        RETRY_CNT = 10,
        RNR_RETRY = 11,
        RQ_PSN = 12,
        MAX_QP_RD_ATOMIC = 13,
        ALT_PATH = 14,
        MIN_RNR_TIMER = 15,
        SQ_PSN = 16,
        MAX_DEST_RD_ATOMIC = 17,
        PATH_MIG_STATE = 18,
        CAP = 19,
        DEST_QPN = 20,
    }
}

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
        RC = 2,
        UC = 3,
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

    struct CreateUdQpReq[80, from 72] {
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
        /// Of a GSI queue pair's port, last byte first.
        mac: [u8; 6],
        flags: u16,
    }

    struct CreateUdQpResp[16] {
        qp_handle: QpHandle,
        sq_id: SqId,
        rq_id: RqId,
    }

    struct CreateRcQpReq[120] {
        adapter: AdapterHandle,
        pd_handle: PdHandle,
        send_cq_handle: CqHandle,
        recv_cq_handle: CqHandle,
        requester_sq_region: RegionHandle,
        responder_sq_region: RegionHandle,
        fmr_region: RegionHandle,
        requester_rq_region: RegionHandle,
        responder_rq_region: RegionHandle,
        deprecated: [u64; 2],
        flags: u64,
        doorbell_page: DoorbellPage,
        max_send_wr: u32,
        max_recv_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
        wqe_size_in_bu: u8,
        reserved: [u8; 3],
    }

    struct CreateRcQpResp[32] {
        qp_handle: QpHandle,
        requester_sq_id: SqId,
        responder_sq_id: SqId,
        fmr_id: u32,
        requester_rq_id: RqId,
        responder_rq_id: RqId,
        reserved: u32,
    }

    struct CreateUcQpReq[88] {
        adapter: AdapterHandle,
        pd_handle: PdHandle,
        send_cq_handle: CqHandle,
        recv_cq_handle: CqHandle,
        send_region: RegionHandle,
        recv_region: RegionHandle,
        mm_region: RegionHandle,
        flags: u64,
        doorbell_page: DoorbellPage,
        max_send_wr: u32,
        max_recv_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
        reserved: u32,
    }

    struct CreateUcQpResp[24] {
        qp_handle: QpHandle,
        sq_id: SqId,
        rq_id: RqId,
        mmq_id: SqId,
        reserved: u32,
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
        requester_timeout: u64,
        requester_oos_nak: u64,
        requester_rnr_nak: u64,
        responder_rnr_nak: u64,
        responder_oos: u64,
        responder_dup_request: u64,
        requester_implicit_nak: u64,
        requester_readresp_psn_mismatch: u64,
        nak_inv_req: u64,
        nak_access_err: u64,
        nak_opp_err: u64,
        nak_inv_read: u64,
        responder_local_len_err: u64,
        requestor_local_prot_err: u64,
        responder_rem_access_err: u64,
        responder_local_qp_err: u64,
        responder_malformed_wqe: u64,
        general_hw_err: u64,
        requester_rnr_nak_retries_exceeded: u64,
        requester_retries_exceeded: u64,
        total_fatal_err: u64,
        received_cnps: u64,
        num_qps_congested: u64,
        rate_inc_events: u64,
        num_qps_recovered: u64,
        current_rate: u64,
        dup_rx_req: u64,
        tx_bytes: u64,
        rx_bytes: u64,
        rx_send_req: u64,
        rx_write_req: u64,
        rx_read_req: u64,
        tx_pkt: u64,
        rx_pkt: u64,
    }

    struct DeviceCountersResp[32] {
        sent_cnps: u32,
        received_ecns: u32,
        reserved1: u32,
        received_cnp_count: u32,
        qp_congested_events: u32,
        qp_recovered_events: u32,
        rate_inc_events: u32,
        reserved2: u32,
    }
}
