//! The one rule by which problems are grouped: two are one finding if their keys are equal.
//!
//! So one cause can give several findings. A wider rule would hide a new bug behind a known one.

use std::collections::BTreeSet;

use super::program::Program;
use crate::judge::{Problem, Signature};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub signature: String,
    /// A leak or a dead NIC looks the same whatever has led to it, so it goes by its faults too.
    pub triggers: BTreeSet<String>,
}

impl Key {
    pub fn new(signature: &Signature, program: &Program) -> Self {
        let tells_its_cause = signature.has_trace() && !is_bystander(signature);
        Self {
            signature: signature.to_string(),
            triggers: if tells_its_cause {
                BTreeSet::new()
            } else {
                program.triggers()
            },
        }
    }

    /// Whether `other` may be this one, from a program that has more faults than it needs.
    pub fn covers(&self, other: &Self) -> bool {
        self.signature == other.signature && self.triggers.is_subset(&other.triggers)
    }
}

/// A task that waits for something which the driver keeps. Which one is reported first is chance.
pub(super) fn is_bystander(signature: &Signature) -> bool {
    signature.is_hung_task() && signature.driver_function().is_none()
}

/// The problems of a run that stand for a finding. What follows its first mostly comes of that,
/// but a warning must not hide a crash, nor a task that waits the one that hangs in the driver.
pub fn leading(problems: &[Problem]) -> Vec<&Problem> {
    let waits = |one: &Problem| is_bystander(&one.signature);
    let holder = (problems.iter()).find(|one| one.signature.is_hung_task() && !waits(one));
    let mut problems = (problems.iter()).map(|one| holder.filter(|_| waits(one)).unwrap_or(one));
    let is_crash = |one: &&Problem| one.signature.is_crash();
    let first = problems.next();
    let crash = (problems.find(is_crash)).filter(|_| first.is_some_and(|one| !is_crash(&one)));
    first.into_iter().chain(crash).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::Witness;

    const CRASH: &str = "BUG: kernel NULL pointer dereference: mana_a < mana_b < mana_c";
    const LEAK: &str = "finding: a queue was left";

    fn key(signature: &str, lines: &[&str]) -> Key {
        let program = Program(lines.iter().map(|&line| line.into()).collect());
        Key::new(&Signature::from_text(signature), &program)
    }

    #[test]
    fn a_trace_is_one_finding_whatever_led_to_it_and_a_leak_is_one_for_each_fault() {
        let [pd, mr] = ["CREATE_PD", "CREATE_MR"]
            .map(|on| format!("manasim ctl fault add --on {on} --do fail"));
        assert_eq!(key(CRASH, &[&pd]), key(CRASH, &[&mr]));
        assert_ne!(
            key(CRASH, &[&pd]),
            key(&CRASH.replace("mana_c", "mana_d"), &[&pd])
        );
        assert_ne!(key(LEAK, &[&pd]), key(LEAK, &[&mr]));
        assert_eq!(key(LEAK, &[&pd]), key(LEAK, &["ip link set eth0 up", &pd]));
        assert_eq!(
            key(LEAK, &["manasim ctl reset"]),
            key(LEAK, &[&pd.replace("fail", "reset")])
        );
        assert!(key(LEAK, &[&pd]).covers(&key(LEAK, &[&mr, &pd])));
        assert!(!key(LEAK, &[&mr, &pd]).covers(&key(LEAK, &[&pd])));
    }

    #[test]
    fn a_warning_hides_no_crash_and_a_waiter_no_hang_in_the_driver() {
        let leading_of = |texts: &[&str]| {
            let problem =
                |text: &&str| Problem::new(Witness::Kernel, Signature::from_text(text), Vec::new());
            let problems = Vec::from_iter(texts.iter().map(problem));
            Vec::from_iter(
                leading(&problems)
                    .iter()
                    .map(|one| one.signature.to_string()),
            )
        };
        let (warning, waiter, holder) = (
            "WARNING: mana_w",
            "hung task: __mutex_lock",
            "hung task: msleep < mana_h",
        );
        assert_eq!(leading_of(&[warning, LEAK, CRASH]), [warning, CRASH]);
        assert_eq!(leading_of(&[CRASH, warning]), [CRASH]);
        assert_eq!(leading_of(&[waiter, holder]), [holder]);
    }
}
