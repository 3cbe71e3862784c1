//! One report that the kernel has made of its own trouble.

use std::ops::Range;

use super::kinds::{self, KMEMLEAK, SplatKind};
use super::lines::KernelLog;
use super::markers::is_marker;
use super::words::without_numbers;

/// A WARN, BUG, oops, panic, hung task or lockup, the report of a checker, or any other call trace.
#[derive(Debug)]
pub struct Splat {
    pub kind: SplatKind,
    pub title: String,
    /// Where it is in the log.
    pub lines: Range<usize>,
    /// The source file and function of a WARN.
    pub warn_site: Option<(String, StackFrame)>,
    /// The call trace, innermost first, without the guesses.
    pub stack: Vec<StackFrame>,
    /// The kernel could not go on where it was.
    pub is_oops: bool,
}

#[derive(Debug)]
pub struct StackFrame {
    pub function: String,
    /// There is none for the kernel's own image.
    pub module: Option<String>,
    /// Where it is in the log.
    pub line: usize,
}

pub(super) const ARM_TRACE: &str = "Call trace:";
pub(super) const END: &str = "---[ end ";
const CUT_HERE: &str = "[ cut here ]";
const INT3: &str = "cc";
/// The reports other than a WARN that `/sys/kernel/warn_count` counts.
const COUNTED: &[&str] = &[
    "BUG: KASAN",
    "BUG: KCSAN",
    "BUG: KFENCE",
    "UBSAN: ",
    "BUG: scheduling while atomic",
];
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
/// The traces that KASAN adds, of what has happened to the object.
const HISTORIES: [&str; 2] = ["Allocated by task ", "Freed by task "];
const MAX_HISTORY_FRAMES: usize = 8;
const MAX_MESSAGE_LINES: usize = 8;
/// A line that is further from a report's title is no part of its message.
const MESSAGE_SECONDS: f64 = 0.5;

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
    /// What sort of report it is, with no number, task or wording of a driver's.
    pub fn words(&self) -> String {
        let title = self.title.split([',', '(', '[']).next().unwrap_or_default();
        let words = match self.kind {
            SplatKind::Warning if self.warn_site.is_some() => "WARNING".into(),
            SplatKind::HungTask => "hung task".into(),
            SplatKind::Trace => "call trace".into(),
            SplatKind::Complaint => kinds::complaint_in(&self.title).unwrap_or(title).into(),
            _ => without_numbers(title.split(" in process ").next().unwrap_or(title)),
        };
        words.trim_end_matches(':').to_owned()
    }

    pub fn is_lockdeps(&self) -> bool {
        kinds::is_lockdeps(&self.title)
    }

    pub fn is_panic(&self) -> bool {
        self.kind == SplatKind::Panic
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
            .take_while(|&line| !log.lines[line].starts_with(END))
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

    /// The lines in which KASAN tells who has allocated and freed the object, without its own frames.
    pub fn history(&self, log: &[String]) -> Vec<usize> {
        let is_kasans = self.title.starts_with("BUG: KASAN");
        let rest = (self.lines.end..log.len())
            .take_while(|&at| is_kasans && !log[at].starts_with("====="));
        let mut lines = Vec::new();
        for head in rest.filter(|&at| HISTORIES.iter().any(|start| log[at].starts_with(start))) {
            let frames = (head + 1..log.len()).take_while(|&at| log[at].contains("+0x"));
            let frames = frames.filter(|&at| !log[at].contains("kasan_"));
            lines.extend([head].into_iter().chain(frames.take(MAX_HISTORY_FRAMES)));
        }
        lines
    }

    /// Whether the CPU trapped on an int3 that memory does not hold. QEMU can run one
    /// after another CPU has patched it away again, as it does to flip a static key.
    pub fn is_of_stale_code(&self, log: &[String]) -> bool {
        let mut lines = log[self.lines.clone()].iter();
        let code = lines.find_map(|line| line.strip_prefix("Code: ")?.split_once(" <"));
        self.title.starts_with("Oops: int3:")
            && code.is_some_and(|(executed, _)| !executed.ends_with(INT3))
    }
}

impl StackFrame {
    /// Reads `name.cold+0x1a/0x90 [module]`, and leaves out the compiler's suffix.
    pub(super) fn at_start_of(text: &str, line: usize) -> Option<Self> {
        let mut words = text.split(' ');
        let (symbol, _) = words.next()?.split_once("+0x")?;
        let module = words.next().and_then(|word| word.strip_prefix('['));
        Some(Self {
            function: symbol.split('.').next()?.to_owned(),
            module: module.map(|name| name.trim_end_matches([']', ',']).to_owned()),
            line,
        })
    }
}

/// Reads both `CPU: 0 PID: 1 at FILE:LINE FUNCTION+0x..` and, since Linux 6.19,
/// `FILE:LINE at FUNCTION+0x.., CPU#0`.
pub(super) fn warn_site(title: &str, line: usize) -> Option<(String, StackFrame)> {
    let text = title.strip_prefix("WARNING: ")?;
    let file = text.split(' ').find_map(|word| {
        let (file, line) = word.rsplit_once(':')?;
        line.parse::<u32>().ok().map(|_| file)
    })?;
    let mut starts = text.match_indices(' ').map(|(at, _)| at + 1);
    let frame = starts.find_map(|at| StackFrame::at_start_of(&text[at..], line))?;
    Some((file.to_owned(), frame))
}
