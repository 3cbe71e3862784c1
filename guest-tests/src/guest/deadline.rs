//! Deadlines that allow for a slow kernel and for a busy host.

use std::time::{Duration, Instant};

use manasim_subject::{Kernel, Usage};

/// What QEMU may use to boot a kernel that needs no allowance.
const USUAL_BOOT: Duration = Duration::from_secs(10);
/// Under these, drivers are slowed far more than the boot is.
const CHECKERS: [&str; 4] = ["KASAN", "KCSAN", "KMSAN", "PROVE_LOCKING"];
const PACE_OF_CHECKERS: f64 = 3.0;
const SLOWEST_PACE: f64 = 20.0;

/// The host's clock ends a wait this late, in case the shared one stands still.
const BACKSTOP_FACTOR: u32 = 10;
const BACKSTOP_MARGIN: Duration = Duration::from_secs(60);

/// By the host's clock, it is put off by as long as the guest has had to wait for a core since.
#[derive(Clone, Copy)]
pub struct Deadline {
    start: Instant,
    limit: Duration,
    starved: Option<Duration>,
    /// By the shared clock, which then is the one that counts.
    pub(super) shared: Option<Duration>,
}

impl Deadline {
    /// One by the host's clock that allows for nothing.
    pub fn exact(limit: Duration) -> Self {
        Self {
            start: Instant::now(),
            limit,
            starved: None,
            shared: None,
        }
    }

    pub(super) fn by_shared_clock(self, now: Option<Duration>) -> Self {
        let shared = now.map(|now| now + self.limit);
        Self { shared, ..self }
    }

    pub(super) fn put_off(self, more: Duration) -> Self {
        Self {
            limit: self.limit + more,
            shared: self.shared.map(|end| end + more),
            ..self
        }
    }

    /// For waits in which the shared clock does not jump.
    pub fn instant(self) -> Instant {
        self.start + self.limit
    }

    /// By the host's clock: how long to wait before asking again, or `None` once it has passed.
    pub(super) fn left(self, usage: impl FnOnce() -> Usage) -> Option<Duration> {
        let backstop = |_| self.start + self.limit * BACKSTOP_FACTOR + BACKSTOP_MARGIN;
        let end = self.shared.map_or(self.instant(), backstop);
        let left = |end: Instant| end.checked_duration_since(Instant::now());
        left(end).or_else(|| left(end + usage().starved.saturating_sub(self.starved?)))
    }
}

pub struct Allowance {
    /// The user's own factor.
    factor: f64,
    /// How many times slower than usual the kernel is.
    pace: f64,
    pub boot_cpu: Option<Duration>,
}

impl Allowance {
    pub fn new(kernel: &Kernel, factor: f64) -> Self {
        let has_checkers = kernel
            .config
            .iter()
            .any(|config| CHECKERS.iter().any(|option| config.has(option)));
        Self {
            factor,
            pace: if has_checkers { PACE_OF_CHECKERS } else { 1.0 },
            boot_cpu: None,
        }
    }

    pub fn note_boot(&mut self, cpu: Duration) {
        let cpu = self.boot_cpu.get_or_insert(cpu);
        self.pace = cpu
            .div_duration_f64(USUAL_BOOT)
            .clamp(self.pace, SLOWEST_PACE);
    }

    pub fn scale(&self, limit: Duration) -> Duration {
        limit.mul_f64(self.pace * self.factor)
    }

    pub fn deadline(
        &self,
        limit: Duration,
        usage: Usage,
        shared_now: Option<Duration>,
    ) -> Deadline {
        Deadline {
            starved: Some(usage.starved),
            ..Deadline::exact(self.scale(limit)).by_shared_clock(shared_now)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usage(cpu: u64, starved: u64) -> Usage {
        Usage {
            cpu: Duration::from_secs(cpu),
            starved: Duration::from_secs(starved),
        }
    }

    #[test]
    fn a_slow_boot_stretches_every_limit() {
        for (cpu, expected) in [(4, 120), (40, 480)] {
            let mut clock = Allowance {
                factor: 2.0,
                pace: 1.0,
                boot_cpu: None,
            };
            clock.note_boot(usage(cpu, 0).cpu);
            assert_eq!(clock.scale(Duration::from_secs(60)).as_secs(), expected);
        }
    }

    #[test]
    fn only_new_waiting_for_a_core_puts_a_deadline_off() {
        let exact = Deadline {
            start: Instant::now() - Duration::from_millis(1),
            ..Deadline::exact(Duration::ZERO)
        };
        let passed = Deadline {
            starved: Some(Duration::from_secs(5)),
            ..exact
        };
        assert!(passed.left(|| usage(0, 5)).is_none());
        assert!(passed.left(|| usage(0, 5000)).is_some());
        assert!(exact.left(|| usage(0, 5000)).is_none());
    }

    #[test]
    fn the_hosts_clock_is_only_a_backstop_to_the_shared_one() {
        let set_ago = |seconds| Deadline {
            start: Instant::now() - Duration::from_secs(seconds),
            shared: Some(Duration::ZERO),
            ..Deadline::exact(Duration::from_secs(1))
        };
        assert!(set_ago(2).left(|| usage(0, 0)).is_some());
        assert!(set_ago(71).left(|| usage(0, 0)).is_none());
    }
}
