//! Finding the kernel's reports of its own trouble in its log.

use manasim_subject::DRIVER_FOLDERS;

use super::hung::drop_later_traces_of_owners;
use super::kinds::{self, ARM_FAULT, ARM_OOPS, SplatKind};
use super::lines::KernelLog;
use super::markers::is_marker;
use super::splat::{ARM_TRACE, END, Splat, StackFrame, frame_in, warn_site};

const TRACES: [&str; 2] = ["Call Trace:", ARM_TRACE];
const CLOSINGS: [&str; 2] = [END, "</TASK>"];
const OOPSES: &[&str] = &[
    "Oops: ",
    "general protection fault",
    "kernel BUG at ",
    ARM_OOPS,
];
/// What stands above the trace of another task or CPU than the one that reports.
const OF_ANOTHER: &[&str] = &[
    "task:",
    "NMI backtrace for cpu",
    "sysrq: CPU",
    "sysrq: Show Regs",
];
/// What the kernel prints between a report's own words and its trace.
#[rustfmt::skip]
const PREAMBLES: &[&str] = &[
    "CPU: ", "Tainted: ", "Hardware name: ", "Workqueue: ", "Sched_ext: ", "Modules linked in", "Code: ",
    "RIP: ", "RSP: ", "RAX: ", "RDX: ", "RBP: ", "R10: ", "R13: ", "FS: ", "CS: ", "CR2: ", "DR0: ", "DR3: ", "PKRU: ",
    "pstate: ", "pc : ", "lr : ", "sp : ", " ",
];

#[derive(Default)]
struct Finder {
    splats: Vec<Splat>,
    /// The last splat takes the frames that come.
    is_open: bool,
    /// And its trace has begun.
    is_in_trace: bool,
    /// How many traces are yet to come for reports that have begun, or that were asked for.
    owed: usize,
    /// The traces of other tasks that come now belong to a report, or were asked for.
    shows_others: bool,
}

impl KernelLog {
    /// A frame in another of the drivers' modules counts as `mana`'s, so it is the same after a split.
    pub fn splats(&self) -> Vec<Splat> {
        let mut splats = find_splats(&self.lines);
        for splat in &mut splats {
            let site = splat.warn_site.iter_mut().map(|(_, frame)| frame);
            let modules = site
                .chain(&mut splat.stack)
                .flat_map(|frame| &mut frame.module);
            for module in modules.filter(|module| self.more_modules.contains(module)) {
                *module = DRIVER_FOLDERS[0].0.into();
            }
        }
        splats
    }
}

pub fn find_splats(lines: &[String]) -> Vec<Splat> {
    let mut finder = Finder::default();
    for (index, line) in lines.iter().enumerate() {
        if is_marker(line) {
            finder.shows_others &= finder.is_open;
            finder.owed = finder.owed.min(finder.is_open.into());
        } else if finder.continues_with(line) {
            if let Some(cause) = finder.splats.last_mut() {
                cause.is_oops = true;
            }
        } else if let Some(kind) = kinds::opened_by(line) {
            finder.open(kind, line, index);
        } else if TRACES.contains(&line.as_str()) {
            finder.begin_trace(&lines[..index]);
        } else {
            finder.shows_others |= kinds::asks_for_traces(line);
            finder.owed += usize::from(kinds::asks_for_a_trace(line));
            finder.follow(line, index);
        }
    }
    finder.splats.sort_by_key(|splat| splat.lines.start);
    drop_later_traces_of_owners(&mut finder.splats);
    finder.splats
}

impl Finder {
    /// An oops follows the line that gives its cause.
    fn continues_with(&self, line: &str) -> bool {
        let is_its_cause = |splat: &Splat| {
            (splat.title.contains("BUG") || splat.title.starts_with(ARM_FAULT))
                && splat.stack.is_empty()
        };
        (line.starts_with("Oops: ") || line.starts_with(ARM_OOPS))
            && self.is_open
            && self.splats.last().is_some_and(is_its_cause)
    }

    fn open(&mut self, kind: SplatKind, title: &str, index: usize) {
        let splat = Splat {
            kind,
            title: title.to_owned(),
            lines: index..index + 1,
            warn_site: warn_site(title, index),
            stack: Vec::new(),
            is_oops: OOPSES.iter().any(|start| title.starts_with(start)),
        };
        if kind == SplatKind::Complaint {
            self.owed += usize::from(kinds::has_idle_trace(title));
            // It does not take the frames of a report that another CPU is making.
            let place = self.splats.len() - usize::from(self.is_open);
            return self.splats.insert(place, splat);
        }
        // A WARN always has a trace, which can come after another CPU's title.
        self.owed += usize::from(splat.warn_site.is_some());
        self.shows_others = kind != SplatKind::Warning;
        (self.is_open, self.is_in_trace) = (true, false);
        self.splats.push(splat);
    }

    fn begin_trace(&mut self, before: &[String]) {
        let says_something = |line: &String| {
            line.contains(char::is_alphanumeric)
                && !PREAMBLES.iter().any(|start| line.starts_with(start))
                && !is_register_of_arm(line)
        };
        let mut heads = (0..before.len())
            .rev()
            .filter(|&at| says_something(&before[at]));
        let is_of_another = |at: &usize| {
            OF_ANOTHER
                .iter()
                .any(|start| before[*at].starts_with(start))
        };
        let is_another = heads.clone().next().as_ref().is_some_and(is_of_another);
        let is_leak = |splat: &Splat| splat.kind == SplatKind::Leak;
        let is_own = self.is_open && !self.is_in_trace && !self.splats.last().is_some_and(is_leak);
        let is_owed = self.owed > 0;
        self.owed = self.owed.saturating_sub(1);
        if !is_own && (is_owed || (is_another && self.shows_others)) {
            self.is_open = false;
        } else if !is_own {
            let title = heads.find(|at| !is_of_another(at));
            let text = title.map_or(TRACES[0], |at| &before[at]);
            self.open(SplatKind::Trace, text, title.unwrap_or(before.len()));
        }
        self.is_in_trace = true;
    }

    fn follow(&mut self, line: &str, index: usize) {
        let Some(splat) = self.splats.last_mut().filter(|_| self.is_open) else {
            return;
        };
        // The call trace leaves out the function that the CPU was in.
        let frame = frame_in(line).filter(|_| !line.starts_with("RIP") || splat.stack.is_empty());
        let frame = frame.and_then(|text| StackFrame::at_start_of(text, index));
        let closes = (CLOSINGS.iter()).any(|closing| line.trim_start().starts_with(closing));
        if frame.is_some() || closes {
            splat.lines.end = index + 1;
        }
        splat.stack.extend(frame);
        // The trace of arm64 has no line that closes it.
        self.is_open = !(closes || self.is_in_trace && line.is_empty());
    }
}

fn is_register_of_arm(line: &str) -> bool {
    let number = line.strip_prefix('x').and_then(|rest| rest.split_once(':'));
    number.is_some_and(|(number, _)| number.trim().parse::<u8>().is_ok())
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
    fn a_report_of_kasan_has_its_own_objects_history() {
        let log = "BUG: KASAN: slab-use-after-free in use+0x1/0x2\nCall Trace:\n use+0x1/0x2\n </TASK>\n\n\
                   Freed by task 5:\n kasan_save_stack+0x1/0x2\n drop+0x1/0x2\n\n======\nFreed by task 6:";
        let log = Vec::from_iter(log.lines().map(String::from));
        let history = find_splats(&log)[0].history(&log);
        let history = Vec::from_iter(history.into_iter().map(|line| &*log[line]));
        assert_eq!(history, ["Freed by task 5:", " drop+0x1/0x2"]);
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
            let (file, site) = splat.warn_site.as_ref().unwrap();
            assert_eq!(
                (&**file, &*site.function, site.module.as_deref()),
                ("net/core/xdp.c", "xdp_rxq_info_unreg", Some("m"))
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
                   Call trace:\n __switch_to+0x1/0x2 (T)\n g+0x1/0x2\ntask:other\nCall trace:\n other+0x1/0x2";
        let [oops, hang] = &splats(log)[..] else {
            panic!("expected two splats")
        };
        assert!(oops.is_oops);
        assert_eq!(functions(oops), ["here", "f"]);
        assert_eq!(functions(hang), ["__switch_to", "g"]);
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

    const TRACE: &str = "CPU: 0 UID: 0 PID: 7 Comm: ip Not tainted\nHardware name: QEMU\n\
                         Workqueue: events f [mana]\nCall Trace:\n <TASK>\n f+0x1/0x2\n </TASK>";
    const OF_A_TASK: &str = "task:ip state:D\nCall Trace:\n <TASK>\n f+0x1/0x2\n </TASK>";

    fn titles(log: &str) -> Vec<String> {
        splats(log).into_iter().map(|splat| splat.title).collect()
    }

    #[test]
    fn a_trace_that_no_report_owns_is_one_whatever_its_words() {
        for title in [
            "sysfs: cannot create duplicate filename '/dup'",
            "kobject: (ffff888): tried to init an initialized object, something is seriously wrong.",
            "irq 24: nobody cared (try booting with the \"irqpoll\" option)",
            "eth0: hw csum failure",
            "iounmap: bad address 00000000",
            "pagealloc: memory corruption",
            "ip: page allocation failure: order:9",
            "mana 0000:01:00.0: any words",
        ] {
            for before in ["", "unregister_netdevice: waiting for eth0 to become free"] {
                let splat = splats(&format!("{before}\n{title}\n{TRACE}"))
                    .pop()
                    .unwrap();
                assert_eq!((&*splat.title, functions(&splat)), (title, vec!["f"]));
                assert_eq!(splat.words(), "call trace");
            }
        }
        let after_a_warning = format!("WARNING: a.c:1 at f+0x1/0x2\n{TRACE}\nnext\n{TRACE}");
        assert_eq!(titles(&after_a_warning)[1..], ["next"]);
        let freezer = format!("Freezing user space processes failed\n{OF_A_TASK}\n{OF_A_TASK}");
        assert_eq!(titles(&freezer), ["Freezing user space processes failed"]);
        assert_eq!(titles("words\nCall trace:\n f+0x1/0x2"), ["words"]);
    }

    #[test]
    fn a_report_owns_its_further_traces_and_those_that_were_asked_for_are_none() {
        for (log, count) in [
            (
                format!("INFO: rcu_tasks detected stalls on tasks:\n{OF_A_TASK}\n{OF_A_TASK}"),
                1,
            ),
            (
                format!("rcu: INFO: stall\n{TRACE}\nNMI backtrace for cpu 1\n{TRACE}"),
                1,
            ),
            // Two CPUs warn at once.
            (
                format!(
                    "WARNING: a.c:1 at f+0x1/0x2\nWARNING: a.c:2 at g+0x1/0x2\n{TRACE}\n{TRACE}"
                ),
                2,
            ),
            (
                format!("sysrq: Show Blocked State\n{OF_A_TASK}\n{OF_A_TASK}"),
                0,
            ),
            (
                format!("sysrq: Show State\n{OF_A_TASK}\nmanatest: end 1.\nx\n{OF_A_TASK}"),
                1,
            ),
            (
                format!("sysrq: Show State\n{OF_A_TASK}\nsysfs: duplicate\n{TRACE}"),
                1,
            ),
            (
                format!("FAULT_INJECTION: forcing a failure.\nname failslab\n{TRACE}"),
                0,
            ),
            (
                format!("FAULT_INJECTION: forcing a failure.\n{TRACE}\nx\n{TRACE}"),
                1,
            ),
            (
                "WARNING: Unprivileged eBPF is enabled with eIBRS on".into(),
                0,
            ),
            (
                "manatest: begin 1: a NOHZ tick-stop error: is seen".into(),
                0,
            ),
        ] {
            assert_eq!(splats(&log).len(), count, "{log}");
        }
    }

    #[test]
    fn a_complaint_of_one_line_is_found() {
        for line in [
            "page_pool_release_retry() stalled pool shutdown: id 9, 1 inflight 60 sec",
            "mana 0000:01:00.0 eth0: NAPI poll function mana_poll+0x0/0x1 [mana] returned 65, exceeding its budget of 64.",
            "NOHZ tick-stop error: local softirq work is pending, handler #08!!!",
            "debugfs: 'vport0' already exists in '0000:01:00.0'",
            "debugfs: Directory 'vport0' with parent '0' already present!",
            "eth0 selects TX queue 3, but real number of TX queues is 2",
            "resource: Trying to free nonexistent resource <0x1-0x2>",
            "mana 0000:01:00.0: dma_pool_destroy mana_av busy",
            "softirq: huh, entered softirq 3 NET_RX 0 with preempt_count 00000100, exited with 00000101?",
            "Out of memory: Killed process 99 (sleep) total-vm:1kB",
            "Memory cgroup out of memory: Killed process 99 (sleep) total-vm:1kB",
        ] {
            let kinds = Vec::from_iter(splats(line).iter().map(|splat| splat.kind));
            assert_eq!(kinds, [SplatKind::Complaint], "{line}");
        }
        let log =
            format!("ip invoked oom-killer: order=0\n{TRACE}\nOut of memory: Killed process 9");
        let words = Vec::from_iter(splats(&log).iter().map(Splat::words));
        assert_eq!(words, ["the OOM killer has run"; 2]);
    }
}
