//! The model's hot paths, each group with a baseline to compare with.

// Criterion's macros make a public function.
#![allow(missing_docs)]

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use manasim_device::exercise::{FrameLoop, WriteLoop};

fn rdma_write(criterion: &mut Criterion) {
    for size in [64, 1 << 20] {
        let mut group = criterion.benchmark_group(format!("RDMA WRITE of {size} bytes"));
        group.throughput(Throughput::Bytes(size as u64));
        for mtu in [1024, 4096] {
            let mut pair = WriteLoop::new(size, mtu);
            group.bench_function(format!("MTU {mtu}"), |bencher| {
                bencher.iter(|| pair.write())
            });
        }
        let mut pair = WriteLoop::new(size, 4096);
        let (source, destination) = pair.buffers();
        group.bench_function("memcpy", |bencher| {
            bencher.iter(|| black_box(&mut *destination).copy_from_slice(source))
        });
    }
}

fn ethernet(criterion: &mut Criterion) {
    for payload in [10, 1448, 60_000] {
        let mut group = criterion.benchmark_group(format!("TCP send of {payload} bytes"));
        group.throughput(Throughput::Bytes(payload as u64));
        let watched = FrameLoop::new(payload).with_idle_rules_and_trace();
        for (name, mut frames) in [
            ("plain", FrameLoop::new(payload)),
            ("idle rules and trace", watched),
        ] {
            group.bench_function(name, |bencher| bencher.iter(|| frames.send()));
        }
    }
}

criterion_group!(benches, rdma_write, ethernet);
criterion_main!(benches);
