//! Whether the device grows.

use anyhow::{Result, anyhow, ensure};
use manasim::Footprint;

/// The ledger remembers names that are gone, up to about this.
pub const MAX_GROWTH_KIB: u64 = 4 << 10;
pub const MAX_MEMORY_KIB: u64 = 30 << 10;

/// What was seen, or else what went wrong.
pub type Endurance = Result<String>;

/// The first tenth is for warming up.
pub fn check_flat(footprints: &[Footprint]) -> Endurance {
    let warm = &footprints[footprints.len() / 10..];
    let (first, last) = warm
        .first()
        .zip(warm.last())
        .ok_or(anyhow!("nothing was measured"))?;
    let seen = format!(
        "memory went from {} to {} KiB, and descriptors from {} to {}",
        first.memory_kib, last.memory_kib, first.descriptors, last.descriptors
    );
    let most = MAX_MEMORY_KIB.min(first.memory_kib + MAX_GROWTH_KIB);
    ensure!(
        (1..=most).contains(&last.memory_kib) && last.descriptors <= first.descriptors,
        seen
    );
    Ok(seen)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_fails() {
        let is_flat = |samples: [(u64, usize); 2]| {
            check_flat(&samples.map(|(memory_kib, descriptors)| Footprint {
                memory_kib,
                descriptors,
            }))
            .is_ok()
        };
        assert!(is_flat([(5000, 9), (5100, 9)]));
        assert!(
            !is_flat([(5000, 9), (9200, 9)])
                && !is_flat([(5000, 9), (5000, 10)])
                && !is_flat([(0, 0); 2])
        );
    }
}
