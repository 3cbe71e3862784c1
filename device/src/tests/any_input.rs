//! The fuzz targets on seeded random input, and the other exercises in small.

use crate::exercise::{ResetLoop, crowd_of_mrs, crowd_of_queue_pairs, fuzz};

fn on_random_input(target: fn(&[u8])) {
    for seed in 0..1500 {
        let mut random = fastrand::Rng::with_seed(seed);
        // Zeros choose what is sound, and so let a series get further.
        let zeros = random.f32();
        let input: Vec<u8> = (0..600)
            .map(|_| {
                if random.f32() < zeros {
                    0
                } else {
                    random.u8(..)
                }
            })
            .collect();
        let outcome = std::panic::catch_unwind(|| target(&input));
        assert!(outcome.is_ok(), "seed {seed}");
    }
}

#[test]
fn any_registers_and_doorbells_leave_a_working_device() {
    on_random_input(fuzz::registers);
}

#[test]
fn any_requests_leave_a_working_device() {
    on_random_input(fuzz::requests);
}

#[test]
fn any_wqes_stay_inside_their_mrs() {
    on_random_input(fuzz::wqes);
}

#[test]
fn any_frames_stay_inside_their_mrs() {
    on_random_input(fuzz::frames);
}

#[test]
fn resets_at_random_points_spoil_no_data_and_end_all_dma() {
    let mut resets = ResetLoop::new(1);
    (0..1000).for_each(|_| resets.round());
    assert!(resets.transfers > 1000 && resets.interruptions > 300);
}

#[test]
fn ten_times_the_usual_objects_fit() {
    crowd_of_queue_pairs(900)();
    crowd_of_mrs(10_000)();
}
