//! All that a check or a comparison has to say.

use std::collections::BTreeMap;
use std::time::SystemTime;

use manasim_qemu::Kernel;

use super::changed::Reached;
use super::private::Private;
use crate::evidence::Drivers;
use crate::judge::{Comparison, Item, Kind, Pair};
use crate::scenario::Architecture;
use crate::verdict::Verdict;

pub const SIDES: [&str; 2] = ["base", "patched"];
const NAMED_CASES: usize = 4;

pub struct Report {
    pub start: SystemTime,
    /// The kernel of each side, and its drivers.
    pub sides: Vec<(String, Drivers)>,
    /// Of the patched side.
    pub arch: Option<Architecture>,
    pub remarks: Vec<String>,
    /// What the compiler says of the patched side, if that is not what it says of the base.
    pub warnings: String,
    /// What has kept it from an answer.
    pub mishap: Option<String>,
    pub pairs: Vec<Pair>,
    pub comparison: Comparison,
    /// Of the added lines and of the removed ones, or why that is not known.
    pub lines: Option<Result<[Reached; 2], String>>,
    /// By the id of what they repeat.
    pub repeats: BTreeMap<String, Repeat>,
    pub private: Private,
}

pub struct Repeat {
    pub command: String,
    /// The name and the text of its scenario.
    pub file: Option<(String, String)>,
}

impl Repeat {
    pub fn file_name(number: usize) -> String {
        format!("new-{number}.toml")
    }
}

impl Report {
    pub fn new() -> Self {
        Self {
            start: SystemTime::now(),
            sides: Vec::new(),
            arch: None,
            remarks: Vec::new(),
            warnings: String::new(),
            mishap: None,
            pairs: Vec::new(),
            comparison: Comparison::default(),
            lines: None,
            repeats: BTreeMap::new(),
            private: Private::default(),
        }
    }

    pub fn describe(&mut self, kernels: &[Kernel; 2]) {
        let side = |kernel: &Kernel| (format!("Linux {}", kernel.release), Drivers::of(kernel));
        self.arch = Architecture::of(&kernels[1]);
        self.sides = kernels.iter().map(side).collect();
        if let Some(built) = &kernels[1].rebuilt {
            self.remarks.extend(built.left_out.iter().cloned());
            if kernels[0]
                .rebuilt
                .as_ref()
                .is_none_or(|base| base.warnings != built.warnings)
            {
                self.warnings = built.warnings.clone();
            }
        }
    }

    pub fn verdict(&self) -> Verdict {
        let verdict = self.comparison.verdict();
        self.mishap
            .as_ref()
            .map_or(verdict, |_| verdict.with_mishap())
    }

    /// How many of the changed statements were not seen to run, and how many there are.
    pub fn missed_lines(&self) -> (usize, usize) {
        let all = self.lines.iter().flatten().flatten();
        let missed = all
            .clone()
            .map(|lines| lines.missed.len() + lines.untold.len())
            .sum();
        (
            missed,
            missed + all.map(|lines| lines.ran.len()).sum::<usize>(),
        )
    }

    /// Such as "nothing new; 1 fixed, 20 unchanged".
    pub fn headline(&self) -> String {
        let count = |kind| self.comparison.of(kind).count();
        let answer = match self.verdict() {
            Verdict::Passed => "nothing new".into(),
            Verdict::Failed => format!("{} new", count(Kind::New)),
            Verdict::Skipped | Verdict::CouldNotTest if self.pairs.is_empty() => {
                return "no answer".into();
            }
            Verdict::Skipped | Verdict::CouldNotTest => "no answer".into(),
        };
        let doubt = match self.missed_lines() {
            (0, _) => String::new(),
            (missed, all) => format!("; {missed} of {all} changed lines not seen to run"),
        };
        let [fixed, unchanged] = [Kind::Fixed, Kind::Unchanged].map(count);
        format!("{answer}, {fixed} fixed, {unchanged} unchanged{doubt}")
    }
}

/// Where an item was seen, in sentences.
pub fn sightings(item: &Item) -> Vec<String> {
    let Item {
        base,
        patched,
        pair,
        ..
    } = item;
    let mut lines = vec![format!(
        "In {pair}: {} of {} runs on the base, {} of {} patched.",
        base.count, base.runs, patched.count, patched.runs
    )];
    if item.kind <= Kind::Unconfirmed && item.is_uncovered {
        lines.push("The base ends earlier there, so the change may only have uncovered it.".into());
    }
    let is_bad = |kind: Kind| kind <= Kind::Unconfirmed;
    let groups: [(&str, &dyn Fn(Kind) -> bool); 3] = [
        ("Also in", &|kind| kind == item.kind || is_bad(kind)),
        ("Both sides have it in", &|kind| {
            kind == Kind::Unchanged && kind != item.kind
        }),
        ("It is gone from", &|kind| {
            kind == Kind::Fixed && kind != item.kind
        }),
    ];
    for (words, belongs) in groups {
        let names = item.elsewhere.iter().filter(|(kind, _)| belongs(*kind));
        let mut names: Vec<_> = names.map(|(_, name)| name.clone()).collect();
        if names.len() > NAMED_CASES {
            let more = names.drain(NAMED_CASES - 1..).count();
            names.push(format!("and {more} more"));
        }
        lines.extend((!names.is_empty()).then(|| format!("{words} {}.", names.join(", "))));
    }
    lines
}
