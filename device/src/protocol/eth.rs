//! The Ethernet adapter's requests, and the out-of-band data of its queues.

use bitfield_struct::bitfield;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::queue::{QueueType, SendPosition};
use super::{
    CqId, DoorbellPage, EqId, Field, FilterHandle, PdId, RegionHandle, VportHandle, WqHandle,
};

pub const HASH_KEY_SIZE: usize = 40;
/// The parent of a CQ that raises no events.
pub const CQ_NO_EQ: EqId = EqId(0xffff);
pub const PF_FLAG_CQE_8_COALESCING: u64 = 1 << 5;
/// Those of [`HashType`], and the three for IPv6 with extension headers.
pub const HASH_TYPES: u16 = 0x1ff;
pub const LONG_PKT_FMT: u8 = 1;
const CQE_COMPLETION: u8 = 1;

open_enums! {
    enum TriState: u32 {
        FALSE = 0,
        TRUE = 1,
        UNKNOWN = 0xffff_ffff,
    }

    enum CqeType: u8 {
        RX_OKAY = 1,
        RX_COALESCED_4 = 2,
        RX_OBJECT_FENCE = 3,
        RX_TRUNCATED = 4,
        RX_COALESCED_8 = 7,
        TX_OKAY = 32,
        TX_SA_DROP = 33,
        TX_MTU_DROP = 34,
        TX_INVALID_OOB = 35,
        TX_HDR_PROCESSING_ERROR = 37,
        TX_VF_DISABLED = 38,
        TX_VPORT_IDX_OUT_OF_RANGE = 39,
        TX_VPORT_DISABLED = 40,
        TX_GDMA_ERR = 42,
    }

    /// Which headers went into a receive hash. One bit each.
    enum HashType: u16 {
        NONE = 0,
        IPV4 = 0x01,
        TCP_IPV4 = 0x02,
        UDP_IPV4 = 0x04,
        IPV6 = 0x08,
        TCP_IPV6 = 0x10,
        UDP_IPV6 = 0x20,
    }
}

layouts! {
    struct QueryDeviceCfgReq[48] {
        mn_drv_cap_flags: [u64; 4],
        proto_major_ver: u32,
        proto_minor_ver: u32,
        proto_micro_ver: u32,
        reserved: u32,
    }

    struct QueryDeviceCfgResp[48] {
        pf_cap_flags: [u64; 4],
        max_num_vports: u16,
        bm_hostmode: u8,
        reserved1: u8,
        max_num_eqs: u32,
        /// Includes the Ethernet header.
        adapter_mtu: u16,
        reserved2: u16,
        adapter_link_speed_mbps: u32,
    }

    struct QueryVportCfgReq[4] {
        vport_index: u32,
    }

    struct QueryVportCfgResp[32] {
        max_num_sq: u32,
        max_num_rq: u32,
        num_indirection_ent: u32,
        reserved1: u32,
        mac_addr: [u8; 6],
        reserved2: [u8; 2],
        vport: VportHandle,
    }

    struct ConfigVportReq[16] {
        vport: VportHandle,
        pdid: PdId,
        doorbell_pageid: DoorbellPage,
    }

    struct ConfigVportResp[4] {
        tx_vport_offset: u16,
        short_form_allowed: u8,
        reserved: u8,
    }

    struct CreateWqObjReq[56, from 48] {
        vport: VportHandle,
        wq_type: QueueType,
        reserved1: u32,
        wq_gdma_region: RegionHandle,
        cq_gdma_region: RegionHandle,
        wq_size: u32,
        cq_size: u32,
        cq_moderation_ctx_id: u32,
        cq_parent_qid: EqId,
        allow_rqwqe_chain: u8,
        req_cq_moderation: u8,
        cq_moderation_comp: u16,
        cq_moderation_usec: u16,
        reserved2: [u8; 2],
    }

    struct CreateWqObjResp[24] {
        wq_id: u32,
        cq_id: CqId,
        wq_obj: WqHandle,
        cq_moderation_comp: u16,
        cq_moderation_usec: u16,
        cq_moderation_enabled: u8,
        reserved: [u8; 3],
    }

    struct DestroyWqObjReq[16] {
        wq_type: QueueType,
        reserved: u32,
        wq_obj_handle: WqHandle,
    }

    struct FenceRqReq[8] {
        wq_obj_handle: WqHandle,
    }

    /// The indirection table lies at `indir_tab_offset`.
    struct CfgRxSteerReq[80, from 72] {
        vport: VportHandle,
        num_indir_entries: u16,
        indir_tab_offset: u16,
        rx_enable: TriState,
        rss_enable: TriState,
        update_default_rxobj: u8,
        update_hashkey: u8,
        update_indir_tab: u8,
        reserved1: u8,
        default_rxobj: WqHandle,
        hashkey: [u8; HASH_KEY_SIZE],
        cqe_coalescing_enable: u8,
        reserved2: [u8; 3],
        rss_hash_types: u16,
        cqe8_coalescing_enable: u8,
        reserved3: u8,
    }

    struct SetBwClampReq[16] {
        vport: VportHandle,
        enable_clamping: TriState,
        link_speed_mbps: u32,
    }

    struct SerialNumberReq[16] {
        vport: VportHandle,
        serial_no: u32,
        reserved: u32,
    }

    struct MoveFilterReq[16] {
        vport: VportHandle,
        direction_to_vtl0: u8,
        reserved: [u8; 7],
    }

    struct RegisterHwVportReq[8] {
        attached_gfid: u16,
        is_pf_default_vport: u8,
        reserved1: u8,
        allow_all_ether_types: u8,
        reserved2: [u8; 3],
    }

    struct RegisterFilterReq[32] {
        vport: VportHandle,
        mac_addr: [u8; 6],
        reserved: [u8; 18],
    }

    /// The reply to `REGISTER_HW_PORT`, and the request to undo it.
    struct HwVportRef[8] {
        hw_vport_handle: VportHandle,
    }

    /// The reply to `REGISTER_FILTER`, and the request to undo it.
    struct FilterRef[8] {
        filter_handle: FilterHandle,
    }

    struct QueryLinkConfigReq[8] {
        vport: VportHandle,
    }

    struct QueryLinkConfigResp[16] {
        qos_speed_mbps: u32,
        qos_unconfigured: u8,
        reserved1: [u8; 3],
        link_speed_mbps: u32,
        reserved2: [u8; 4],
    }

    /// Of `QUERY_GF_STAT` and `QUERY_PHY_STAT`.
    struct QueryStatReq[8] {
        req_stats: u64,
    }

    struct GfTraffic[56] {
        bytes: u64,
        ucast_pkts: u64,
        ucast_bytes: u64,
        mcast_pkts: u64,
        mcast_bytes: u64,
        bcast_pkts: u64,
        bcast_bytes: u64,
    }

    struct QueryGfStatResp[224] {
        reported_stats: u64,
        rx_discards_nowqe: u64,
        rx_err_vport_disabled: u64,
        hc_rx: GfTraffic,
        tx_err_gf_disabled: u64,
        tx_err_vport_disabled: u64,
        tx_err_inval_vport_offset_pkt: u64,
        tx_err_vlan_enforcement: u64,
        tx_err_eth_type_enforcement: u64,
        tx_err_sa_enforcement: u64,
        tx_err_sqpdid_enforcement: u64,
        tx_err_cqpdid_enforcement: u64,
        tx_err_mtu_violation: u64,
        tx_err_inval_oob: u64,
        hc_tx: GfTraffic,
        tx_err_gdma: u64,
    }

    struct RxTx[16] {
        rx: u64,
        tx: u64,
    }

    /// The arrays have an element for each traffic class.
    struct QueryPhyStatResp[408] {
        reported_stats: u64,
        pkt_drop: RxTx,
        pkt: [RxTx; 8],
        byte: [RxTx; 8],
        pause: [RxTx; 8],
    }

    /// A send's OOB. The short form ends after `short`.
    struct TxOob[24] {
        short: TxShortOob,
        long: TxLongOob,
        reserved: [u32; 3],
    }

    struct TxCompOob[12] {
        cqe_hdr: CqeHeader,
        tx_data_offset: u32,
        position: SendPosition,
    }

    /// In an eight-packet CQE it holds two. The first one's hash then takes the
    /// place of `pkt_len` and `reserved`, and `pkt_hash` is the second one's.
    struct RxPerPacketInfo[12] {
        pkt_len: u16,
        reserved: u16,
        pkt_len0: u16,
        pkt_len1: u16,
        pkt_hash: u32,
    }

    struct RxCompOob[60] {
        cqe_hdr: CqeHeader,
        flags: RxFlags,
        ppi: [RxPerPacketInfo; 4],
        rx_wqe_offset: u32,
    }
}

impl RxPerPacketInfo {
    pub fn set_first_of_two(&mut self, length: u16, hash: u32) {
        (self.pkt_len, self.reserved, self.pkt_len0) = (hash as u16, (hash >> 16) as u16, length);
    }
}

#[bitfield(u64)]
#[derive(FromBytes, IntoBytes, Immutable)]
pub struct TxShortOob {
    #[bits(2)]
    pub pkt_fmt: u8,
    pub is_outer_ipv4: bool,
    pub is_outer_ipv6: bool,
    pub comp_iphdr_csum: bool,
    pub comp_tcp_csum: bool,
    pub comp_udp_csum: bool,
    pub suppress_txcqe_gen: bool,
    #[bits(24)]
    pub vcq_num: u32,
    #[bits(10)]
    pub trans_off: u16,
    #[bits(14)]
    pub vsq_frame: u16,
    pub short_vp_offset: u8,
}

#[bitfield(u32)]
#[derive(FromBytes, IntoBytes, Immutable)]
pub struct TxLongOob {
    pub is_encap: bool,
    pub inner_is_ipv6: bool,
    pub inner_tcp_opt: bool,
    pub inject_vlan_pri_tag: bool,
    #[bits(12)]
    __: u16,
    #[bits(3)]
    pub pcp: u16,
    #[bits(1)]
    pub dei: u16,
    #[bits(12)]
    pub vlan_id: u16,
}

#[bitfield(u32)]
#[derive(FromBytes, IntoBytes, Immutable)]
pub struct CqeHeader {
    #[bits(6)]
    pub cqe_type: u8,
    #[bits(2)]
    pub client_type: u8,
    #[bits(24)]
    pub vendor_err: u32,
}

impl CqeHeader {
    pub const CQE_TYPE: Field =
        Field::bits("cqe_type", 0, Self::CQE_TYPE_OFFSET, Self::CQE_TYPE_BITS)
            .with_names(CqeType::NAMES);
    pub const VENDOR_ERR: Field = Field::bits(
        "vendor_err",
        0,
        Self::VENDOR_ERR_OFFSET,
        Self::VENDOR_ERR_BITS,
    );

    pub fn of(kind: CqeType) -> Self {
        Self::new()
            .with_cqe_type(kind.0)
            .with_client_type(CQE_COMPLETION)
    }
}

#[bitfield(u32)]
#[derive(FromBytes, IntoBytes, Immutable)]
pub struct RxFlags {
    #[bits(12)]
    pub vlan_id: u16,
    pub vlantag_present: bool,
    pub outer_iphdr_csum_succeed: bool,
    pub outer_iphdr_csum_fail: bool,
    __: bool,
    #[bits(9)]
    pub hashtype: u16,
    pub iphdr_csum_succeed: bool,
    pub iphdr_csum_fail: bool,
    pub tcp_csum_succeed: bool,
    pub tcp_csum_fail: bool,
    pub udp_csum_succeed: bool,
    pub udp_csum_fail: bool,
    __: bool,
}

impl RxFlags {
    pub const PARTS: &[Field] = &[
        Field::bits("vlan_id", 0, Self::VLAN_ID_OFFSET, Self::VLAN_ID_BITS),
        Field::bits("vlantag_present", 0, Self::VLANTAG_PRESENT_OFFSET, 1),
        Field::bits(
            "outer_iphdr_csum_succeed",
            0,
            Self::OUTER_IPHDR_CSUM_SUCCEED_OFFSET,
            1,
        ),
        Field::bits(
            "outer_iphdr_csum_fail",
            0,
            Self::OUTER_IPHDR_CSUM_FAIL_OFFSET,
            1,
        ),
        Field::bits("hashtype", 0, Self::HASHTYPE_OFFSET, Self::HASHTYPE_BITS)
            .with_names(HashType::NAMES),
        Field::bits("iphdr_csum_succeed", 0, Self::IPHDR_CSUM_SUCCEED_OFFSET, 1),
        Field::bits("iphdr_csum_fail", 0, Self::IPHDR_CSUM_FAIL_OFFSET, 1),
        Field::bits("tcp_csum_succeed", 0, Self::TCP_CSUM_SUCCEED_OFFSET, 1),
        Field::bits("tcp_csum_fail", 0, Self::TCP_CSUM_FAIL_OFFSET, 1),
        Field::bits("udp_csum_succeed", 0, Self::UDP_CSUM_SUCCEED_OFFSET, 1),
        Field::bits("udp_csum_fail", 0, Self::UDP_CSUM_FAIL_OFFSET, 1),
    ];
}
