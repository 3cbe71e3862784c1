//! The reports that a build of DPDK or rdma-core writes to the kernel log: crashes, leaks and those of the sanitizers.

use std::collections::BTreeMap;

use manasim_subject::{DRIVER_FOLDERS, RECIPES};

use super::kinds::SplatKind;
use super::splat::{Splat, StackFrame};

const PREFIX: &str = "program ";
/// It panics when a pool gets an object that it has already.
const COOKIE_CHECK: &str = "rte_mempool_check_cookies";
/// UBSan names a file as the compiler was given it.
const TOPS: [&str; 3] = ["../..", "/usr/src/project/", "objects.d/"];
/// What follows these is of no use in a mail.
const ENDS: [&str; 4] = ["SUMMARY: ", "Shadow bytes", "Indirect leak of ", "Thread T"];
/// The frames of the C library and of the sanitizers that only lead to the report.
const REPORTERS: [&str; 5] = [
    "libc.so",
    "libasan",
    "libubsan",
    "libsanitizer",
    "libmanatest",
];

pub struct ProgramReport {
    /// Its title is the same whenever the same thing goes wrong, and it has the first stack alone.
    pub splat: Splat,
    /// As it was printed.
    pub text: Vec<String>,
    /// How many objects have leaked.
    pub count: u32,
    has_whole_stack: bool,
}

/// Its kind, its title and its count.
fn opened_by(line: &str) -> Option<(SplatKind, String, u32)> {
    let number = |text: &str| text.split(' ').next()?.parse().ok();
    if let Some((_, rest)) = line.split_once("ERROR: AddressSanitizer: ") {
        let words = rest.split(" on ").next()?.split(':').next()?;
        Some((SplatKind::Bug, format!("AddressSanitizer: {words}"), 1))
    } else if line.starts_with("ERROR: crash: SIGXCPU ") {
        Some((SplatKind::Stall, "it spins".into(), 1))
    } else if let Some(rest) = line.strip_prefix("ERROR: crash: ") {
        Some((
            SplatKind::Bug,
            format!("crash by {}", rest.split(' ').next()?),
            1,
        ))
    } else if let Some((_, rest)) = line.split_once(": runtime error: ") {
        Some((SplatKind::Warning, format!("UBSan: {rest}"), 1))
    } else if let Some(rest) = line.strip_prefix("Direct leak of ") {
        Some((
            SplatKind::Leak,
            "memory leak".into(),
            number(rest.split_once(" in ")?.1)?,
        ))
    } else {
        let count = number(line.strip_prefix("ERROR: mbuf leak: ")?)?;
        Some((SplatKind::Leak, "mbuf leak".into(), count))
    }
}

/// Reads `name file:line`.
fn frame(text: &str, line: usize) -> Option<StackFrame> {
    let (function, place) = text.split_once(' ')?;
    let is_drivers = RECIPES
        .iter()
        .any(|recipe| place.starts_with(recipe.driver));
    Some(StackFrame {
        function: function.to_owned(),
        // A signature tells the drivers' frames by that name.
        module: is_drivers.then(|| DRIVER_FOLDERS[0].0.into()),
        line,
    })
}

impl ProgramReport {
    /// Whether its program has ended with it.
    pub fn is_fatal(&self) -> bool {
        matches!(self.splat.kind, SplatKind::Bug | SplatKind::Stall)
    }

    fn follow(&mut self, text: &str, line: usize) {
        if !text.trim_start().starts_with('#') {
            self.has_whole_stack |= !self.splat.stack.is_empty();
            self.text
                .extend(text.contains(char::is_alphanumeric).then(|| text.into()));
            return;
        }
        if REPORTERS.iter().any(|name| text.contains(name)) {
            return;
        }
        // Addresses only make the lines too long for a mail. A stripped program has no names.
        let named = text.split_once(" in ").map(|(_, rest)| rest);
        let place = named.or(text.split_whitespace().last()).unwrap_or(text);
        self.text.push(format!("  {place}"));
        if !self.has_whole_stack {
            (self.splat.stack).extend(named.and_then(|it| frame(it, line)));
        }
    }
}

/// A leak counts only if a driver has had a hand in the allocation.
pub fn program_reports(lines: &[String]) -> Vec<ProgramReport> {
    let (mut reports, mut open) = (Vec::<ProgramReport>::new(), BTreeMap::new());
    for (index, line) in lines.iter().enumerate() {
        let Some((process, text)) = line.strip_prefix(PREFIX).and_then(|it| it.split_once(':'))
        else {
            continue;
        };
        let text = text.strip_prefix(' ').unwrap_or(text);
        let text = text.split(" (BuildId: ").next().unwrap_or(text);
        let text = TOPS
            .iter()
            .fold(text, |text, top| text.trim_start_matches(top));
        if let Some((kind, title, count)) = opened_by(text) {
            open.insert(process, reports.len());
            let headline = text.rsplit_once("ERROR: ").map_or(text, |(_, rest)| rest);
            reports.push(ProgramReport {
                splat: Splat {
                    kind,
                    title,
                    lines: index..index + 1,
                    warn_site: None,
                    stack: Vec::new(),
                    is_oops: false,
                },
                text: vec![headline.into()],
                count,
                has_whole_stack: false,
            });
        } else if let Some(&place) = open.get(process) {
            // Only ASan has more to say after its first stack.
            let is_over =
                text.trim().is_empty() && !reports[place].splat.title.starts_with("Address");
            if is_over || ENDS.iter().any(|end| text.starts_with(end)) {
                open.remove(process);
            } else {
                reports[place].follow(text, index);
            }
        }
    }
    reports.retain_mut(|ProgramReport { splat, text, .. }| {
        if splat
            .stack
            .iter()
            .any(|frame| frame.function == COOKIE_CHECK)
        {
            splat.title = "an mbuf is freed twice, or overwritten".into();
            text[0] = format!("{}: {}", text[0], splat.title);
        }
        let own = splat.stack.iter().find(|frame| frame.module.is_some());
        if let Some(frame) = own {
            text[0] = text[0].replace("allocated from:", &format!("in {}()", frame.function));
        }
        splat.title != "memory leak" || own.is_some()
    });
    reports
}

#[test]
fn two_programs_may_report_at_once_and_a_leak_needs_a_drivers_frame() {
    let log = "1: ==1==ERROR: AddressSanitizer: heap-use-after-free on address 0x1 at pc 0x2
1: READ of size 8 at 0x1 thread T0
2: Direct leak of 48 byte(s) in 3 object(s) allocated from:
1:     #0 0x4d in gdma_poll drivers/net/mana/gdma.c:7
2:     #0 0x7f in calloc ../../src/libsanitizer/asan/asan_malloc_linux.cpp:77
2:     #1 0x4e in mana_alloc_pd providers/mana/mana.c:9
1:     #1 0x55 in main (/a.out+0x5)
1:
1: freed by thread T0 here:
1:     #0 0x4d in mana_stop drivers/net/mana/rx.c:3
1:     #1 0x56  (/a.out+0x6)
1:     #2 0x7f  (/lib/libc.so.6+0x9)
1: SUMMARY: AddressSanitizer
2:
2: Direct leak of 8 byte(s) in 1 object(s) allocated from:
2:     #1 0x55 in main (/a.out+0x5)";
    let lines = Vec::from_iter(log.lines().map(|line| format!("{PREFIX}{line}")));
    let reports = program_reports(&lines);
    let told = reports.iter().map(|one| {
        let functions = Vec::from_iter(one.splat.stack.iter().map(|it| &*it.function));
        format!("{} {} {functions:?}", one.count, one.splat.title)
    });
    assert_eq!(
        Vec::from_iter(told),
        [
            r#"1 AddressSanitizer: heap-use-after-free ["gdma_poll", "main"]"#,
            r#"3 memory leak ["mana_alloc_pd"]"#
        ]
    );
    let freer = ["  mana_stop drivers/net/mana/rx.c:3", "  (/a.out+0x6)"];
    assert_eq!(reports[0].text.last_chunk().unwrap(), &freer);
}
