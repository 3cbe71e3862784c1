//! RDMA WRITE between two models, beside `memcpy` between the same buffers.

use std::hint::black_box;
use std::time::Instant;

use manasim_device::WriteLoop;

const SIZE: usize = 16 << 20;
const ROUNDS: usize = 21;

/// In GiB/s.
fn rate(mut work: impl FnMut()) -> f64 {
    const REPEATS: usize = 8;
    let start = Instant::now();
    (0..REPEATS).for_each(|_| work());
    (SIZE * REPEATS) as f64 / start.elapsed().as_secs_f64() / f64::from(1 << 30)
}

fn main() {
    for mtu in [4096, 1024] {
        let mut pair = WriteLoop::new(SIZE, mtu);
        pair.write();
        let (source, destination) = pair.buffers();
        assert!(source == destination, "the data did not arrive");

        let rounds = [(); ROUNDS].map(|()| {
            let write = rate(|| pair.write());
            let (source, destination) = pair.buffers();
            let copy = rate(|| black_box(&mut *destination).copy_from_slice(source));
            [write, copy, write / copy]
        });
        let [write, copy, ratio] = [0, 1, 2].map(|column| {
            let mut samples = rounds.map(|round| round[column]);
            samples.sort_by(f64::total_cmp);
            samples[ROUNDS / 2]
        });
        println!(
            "MTU {mtu}: RDMA WRITE {write:.2} GiB/s, memcpy {copy:.2} GiB/s, ratio {ratio:.2}"
        );
    }
}
