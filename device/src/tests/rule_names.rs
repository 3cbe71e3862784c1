//! Named values, single flags, and rules that only count.

use zerocopy::FromBytes;

use super::faults::{add, parse};
use crate::FaultRule;
use crate::protocol::eth::RxCompOob;
use crate::protocol::gdma::VerifyVerResp;
use crate::protocol::message::{Opcode, StatusCode};
use crate::protocol::queue::Cqe;
use crate::test_driver::frames::pattern;
use crate::test_driver::hwc::Driver;
use crate::test_driver::port::Port;

fn fired(driver: &Driver) -> Vec<u64> {
    let faults = driver.device.status().faults;
    faults.iter().map(|fault| fault.fired).collect()
}

#[test]
fn rules_read_back_as_they_were_written() {
    for (rule, options) in [
        (
            "on = 'CREATE_WQ_OBJ'; match.wq_type = 'RQ'; do = 'count'",
            "--on CREATE_WQ_OBJ --match wq_type=RQ --do count",
        ),
        (
            "on = 'rx-completion'; match.'flags.3' = 0; do = 'override'; set.flags.hashtype = 'IPV6'; set.flags.tcp_csum_fail = true",
            "--on rx-completion --match flags.3=0 --do override --set flags.hashtype=IPV6 --set flags.tcp_csum_fail=true",
        ),
        (
            "on = 'SET_QP_STATE'; match.attr_mask.state = 1; match.qp_state = 'rts'; do = 'fail'; status = 'DEVICE_BUSY'",
            "--on SET_QP_STATE --match attr_mask.state=1 --match qp_state=rts --do fail --status DEVICE_BUSY",
        ),
        (
            "on = 'now'; do = 'post-event'; set.kind = 'HWC_SOC_SERVICE'; set.detail.28 = 1",
            "--on now --do post-event --set detail.28=1 --set kind=HWC_SOC_SERVICE",
        ),
    ] {
        let rule = parse(rule).unwrap();
        assert_eq!(rule.to_string(), options);
        assert_eq!(
            toml::from_str(&toml::to_string(&rule).unwrap()).as_ref(),
            Ok(&rule)
        );
        let json = serde_json::to_string(&rule).unwrap();
        assert_eq!(serde_json::from_str::<FaultRule>(&json).unwrap(), rule);
    }
}

#[test]
fn a_count_counts_all_that_match_and_does_nothing() {
    let mut driver = Driver::new();
    for condition in [
        "wq_type = 'SQ'",
        "wq_type = 1",
        "wq_type = 'gdma_rq'",
        "wq_type = 'EQ'",
    ] {
        add(
            &mut driver,
            &format!("on = 'CREATE_WQ_OBJ'; match.{condition}; do = 'count'"),
        );
    }
    let ports = [0, 1].map(|port| Port::open(&mut driver, port));
    let rqs = ports.iter().map(|port| port.rx.len() as u64).sum();
    assert_eq!(fired(&driver), [2, 2, rqs, 0]);
}

#[test]
fn a_flag_matches_whatever_the_others_are() {
    let mut driver = Driver::new();
    add(
        &mut driver,
        "on = 'CREATE_PD'; match.flags.allow_gpa_mr = true; times = 9; do = 'fail'",
    );
    add(
        &mut driver,
        "on = 'CREATE_PD'; match.flags.9 = 0; do = 'count'",
    );
    let failed = [0u64, 1, 0x200, 0x201]
        .map(|flags| driver.status_of(Opcode::CREATE_PD, &flags) == StatusCode::UNSUCCESSFUL);
    assert_eq!(failed, [false, true, false, true]);
    assert_eq!(fired(&driver), [2, 2]);
}

#[test]
fn a_flag_is_set_and_the_others_stay() {
    let mut driver = Driver::new();
    let ask = |driver: &mut Driver| {
        let reply: VerifyVerResp = driver.request(Opcode::VERIFY_VF_DRIVER_VERSION, &[1u64; 75]);
        reply.pf_cap_flags
    };
    let [own, ..] = ask(&mut driver);
    assert_eq!(own & 0x18, 0x18);
    let set = "set.hwc_timeout_reconfig = false; set.pf_cap_flags.65 = 1";
    add(
        &mut driver,
        &format!("on = 'VERIFY_VF_DRIVER_VERSION'; do = 'override'; {set}"),
    );
    assert_eq!(ask(&mut driver), [own & !8, 2, 0, 0]);

    let mut port = Port::open(&mut driver, 0);
    let set = "set.flags.tcp_csum_fail = 1; set.flags.hashtype = 'UDP_IPV6'";
    add(
        &mut driver,
        &format!("on = 'rx-completion'; match.cqe_type = 'RX_OKAY'; do = 'override'; {set}"),
    );
    port.give_buffer(&mut driver, 0, 2048);
    driver.device.receive(&mut driver.machine, 0, &pattern(60));
    driver.settle();
    let cqe: Cqe = port.rx[0].cq.take(&mut driver.machine).unwrap();
    let flags = RxCompOob::read_from_bytes(&cqe.data).unwrap().flags;
    assert_eq!((flags.tcp_csum_fail(), flags.hashtype()), (true, 0x20));
    assert_eq!(u32::from(flags).count_ones(), 2);
}
