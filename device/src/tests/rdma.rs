//! The RDMA management adapter.

use std::net::{IpAddr, Ipv4Addr};

use zerocopy::{FromBytes, FromZeros};

use super::driver::{Driver, PAGE, Ring};
use crate::protocol::gdma::CreatePdResp;
use crate::protocol::message::{DeviceType, Opcode, StatusCode};
use crate::protocol::queue::{Cqe, DoorbellRegister, WqeFlags};
use crate::protocol::rnic::*;
use crate::protocol::*;

pub struct Rnic {
    pub adapter: AdapterHandle,
    pd: PdHandle,
    cq_handle: CqHandle,
    cq: Ring,
    qp: CreateUdQpResp,
    sq: Ring,
}

impl Rnic {
    /// An adapter with a GSI queue pair in the RESET state.
    pub fn open(driver: &mut Driver) -> Self {
        let eq_id = EqId(driver.create_eq(DeviceType::MANA_IB, 0).id);
        let request = CreateAdapterReq {
            notify_eq_id: eq_id,
            ..FromZeros::new_zeroed()
        };
        let adapter = driver.request(Opcode::CREATE_ADAPTER, &request);
        let pd: CreatePdResp = driver.request(Opcode::CREATE_PD, &0u64);
        let (cq, gdma_region) = driver.region_ring(PAGE as u32);
        let request = CreateCqReq {
            adapter,
            gdma_region,
            eq_id,
            doorbell_page: driver.doorbell_page,
        };
        let created: CreateCqResp = driver.request(Opcode::CREATE_CQ, &request);
        let mut rnic = Self {
            adapter,
            pd: pd.pd_handle,
            cq_handle: created.cq_handle,
            cq,
            qp: FromZeros::new_zeroed(),
            sq: Ring::default(),
        };
        let (request, sq) = rnic.qp_request(driver, QpType::GSI);
        rnic.qp = driver.request(Opcode::CREATE_UD_QP, &request);
        rnic.sq = Ring {
            id: rnic.qp.sq_id.0,
            ..sq
        };
        rnic
    }

    fn qp_request(&self, driver: &mut Driver, qp_type: QpType) -> (CreateUdQpReq, Ring) {
        let (sq, send_region) = driver.region_ring(PAGE as u32);
        let request = CreateUdQpReq {
            adapter: self.adapter,
            pd_handle: self.pd,
            send_cq_handle: self.cq_handle,
            recv_cq_handle: self.cq_handle,
            send_region,
            recv_region: driver.region_ring(PAGE as u32).1,
            qp_type,
            doorbell_page: driver.doorbell_page,
            ..FromZeros::new_zeroed()
        };
        (request, sq)
    }

    fn set_state(&self, driver: &mut Driver, qp_state: QpState) -> StatusCode {
        let request = SetQpStateReq {
            adapter: self.adapter,
            qp_handle: self.qp.qp_handle,
            attr_mask: QP_ATTR_STATE,
            qp_state,
            ..FromZeros::new_zeroed()
        };
        driver.status_of(Opcode::SET_QP_STATE, &request)
    }
}

#[test]
fn there_is_one_gsi_queue_pair_and_its_number_is_1() {
    let mut driver = Driver::new();
    let rnic = Rnic::open(&mut driver);
    assert_eq!((rnic.qp.rq_id, rnic.qp.sq_id.0 % 4), (RqId(1), 0));
    let (mut second, _) = rnic.qp_request(&mut driver, QpType::GSI);
    assert_eq!(
        driver.status_of(Opcode::CREATE_UD_QP, &second),
        StatusCode::DEVICE_BUSY
    );
    second.qp_type = QpType::UD;
    let ud: CreateUdQpResp = driver.request(Opcode::CREATE_UD_QP, &second);
    assert!(ud.rq_id.0 >= 4 && ud.rq_id.0.is_multiple_of(4));
}

#[test]
fn state_changes_are_validated() {
    let mut driver = Driver::new();
    let rnic = Rnic::open(&mut driver);
    let steps = [
        (QpState::RTS, false),
        (QpState::INIT, true),
        (QpState::INIT, true),
        (QpState::RTR, true),
        (QpState::INIT, false),
        (QpState::RTS, true),
        (QpState(9), false),
        (QpState::ERR, true),
        (QpState::ERR, true),
        (QpState::RTS, false),
    ];
    for (state, allowed) in steps {
        assert_eq!(
            rnic.set_state(&mut driver, state) == StatusCode::SUCCESS,
            allowed,
            "{state:?}"
        );
    }
    assert_eq!(
        driver.device.status().rdma.unwrap().queue_pairs[0].state,
        "ERR"
    );
}

#[test]
fn addresses_arrive_last_byte_first() {
    let mut driver = Driver::new();
    let rnic = Rnic::open(&mut driver);
    let address = Ipv4Addr::new(192, 0, 2, 1);
    let mut request = ConfigAddrReq {
        adapter: rnic.adapter,
        op: AddrOp::ADD,
        sgid_type: SgidType::IPV4,
        ip_addr: address.to_ipv6_mapped().to_bits().to_le_bytes(),
    };
    driver.request::<()>(Opcode::CONFIG_IP_ADDR, &request);
    assert_eq!(
        driver.device.status().rdma.unwrap().addresses,
        [IpAddr::from(address)]
    );
    request.op = AddrOp::REMOVE;
    driver.request::<()>(Opcode::CONFIG_IP_ADDR, &request);
    assert_eq!(
        driver.status_of(Opcode::CONFIG_IP_ADDR, &request),
        StatusCode::INVALID_DEVICE_STATE
    );
}

#[test]
fn a_queue_pair_holds_its_cq_and_pd_until_the_adapter_goes() {
    let mut driver = Driver::new();
    let rnic = Rnic::open(&mut driver);
    let cq = DestroyCqReq {
        adapter: rnic.adapter,
        cq_handle: rnic.cq_handle,
    };
    assert_eq!(
        driver.status_of(Opcode::DESTROY_CQ, &cq),
        StatusCode::DEVICE_BUSY
    );
    assert_eq!(
        driver.status_of(Opcode::DESTROY_PD, &rnic.pd),
        StatusCode::DEVICE_BUSY
    );
    driver.request::<()>(Opcode::DESTROY_ADAPTER, &rnic.adapter);
    driver.request::<()>(Opcode::DESTROY_PD, &rnic.pd);
    let objects = driver.device.status().objects;
    assert_eq!(
        [objects.sqs, objects.rqs, objects.cqs],
        [1; 3],
        "only the HWC's are left"
    );
}

#[test]
fn the_missing_data_path_gives_errors() {
    let mut driver = Driver::new();
    let mut rnic = Rnic::open(&mut driver);
    assert_eq!(
        driver.status_of(Opcode::CREATE_RC_QP, &rnic.adapter),
        StatusCode::CMD_UNSUPPORTED
    );
    rnic.sq
        .put(&mut driver.machine, WqeFlags::new(), &[0; 24], &[]);
    driver.ring_wq(DoorbellRegister::SQ, rnic.sq);
    let cqe: Cqe = rnic.cq.take(&mut driver.machine).unwrap();
    assert_ne!(
        UdSendCqe::read_from_prefix(&cqe.data)
            .unwrap()
            .0
            .result
            .vendor_error(),
        0
    );
}
