//! FreeBSD's `sys/dev/mana`.

use super::{Foreign, HWC, MANA, RQ, SQ};
use crate::test_driver::frames::{V4, pattern, tcp};
use crate::test_driver::hwc::{Driver, PAGE};

#[test]
fn it_attaches_carries_traffic_over_two_queues_and_detaches() {
    let mut bsd = Foreign::new(Driver::new());
    bsd.ask(HWC, 10, &[bsd.driver.eq.id], 0);
    bsd.verify_version(0, 0x30);
    assert!(bsd.ask(HWC, 2, &[], 10)[9] > 2);
    bsd.register();
    // Its EQs come before it knows of any port, each with a vector of its own.
    let mut eqs = [1, 2].map(|vector| {
        let region = bsd.region(8, 0);
        let mut eq = bsd.create_eq(region, 3, vector);
        bsd.ask(MANA, 10, &[eq.id], 0);
        assert!(eq.take::<super::Eqe>(&mut bsd.driver.machine).is_some());
        bsd.on_own_page(|driver| driver.arm_eq(eq));
        eq
    });
    let version = [0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 0];
    assert_eq!(bsd.ask(MANA, 0x20001, &version, 10)[8] & 0xffff, 2);
    let vport = &bsd.ask(MANA, 0x20008, &[0], 8)[6..];

    let offset = bsd.ask(
        MANA,
        0x20003,
        &[vport, &[bsd.pdid, bsd.doorbell]].concat(),
        1,
    )[0] & 0xffff;
    let mut sqs = eqs.map(|eq| bsd.create_queue(vport, SQ, eq, 0));
    let mut rqs = eqs.map(|eq| bsd.create_queue(vport, RQ, eq, 0));
    let table: Vec<_> = (0..64).flat_map(|entry| rqs[entry % 2].handle).collect();
    bsd.steer(vport, [1, 1, 0x01_01_01], &rqs[0], &table);

    bsd.send(&mut sqs[1], &mut eqs[1], offset, &tcp(V4, &pattern(100)));
    let mut received = [0; 2];
    for flow in 0..16 {
        for rq in &mut rqs {
            bsd.post(rq, [0; 2], &[0; PAGE]);
        }
        let frame = tcp([&format!("192.0.2.1:{}", 1000 + flow), V4[1]], b"a");
        bsd.arrive(0, &frame);
        for (index, rq) in rqs.iter_mut().enumerate() {
            if let Some([header, flags, length]) = bsd.completion(rq, &mut eqs[index]) {
                assert_eq!((header & 0x3f, length & 0xffff), (1, frame.len() as u32));
                // A TCP hash, and sound IP and TCP checksums.
                assert_eq!(flags >> 16, 0x0a02);
                received[index] += 1;
            }
        }
    }
    assert!(received[0] > 0 && received[1] > 0 && received[0] + received[1] == 16);

    bsd.steer(vport, [0, 0, 0x00_00_01], &rqs[0], &[0; 128]);
    rqs.iter()
        .chain(&sqs)
        .for_each(|queue| bsd.destroy_queue(queue));
    for eq in eqs {
        bsd.ask(MANA, 10, &[eq.id], 0);
        bsd.ask(MANA, 13, &[4, eq.id, 1], 0);
    }
    bsd.leave();
}
