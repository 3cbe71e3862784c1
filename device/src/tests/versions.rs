//! Requests are read by their version, and what is unknown is refused.

use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::configured;
use crate::protocol::catalog::CATALOG;
use crate::protocol::eth::CreateWqObjReq;
use crate::protocol::gdma::{AllocDmReq, CreateMrReq, MrType};
use crate::protocol::message::{DeviceType, Opcode, StatusCode};
use crate::protocol::rnic::{CreateAdapterReq, CreateRcQpReq, CreateUcQpReq};
use crate::test_driver::hwc::Driver;
use crate::test_driver::port::Port;
use crate::test_driver::rnic::Rnic;

#[test]
fn no_request_is_served_in_a_version_that_is_unknown() {
    let mut driver = Driver::new();
    for entry in CATALOG {
        let (newest, size) = *entry.versions.last().unwrap();
        for version in [0, newest + 1] {
            driver.version = Some(version);
            let status = driver.status_of(entry.opcode, &vec![0u8; size][..]);
            assert_eq!(status, StatusCode::INVALID_PARAMETER);
            assert!(
                driver.last_refusal().contains("msg_version"),
                "{}",
                entry.name
            );
        }
    }
}

#[test]
fn a_device_can_skip_the_fields_of_newer_versions() {
    let mut driver = configured("capabilities.newer-versions = true");
    let statuses = [9, 0].map(|version| {
        driver.version = Some(version);
        driver.status_of(Opcode::CREATE_PD, &[0, u64::MAX])
    });
    assert_eq!(
        statuses,
        [StatusCode::SUCCESS, StatusCode::INVALID_PARAMETER]
    );
}

#[test]
fn a_message_must_hold_all_of_its_version() {
    let mut driver = Driver::new();
    driver.register(DeviceType::MANA);
    driver.version = Some(3);
    driver.status_of(Opcode::CREATE_WQ_OBJ, &[0u8; 48]);
    assert!(driver.last_refusal().contains("has 88 bytes, but needs 96"));
}

#[test]
fn flags_that_are_unknown_are_refused() {
    let mut driver = Driver::new();
    let (rnic, port) = (Rnic::open(&mut driver), Port::open(&mut driver, 0));
    let (adapter, pd_handle) = (rnic.adapter, rnic.pd);
    let mr = CreateMrReq {
        pd_handle,
        mr_type: MrType::GVA,
        access_flags: 0x41,
        ..FromZeros::new_zeroed()
    };
    let dm = AllocDmReq {
        length: 64,
        alignment: 0,
        flags: 1,
    };
    let features = CreateAdapterReq {
        notify_eq_id: crate::protocol::EqId(rnic.eq.id),
        reserved: 0,
        feature_flags: 4,
    };
    // NO_FMR, with those for a fixed size of WQEs.
    let rc = CreateRcQpReq {
        adapter,
        flags: 0x22,
        ..FromZeros::new_zeroed()
    };
    let uc = CreateUcQpReq {
        adapter,
        flags: 8,
        ..FromZeros::new_zeroed()
    };
    let mut chain = CreateWqObjReq::read_from_bytes(&[0; 56]).unwrap();
    (chain.vport, chain.allow_rqwqe_chain) = (port.vport, 1);
    let steering = port.steering(&[port.rx[0].handle], |request| {
        request.rss_hash_types = 0x201
    });
    for (opcode, body, cause) in [
        (Opcode::CREATE_PD, 8u64.as_bytes(), "flags cannot be 0x8"),
        (
            Opcode::CREATE_MR,
            mr.as_bytes(),
            "access_flags cannot be 0x41",
        ),
        (Opcode::ALLOC_DM, dm.as_bytes(), "flags cannot be 0x1"),
        (
            Opcode::CREATE_ADAPTER,
            features.as_bytes(),
            "feature_flags cannot be 0x4",
        ),
        (Opcode::CREATE_RC_QP, rc.as_bytes(), "flags cannot be 0x22"),
        (Opcode::CREATE_UC_QP, uc.as_bytes(), "flags cannot be 0x8"),
        (
            Opcode::CREATE_WQ_OBJ,
            chain.as_bytes(),
            "a chain of receive WQEs",
        ),
        (
            Opcode::CONFIG_VPORT_RX,
            &steering,
            "rss_hash_types cannot be 0x201",
        ),
    ] {
        assert_ne!(driver.status_of(opcode, body), StatusCode::SUCCESS);
        assert!(
            driver.last_refusal().contains(cause),
            "{}",
            driver.last_refusal()
        );
    }
}
