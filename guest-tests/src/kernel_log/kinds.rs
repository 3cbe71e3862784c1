//! The lines with which the kernel begins a report of its own trouble.
//!
//! A report with a call trace is found by that trace, so it needs an entry only for its kind.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SplatKind {
    /// A WARN, or a report of lockdep.
    Warning,
    /// An oops at a bad address. What the pointer held decides its words.
    BadAccess,
    /// Any other oops or BUG, or the report of a sanitizer.
    Bug,
    Panic,
    HungTask,
    /// A CPU or a grace period has made no progress.
    Stall,
    /// An object that kmemleak has found.
    Leak,
    /// A call trace after words that have no entry here.
    Trace,
    /// A line with no trace that tells its cause. The kernel may repeat it, or limit its rate.
    Complaint,
}

use SplatKind::{BadAccess, Bug, Complaint, HungTask, Leak, Panic, Stall, Warning};

pub const ARM_FAULT: &str = "Unable to handle kernel ";
pub const ARM_OOPS: &str = "Internal error: ";
/// kmemleak begins each line with this, and ends its reports with nothing.
pub const KMEMLEAK: &str = "kmemleak: ";
const OUT_OF_MEMORY: &str = "the OOM killer has run";

/// The first that a line begins with counts.
const OPENINGS: &[(&str, SplatKind)] = &[
    ("WARNING: ", Warning),
    ("BUG: kernel NULL pointer dereference", BadAccess),
    ("BUG: unable to handle page fault", BadAccess),
    ("Oops: general protection fault", BadAccess),
    ("Oops: stack segment", BadAccess),
    ("general protection fault", BadAccess),
    (ARM_FAULT, BadAccess),
    ("BUG: ", Bug),
    ("BUG ", Bug),
    ("kernel BUG at ", Bug),
    ("Oops: ", Bug),
    (ARM_OOPS, Bug),
    ("SError Interrupt on CPU", Bug),
    ("traps: PANIC: double fault", Bug),
    ("INFO: trying to register non-static key", Bug),
    ("UBSAN: ", Bug),
    ("RTNL: assertion failed", Bug),
    ("Kernel panic - ", Panic),
    ("INFO: task ", HungTask),
    ("watchdog: BUG: ", Stall),
    ("watchdog: CPU", Stall),
    ("watchdog: Watchdog detected hard LOCKUP", Stall),
    ("NMI watchdog: Watchdog detected hard LOCKUP", Stall),
    ("rcu: INFO: ", Stall),
    ("INFO: rcu_", Stall),
    ("kmemleak: unreferenced object", Leak),
];

/// These are advice to the user, or the stack unwinder's doubts of itself in another report.
const HARMLESS: &[&str] = &[
    "WARNING: BIOS bug",
    "WARNING: Flushing system-wide workqueues",
    "WARNING: The mand mount option",
    "WARNING: Unprivileged eBPF",
    "WARNING: can't access ",
    "WARNING: fbcon: ",
    "WARNING: stack going in the wrong direction",
    "WARNING: stack recursion",
    "WARNING: workqueue cpumask",
];

/// lockdep turns itself off after each of these.
const OF_LOCKDEP: &[&str] = &[
    "WARNING: possible ",
    "WARNING: inconsistent lock state",
    "WARNING: HARDIRQ-safe",
    "WARNING: SOFTIRQ-safe",
    "WARNING: bad unlock balance",
    "WARNING: held lock freed",
    "WARNING: lock held when returning",
];

/// The name of each complaint, and the parts that its line has in this order.
#[rustfmt::skip]
const COMPLAINTS: &[(&str, &[&str])] = &[
    (OUT_OF_MEMORY, &[" invoked oom-killer: "]),
    (OUT_OF_MEMORY, &["ut of memory", ": Killed process "]),
    ("unregister_netdevice: waiting for to become free. Usage count =", &["unregister_netdevice: waiting for "]),
    ("stalled page pool shutdown", &["() stalled pool shutdown"]),
    ("NAPI poll function exceeds its budget", &["NAPI poll function ", "exceeding its budget"]),
    ("NAPI budget exhausted after napi rescheduled", &[": Budget exhausted after napi rescheduled"]),
    ("NOHZ tick-stop error", &["NOHZ tick-stop error: "]),
    ("debugfs entry already exists", &["debugfs: ", " already exists in "]),
    ("debugfs entry already exists", &["debugfs: ", " already present!"]),
    ("TX queue out of range", &[" selects TX queue ", ", but real number of TX queues is "]),
    ("a virtual device asks to queue a packet", &["Virtual device ", " asks to queue packet!"]),
    ("dead loop on a netdevice", &["Dead loop on ", "fix it urgently!"]),
    ("trying to free a nonexistent resource", &["Trying to free nonexistent resource"]),
    ("trying to free a nonexistent vm area", &["Trying to v", "() nonexistent vm area"]),
    ("DMA pool is busy as it is destroyed", &["dma_pool_destroy ", " busy"]),
    ("bad block given to dma_pool_free", &["dma_pool_free ", "(bad "]),
    ("bad block given to dma_pool_free", &["pool_block_err ", "(bad "]),
    ("DMA pool block freed twice", &["dma_pool_free ", " already free"]),
    ("DMA pool block freed twice", &["pool_block_err ", " already free"]),
    ("DMA pool block written after its free", &["pool_check_block ", "(corrupted)"]),
    ("softirq has changed preempt_count", &["softirq: huh, entered softirq "]),
    ("workqueue does not drain", &["workqueue ", "() isn't complete after "]),
    ("runtime PM usage count underflow", &["Runtime PM usage count underflow!"]),
    ("unbalanced pm_runtime_enable", &["Unbalanced pm_runtime_enable!"]),
];

/// The kind of the report that begins with `line`.
pub fn opened_by(line: &str) -> Option<SplatKind> {
    if HARMLESS.iter().any(|start| line.starts_with(start)) {
        return None;
    }
    let opening = OPENINGS.iter().find(|(start, _)| line.starts_with(start));
    let kind = opening.map(|&(_, kind)| kind);
    kind.or_else(|| complaint_in(line).map(|_| Complaint))
}

pub fn is_lockdeps(title: &str) -> bool {
    OF_LOCKDEP.iter().any(|start| title.starts_with(start))
}

/// Its name, which has none of the devices and tasks that its line may name.
pub fn complaint_in(line: &str) -> Option<&'static str> {
    let has_all = |parts: &[&str]| {
        let mut parts = parts.iter();
        let rest = parts.try_fold(line, |rest, part| Some(rest.split_once(part)?.1));
        rest.is_some()
    };
    let found = COMPLAINTS.iter().find(|(_, parts)| has_all(parts));
    found.map(|&(name, _)| name)
}

/// Whether the trace that follows `line` is only that of the task which has met a complaint.
pub fn has_idle_trace(line: &str) -> bool {
    line.contains(" invoked oom-killer: ")
}

/// Whether `line` says that the traces which follow were asked for.
pub fn asks_for_traces(line: &str) -> bool {
    line.starts_with("sysrq: Show ")
}

/// Whether `line` says so of the next trace alone.
pub fn asks_for_a_trace(line: &str) -> bool {
    line.starts_with("FAULT_INJECTION: forcing a failure")
}
