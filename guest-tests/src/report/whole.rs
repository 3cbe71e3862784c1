//! All that a check or a comparison has to say.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::LazyLock;
use std::time::SystemTime;

use manasim_subject::{Checkers, Kernel, Project};
use serde::{Deserialize, Serialize};

use super::changed::{Changed, Reached};
use super::private::Private;
use crate::evidence::Drivers;
use crate::judge::{Comparison, Difference, Item, Kind, KnownDefects, Pair, Sides};
use crate::program::Privilege;
use crate::scenario::Architecture;
use crate::verdict::Verdict;

pub const SIDES: [&str; 2] = ["base", "patched"];
const NAMED_CASES: usize = 4;

/// What is known of a check apart from its runs.
#[derive(Default, Serialize, Deserialize)]
pub struct Setting {
    pub start: Option<SystemTime>,
    /// The kernel of each side, and its drivers.
    pub sides: Vec<(String, Drivers)>,
    /// Of the patched side.
    pub arch: Option<Architecture>,
    pub remarks: Vec<String>,
    /// What the compiler says of the patched side, if that is not what it says of the base.
    pub warnings: String,
    /// What has kept it from an answer.
    pub mishap: Option<String>,
    /// Both sides have the same code and data, so nothing was run.
    pub is_same_code: bool,
    /// A sentence for each part of the change that was not built.
    pub unbuilt: Vec<String>,
    /// The changed files whose lines are not watched.
    pub core_files: Vec<String>,
    pub breakages: Vec<Breakage>,
    pub differences: Vec<Difference>,
    /// What differs in one run of each side, and was left at that for the time budget.
    pub unrepeated: Vec<String>,
    /// The patch that has brought each new problem, by its id.
    pub origins: BTreeMap<String, String>,
    /// The two accesses of each case that forces a race, by its name.
    pub races: BTreeMap<String, Vec<String>>,
    /// The base's, in a checkout.
    pub commit: Option<String>,
    pub private: Private,
}

/// Something new that no case of the whole change shows.
#[derive(Serialize, Deserialize)]
pub struct Breakage {
    pub id: String,
    /// The one after which it begins, if that is not the last.
    pub patch: Option<String>,
    pub evidence: Vec<String>,
}

impl Breakage {
    pub fn new(id: &str, evidence: impl IntoIterator<Item = impl ToString>) -> Self {
        Self {
            id: id.to_owned(),
            patch: None,
            evidence: evidence.into_iter().map(|line| line.to_string()).collect(),
        }
    }

    pub fn of_lost_driver(name: &str) -> Self {
        let why = "The same options no longer select it in Kconfig.";
        Self::new(&format!("{name} is no longer built"), [why])
    }

    pub fn place(&self) -> Option<String> {
        self.patch.as_ref().map(|patch| comes_from(patch))
    }
}

pub(super) fn origin_of(kernel: &Kernel) -> String {
    let from = (kernel.core.iter()).map(|core| format!(", built from {}", core.base));
    format!("Linux {}{}", kernel.release, String::from_iter(from))
}

fn comes_from(patch: &str) -> String {
    format!("It comes from {patch}.")
}

pub struct Report {
    pub start: SystemTime,
    pub setting: Setting,
    /// It is a shard, and no case has fallen to it.
    pub needs_no_case: bool,
    pub pairs: Vec<Pair>,
    pub comparison: Comparison,
    /// Of the added lines and of the removed ones, or why that is not known.
    pub lines: Option<Result<[Reached; 2], String>>,
    /// The text names each problem that both sides have.
    pub lists_unchanged: bool,
    /// A difference fails it.
    pub is_strict: bool,
    /// By the id or the topic of what they repeat.
    pub repeats: BTreeMap<String, Repeat>,
}

pub struct Repeat {
    pub command: String,
    pub privilege: Option<Privilege>,
    /// The name and the text of its scenario.
    pub file: Option<(String, String)>,
}

impl Repeat {
    pub fn file_name(number: usize) -> String {
        format!("new-{number}.toml")
    }

    pub fn file_name_of_difference(number: usize) -> String {
        format!("changed-{number}.toml")
    }
}

impl Setting {
    pub fn describe(&mut self, Sides { base, patched }: &Sides<Kernel>, share: Option<&Path>) {
        let side = |kernel| (origin_of(kernel), Drivers::of(kernel, share));
        self.arch = Architecture::of(patched);
        self.sides = vec![side(base), side(patched)];
        if let Some(built) = &patched.rebuilt {
            self.remarks.extend(built.left_out.iter().cloned());
            let on_base = base.rebuilt.iter().flat_map(|base| &base.unbuilt);
            self.unbuilt = built.unbuilt.clone();
            self.unbuilt
                .retain(|why| !on_base.clone().any(|other| other == why));
        }
        for (old, new) in base.user_builds.iter().zip(&patched.user_builds) {
            self.remarks.extend(new.left_out.iter().cloned());
            let own = new.unbuilt.iter().filter(|why| !old.unbuilt.contains(why));
            self.unbuilt.extend(own.cloned());
            let changed = Changed::between(&old.source, &new.source);
            let files = changed
                .dropped(&old.kept_lines, &new.kept_lines)
                .into_iter();
            let tell = |file: &Path| {
                format!(
                    "the preprocessor drops changed lines of {} on x86-64",
                    file.display()
                )
            };
            self.unbuilt.extend(files.map(tell));
        }
    }

    /// The first case to show each is kept.
    pub fn add_differences(&mut self, found: Vec<Difference>) {
        for one in found {
            if self
                .differences
                .iter()
                .all(|own| own.topic.identity() != one.topic.identity())
            {
                self.differences.push(one);
            }
        }
        self.differences.sort_by(|a, b| a.topic.cmp(&b.topic));
    }

    /// Adds what another shard has to say.
    pub fn join(&mut self, mut other: Self) {
        other
            .remarks
            .retain(|remark| !self.remarks.contains(remark));
        self.remarks.extend(other.remarks);
        self.mishap = self.mishap.take().or(other.mishap);
        self.private.join(other.private);
        self.is_same_code &= other.is_same_code;
        self.origins.extend(other.origins);
        self.races.extend(other.races);
        self.add_differences(other.differences);
        self.unrepeated.extend(other.unrepeated);
        other.unbuilt.retain(|why| !self.unbuilt.contains(why));
        self.unbuilt.extend(other.unbuilt);
        other
            .breakages
            .retain(|one| self.breakages.iter().all(|own| own.id != one.id));
        self.breakages.extend(other.breakages);
    }
}

impl Report {
    pub fn new(setting: Setting) -> Self {
        Self {
            start: setting.start.unwrap_or_else(SystemTime::now),
            setting,
            needs_no_case: false,
            pairs: Vec::new(),
            comparison: Comparison::default(),
            lines: None,
            lists_unchanged: false,
            is_strict: false,
            repeats: BTreeMap::new(),
        }
    }

    pub fn verdict(&self) -> Verdict {
        let is_too_different = self.is_strict && !self.setting.differences.is_empty();
        let verdict = if !self.setting.breakages.is_empty() || is_too_different {
            Verdict::Failed
        } else if self.setting.is_same_code || self.needs_no_case {
            Verdict::Passed
        } else {
            self.comparison.verdict()
        };
        if self.setting.mishap.is_some() || !self.setting.unbuilt.is_empty() {
            return verdict.with_mishap();
        }
        verdict
    }

    /// Without those that last to the end, and so have an item.
    pub fn breakages(&self) -> impl Iterator<Item = &Breakage> {
        let is_own = |one: &&Breakage| self.comparison.of(Kind::New).all(|item| item.id != one.id);
        self.setting.breakages.iter().filter(is_own)
    }

    /// Where an item comes from and was seen, in sentences.
    pub fn history(&self, item: &Item) -> String {
        let origin = self
            .setting
            .origins
            .get(&item.id)
            .filter(|_| item.kind == Kind::New);
        let origin = origin.map(|patch| comes_from(patch));
        let privilege = self.repeats.get(&item.id).and_then(|it| it.privilege);
        let sentences = origin.into_iter().chain(sightings(item));
        Vec::from_iter(
            sentences
                .chain(privilege.map(|it| it.sentence(item.sign.signature.has_trace()).into())),
        )
        .join(" ")
    }

    /// All that gives no answer but the mishap, each with its reason.
    pub fn untested(&self) -> impl Iterator<Item = String> {
        let cases = self.comparison.untested.iter();
        (self.setting.unbuilt.iter().cloned())
            .chain(cases.map(|(name, why)| format!("{name}: {why}")))
    }

    /// Adds the remarks on what the runs could not see.
    pub fn tell_limits(&mut self) {
        let looks = self.pairs.iter().flat_map(|pair| &pair.runs.patched);
        let mut limits = BTreeSet::from_iter(looks.flat_map(|look| &look.limits));
        let looks = self.pairs.iter().flat_map(|pair| &pair.runs.base);
        looks
            .flat_map(|look| &look.limits)
            .for_each(|limit| _ = limits.remove(limit));
        let remark = |limit| format!("{limit}, so what depends on that was not tested");
        self.setting.remarks.extend(limits.into_iter().map(remark));
        let remark = |topics| {
            format!(
                "this differs in one run of each side, and was not repeated for the time budget, which --all lifts: {topics}"
            )
        };
        self.setting
            .remarks
            .extend(self.setting.unrepeated.iter().map(remark));
        // Their names would tell a list how to bring a released kernel down.
        let count = self.comparison.without_oracle;
        self.setting.remarks.extend((count > 0).then(|| {
            format!(
                "the base fails too in {count} of the generated cases, so nothing can be new there"
            )
        }));
        let names = &self.comparison.partly_checked;
        if !names.is_empty() {
            let names = some_of(names.clone());
            self.setting.remarks.push(format!(
                "on neither side could the leak check see all in {names}"
            ));
        }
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
            Verdict::Passed if self.setting.is_same_code => {
                return "nothing new; the patch builds to the same code".into();
            }
            Verdict::Passed => "nothing new".into(),
            Verdict::Failed => format!("{} new", count(Kind::New) + self.breakages().count()),
            Verdict::Skipped | Verdict::CouldNotTest if self.pairs.is_empty() => {
                return "no answer".into();
            }
            Verdict::Skipped | Verdict::CouldNotTest => "no answer".into(),
        };
        let mut doubt = match self.missed_lines() {
            (0, _) => String::new(),
            (missed, all) => format!("; {missed} of {all} changed lines not seen to run"),
        };
        if !self.setting.core_files.is_empty() {
            doubt += "; lines outside the drivers not watched";
        }
        let [fixed, unchanged] = [Kind::Fixed, Kind::Unchanged].map(count);
        let changed = match self.setting.differences.len() {
            0 => String::new(),
            count => format!(", {count} changed"),
        };
        format!("{answer}{changed}, {fixed} fixed, {unchanged} unchanged{doubt}")
    }
}

/// Plain words, and then the id of a known defect.
pub fn title(item: &Item) -> String {
    static KNOWN: LazyLock<Option<KnownDefects>> = LazyLock::new(|| KnownDefects::built_in().ok());
    let label = item.sign.label.as_ref();
    match label.and_then(|label| KNOWN.as_ref()?.summary_of(label)) {
        Some(summary) => format!("{summary} ({})", item.id),
        None => item.id.clone(),
    }
}

/// Where an item was seen, in sentences.
fn sightings(item: &Item) -> Vec<String> {
    let Sides { base, patched } = &item.showing;
    let mut lines = vec![format!(
        "In {}: {} of {} runs on the base, {} of {} patched.",
        item.pair,
        base.shown(),
        base.counts.len(),
        patched.shown(),
        patched.counts.len()
    )];
    if base.most() > 0 && patched.most() > base.most() {
        let (most, on_base) = (patched.most(), base.most());
        lines.push(format!(
            "A run has {most} of them with the patch, and {on_base} on the base."
        ));
    }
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
        let names: Vec<_> = names.map(|(_, name)| name.clone()).collect();
        lines.extend((!names.is_empty()).then(|| format!("{words} {}.", some_of(names))));
    }
    lines
}

pub fn some_of(mut names: Vec<String>) -> String {
    if names.len() > NAMED_CASES {
        let more = names.drain(NAMED_CASES - 1..).count();
        names.push(format!("and {more} more"));
    }
    names.join(", ")
}

/// What has watched each of the `projects`, or could not.
pub fn unseen_in(kernel: &Kernel, projects: &BTreeSet<Project>) -> Vec<String> {
    let remark = |project: &Project| match (project, kernel.user_checkers()) {
        (Project::Linux, _) => unseen_by(kernel),
        (_, Checkers::Off) => {
            format!("{project} has no sanitizer, so leaks and most bad accesses cannot be seen")
        }
        _ => format!(
            "ASan, UBSan and a leak check have watched {project}'s driver, which is built with -O0"
        ),
    };
    projects.iter().map(remark).collect()
}

/// What a kernel has no means to notice, and the option that would give it those.
fn unseen_by(kernel: &Kernel) -> String {
    let checkers = [
        ("KASAN", "most uses after free and accesses out of bounds"),
        ("DEBUG_ATOMIC_SLEEP", "sleeping in atomic context"),
        ("PROVE_LOCKING", "a wrong order of locks"),
    ];
    let has = |option| {
        kernel
            .config
            .as_ref()
            .is_some_and(|config| config.has(option))
    };
    let unmeasured = "the speed of the data path is not compared";
    if kernel.checkers() > Checkers::Off {
        let all = if kernel.checkers() == Checkers::All {
            "all checkers"
        } else {
            "KASAN, UBSAN and the checks of sleeping and of lists"
        };
        return format!("{all} have watched every case; {unmeasured}");
    }
    let lacking = checkers.iter().filter(|(option, _)| !has(option));
    let lacking = Vec::from_iter(lacking.map(|(option, what)| format!("{what} (no {option})")));
    if lacking.is_empty() {
        return unmeasured.into();
    }
    format!(
        "this kernel cannot see {}; {unmeasured}",
        lacking.join(", ")
    )
}
