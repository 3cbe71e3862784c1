//! The quick form of a fuzzer, for `cargo test`.

use fastrand::Rng;

fn on_inputs(rounds: u64, make: impl Fn(&mut Rng) -> Vec<u8>, target: fn(&[u8])) {
    for seed in 0..rounds {
        let input = make(&mut Rng::with_seed(seed));
        let outcome = std::panic::catch_unwind(|| target(&input));
        let start = &input[..input.len().min(8192)];
        assert!(outcome.is_ok(), "seed {seed}: {}", start.escape_ascii());
    }
}

/// For a target that reads its input as a series of choices.
pub fn on_noise(rounds: u64, target: fn(&[u8])) {
    let make = |random: &mut Rng| {
        let mut input = vec![0; random.usize(..1000)];
        random.fill(&mut input);
        input
    };
    on_inputs(rounds, make, target);
}

/// For a binary file, whose parts must stay where they are.
pub fn on_damage(sample: &[u8], rounds: u64, target: fn(&[u8])) {
    let make = |random: &mut Rng| {
        let mut input = sample.to_vec();
        for _ in 0..random.u8(1..8) {
            let (start, any) = (random.usize(..input.len()), random.u8(..));
            let end = input.len().min(start + random.usize(1..=8));
            input[start..end].fill(random.choice([0, 0xff, any]).unwrap());
        }
        input
    };
    on_inputs(rounds, make, target);
}

/// For text.
pub fn on_mutations(samples: &[&[u8]], rounds: u64, target: fn(&[u8])) {
    let make = |random: &mut Rng| {
        let mut input = random.choice(samples).unwrap().to_vec();
        for _ in 0..random.u8(..4) {
            let other = random.choice(samples).unwrap();
            let piece = other
                .iter()
                .skip(random.usize(..other.len()))
                .take(random.usize(..30))
                .copied();
            let noise = (random.u8(..4) == 0).then(|| random.u8(..));
            let start = random.usize(..=input.len());
            input.splice(
                start..input.len().min(start + random.usize(..10)),
                piece.chain(noise),
            );
        }
        input
    };
    on_inputs(rounds, make, target);
}
