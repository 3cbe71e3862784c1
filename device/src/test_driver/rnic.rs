//! What `mana_ib` does to set the RDMA adapter up.

use std::net::{IpAddr, Ipv6Addr};

use zerocopy::{FromZeros, IntoBytes};

use super::hwc::{Driver, PAGE, Ring, region_request};
use crate::protocol::gdma::*;
use crate::protocol::message::{DeviceType, Opcode, StatusCode};
use crate::protocol::queue::Sge;
use crate::protocol::rnic::*;
use crate::protocol::*;

pub const ALL_ACCESS: u32 =
    ACCESS_LOCAL_READ | ACCESS_LOCAL_WRITE | ACCESS_REMOTE_READ | ACCESS_REMOTE_WRITE;

pub struct Rnic {
    pub adapter: AdapterHandle,
    pub eq: Ring,
    pub pd: PdHandle,
    pub cq_handle: CqHandle,
    pub cq: Ring,
    pub gsi: CreateUdQpResp,
    pub gsi_sq: Ring,
    pub gsi_rq: Ring,
    /// With one, its RC queue pairs are as the kernel's own: they have an MMQ too.
    pub wqe_size_in_bu: Option<u8>,
}

/// A connected queue pair with a CQ of its own.
pub struct QueuePair {
    pub handle: QpHandle,
    pub cq_handle: CqHandle,
    pub cq: Ring,
    pub sq: Ring,
    pub rq: Ring,
    /// Only RC has one.
    pub read_rq: Ring,
    pub mmq: Ring,
}

impl Rnic {
    /// An adapter with a GSI queue pair in the RESET state.
    pub fn open(driver: &mut Driver) -> Self {
        let eq = driver.create_eq(DeviceType::MANA_IB, 0);
        let request = CreateAdapterReq {
            notify_eq_id: EqId(eq.id),
            reserved: 0,
            feature_flags: FEATURE_CLIENT_ERROR_CQE_REQUEST,
        };
        let mut rnic = Self {
            adapter: driver.request(Opcode::CREATE_ADAPTER, &request),
            eq,
            pd: driver
                .request::<CreatePdResp>(Opcode::CREATE_PD, &u64::from(PD_FLAG_ALLOW_FMR_MR))
                .pd_handle,
            cq_handle: CqHandle(0),
            cq: Ring::default(),
            gsi: FromZeros::new_zeroed(),
            gsi_sq: Ring::default(),
            gsi_rq: Ring::default(),
            wqe_size_in_bu: None,
        };
        (rnic.cq, rnic.cq_handle) = rnic.create_cq(driver);
        let (request, [sq, rq]) = rnic.ud_request(driver, QpType::GSI);
        rnic.gsi = driver.request(Opcode::CREATE_UD_QP, &request);
        rnic.gsi_sq = Ring {
            id: rnic.gsi.sq_id.0,
            ..sq
        };
        rnic.gsi_rq = Ring {
            id: rnic.gsi.rq_id.0,
            ..rq
        };
        rnic
    }

    pub fn create_cq(&self, driver: &mut Driver) -> (Ring, CqHandle) {
        let (cq, gdma_region) = driver.region_ring(4 * PAGE as u32);
        let request = CreateCqReq {
            adapter: self.adapter,
            gdma_region,
            eq_id: EqId(self.eq.id),
            doorbell_page: driver.doorbell_page,
        };
        let created: CreateCqResp = driver.request(Opcode::CREATE_CQ, &request);
        (
            Ring {
                id: created.cq_id.0,
                ..cq
            },
            created.cq_handle,
        )
    }

    pub fn create_qp(&self, driver: &mut Driver, kind: QpType) -> QueuePair {
        let (cq, cq_handle) = self.create_cq(driver);
        let [mut sq, other_sq, mut rq, mut read_rq] =
            [(); 4].map(|()| driver.region_ring(4 * PAGE as u32));
        let is_kernels = self.wqe_size_in_bu.is_some();
        let mmq = is_kernels.then(|| driver.region_ring(PAGE as u32));
        let (mut mmq, fmr_region) = mmq.unwrap_or((Ring::default(), RegionHandle(0)));
        let handle = if kind == QpType::RC {
            let request = CreateRcQpReq {
                adapter: self.adapter,
                pd_handle: self.pd,
                send_cq_handle: cq_handle,
                recv_cq_handle: cq_handle,
                requester_sq_region: sq.1,
                responder_sq_region: other_sq.1,
                requester_rq_region: read_rq.1,
                responder_rq_region: rq.1,
                fmr_region,
                flags: if is_kernels {
                    RC_FLAG_FIXED_SIZE_WQE | RC_FLAG_MSN_IN_WQE
                } else {
                    RC_FLAG_NO_FMR
                },
                wqe_size_in_bu: self.wqe_size_in_bu.unwrap_or(0),
                doorbell_page: driver.doorbell_page,
                ..FromZeros::new_zeroed()
            };
            let qp: CreateRcQpResp = driver.request(Opcode::CREATE_RC_QP, &request);
            mmq.id = qp.fmr_id;
            (sq.0.id, rq.0.id, read_rq.0.id) = (
                qp.requester_sq_id.0,
                qp.responder_rq_id.0,
                qp.requester_rq_id.0,
            );
            qp.qp_handle
        } else {
            let request = CreateUcQpReq {
                adapter: self.adapter,
                pd_handle: self.pd,
                send_cq_handle: cq_handle,
                recv_cq_handle: cq_handle,
                send_region: sq.1,
                recv_region: rq.1,
                mm_region: other_sq.1,
                doorbell_page: driver.doorbell_page,
                ..FromZeros::new_zeroed()
            };
            let qp: CreateUcQpResp = driver.request(Opcode::CREATE_UC_QP, &request);
            (sq.0.id, rq.0.id) = (qp.sq_id.0, qp.rq_id.0);
            qp.qp_handle
        };
        QueuePair {
            handle,
            cq_handle,
            cq,
            sq: sq.0,
            rq: rq.0,
            read_rq: read_rq.0,
            mmq,
        }
    }

    pub fn ud_request(&self, driver: &mut Driver, qp_type: QpType) -> (CreateUdQpReq, [Ring; 2]) {
        let [(sq, send_region), (rq, recv_region)] =
            [(); 2].map(|()| driver.region_ring(PAGE as u32));
        let request = CreateUdQpReq {
            adapter: self.adapter,
            pd_handle: self.pd,
            send_cq_handle: self.cq_handle,
            recv_cq_handle: self.cq_handle,
            send_region,
            recv_region,
            qp_type,
            doorbell_page: driver.doorbell_page,
            ..FromZeros::new_zeroed()
        };
        (request, [sq, rq])
    }

    /// Adds an IP address, and the first port's MAC address.
    pub fn add_address(&self, driver: &mut Driver, address: IpAddr) {
        let (adapter, op) = (self.adapter, AddrOp::ADD);
        let (sgid_type, ip_addr) = gid(address);
        driver.request::<()>(
            Opcode::CONFIG_IP_ADDR,
            &ConfigAddrReq {
                adapter,
                op,
                sgid_type,
                ip_addr,
            },
        );
        let request = ConfigMacAddrReq {
            adapter,
            op,
            mac_addr: mac(driver),
            reserved: [0; 6],
        };
        driver.request::<()>(Opcode::CONFIG_MAC_ADDR, &request);
    }

    /// Sets a state with the attributes of `request` that a queue pair of its kind needs for it.
    pub fn set_state(
        &self,
        driver: &mut Driver,
        kind: QpType,
        qp_state: QpState,
        request: &SetQpStateReq,
    ) -> StatusCode {
        use qp_attr::*;
        let connection = AV | PATH_MTU | DEST_QPN | RQ_PSN;
        let needed = match (qp_state, kind) {
            (QpState::INIT, QpType::GSI) => PKEY_INDEX | QKEY,
            (QpState::INIT, _) => PKEY_INDEX | PORT | ACCESS_FLAGS,
            (QpState::RTR, QpType::UC) => connection,
            (QpState::RTR, QpType::RC) => connection | MAX_DEST_RD_ATOMIC | MIN_RNR_TIMER,
            (QpState::RTS, QpType::RC) => {
                SQ_PSN | TIMEOUT | RETRY_CNT | RNR_RETRY | MAX_QP_RD_ATOMIC
            }
            (QpState::RTS, _) => SQ_PSN,
            _ => 0,
        };
        let request = SetQpStateReq {
            adapter: self.adapter,
            attr_mask: STATE | needed,
            qp_state,
            ..*request
        };
        driver.status_of(Opcode::SET_QP_STATE, &request)
    }

    /// New memory in an MR of small pages, whose addresses are its bus addresses.
    pub fn register(&self, driver: &mut Driver, size: usize, access_flags: u32) -> (Sge, MrHandle) {
        let address = driver.allocate(size);
        let pages: Vec<u64> = (address..address + size as u64).step_by(PAGE).collect();
        let request = region_request(size as u64, 0, 0, pages.len() as u32, &[]);
        let (_, dma_region_handle) =
            driver.try_request(Opcode::CREATE_DMA_REGION, DeviceType::NONE, &request[..]);
        for pages in pages.chunks(256) {
            let request = DmaRegionAddPagesReq {
                dma_region_handle,
                page_addr_list_len: pages.len() as u32,
                reserved: 0,
            };
            driver.status_of(
                Opcode::DMA_REGION_ADD_PAGES,
                &[request.as_bytes(), pages.as_bytes()].concat()[..],
            );
        }
        let request = CreateMrReq {
            pd_handle: self.pd,
            mr_type: MrType::GVA,
            dma_region_handle,
            virtual_address: address,
            access_flags,
            ..FromZeros::new_zeroed()
        };
        let created: CreateMrResp = driver.request(Opcode::CREATE_MR, &request);
        (
            super::hwc::sge(address, created.lkey, size),
            created.mr_handle,
        )
    }
}

pub fn gid(address: IpAddr) -> (SgidType, [u8; 16]) {
    let (kind, gid): (_, Ipv6Addr) = match address {
        IpAddr::V4(address) => (SgidType::IPV4, address.to_ipv6_mapped()),
        IpAddr::V6(address) => (SgidType::IPV6, address),
    };
    (kind, gid.to_bits().to_le_bytes())
}

/// Of the first port, last byte first.
pub fn mac(driver: &Driver) -> [u8; 6] {
    let mut bytes = driver.device.status().ports[0].mac.0;
    bytes.reverse();
    bytes
}
