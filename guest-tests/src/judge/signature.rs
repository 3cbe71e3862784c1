//! The identity of a problem, which is the same whenever the same thing goes wrong.

use std::collections::BTreeSet;
use std::fmt;

use manasim_subject::DRIVER_FOLDERS;
use serde::{Deserialize, Serialize};

use crate::kernel_log::{
    Splat, SplatKind, StackFrame, is_identifier, is_lockdeps, opened_by, without_numbers,
};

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
const LOCKS: [&str; 3] = ["__mutex_lock", "rwsem_down_", "rt_mutex_"];
/// How many callers the text names: of the drivers, or else of the kernel.
const NAMED_DRIVER_CALLERS: usize = 2;
const NAMED_CORE_CALLERS: usize = 3;
/// Among these a tail call may have hidden the drivers.
const KEPT_CORE_CALLERS: usize = 12;

/// It has no line number, task or address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct Signature {
    /// As it is printed, and as a baseline lists it.
    text: String,
    /// What has no trace is all in its text.
    pub(super) report: Option<Report>,
}

/// Of a splat.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Report {
    pub kind: SplatKind,
    pub words: String,
    /// The place, and then the drivers' functions that have led there, or else the nearest of the kernel's.
    pub frames: Vec<Frame>,
    /// The function of the kernel's that has called the drivers.
    pub entry: Option<String>,
    /// The file of a WARN, unless that is the drivers'.
    pub file: Option<String>,
    /// The frames end where an interrupt has taken over. Which task it has met is chance.
    pub is_in_interrupt: bool,
    /// It was read from a text, which has only the nearest callers.
    pub is_abridged: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Frame {
    pub function: String,
    pub module: Option<String>,
}

/// Its part of `results.json` and `exploration.json`. Files of the first releases have only the text.
#[derive(Serialize, Deserialize)]
struct Stored {
    signature: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    report: Option<Report>,
}

/// The function symbols of one build of the drivers. It is empty if they are not known.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Functions(pub BTreeSet<String>);

impl Functions {
    pub const UNKNOWN: &Self = &Self(BTreeSet::new());

    pub fn is_unknown(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `function` is known not to be there, as when it is renamed or inlined.
    pub fn lacks(&self, function: &str) -> bool {
        !self.is_unknown() && !self.0.contains(function)
    }

    /// The same for a word that may as well name something of the kernel's.
    pub(super) fn has_lost(&self, word: &str) -> bool {
        is_identifier(word) && has_drivers_prefix(word) && self.lacks(word)
    }
}

/// Nothing else tells a function of a driver that is built in, or one in a text.
fn has_drivers_prefix(function: &str) -> bool {
    function.starts_with("mana_")
}

pub(super) fn is_of_drivers(function: &str, module: Option<&str>) -> bool {
    let is_their_module = |module| DRIVER_FOLDERS.iter().any(|(name, _)| *name == module);
    has_drivers_prefix(function) || module.is_some_and(is_their_module)
}

impl Frame {
    pub fn is_of_drivers(&self) -> bool {
        is_of_drivers(&self.function, self.module.as_deref())
    }

    fn begins_with_any(&self, starts: &[&str]) -> bool {
        starts.iter().any(|start| self.function.starts_with(start))
    }
}

impl From<&StackFrame> for Frame {
    fn from(frame: &StackFrame) -> Self {
        Self {
            function: frame.function.clone(),
            module: frame.module.clone(),
        }
    }
}

impl Report {
    fn of(splat: &Splat) -> Self {
        let site = splat.warn_site.iter().map(|(_, frame)| frame);
        let mut path = Vec::from_iter(site.chain(&splat.stack).map(Frame::from));
        path.retain(|frame| !frame.begins_with_any(REPORTERS));
        path.dedup_by(|a, b| a.function == b.function);
        // Only a stall is about the task that an interrupt has met.
        let entry = path
            .iter()
            .position(|frame| frame.begins_with_any(INTERRUPT_ENTRIES));
        let entry = entry.filter(|_| !matches!(splat.kind, SplatKind::Stall | SplatKind::Panic));
        path.truncate(entry.map_or(usize::MAX, |entry| entry + 1));
        let outermost = path.iter().rposition(Frame::is_of_drivers);
        let frames = match outermost {
            Some(_) => {
                let callers = path[1..].iter().filter(|frame| frame.is_of_drivers());
                path[..1].iter().chain(callers).cloned().collect()
            }
            None => path.iter().take(1 + KEPT_CORE_CALLERS).cloned().collect(),
        };
        let file = splat.warn_site.as_ref().map(|(file, _)| file.clone());
        Self {
            kind: splat.kind,
            words: splat.words(),
            frames,
            entry: outermost.and_then(|at| Some(path.get(at + 1)?.function.clone())),
            file: file.filter(|file| !file.contains("/mana/") && file.contains('/')),
            is_in_interrupt: entry.is_some(),
            is_abridged: false,
        }
    }

    /// The one migration of signatures: from the text of any release, as far as that tells.
    fn from_text(text: &str) -> Option<Self> {
        let is_path = |(_, path): &(&str, &str)| path.split(" < ").all(is_identifier);
        let (words, path) = text.rsplit_once(": ").filter(is_path).unwrap_or((text, ""));
        let kind = match words {
            "hung task" => SplatKind::HungTask,
            "call trace" => SplatKind::Trace,
            // Numbers are left out, and the spaces and colons next to them.
            _ => (opened_by(&format!("{words} ")).or(opened_by(&format!("{words}: "))))?,
        };
        let frame = |function: &str| Frame {
            function: function.to_owned(),
            module: None,
        };
        let words = without_numbers(words.split(" in process ").next().unwrap_or(words));
        Some(Self {
            kind,
            words: words.trim_end_matches(':').to_owned(),
            frames: path.split_terminator(" < ").map(frame).collect(),
            entry: None,
            file: None,
            is_in_interrupt: false,
            is_abridged: true,
        })
    }

    pub fn driver_frames(&self) -> impl Iterator<Item = &Frame> {
        self.frames.iter().filter(|frame| frame.is_of_drivers())
    }

    pub fn has_drivers(&self) -> bool {
        self.driver_frames().next().is_some()
    }

    /// The frames that tell it from others. Far callers in the kernel vary with the task.
    pub fn path(&self) -> &[Frame] {
        let depth = if self.has_drivers() {
            usize::MAX
        } else {
            1 + NAMED_CORE_CALLERS
        };
        &self.frames[..depth.min(self.frames.len())]
    }

    fn text(&self) -> String {
        let callers = match self.driver_frames().next() {
            Some(_) => NAMED_DRIVER_CALLERS,
            None => NAMED_CORE_CALLERS,
        };
        let named = self.frames.iter().take(1 + callers);
        let path = Vec::from_iter(named.map(|frame| frame.function.as_str())).join(" < ");
        if path.is_empty() {
            return self.words.clone();
        }
        format!("{}: {path}", self.words)
    }
}

impl Signature {
    pub fn of_splat(splat: &Splat) -> Self {
        let report = Report::of(splat);
        Self {
            text: report.text(),
            report: Some(report),
        }
    }

    /// Of a failed step, a finding of the ledger or an observation.
    pub fn plain(text: String) -> Self {
        Self { text, report: None }
    }

    /// Of a line of a baseline, or of a file of the first releases.
    pub fn from_text(text: &str) -> Self {
        Self {
            text: text.to_owned(),
            report: Report::from_text(text),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn kind(&self) -> Option<SplatKind> {
        self.report.as_ref().map(|report| report.kind)
    }

    /// Whether the kernel is not to be trusted after it.
    pub fn is_crash(&self) -> bool {
        use SplatKind::{BadAccess, Bug, HungTask, Panic, Stall};
        matches!(
            self.kind(),
            Some(BadAccess | Bug | HungTask | Panic | Stall)
        )
    }

    /// Whether the checker that has made it reports nothing more.
    pub fn silences_checker(&self) -> bool {
        self.text.starts_with("BUG: KASAN") || is_lockdeps(&self.text)
    }

    /// Whether its trace tells its cause. A leak or a dead NIC looks the same whatever has led to it.
    pub fn has_trace(&self) -> bool {
        self.report
            .as_ref()
            .is_some_and(|report| !report.frames.is_empty())
    }

    /// The innermost.
    pub fn driver_function(&self) -> Option<&str> {
        Some(&self.report.as_ref()?.driver_frames().next()?.function)
    }

    pub fn is_hung_task(&self) -> bool {
        self.kind() == Some(SplatKind::HungTask)
    }

    pub fn is_hung_at_a_lock(&self) -> bool {
        let place = self
            .report
            .as_ref()
            .and_then(|report| report.frames.first());
        self.is_hung_task() && place.is_some_and(|place| place.begins_with_any(&LOCKS))
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}

impl From<Stored> for Signature {
    fn from(Stored { signature, report }: Stored) -> Self {
        Self {
            report: report.or_else(|| Report::from_text(&signature)),
            text: signature,
        }
    }
}

impl From<Signature> for Stored {
    fn from(Signature { text, report }: Signature) -> Self {
        Self {
            signature: text,
            report,
        }
    }
}
