//! The name of a splat, which is the same whenever the same thing goes wrong.

use super::splat::{Splat, StackFrame};

/// The functions that only make the report, by how their names begin.
const REPORTERS: &[&str] = &[
    "dump_stack",
    "dump_backtrace",
    "show_stack",
    "__switch_to",
    "print_",
    "kasan_",
    "__kasan_",
    "__asan_",
    "kmemleak_",
    "__kmalloc",
    "__schedule",
    "schedule",
];
/// Where an interrupt or a softirq has taken over from a task, by how the names begin.
const INTERRUPT_ENTRIES: &[&str] = &[
    "handle_softirqs",
    "__do_softirq",
    "asm_common_interrupt",
    "asm_sysvec_",
    "el1h_64_irq",
];

impl Splat {
    /// What kind of report it is, where, and how the drivers got there.
    pub fn signature(&self) -> String {
        // Which task an interrupt has met is chance. Only a stall is about that task.
        let is_entry = |frame: &StackFrame| {
            (INTERRUPT_ENTRIES.iter()).any(|start| frame.function.starts_with(start))
        };
        let entry = self.stack.iter().position(is_entry);
        match entry.filter(|_| self.is_counted() || self.is_oops) {
            Some(entry) => self.signature_of(&self.stack[..=entry]),
            None => self.signature_of(&self.stack),
        }
    }

    /// With the interrupted task's functions, as baselines of earlier releases have it.
    pub fn former_signature(&self) -> String {
        self.signature_of(&self.stack)
    }

    fn signature_of(&self, stack: &[StackFrame]) -> String {
        let kind = match &self.warn_site {
            Some(_) => "WARNING".into(),
            None if self.is_hung_task() => "hung task".into(),
            None => without_numbers(self.title.split([',', '(', '[']).next().unwrap_or_default()),
        };
        let kind = kind.trim_end_matches(':');
        let stack = stack.iter().map(|frame| frame.function.as_str());
        let site = self.warn_site.iter().map(|(_, function)| function.as_str());
        let mut path: Vec<_> = site
            .chain(stack)
            .filter(|name| !REPORTERS.iter().any(|start| name.starts_with(start)))
            .collect();
        path.dedup();
        let is_drivers = |name: &&str| name.starts_with("mana_");
        let callers = path.iter().skip(1).copied();
        let callers: Vec<_> = if path.iter().any(is_drivers) {
            callers.filter(is_drivers).take(2).collect()
        } else {
            callers.take(3).collect()
        };
        match path.first() {
            Some(innermost) => format!(
                "{kind}: {}",
                [&[*innermost], &callers[..]].concat().join(" < ")
            ),
            None => kind.to_owned(),
        }
    }
}

/// Leaves out the words that are or hold a number or an address, and a function's offset.
pub fn without_numbers(text: &str) -> String {
    let words = text
        .split_whitespace()
        .map(|word| word.split("+0x").next().unwrap_or(word));
    let is_name = |word: &&str| word.contains('_') || !word.contains(|c: char| c.is_ascii_digit());
    words.filter(is_name).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::super::splat::tests::splats;

    #[test]
    fn a_signature_has_the_kind_and_the_path_but_no_address() {
        let stack =
            " kasan_report+0x1/0x2\n mana_a+0x1/0x2 [mana]\n other+0x1/0x2\n mana_b+0x1/0x2 [mana]";
        for (log, expected) in [
            (
                format!("BUG: KASAN: double-free in mana_a+0x1/0x2 [mana]\n{stack}"),
                "BUG: KASAN: double-free in mana_a: mana_a < mana_b",
            ),
            (
                format!("WARNING: a.c:1 at f+0x1/0x2, CPU#1: ip/7\n{stack}"),
                "WARNING: f < mana_a < mana_b",
            ),
            (
                format!("INFO: task ip:99 blocked for more than 120 seconds.\n{stack}"),
                "hung task: mana_a < mana_b",
            ),
            (
                "kmemleak: unreferenced object 0xffff8880 (size 8):\nkmemleak:     kmalloc+0x1/0x2"
                    .into(),
                "kmemleak: unreferenced object: kmalloc",
            ),
        ] {
            assert_eq!(splats(&log)[0].signature(), expected);
        }
    }

    #[test]
    fn only_the_signature_of_a_stall_has_the_interrupted_task() {
        for (title, expected) in [
            ("WARNING: a.c:1 at mana_a+0x1/0x2", "WARNING: mana_a"),
            ("kernel BUG at a.c:1!", "kernel BUG at: mana_a"),
            ("rcu: INFO: stall", "rcu: INFO: stall: mana_a < mana_b"),
        ] {
            for entry in ["handle_softirqs", "asm_common_interrupt", "el1h_64_irq"] {
                let log = format!("{title}\n mana_a+0x1/0x2\n {entry}+0x1/0x2\n mana_b+0x1/0x2");
                assert_eq!(splats(&log)[0].signature(), expected);
            }
        }
    }
}
