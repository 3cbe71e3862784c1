//! OpenVMM's `mana_driver`, as of its commit 1488a37b.

use zerocopy::IntoBytes;

use super::{Eqe, Foreign, HWC, MANA, RQ, SQ};
use crate::test_driver::frames::{V6, pattern, udp};
use crate::test_driver::hwc::{Driver, PAGE};
use crate::{Region, ServiceEvent};

/// It always sends a list of this many pages.
const PAGES: usize = 16;
const KEEP: u32 = u32::MAX;

fn register(driver: &mut Driver, offset: u64) -> u32 {
    let mut value = 0u32;
    driver
        .device
        .read(Region::Bar0, offset, value.as_mut_bytes());
    value
}

fn start() -> Foreign {
    let mut driver = Driver::new();
    assert_ne!(register(&mut driver, 0), u32::MAX);
    assert_eq!(register(&mut driver, 0x20) & 0xffff, 32);
    let mut vmm = Foreign::new(driver);
    vmm.ask(HWC, 2, &[], 10);
    vmm.ask(HWC, 10, &[vmm.driver.eq.id], 0);
    vmm.verify_version(0x801_4068, 0x60);
    vmm.register();
    vmm
}

#[test]
fn it_starts_carries_traffic_moves_its_filter_and_shuts_down() {
    let mut vmm = start();
    let version = [0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0];
    let config = vmm.ask_as([1, 4], MANA, 0x20001, &version, 12);
    // It would ask for the state of filters if bit 2 were set.
    assert_eq!(
        (config[0] & 4, config[8] & 0xffff, config[11]),
        (0, 2, 100_000)
    );
    let vport = &vmm.ask(MANA, 0x20008, &[1], 8)[6..];
    vmm.ask(MANA, 0x27801, &[vport, &[77, 0]].concat(), 0);
    assert_eq!(vmm.driver.device.status().ports[1].serial_number, Some(77));

    let offset = vmm.ask(
        MANA,
        0x20003,
        &[vport, &[vmm.pdid, vmm.doorbell]].concat(),
        1,
    )[0] & 0xffff;
    let region = vmm.region(1, PAGES);
    let mut eq = vmm.create_eq(region, 0, 0);
    let [mut sq, mut rq] = [SQ, RQ].map(|kind| vmm.create_queue(vport, kind, eq, PAGES));
    vmm.steer(vport, [1, KEEP, 0x00_00_01], &rq, &[0; 256]);

    vmm.ask(MANA, 81, &[eq.id, 5, 0, 0], 0);
    let frame = udp(V6, &pattern(100));
    vmm.driver.machine.interrupts.clear();
    vmm.send(&mut sq, &mut eq, offset, &frame);
    assert_eq!(vmm.driver.machine.interrupts, [5]);
    let buffer = vmm.post(&mut rq, [0; 2], &[0; PAGE]);
    for to_guest in [1, 0] {
        vmm.ask_as([2, 1], MANA, 0x27802, &[vport, &[to_guest, 0]].concat(), 0);
        vmm.arrive(1, &frame);
        assert_eq!(vmm.completion(&mut rq, &mut eq).is_some(), to_guest == 0);
    }
    assert_eq!(vmm.driver.machine.at(buffer, frame.len()).unwrap(), frame);
    assert_eq!(vmm.ask(MANA, 0x20002, &[0x3ff_ffff, 0], 54)[8], 1);

    vmm.driver.order(ServiceEvent::LinkDown);
    vmm.driver.settle();
    let Driver {
        eq: hwc_eq,
        machine,
        ..
    } = &mut vmm.driver;
    let events = std::iter::from_fn(|| hwc_eq.take::<Eqe>(machine));
    let links: Vec<_> = events
        .filter(|event| event.kind.0 == 133)
        .map(|event| event.details[0])
        .collect();
    assert_eq!(links, [3 << 24, 3 << 24 | 1]);

    vmm.steer(vport, [0, KEEP, 0], &rq, &[0; 256]);
    [rq, sq].iter().for_each(|queue| vmm.destroy_queue(queue));
    vmm.ask(MANA, 13, &[4, eq.id, 1], 0);
    vmm.leave();
}

#[test]
fn it_reports_a_slow_reply_and_goes_on() {
    let mut vmm = start();
    let shared = u64::from(register(&mut vmm.driver, 0x18));
    let report: [u32; 8] = [32, 64, 0x1000, 0x1000, 0, 0, 1 << 25 | 3000, 1 << 3 | 4];
    for (dword, offset) in report.iter().zip((shared..).step_by(4)) {
        vmm.driver
            .device
            .write(Region::Bar0, offset, dword.as_bytes());
    }
    vmm.driver.settle();
    // A response of the same type and version, with status 0, that the driver owns.
    assert_eq!(register(&mut vmm.driver, shared + 28), 1 << 7 | 1 << 3 | 4);
    vmm.leave();
}
