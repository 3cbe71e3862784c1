//! A queue can be rung only on its own doorbell page.

use super::faults::add;
use super::{findings, limits, powered};
use crate::Region;
use crate::protocol::DoorbellPage;
use crate::protocol::eth::CqeType;
use crate::protocol::gdma::RESOURCE_DOORBELL_PAGE;
use crate::protocol::message::{DeviceType, Opcode};
use crate::protocol::queue::DoorbellRegister as Register;
use crate::protocol::rnic::QpType;
use crate::test_driver::frames::pattern;
use crate::test_driver::hwc::Driver;
use crate::test_driver::port::Port;
use crate::test_driver::rnic::Rnic;

const MISUSED: &str = "is misused: it is rung on another doorbell page than its own";

fn allocate(driver: &mut Driver) -> DoorbellPage {
    driver.request(
        Opcode::ALLOCATE_RESOURCE_RANGE,
        &[RESOURCE_DOORBELL_PAGE, 1, 1, 0],
    )
}

fn send_on(page: DoorbellPage, driver: &mut Driver, port: &mut Port) -> Option<CqeType> {
    let hwcs = std::mem::replace(&mut driver.doorbell_page, page);
    let outcome = port.send(driver, port.oob(), &pattern(60));
    driver.doorbell_page = hwcs;
    outcome
}

#[test]
fn every_kind_of_doorbell_is_a_finding_on_another_page_allocated_or_not() {
    for is_allocated in [true, false] {
        let mut driver = Driver::new();
        let (port, rnic) = (Port::open(&mut driver, 0), Rnic::open(&mut driver));
        let qp = rnic.create_qp(&mut driver, QpType::RC);
        let other = allocate(&mut driver);
        driver.doorbell_page = DoorbellPage(other.0 + u32::from(!is_allocated));
        let doorbells = [
            (Register::SQ, driver.sq.id),
            (Register::EQ, driver.eq.id),
            (Register::CQ, driver.cq.id),
            (Register::SQ, port.tx.wq.id),
            (Register::RQ, port.rx[0].wq.id),
            (Register::CQ, port.tx.cq.id),
            (Register::DIM, port.rx[0].cq.id),
            (Register::EQ, port.eq.id),
            (Register::SQ, qp.sq.id),
            (Register::RQ, qp.rq.id),
            (Register::CQ, qp.cq.id),
            (Register::RQ_CLIENT, qp.read_rq.id | 1 << 24),
        ];
        for (register, id) in doorbells {
            driver.ring(register, id.into());
        }
        let findings = findings(&driver);
        assert_eq!(
            findings.matches(MISUSED).count(),
            doorbells.len(),
            "{findings}"
        );
    }
}

#[test]
fn the_queues_of_a_vport_work_only_on_the_page_that_it_was_last_given() {
    let mut driver = Driver::new();
    let mut port = Port::open(&mut driver, 0);
    let (first, second) = (driver.doorbell_page, allocate(&mut driver));
    assert_eq!(send_on(second, &mut driver, &mut port), None);
    assert!(driver.machine.frames.is_empty());

    let [low, high] = [port.vport.0 as u32, (port.vport.0 >> 32) as u32];
    let pd = driver.register(DeviceType::MANA).pdid;
    driver.request::<()>(Opcode::CONFIG_VPORT_TX, &[low, high, pd.0, second.0]);
    assert_eq!(send_on(first, &mut driver, &mut port), None);
    assert_eq!(
        send_on(second, &mut driver, &mut port),
        Some(CqeType::TX_OKAY)
    );
}

#[test]
fn a_driver_that_was_told_a_false_size_of_pages_is_not_blamed() {
    let mut driver = powered("");
    add(
        &mut driver,
        "on = 'register'\ndo = 'override'\nset.db_page_size = 4160",
    );
    driver.device.read(Region::Bar0, 0x10, &mut [0; 4]);
    driver.establish();
    let mut port = Port::open(&mut driver, 0);
    assert_eq!(send_on(DoorbellPage(9), &mut driver, &mut port), None);
    driver.ring(Register(0x40), 0);
    assert_eq!(
        (findings(&driver), limits(&driver)),
        (String::new(), vec![])
    );
    assert!(driver.device.status().doubts[0].text.contains(MISUSED));
}
