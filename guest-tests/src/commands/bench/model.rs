//! The model and the DMA mappings in this process, with no VM.

use std::hint::black_box;
use std::time::Instant;

use manasim::exercise::{
    FrameLoop, WriteLoop, crowd_of_mappings, crowd_of_mrs, crowd_of_queue_pairs,
};

use super::report::{Comparison, Series};

/// Rounds are short here, so there can be many.
const ROUNDS: usize = 41;

fn seconds(repeats: usize, mut work: impl FnMut()) -> f64 {
    let start = Instant::now();
    (0..repeats).for_each(|_| work());
    start.elapsed().as_secs_f64() / repeats as f64
}

/// `round` gives a figure of the subject and one of the baseline.
fn compare(
    name: &'static str,
    unit: &'static str,
    [subject, baseline]: [&'static str; 2],
    round: impl FnMut() -> (f64, f64),
) -> Comparison {
    let (subjects, baselines) = std::iter::repeat_with(round).take(ROUNDS).unzip();
    Comparison::new(
        name,
        unit,
        Series::new(subject, subjects),
        Series::new(baseline, baselines),
    )
}

pub fn rdma_write() -> [Comparison; 2] {
    const MIB: usize = 16;
    [("model-write-4096", 4096), ("model-write-1024", 1024)].map(|(name, mtu)| {
        let mut pair = WriteLoop::new(MIB << 20, mtu);
        compare(name, "MiB/s", ["RDMA WRITE", "memcpy"], || {
            let write = seconds(4, || pair.write());
            let (source, destination) = pair.buffers();
            let copy = seconds(4, || black_box(&mut *destination).copy_from_slice(source));
            (MIB as f64 / write, MIB as f64 / copy)
        })
    })
}

/// With the shortest frames, where a fixed cost weighs most.
pub fn idle_rules() -> Comparison {
    compare(
        "idle-rules",
        "ns",
        ["a frame with idle rules and a trace", "with neither"],
        || {
            let loops = [
                FrameLoop::new(10).with_idle_rules_and_trace(),
                FrameLoop::new(10),
            ];
            loops
                .map(|mut frames| 1e9 * seconds(20_000, || frames.send()))
                .into()
        },
    )
}

/// What one object costs among ten times the usual number, and among the usual.
pub fn scale() -> [Comparison; 3] {
    fn tenfold<Work: FnMut()>(
        name: &'static str,
        usual: usize,
        crowd: fn(usize) -> Work,
    ) -> Comparison {
        compare(
            name,
            "us",
            ["each among ten times as many", "among the usual"],
            || {
                [10 * usual, usual]
                    .map(|count| 1e6 * seconds(1, crowd(count)) / count as f64)
                    .into()
            },
        )
    }
    [
        tenfold("scale-queue-pairs", 90, crowd_of_queue_pairs),
        tenfold("scale-mrs", 1000, crowd_of_mrs),
        tenfold("scale-mappings", 10_000, crowd_of_mappings),
    ]
}
