//! What keeps a guest quick under TCG, and sound on a busy host.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use manasim_subject::{Arch, Kernel};

/// Told that string instructions are fast, a guest copies and clears memory byte by byte, and five
/// levels of page tables make each miss dearer. An HPET ticks on when Linux has done with it.
pub const QEMU_ARGS: [&str; 4] = [
    "-cpu",
    "max,erms=off,fsrm=off,fsrs=off,fsrc=off,fzrm=off,la57=off",
    "-machine",
    "hpet=off",
];

/// With the shared clock, the time stamp counter counts its nanoseconds.
const SHARED_CLOCK_KHZ: u64 = 1_000_000;

/// Housekeeping that would wake an idle guest several times a second, by the option that brings it.
/// No checker depends on it.
const HUSH: [(&str, &str); 3] = [
    ("COMPACTION", "sysctl.vm.compaction_proactiveness=0"),
    ("DAMON_STAT", "damon_stat.enabled=N"),
    ("PSI", "psi=0"),
];

/// docs/robustness.md has the failures that they prevent.
pub fn kernel_args(kernel: &Kernel, skips_time: bool) -> Vec<String> {
    static KHZ: OnceLock<Option<u64>> = OnceLock::new();
    let khz = if kernel.arch() != Arch::X86_64 {
        None
    } else if skips_time {
        Some(SHARED_CLOCK_KHZ)
    } else {
        *KHZ.get_or_init(measure_tsc_khz)
    };
    let frequency = khz.map(|khz| format!("tsc_early_khz={khz}"));
    // Only the first CPU takes its delay loop from that frequency. The others would time theirs.
    let loops_per_jiffy = khz
        .zip(
            kernel
                .config
                .as_ref()
                .and_then(|config| config.number("HZ")),
        )
        .map(|(khz, hz)| format!("lpj={}", khz * 1000 / hz));
    // QEMU does not see virtiofsd write to a page, and would run the code that it had before.
    // Zeroing each page as it is allocated makes QEMU forget that.
    // KMSAN would take all that memory for initialised.
    let has = |option| (kernel.config.as_ref()).is_some_and(|config| config.has(option));
    let hush = HUSH.into_iter().filter(|(option, _)| has(option));
    (!has("KMSAN"))
        .then(|| "init_on_alloc=1".to_owned())
        .into_iter()
        .chain(frequency)
        .chain(loops_per_jiffy)
        .chain(hush.map(|(_, arg)| arg.to_owned()))
        .collect()
}

/// Otherwise an emulated CPU's is the host's.
fn measure_tsc_khz() -> Option<u64> {
    let (start, first) = read_both_clocks()?;
    std::thread::sleep(Duration::from_millis(10));
    let (end, last) = read_both_clocks()?;
    Some((last.checked_sub(first)? as f64 / (end - start).as_secs_f64() / 1e3) as u64)
}

/// Of many readings, the one that was least interrupted.
fn read_both_clocks() -> Option<(Instant, u64)> {
    let read = |_| Some((Instant::now(), read_tsc()?, Instant::now()));
    let (time, ticks, _) = (0..100)
        .filter_map(read)
        .min_by_key(|(before, _, after)| *after - *before)?;
    Some((time, ticks))
}

#[cfg(target_arch = "x86_64")]
fn read_tsc() -> Option<u64> {
    // SAFETY: every x86-64 CPU has the instruction.
    Some(unsafe { std::arch::x86_64::_rdtsc() })
}

#[cfg(not(target_arch = "x86_64"))]
fn read_tsc() -> Option<u64> {
    None
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_frequency_is_in_khz() {
        assert!((100_000..10_000_000).contains(&super::measure_tsc_khz().unwrap()));
    }
}
