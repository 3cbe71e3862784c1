//! Deadlines that allow for a slow kernel and for a busy host.

use std::time::{Duration, Instant};

use manasim_qemu::{Kernel, Usage};

/// What QEMU may use to boot a kernel that needs no allowance.
const USUAL_BOOT: Duration = Duration::from_secs(10);
/// Under these, drivers are slowed far more than the boot is.
const CHECKERS: [&str; 4] = ["KASAN", "KCSAN", "KMSAN", "PROVE_LOCKING"];
const PACE_OF_CHECKERS: f64 = 3.0;
const SLOWEST_PACE: f64 = 20.0;

/// It is put off by as long as the guest has had to wait for a core since it was set.
#[derive(Clone, Copy)]
pub struct Deadline {
    end: Instant,
    starved: Option<Duration>,
}

impl Deadline {
    /// One that allows for nothing.
    pub fn exact(limit: Duration) -> Self {
        Self {
            end: Instant::now() + limit,
            starved: None,
        }
    }

    pub fn instant(self) -> Instant {
        self.end
    }

    /// How long to wait before asking again, or `None` once it has passed.
    pub fn left(self, usage: impl FnOnce() -> Usage) -> Option<Duration> {
        let left = |end: Instant| end.checked_duration_since(Instant::now());
        left(self.end).or_else(|| left(self.end + usage().starved.saturating_sub(self.starved?)))
    }
}

pub struct Clock {
    /// The user's own factor.
    factor: f64,
    /// How many times slower than usual the kernel is.
    pace: f64,
    pub boot_cpu: Option<Duration>,
}

impl Clock {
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

    pub fn deadline(&self, limit: Duration, usage: Usage) -> Deadline {
        Deadline {
            starved: Some(usage.starved),
            ..Deadline::exact(self.scale(limit))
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
            let mut clock = Clock {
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
        let end = Instant::now() - Duration::from_millis(1);
        let passed = Deadline {
            end,
            starved: Some(Duration::from_secs(5)),
        };
        assert!(passed.left(|| usage(0, 5)).is_none());
        assert!(passed.left(|| usage(0, 5000)).is_some());
        assert!(
            Deadline { end, starved: None }
                .left(|| usage(0, 5000))
                .is_none()
        );
    }
}
