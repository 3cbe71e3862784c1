//! Requests are read by their version, and what is unknown is a limit of the model.

use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::{configured, findings, limits};
use crate::protocol::bootstrap::SmcType;
use crate::protocol::catalog::CATALOG;
use crate::protocol::eth::{CqeType, CreateWqObjReq};
use crate::protocol::gdma::{AllocDmReq, CreateMrReq, MrType};
use crate::protocol::message::{DeviceType, Opcode, StatusCode};
use crate::protocol::queue::{DoorbellRegister, WqeFlags};
use crate::protocol::rnic::{
    CreateAdapterReq, CreateRcQpReq, CreateUcQpReq, QpState, QpType, SetQpStateReq,
};
use crate::test_driver::hwc::Driver;
use crate::test_driver::port::Port;
use crate::test_driver::rnic::Rnic;

#[test]
fn a_device_that_is_set_to_refuse_newer_versions_has_met_no_limit() {
    let mut driver = configured("capabilities.newer-versions = false");
    for entry in CATALOG {
        let (newest, size) = *entry.versions.last().unwrap();
        for version in [0, newest + 1] {
            driver.version = Some(version);
            let status = driver.status_of(entry.opcode, &vec![0u8; size][..]);
            assert_eq!(status, StatusCode::INVALID_PARAMETER);
            let refusal = driver.last_refusal();
            assert!(refusal.contains("msg_version"), "{refusal}");
        }
    }
    assert_eq!(limits(&driver), []);
}

#[test]
fn a_newer_version_is_carried_out_as_the_known_one() {
    for settings in ["", "profile = 'old'"] {
        let mut driver = configured(settings);
        let statuses = [9, 9, 0].map(|version| {
            driver.version = Some(version);
            driver
                .status_of(Opcode::CREATE_PD, &[0, u64::MAX])
                .is_success()
        });
        assert_eq!(statuses, [true, true, false]);
        assert_eq!(limits(&driver), [("version 9 of CREATE_PD".into(), false)]);

        driver.version = Some(9);
        driver.status_of(Opcode::CREATE_PD, &());
        assert_eq!(limits(&driver), [("version 9 of CREATE_PD".into(), true)]);
    }
}

#[test]
fn a_newer_reply_and_an_older_request_are_limits() {
    let mut driver = Driver::new();
    driver.reply_version = 2;
    driver.request::<()>(Opcode::LIST_DEVICES, &());
    driver.version = Some(1);
    driver.status_of(Opcode::CREATE_ADAPTER, &[0u64; 2]);
    let expected = [
        ("version 2 of the reply to LIST_DEVICES".into(), false),
        ("version 1 of CREATE_ADAPTER".into(), true),
    ];
    assert_eq!(limits(&driver), expected);
}

#[test]
fn unknown_requests_are_limits_that_outlive_a_reset_and_are_bounded() {
    let mut driver = Driver::new();
    Rnic::open(&mut driver);
    driver.device.take_trace();
    // No adapter has the handle with which these begin.
    for opcode in (0x3_1000..0x3_1100).map(Opcode) {
        assert_eq!(driver.status_of(opcode, &7u64), StatusCode::CMD_UNSUPPORTED);
    }
    assert_eq!(findings(&driver), "");
    let trace = serde_json::to_string(&driver.device.take_trace()).unwrap();
    let record =
        r#""type":"limit","text":"the device does not know request 0x31000","is_refused":true"#;
    assert!(trace.contains(record), "{trace}");
    driver.device.reset_function();
    let limits = limits(&driver);
    assert_eq!(
        (limits.len(), &limits[0]),
        (100, &("request 0x31000".into(), true))
    );
}

#[test]
fn what_is_refused_on_purpose_is_no_limit() {
    let rule = "fault = [{ on = 'CREATE_PD', do = 'fail' }]";
    let mut driver = configured(&format!("profile = 'old'\n{rule}"));
    driver.register(DeviceType::MANA);
    driver.version = Some(9);
    for opcode in [
        Opcode::CREATE_PD,
        Opcode::QUERY_HWC_TIMEOUT,
        Opcode::QUERY_PHY_STAT,
        Opcode::REGISTER_HW_PORT,
        Opcode::CREATE_QUEUE,
    ] {
        assert!(!driver.status_of(opcode, &[0u8; 56]).is_success());
    }
    assert_eq!(limits(&driver), []);
}

#[test]
fn unknown_doorbells_and_shared_memory_messages_are_limits() {
    let mut driver = Driver::new();
    driver.ring(DoorbellRegister(0x830), 0);
    driver.ring(DoorbellRegister::RQ_CLIENT, 2 << 24);
    // The halves of a doorbell that is written in two are the driver's mistake.
    driver.write_doorbell(DoorbellRegister::CQ, &[0; 4]);
    driver.write_doorbell(DoorbellRegister(0x804), &[0; 4]);
    assert_eq!(driver.shared_memory(SmcType(6), FromZeros::new_zeroed()), 1);
    driver.version = Some(3);
    assert_eq!(
        driver.shared_memory(SmcType::DESTROY_HWC, FromZeros::new_zeroed()),
        0
    );
    let expected = [
        ("value 0x830 of a doorbell's register offset".into(), true),
        ("value 0x2 of a doorbell's client type".into(), true),
        (
            "value 0x6 of a shared-memory message's msg_type".into(),
            true,
        ),
        ("version 3 of DESTROY_HWC".into(), false),
    ];
    assert_eq!(limits(&driver), expected);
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
fn unknown_flags_and_values_are_refused_as_limits() {
    let mut driver = Driver::new();
    let (rnic, port) = (Rnic::open(&mut driver), Port::open(&mut driver, 0));
    let (adapter, pd_handle) = (rnic.adapter, rnic.pd);
    let mr = CreateMrReq {
        pd_handle,
        mr_type: MrType::GVA,
        access_flags: 0x41,
        ..FromZeros::new_zeroed()
    };
    let new_mr = CreateMrReq {
        mr_type: MrType(9),
        ..mr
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
        (
            Opcode::CREATE_PD,
            8u64.as_bytes(),
            "flag 0x8 of CREATE_PD's flags",
        ),
        (
            Opcode::CREATE_MR,
            new_mr.as_bytes(),
            "value 0x9 of CREATE_MR's mr_type",
        ),
        (
            Opcode::DISABLE_QUEUE,
            [5u32, 0, 0].as_bytes(),
            "value 0x5 of DISABLE_QUEUE's type",
        ),
        (
            Opcode::CREATE_MR,
            mr.as_bytes(),
            "flag 0x40 of CREATE_MR's access_flags",
        ),
        (
            Opcode::ALLOC_DM,
            dm.as_bytes(),
            "flag 0x1 of ALLOC_DM's flags",
        ),
        (
            Opcode::CREATE_ADAPTER,
            features.as_bytes(),
            "flag 0x4 of CREATE_ADAPTER's feature_flags",
        ),
        (
            Opcode::CREATE_RC_QP,
            rc.as_bytes(),
            "flag 0x20 of CREATE_RC_QP's flags",
        ),
        (
            Opcode::CREATE_UC_QP,
            uc.as_bytes(),
            "flag 0x8 of CREATE_UC_QP's flags",
        ),
        (
            Opcode::CREATE_WQ_OBJ,
            chain.as_bytes(),
            "CREATE_WQ_OBJ with a chain of receive WQEs",
        ),
        (
            Opcode::CONFIG_VPORT_RX,
            &steering,
            "flag 0x200 of CONFIG_VPORT_RX's rss_hash_types",
        ),
    ] {
        assert_ne!(driver.status_of(opcode, body), StatusCode::SUCCESS);
        assert_eq!(limits(&driver).pop(), Some((cause.into(), true)));
    }
    assert_eq!(findings(&driver), "");
}

#[test]
fn an_unknown_request_may_have_been_the_destroy_of_what_it_names() {
    let mut driver = Driver::new();
    let [named, _] = [(); 2].map(|()| driver.request::<u64>(Opcode::CREATE_PD, &0u64));
    let (_, region) = driver.region_ring(4096);
    driver.status_of(Opcode(200), &[named, region.0]);
    driver.shared_memory(SmcType::DESTROY_HWC, FromZeros::new_zeroed());
    let status = driver.device.status();
    assert_eq!((status.findings.len(), status.doubts.len()), (2, 1));
    assert!(status.doubts[0].object.ends_with(&format!("{named:#x}")));
}

#[test]
fn an_unknown_doorbell_casts_doubt_on_the_use_of_rings() {
    let mut driver = Driver::new();
    let port = Port::open(&mut driver, 0);
    driver.ring(DoorbellRegister(0x418), 0);
    driver.ring(DoorbellRegister::RQ, 1 << 60 | u64::from(port.rx[0].wq.id));
    assert_eq!(findings(&driver), "");
    assert_eq!(driver.device.status().doubts.len(), 1);
}

#[test]
fn unknown_formats_of_a_send_are_limits() {
    let mut driver = Driver::new();
    let mut port = Port::open(&mut driver, 0);
    for format in [2, 1] {
        let mut oob = port.oob();
        oob.short.set_pkt_fmt(format);
        oob.long.set_is_encap(true);
        assert_eq!(
            port.send(&mut driver, oob, &[0; 60]),
            Some(CqeType::TX_INVALID_OOB)
        );
    }
    let expected = [
        ("value 0x2 of a WQE's pkt_fmt".into(), true),
        (
            "a WQE with offloads for an encapsulated packet".into(),
            true,
        ),
    ];
    assert_eq!(limits(&driver), expected);
}

#[test]
fn an_unknown_type_of_wqe_is_a_limit_and_a_misplaced_one_is_not() {
    for (kind, expected) in [(7u8, None), (31, Some("value 0x1f of a WQE's wqe_type"))] {
        let mut driver = Driver::new();
        let mut rnic = Rnic::open(&mut driver);
        let gsi = SetQpStateReq {
            qp_handle: rnic.gsi.qp_handle,
            ..FromZeros::new_zeroed()
        };
        for state in [QpState::INIT, QpState::RTR, QpState::RTS] {
            rnic.set_state(&mut driver, QpType::GSI, state, &gsi);
        }
        (rnic.gsi_sq).put(&mut driver.machine, WqeFlags::new(), &[kind; 8], &[]);
        driver.ring_wq(DoorbellRegister::SQ, rnic.gsi_sq);
        assert_eq!(
            driver.device.status().rdma.unwrap().queue_pairs[0].state,
            "SQE"
        );
        assert_eq!(
            limits(&driver).pop(),
            expected.map(|text| (text.into(), true))
        );
    }
}
