//! The kernel's own checkers: those that are switched on, and when they can no longer be trusted.

use manasim_qemu::Machine;
use manasim_subject::KernelConfig;

use super::plan::Plan;
use crate::evidence::LeakScan;
use crate::kernel_log::{Splat, SplatKind, find_splats};

/// A freed `struct device` gets no poison, since a CPU would spin on its locks.
const POISON: &str = "slub_debug=Z,kmalloc-1k;ZP,kmalloc-*";
/// These see more of freed memory than poison shows.
const BETTER_THAN_POISON: [&str; 3] = ["KASAN", "KMSAN", "SLUB_DEBUG_ON"];

/// The parameter that poisons freed slab memory, unless `kernel_args` or the config has settled that.
pub fn poison(config: Option<&KernelConfig>, kernel_args: &[String]) -> Option<&'static str> {
    let words = kernel_args.iter().flat_map(|args| args.split_whitespace());
    let mut names = words.filter_map(|word| Some(word.split('=').next()?.replace('-', "_")));
    let is_chosen = names.any(|name| name == "slub_debug" || name == "slab_debug");
    let has_better =
        config.is_some_and(|config| BETTER_THAN_POISON.iter().any(|it| config.has(it)));
    (!is_chosen && !has_better).then_some(POISON)
}

/// Whether the kernel has made a report that it may not make again.
///
/// Most checkers speak once, or once for each place, and cannot be armed anew. The agent can do that
/// for a `WARN_ONCE()`, and kmemleak goes on by itself.
pub fn may_have_fallen_silent(log: &[String]) -> bool {
    let repeats = |splat: &Splat| match splat.kind {
        // A report of lockdep names no CPU.
        SplatKind::Warning => splat.title.contains(" CPU"),
        kind => kind == SplatKind::Leak,
    };
    !find_splats(log).iter().all(repeats)
}

/// What stands unless the guest is asked for a scan.
pub fn leak_scan_at_first(machine: &Machine, plan: &Plan) -> LeakScan {
    let has = |option| {
        machine
            .kernel
            .config
            .as_ref()
            .is_some_and(|config| config.has(option))
    };
    let mut words = plan
        .kernel_args
        .iter()
        .flat_map(|args| args.split_whitespace());
    let switch = words.rfind(|word| word.starts_with("kmemleak="));
    if !has("DEBUG_KMEMLEAK") {
        LeakScan::Absent
    } else if switch.map_or(has("DEBUG_KMEMLEAK_DEFAULT_OFF"), |word| {
        word == "kmemleak=off"
    }) {
        LeakScan::SwitchedOff
    } else {
        LeakScan::NotReached
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn poison_gives_way_to_a_choice_and_to_kasan() {
        let is_added = |config, args: &str| {
            poison(Some(&KernelConfig::parse(config)), &[args.into()]).is_some()
        };
        assert!(is_added("CONFIG_SLUB_DEBUG=y", "quiet"));
        assert!(!is_added("CONFIG_KASAN=y", "quiet"));
        for args in ["quiet slub_debug=-", "slab_debug", "slub-debug=FZP"] {
            assert!(!is_added("", args), "{args}");
        }
    }

    #[test]
    fn only_a_plain_warning_or_a_leak_leaves_the_checkers_awake() {
        for (title, is_silent) in [
            ("WARNING: CPU: 0 PID: 9 at lib/a.c:1 f+0x1/0x2", false),
            ("WARNING: lib/a.c:1 at f+0x1/0x2, CPU#0: ip/9", false),
            ("kmemleak: unreferenced object 0xffff0000 (size 8):", false),
            ("WARNING: possible recursive locking detected", true),
            ("WARNING: suspicious RCU usage", true),
            ("BUG: KASAN: slab-use-after-free in f+0x1/0x2", true),
            ("UBSAN: shift-out-of-bounds in lib/a.c:1:2", true),
        ] {
            let log = [title.to_owned()];
            assert_eq!(may_have_fallen_silent(&log), is_silent, "{title}");
        }
    }
}
