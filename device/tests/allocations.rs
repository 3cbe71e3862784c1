//! The hot paths allocate nothing once they are warm.

use manasim_device::exercise::{FrameLoop, WriteLoop};

fn allocations_of(mut work: impl FnMut()) -> u64 {
    (0..3).for_each(|_| work());
    allocation_counter::measure(|| (0..300).for_each(|_| work())).count_total
}

#[test]
fn ethernet_allocates_nothing() {
    for payload in [10, 1448, 60_000] {
        let mut frames = FrameLoop::new(payload).with_idle_rules_and_trace();
        assert_eq!(allocations_of(|| frames.send()), 0, "{payload} bytes");
    }
}

#[test]
fn rdma_allocates_nothing() {
    for size in [2, 300_000] {
        let mut pair = WriteLoop::new(size, 1024);
        assert_eq!(allocations_of(|| pair.write()), 0, "{size} bytes");
        assert_eq!(allocations_of(|| pair.send_and_read()), 0, "{size} bytes");
    }
}
