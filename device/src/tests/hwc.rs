//! The HWC's completions, its depth, and the ids that it hands out.

use std::time::Duration;

use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::faults::add;
use super::{configured, findings, powered};
use crate::protocol::bootstrap::{HwcRxOob, SmcType};
use crate::protocol::message::{DeviceType, Opcode, ReplyHeader, RequestHeader};
use crate::protocol::queue::{Cqe, DoorbellRegister, WQE_BU_SIZE, WqeFlags};
use crate::test_driver::hwc::{Driver, PAGE, sge};
use crate::test_driver::port::Port;
use crate::{IdKind, ServiceEvent};

#[test]
fn a_request_gets_its_own_cqe_even_if_its_reply_is_lost() {
    let mut driver = Driver::new();
    add(&mut driver, "on = 'LIST_DEVICES'; do = 'drop'");
    driver.post_request(Opcode::LIST_DEVICES, DeviceType::NONE, &[], 0);
    let cqe: Cqe = driver.cq.take(&mut driver.machine).unwrap();
    assert!(cqe.info.is_sq() && cqe.info.wq_num() == driver.sq.id);
    assert!(driver.take_reply().is_none());
}

#[test]
fn a_request_must_name_the_queues_that_were_handed_out() {
    for settings in ["", "function = 'pf'"] {
        let mut driver = configured(settings);
        driver.request::<()>(Opcode::LIST_DEVICES, &());
        driver.cq.id += 1;
        driver.post_request(Opcode::LIST_DEVICES, DeviceType::NONE, &[], 0);
        assert!(driver.take_reply().is_none());
        assert!(findings(&driver).contains("did not hand out"));
    }
}

#[test]
fn ids_can_be_chosen_before_there_is_a_driver() {
    let mut driver = powered("");
    for id in [
        "eq = 0",
        "cq = 0",
        "sq = 4092",
        "rq = 400",
        "doorbell = 2031",
    ] {
        add(
            &mut driver,
            &format!("on = 'now'; do = 'next-id'; set.{id}"),
        );
    }
    driver.establish();
    let ids = [driver.eq, driver.cq, driver.sq, driver.rq].map(|ring| ring.id);
    assert_eq!((ids, driver.doorbell_page.0), ([0, 0, 4092, 400], 2031));
    driver.order(ServiceEvent::NextId {
        kind: IdKind::Doorbell,
        id: 77,
    });
    assert_eq!(driver.register(DeviceType::MANA).db_id.0, 77);
    Port::open(&mut driver, 0);
    assert_eq!(driver.device.status().refusals, 0);

    // In a reset, the choice is for the next HWC, and for that one alone.
    driver.order(ServiceEvent::Reset);
    driver.order(ServiceEvent::NextId {
        kind: IdKind::Cq,
        id: 4095,
    });
    let too_high = ServiceEvent::NextId {
        kind: IdKind::Eq,
        id: 1024,
    };
    assert!(driver.device.order(&mut driver.machine, too_high).is_err());
    for is_chosen in [true, false] {
        driver.start_over();
        assert_eq!(driver.cq.id == 4095, is_chosen);
    }
}

/// A driver that has a buffer for each of three requests and their replies.
struct Deep {
    driver: Driver,
}

impl Deep {
    fn new() -> Self {
        let mut driver = configured("limits.hwc-depth = 3");
        for _ in 0..2 {
            let buffer = sge(driver.allocate(PAGE), driver.hwc_key, PAGE);
            driver
                .rq
                .put(&mut driver.machine, WqeFlags::new(), &[0; 8], &[buffer]);
        }
        driver.ring_wq(DoorbellRegister::RQ, driver.rq);
        Self { driver }
    }

    fn create_pd(&mut self, id: u16) {
        let mut header = RequestHeader::new_zeroed();
        (header.req.msg_type, header.req.msg_version) = (Opcode::CREATE_PD, 1);
        (
            header.req.hwc_msg_id,
            header.req.msg_size,
            header.resp.msg_size,
        ) = (id, 48, 48);
        let address = self.driver.store(&[header.as_bytes(), &[0; 8]].concat());
        self.driver.post_message(address, 48);
    }

    /// The ids of the replies that have come. It gives their buffers back.
    fn replies(&mut self) -> Vec<u16> {
        let (driver, mut ids) = (&mut self.driver, Vec::new());
        while let Some(cqe) = driver.cq.take::<Cqe>(&mut driver.machine) {
            if cqe.info.is_sq() {
                continue;
            }
            let offset = HwcRxOob::read_from_prefix(&cqe.data).unwrap().0.wqe_offset;
            let wqe = driver
                .machine
                .at(driver.rq.address + u64::from(offset), WQE_BU_SIZE as usize);
            let address = u64::read_from_prefix(&wqe.unwrap()[16..]).unwrap().0;
            let reply = ReplyHeader::read_from_prefix(driver.machine.at(address, PAGE).unwrap());
            ids.push(reply.unwrap().0.response.hwc_msg_id);
            let buffer = sge(address, driver.hwc_key, PAGE);
            driver
                .rq
                .put(&mut driver.machine, WqeFlags::new(), &[0; 8], &[buffer]);
            driver.ring_wq(DoorbellRegister::RQ, driver.rq);
        }
        ids
    }

    /// How many findings and doubts the audit gives.
    fn audit(mut self) -> (usize, usize) {
        self.driver
            .shared_memory(SmcType::DESTROY_HWC, FromZeros::new_zeroed());
        let status = self.driver.device.status();
        (status.findings.len(), status.doubts.len())
    }
}

#[test]
fn requests_overlap_and_their_replies_can_be_reordered_with_no_doubt() {
    let mut deep = Deep::new();
    add(&mut deep.driver, "on = 'CREATE_PD'; do = 'reorder'");
    add(
        &mut deep.driver,
        "on = 'CREATE_PD'; nth = 3; do = 'delay'; delay = '1s'",
    );
    // All three are in the ring before the device reads one.
    deep.driver.polls = 0;
    (0..3).for_each(|id| deep.create_pd(id));
    deep.driver.polls = usize::MAX;
    deep.driver.settle();
    assert_eq!(deep.replies(), [1, 0]);
    deep.create_pd(0);
    assert_eq!(deep.replies(), [0]);
    deep.driver.device.set_time(Duration::from_secs(1));
    deep.driver.settle();
    assert_eq!(deep.replies(), [2]);
    assert_eq!(deep.audit(), (4, 0));
}

#[test]
fn a_reply_that_nothing_overtakes_still_comes() {
    let mut deep = Deep::new();
    add(&mut deep.driver, "on = 'CREATE_PD'; do = 'reorder'");
    deep.create_pd(0);
    assert!(deep.replies().is_empty());
    deep.driver.skip_to_deadline();
    deep.driver.settle();
    assert_eq!(deep.replies(), [0]);
}

#[test]
fn a_message_id_that_is_used_again_before_its_reply_casts_doubt() {
    let mut deep = Deep::new();
    add(
        &mut deep.driver,
        "on = 'CREATE_PD'; do = 'delay'; delay = '1h'",
    );
    deep.create_pd(0);
    deep.create_pd(0);
    assert_eq!(deep.audit(), (0, 2));
}
