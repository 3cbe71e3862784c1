//! Booting on one CPU, so that no other runs the code that the kernel patches meanwhile.
//!
//! TCG drops its translation of patched code before it stores the new bytes. Another CPU can
//! translate the old ones in between, and then traps on an int3 that is no longer there.

use manasim_qemu::{Accel, Machine};
use manasim_subject::Arch;

use super::plan::Plan;

/// The second keeps the kernel from taking out its lock prefixes, only to put each back.
/// With a value, it does not become an argument of init where the kernel does not know it.
pub const KERNEL_ARGS: &str = "maxcpus=1 noreplace-smp=1";
const USERS_CHOICES: [&str; 3] = ["maxcpus=", "nosmp", "nosmt"];
/// A driver that is built in would probe too early, and get the queues of one CPU.
const NEEDS: [&str; 2] = ["HOTPLUG_CPU=y", "MICROSOFT_MANA=m"];

/// Whether the agent is to start all CPUs but the first.
pub fn are_wanted(machine: &Machine, plan: &Plan) -> bool {
    let config = machine.kernel.config.as_ref();
    let mut words = plan
        .kernel_args
        .iter()
        .flat_map(|args| args.split_whitespace());
    machine.accel == Accel::Tcg
        && machine.kernel.arch() == Arch::X86_64
        && machine.cpus.count() > 1
        && config.is_some_and(|config| NEEDS.iter().all(|need| config.has(need)))
        && !words.any(|word| USERS_CHOICES.iter().any(|start| word.starts_with(start)))
}
