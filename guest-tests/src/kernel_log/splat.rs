//! Finding the kernel's reports of its own trouble.

use std::ops::Range;

use super::lines::KernelLog;
use super::markers::is_marker;
use super::service::ServiceWork;

/// A WARN, BUG, oops, panic, hung task or lockup, or the report of a checker.
#[derive(Debug)]
pub struct Splat {
    pub title: String,
    /// Where it is in the log.
    pub lines: Range<usize>,
    /// The source file and function of a WARN.
    pub warn_site: Option<(String, String)>,
    /// The call trace, innermost first, without the guesses.
    pub stack: Vec<StackFrame>,
    /// A driver had begun a reset cycle and not ended it.
    pub in_reset: bool,
    /// One had begun at all.
    pub after_reset: bool,
    /// The kernel could not go on where it was.
    pub is_oops: bool,
}

#[derive(Debug)]
pub struct StackFrame {
    pub function: String,
    /// Where it is in the log.
    pub line: usize,
}

/// How the first line of a report begins.
const OPENINGS: &[&str] = &[
    "WARNING: ",
    "BUG: ",
    "BUG ",
    "kernel BUG at ",
    "Oops: ",
    "general protection fault",
    ARM_FAULT,
    ARM_OOPS,
    "SError Interrupt on CPU",
    PANIC,
    HUNG_TASK,
    "INFO: trying to register non-static key",
    "watchdog: BUG: ",
    "watchdog: CPU",
    "watchdog: Watchdog detected hard LOCKUP",
    "NMI watchdog: Watchdog detected hard LOCKUP",
    "rcu: INFO: ",
    "UBSAN: ",
    "RTNL: assertion failed",
    "unregister_netdevice: waiting for",
    "kmemleak: unreferenced object",
];
const HUNG_TASK: &str = "INFO: task ";
const ARM_FAULT: &str = "Unable to handle kernel ";
const ARM_OOPS: &str = "Internal error: ";
/// Such a trace has no line that closes it.
const ARM_TRACE: &str = "Call trace:";
const INT3: &str = "cc";
const CLOSINGS: &[&str] = &["---[ end ", "</TASK>"];
/// kmemleak begins each line with this, and ends its reports with nothing.
const KMEMLEAK: &str = "kmemleak: ";
const PANIC: &str = "Kernel panic - ";
const OOPSES: &[&str] = &[
    "Oops: ",
    "general protection fault",
    "kernel BUG at ",
    ARM_OOPS,
];
/// The reports other than a WARN that `/sys/kernel/warn_count` counts.
const COUNTED: &[&str] = &[
    "BUG: KASAN",
    "BUG: KCSAN",
    "BUG: KFENCE",
    "UBSAN: ",
    "BUG: scheduling while atomic",
];
const CUT_HERE: &str = "[ cut here ]";
/// What follows a report's own words.
const DUMPS: &[&str] = &[
    "Modules linked in",
    "CPU: ",
    "RIP: ",
    "Call Trace",
    ARM_TRACE,
    "Mem abort info",
    "PGD ",
    "Oops: ",
    "Kernel Offset",
];
const MAX_MESSAGE_LINES: usize = 8;
/// A line that is further from a report's title is no part of its message.
const MESSAGE_SECONDS: f64 = 0.5;

pub fn find_splats(lines: &[String]) -> Vec<Splat> {
    let mut splats: Vec<Splat> = Vec::new();
    let (mut is_open, mut service) = (false, ServiceWork::default());
    let mut is_in_arm_trace = false;
    for (index, line) in lines.iter().enumerate() {
        service.follow(line);
        let current = splats.last_mut().filter(|_| is_open);
        // An oops follows the line that gives its cause.
        let continues = (line.starts_with("Oops: ") || line.starts_with(ARM_OOPS))
            && current.as_ref().is_some_and(|splat| {
                (splat.title.contains("BUG") || splat.title.starts_with(ARM_FAULT))
                    && splat.stack.is_empty()
            });
        if OPENINGS.iter().any(|opening| line.starts_with(opening)) && !continues {
            (is_open, is_in_arm_trace) = (true, false);
            splats.push(Splat {
                title: line.clone(),
                lines: index..index + 1,
                warn_site: warn_site(line),
                stack: Vec::new(),
                in_reset: service.is_resetting(),
                after_reset: service.has_reset(),
                is_oops: OOPSES.iter().any(|start| line.starts_with(start)),
            });
        } else if is_in_arm_trace && (line.is_empty() || line == ARM_TRACE) {
            is_open = false;
        } else if let Some(splat) = current {
            is_in_arm_trace |= line == ARM_TRACE;
            splat.is_oops |= continues;
            // The call trace leaves out the function that the CPU was in.
            let frame =
                frame_in(line).filter(|_| !line.starts_with("RIP") || splat.stack.is_empty());
            let function = frame.and_then(function_at_start);
            is_open = !CLOSINGS
                .iter()
                .any(|closing| line.trim_start().starts_with(closing));
            if function.is_some() || !is_open {
                splat.lines.end = index + 1;
            }
            splat.stack.extend(function.map(|function| StackFrame {
                function,
                line: index,
            }));
        }
    }
    splats
}

/// A line of a call trace, from its function on.
pub fn frame_in(line: &str) -> Option<&str> {
    let line = line.strip_prefix(KMEMLEAK).unwrap_or(line);
    Some(
        line.strip_prefix(' ')
            .or(line.strip_prefix("RIP: 0010:"))?
            .trim_start(),
    )
}

impl Splat {
    pub fn is_leak(&self) -> bool {
        self.title.starts_with(KMEMLEAK)
    }

    pub fn is_panic(&self) -> bool {
        self.title.starts_with(PANIC)
    }

    /// Whether it is the panic with which `oops=panic` answers an oops.
    pub fn is_panic_on_oops(&self) -> bool {
        self.is_panic() && self.title.contains("Fatal exception")
    }

    /// Whether init has exited by itself, and not by a signal.
    pub fn is_exit_of_init(&self) -> bool {
        self.is_panic() && self.title.contains("kill init!") && self.title.ends_with("00")
    }

    /// Whether the kernel's own count of warnings has it.
    pub fn is_counted(&self) -> bool {
        self.warn_site.is_some()
            || self.title.starts_with("WARNING: CPU: ")
            || COUNTED.iter().any(|start| self.title.starts_with(start))
    }

    /// Whether it says only that a CPU made no progress for a time.
    pub fn is_stall(&self) -> bool {
        self.title.contains("watchdog: ") || self.title.starts_with("rcu: INFO: ")
    }

    pub fn is_hung_task(&self) -> bool {
        self.title.starts_with(HUNG_TASK)
    }

    /// The kernel's own words on it, besides the title.
    pub fn message<'a>(&self, log: &'a KernelLog) -> Vec<&'a str> {
        let title = self.lines.start;
        let is_near = |&line: &usize| {
            (log.stamps[line].logged - log.stamps[title].logged).abs() <= MESSAGE_SECONDS
        };
        let earlier = (title.saturating_sub(MAX_MESSAGE_LINES)..title)
            .rev()
            .take_while(is_near);
        let cut = earlier
            .take_while(|&line| !log.lines[line].starts_with(CLOSINGS[0]))
            .find(|&line| log.lines[line].contains(CUT_HERE));
        // Whoever calls BUG() prints the reason first.
        let reason = cut
            .filter(|_| self.title.starts_with("kernel BUG"))
            .and_then(|cut| cut.checked_sub(1));
        // So does SLUB, above a rule.
        let slubs = title
            .checked_sub(2)
            .filter(|&line| self.title.starts_with("BUG ") && log.lines[line].starts_with('['));
        let before = (reason.or(slubs))
            .into_iter()
            .chain(cut.map_or(0..0, |cut| cut + 1..title));
        let after = (title + 1..self.stack.first().map_or(0, |frame| frame.line))
            .take_while(|&line| !DUMPS.iter().any(|start| log.lines[line].starts_with(start)));
        let lines = before
            .chain(after)
            .filter(is_near)
            .map(|line| log.lines[line].trim());
        let says_something = |line: &&str| line.contains(char::is_alphanumeric) && !is_marker(line);
        lines
            .filter(says_something)
            .take(MAX_MESSAGE_LINES)
            .collect()
    }

    /// Whether the CPU trapped on an int3 that memory does not hold. QEMU can run one
    /// after another CPU has patched it away again, as it does to flip a static key.
    pub fn is_of_stale_code(&self, log: &[String]) -> bool {
        let mut lines = log[self.lines.clone()].iter();
        let code = lines.find_map(|line| line.strip_prefix("Code: ")?.split_once(" <"));
        self.title.starts_with("Oops: int3:")
            && code.is_some_and(|(executed, _)| !executed.ends_with(INT3))
    }

    /// Whether the stack has these functions in this order, with any others between them.
    pub fn passes_through(&self, functions: &[String]) -> bool {
        let mut stack = self.stack.iter();
        functions
            .iter()
            .all(|wanted| stack.any(|frame| frame.function == *wanted))
    }
}

/// The name in `name.cold+0x1a/0x90`, without the compiler's suffix.
fn function_at_start(text: &str) -> Option<String> {
    let (symbol, _) = text.split(' ').next()?.split_once("+0x")?;
    symbol.split('.').next().map(str::to_owned)
}

/// Reads both `CPU: 0 PID: 1 at FILE:LINE FUNCTION+0x..` and, since Linux 6.19,
/// `FILE:LINE at FUNCTION+0x.., CPU#0`.
fn warn_site(title: &str) -> Option<(String, String)> {
    let words = title.strip_prefix("WARNING: ")?.split(' ');
    let file = words.clone().find_map(|word| {
        let (file, line) = word.rsplit_once(':')?;
        line.parse::<u32>().ok().map(|_| file)
    })?;
    Some((file.to_owned(), words.clone().find_map(function_at_start)?))
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn splats(log: &str) -> Vec<Splat> {
        find_splats(&log.lines().map(String::from).collect::<Vec<_>>())
    }

    fn functions(splat: &Splat) -> Vec<&str> {
        splat
            .stack
            .iter()
            .map(|frame| frame.function.as_str())
            .collect()
    }

    #[test]
    fn only_an_int3_that_is_not_in_memory_is_stale() {
        for (title, code, expected) in [
            ("Oops: int3: 0000 [#1]", "ff ff 0f <1f> 44", true),
            ("Oops: int3: 0000 [#1]", "ff c3 cc <cc> cc", false),
            ("Oops: invalid opcode: 0000 [#1]", "ff ff 90 <0f> 0b", false),
        ] {
            let log = [title, &format!("Code: {code}"), "---[ end trace"].map(String::from);
            assert_eq!(find_splats(&log)[0].is_of_stale_code(&log), expected);
        }
    }

    #[test]
    fn both_forms_of_a_warn_give_its_site_and_stack() {
        for title in [
            "WARNING: CPU: 1 PID: 7 at net/core/xdp.c:146 xdp_rxq_info_unreg.part.0+0x2c/0x40 [m]",
            "WARNING: net/core/xdp.c:146 at xdp_rxq_info_unreg+0x2c/0x40 [m], CPU#1: ip/7",
        ] {
            let log = format!(
                "{title}\nCall Trace:\n <TASK>\n ? guess+0x1/0x2\n inner.cold+0x1/0x2 [m]\n \
                 outer+0x3/0x4\n </TASK>\n later+0x1/0x2"
            );
            let [splat] = &splats(&log)[..] else {
                panic!("expected one splat")
            };
            assert_eq!(
                splat.warn_site,
                Some(("net/core/xdp.c".into(), "xdp_rxq_info_unreg".into()))
            );
            assert_eq!(functions(splat), ["inner", "outer"]);
        }
    }

    #[test]
    fn an_arm64_oops_has_its_cause_and_a_trace_ends_before_the_next() {
        let log = "Unable to handle kernel NULL pointer dereference at virtual address 0000000000000010\n\
                   Mem abort info:\nInternal error: Oops: 0000000096000004 [#1]  SMP\npc : here+0x1/0x2\n\
                   Call trace:\n here+0x1/0x2 [mana] (P)\n f+0x1/0x2\n---[ end trace 0 ]---\n\
                   INFO: task ip:99 blocked for more than 120 seconds.\n\
                   Call trace:\n __switch_to+0x1/0x2 (T)\n g+0x1/0x2\nCall trace:\n other+0x1/0x2";
        let [oops, hang] = &splats(log)[..] else {
            panic!("expected two splats")
        };
        assert!(oops.is_oops);
        assert_eq!(functions(oops), ["here", "f"]);
        assert_eq!(hang.signature(), "hung task: g");
    }

    #[test]
    fn an_oops_and_its_cause_are_one_report() {
        let log = "BUG: kernel NULL pointer dereference, address: 0\n#PF: error_code(0)\n\
                   Oops: Oops: 0000 [#1] SMP\nRIP: 0010:here+0x1/0x2\n f+0x1/0x2\n---[ end trace 0 ]---\n\
                   Kernel panic - not syncing: Fatal exception";
        assert_eq!(functions(&splats(log)[0]), ["here", "f"]);
        let titles: Vec<_> = splats(log).into_iter().map(|splat| splat.title).collect();
        assert_eq!(
            titles,
            [log.lines().next().unwrap(), log.lines().last().unwrap()]
        );
    }

    #[test]
    fn other_trouble_is_found_and_ordinary_lines_are_not() {
        for title in [
            "INFO: task ip:99 blocked for more than 120 seconds.",
            "watchdog: BUG: soft lockup - CPU#0 stuck for 22s! [a:1]",
            "WARNING: possible circular locking dependency detected",
            "kernel BUG at mm/slub.c:1!",
            "Oops: general protection fault, probably for non-canonical address",
        ] {
            assert_eq!(splats(title).len(), 1, "{title}");
        }
        assert!(
            splats("RETBleed: WARNING: Spectre v2\nmana: Failed to fence RQ 0: -110").is_empty()
        );
    }
}
