//! The RDMA management adapter.

use std::net::{IpAddr, Ipv4Addr};

use zerocopy::FromZeros;

use crate::protocol::gdma::*;
use crate::protocol::message::{Opcode, StatusCode};
use crate::protocol::rnic::*;
use crate::protocol::*;
use crate::test_driver::hwc::Driver;
use crate::test_driver::rnic::Rnic;

#[test]
fn there_is_one_gsi_queue_pair_and_its_number_is_1() {
    let mut driver = Driver::new();
    let rnic = Rnic::open(&mut driver);
    assert_eq!((rnic.gsi.rq_id, rnic.gsi.sq_id.0 % 4), (RqId(1), 0));
    let (mut second, _) = rnic.ud_request(&mut driver, QpType::GSI);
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
    let request = SetQpStateReq {
        qp_handle: rnic.gsi.qp_handle,
        ..FromZeros::new_zeroed()
    };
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
            rnic.set_state(&mut driver, QpType::GSI, state, &request) == StatusCode::SUCCESS,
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
fn advertised_limits_are_enforced() {
    let mut driver = Driver::new();
    let rnic = Rnic::open(&mut driver);
    let caps: AdapterCapsResp = driver.request(Opcode::GET_ADAPTER_CAP, &());
    let (fits, _) = rnic.ud_request(&mut driver, QpType::UD);
    let fits = CreateUdQpReq {
        max_send_wr: caps.max_requester_sq_size / 512,
        max_send_sge: caps.max_send_sge_count,
        max_recv_sge: caps.max_recv_sge_count,
        ..fits
    };
    for request in [
        CreateUdQpReq {
            max_send_wr: fits.max_send_wr + 1,
            ..fits
        },
        CreateUdQpReq {
            max_send_sge: fits.max_send_sge + 1,
            ..fits
        },
        CreateUdQpReq {
            max_recv_sge: fits.max_recv_sge + 1,
            ..fits
        },
        CreateUdQpReq {
            recv_region: fits.send_region,
            ..fits
        },
    ] {
        assert_eq!(
            driver.status_of(Opcode::CREATE_UD_QP, &request),
            StatusCode::INVALID_PARAMETER
        );
    }
    driver.request::<()>(Opcode::CREATE_UD_QP, &fits);

    let window = CreateMrReq {
        pd_handle: rnic.pd,
        mr_type: MrType::MW2,
        ..FromZeros::new_zeroed()
    };
    (0..caps.mw_count).for_each(|_| driver.request(Opcode::CREATE_MR, &window));
    assert_eq!(
        driver.status_of(Opcode::CREATE_MR, &window),
        StatusCode::INSUFFICIENT_RESOURCES
    );
}

#[test]
fn device_memory_is_finite_and_held_by_its_mrs() {
    let mut driver = Driver::new();
    let rnic = Rnic::open(&mut driver);
    let all = AllocDmReq {
        length: 1 << 20,
        alignment: 0,
        flags: 0,
    };
    let dm: DmHandle = driver.request(Opcode::ALLOC_DM, &all);
    assert_eq!(
        driver.status_of(Opcode::ALLOC_DM, &all),
        StatusCode::INSUFFICIENT_RESOURCES
    );
    let mut request = CreateMrReq {
        pd_handle: rnic.pd,
        mr_type: MrType::DM,
        dma_region_handle: RegionHandle(dm.0),
        virtual_address: 1,
        dm_length: all.length,
        ..FromZeros::new_zeroed()
    };
    assert_eq!(
        driver.status_of(Opcode::CREATE_MR, &request),
        StatusCode::INVALID_PARAMETER
    );
    request.virtual_address = 0;
    let mr: MrHandle = driver.request(Opcode::CREATE_MR, &request);
    assert_eq!(
        driver.status_of(Opcode::DESTROY_DM, &dm),
        StatusCode::DEVICE_BUSY
    );
    driver.request::<()>(Opcode::DESTROY_MR, &mr);
    driver.request::<()>(Opcode::DESTROY_DM, &dm);
    driver.request::<()>(Opcode::ALLOC_DM, &all);
}
