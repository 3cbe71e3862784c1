//! What an exploration has found, one finding for each cause.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use manasim_qemu::digest;
use serde::{Deserialize, Serialize};

use super::program::Program;
use super::vocabulary::Need;
use crate::judge::{Problem, Witness};

pub const FOLDER: &str = "findings";
/// Each has a folder of logs.
pub const MOST_FINDINGS: usize = 200;
const LONGEST_NAME: usize = 60;
const HUNG: &str = "hung task";
const HUNG_AT_A_LOCK: &str = "hung task: __mutex_lock";
const WARNING: &str = "WARNING";

#[derive(Clone, Serialize, Deserialize)]
pub struct Finding {
    pub signature: String,
    pub witness: Witness,
    /// As in [`Problem`].
    #[serde(default)]
    pub is_misuse: bool,
    /// What the same cause has given at other times.
    pub aliases: BTreeSet<String>,
    /// The built-in scenario whose symptom it has.
    pub known_as: Option<String>,
    pub program: Program,
    pub standing: Standing,
    /// Of all the programs that have been settled for it.
    pub likeliest: Need,
    /// In how many of how many fresh guests its file has shown it.
    pub rate: (u32, u32),
    /// How often the search has met it.
    pub sightings: u32,
    /// The seconds from the start to the first time.
    pub found_after: u64,
    /// Another crash that its scenario gives without the patch.
    #[serde(default)]
    pub crash_of_base: Option<String>,
    /// Its files have a name in which its faults have no part, although its signature does not tell its cause.
    #[serde(default)]
    pub has_plain_name: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Standing {
    /// No line of it can be left out.
    Minimal,
    /// The time ran out before that was known.
    Confirmed,
    /// The drivers show it without the patch too.
    OfBase,
    /// No fresh guest has shown it, or it is undecided whether the patch is to blame.
    Unconfirmed,
    Untried,
}

impl Finding {
    pub fn new(witness: Witness, signature: &str, program: Program, found_after: u64) -> Self {
        Self {
            signature: signature.to_owned(),
            witness,
            is_misuse: false,
            aliases: BTreeSet::new(),
            known_as: None,
            likeliest: program.needs(),
            program,
            standing: Standing::Untried,
            rate: (0, 0),
            sightings: 1,
            found_after,
            crash_of_base: None,
            has_plain_name: false,
        }
    }

    pub fn has(&self, signature: &str) -> bool {
        let mut own = self.aliases.iter().chain([&self.signature]);
        own.any(|one| place(one) == place(signature))
    }

    /// For a run of its own program, in which a race may bring the kernel down otherwise.
    pub fn is_shown_by(&self, problem: &Problem) -> bool {
        let [own, other] = [&self.signature, &problem.signature].map(|one| driver_function(one));
        let are_crashes = self.is_crash() && is_crash(problem.witness, &problem.signature);
        self.has(&problem.signature)
            || self.may_wait_for(problem)
            || (are_crashes && own.is_some() && own == other)
    }

    fn may_wait_for(&self, problem: &Problem) -> bool {
        self.is_bystander() && problem.signature.starts_with(HUNG)
    }

    fn is_bystander(&self) -> bool {
        is_bystander(&self.signature)
    }

    /// Only the kernel's reports have a trace. A leak or a dead NIC looks the same whatever has led to it.
    fn tells_its_cause(&self) -> bool {
        self.witness == Witness::Kernel && !self.is_bystander()
    }

    /// Whether the base has it too. Another crash there, even in the same function, may have another cause.
    pub fn is_among(&mut self, problems_of_base: &[Problem]) -> bool {
        let mut problems = problems_of_base.iter();
        let crash = (problems.clone()).find(|one| is_crash(one.witness, &one.signature));
        if let Some(crash) = crash {
            self.crash_of_base = Some(crash.signature.clone());
        }
        problems
            .any(|one| place(&one.signature) == place(&self.signature) || self.may_wait_for(one))
    }

    /// A race of the base may end anywhere, so only a scenario that the base lives through blames the patch.
    pub fn is_undecided(&self) -> bool {
        self.is_crash() && self.crash_of_base.is_some() && self.standing != Standing::OfBase
    }

    /// Each has its signature, and the defect that it is the symptom of. As an alias, another known
    /// defect would never be found.
    pub fn note_other_crashes(&mut self, crashes: Vec<(String, Option<String>)>) {
        for (signature, name) in crashes {
            if name.is_none() || name == self.known_as {
                self.aliases.insert(signature);
            }
        }
    }

    /// Whether it is the cause when `program` gives `signature`.
    pub fn explains(&self, signature: &str, program: &Program) -> bool {
        let is_alike = self.tells_its_cause()
            || !self.is_confirmed()
            || self.program.triggers().is_subset(&program.triggers());
        self.has(signature) && is_alike || self.warns_alike(signature, program)
    }

    /// One function warns after the same faults. Which action has led there makes no other cause.
    fn warns_alike(&self, signature: &str, program: &Program) -> bool {
        let [own, other] = [&*self.signature, signature].map(|one| one.split(" < ").next());
        let triggers = self.program.triggers();
        let has_its_faults = !triggers.is_empty() && triggers.is_subset(&program.triggers());
        self.is_confirmed() && signature.starts_with(WARNING) && own == other && has_its_faults
    }

    pub fn is_crash(&self) -> bool {
        is_crash(self.witness, &self.signature)
    }

    pub fn is_confirmed(&self) -> bool {
        self.standing <= Standing::Confirmed
    }

    pub fn is_confirmed_as(&self, defect: &str) -> bool {
        self.is_confirmed() && self.known_as.as_deref() == Some(defect)
    }

    pub fn has_cause_of(&self, other: &Self) -> bool {
        let are_confirmed = self.is_confirmed() && other.is_confirmed();
        // The ledger has the same words for any leak of one kind of object.
        let is_same_defect = (self.witness != Witness::Ledger || self.is_misuse)
            && (self.known_as.as_ref()).is_some_and(|name| other.is_confirmed_as(name));
        let is_same_run = match (self.is_crash(), other.is_crash()) {
            (true, true) => self.program.is_same_race(&other.program),
            // A known warning must not hide the crash that follows it.
            (true, false) if other.known_as.is_some() => false,
            (false, true) if self.known_as.is_some() => false,
            _ => self.program == other.program,
        };
        self.explains(&other.signature, &other.program)
            || other.explains(&self.signature, &self.program)
            || are_confirmed && (is_same_defect || is_same_run)
    }

    /// Two known defects stay apart, although one run may show both.
    fn is_known_as_other_than(&self, other: &Self) -> bool {
        let names = self.known_as.as_ref().zip(other.known_as.as_ref());
        names.is_some_and(|(own, other)| own != other)
    }

    fn take_over(&mut self, other: &Self) {
        self.aliases
            .extend(other.aliases.iter().chain([&other.signature]).cloned());
        self.sightings = self.sightings.saturating_add(other.sightings);
        self.likeliest = self.likeliest.min(other.likeliest);
        self.found_after = self.found_after.min(other.found_after);
    }

    /// The least is the likeliest in the field.
    pub fn rank(&self) -> impl Ord + use<> {
        let program = &self.program;
        let size = (program.faults(), program.0.len());
        (!self.is_confirmed(), program.needs(), size, self.standing)
    }

    /// Of its file and its folder of logs. Every machine gives it the same.
    pub fn name(&self) -> String {
        let words = self
            .signature
            .split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let mut name = String::new();
        for word in words.filter(|word| !word.is_empty()) {
            if name.len() + word.len() < LONGEST_NAME {
                name += &format!("{}-", word.to_lowercase());
            }
        }
        let triggers = self.program.triggers().into_iter();
        let is_plain = self.has_plain_name || self.tells_its_cause() || !self.is_confirmed();
        let cause = triggers.filter(|_| !is_plain);
        let parts = [&*self.signature]
            .into_iter()
            .chain(cause)
            .map(str::to_owned);
        name + &digest(&Vec::from_iter(parts))[..4]
    }

    /// Earlier releases name a bystander's files by its signature alone.
    pub fn find_files_in(&mut self, out: &Path) {
        let has_file = |one: &Self| one.folder_in(out).with_extension("toml").exists();
        let plain = Self {
            has_plain_name: true,
            ..self.clone()
        };
        self.has_plain_name |= self.is_bystander() && !has_file(self) && has_file(&plain);
    }

    /// What is not confirmed is kept apart.
    pub fn folder_in(&self, out: &Path) -> PathBuf {
        let folder = if self.is_confirmed() {
            FOLDER
        } else {
            "unconfirmed"
        };
        out.join(folder).join(self.name())
    }
}

/// Any report of the kernel's but a warning.
pub fn is_crash(witness: Witness, signature: &str) -> bool {
    witness == Witness::Kernel && !signature.starts_with(WARNING)
}

/// A task that waits for a lock which the driver keeps. Which one is reported first is chance.
fn is_bystander(signature: &str) -> bool {
    signature.starts_with(HUNG) && driver_function(signature).is_none()
}

/// The problems of a run that stand for a finding. What follows its first mostly comes of that,
/// but a known warning must not hide a crash, nor a task that waits for a lock the one that has it.
pub fn leading(problems: &[Problem]) -> Vec<&Problem> {
    let waits =
        |one: &Problem| is_bystander(&one.signature) || one.signature.starts_with(HUNG_AT_A_LOCK);
    let holder = (problems.iter()).find(|one| one.signature.starts_with(HUNG) && !waits(one));
    let mut problems = (problems.iter()).map(|one| holder.filter(|_| waits(one)).unwrap_or(one));
    let is_crash = |one: &&Problem| is_crash(one.witness, &one.signature);
    let first = problems.next();
    let crash = (problems.find(is_crash)).filter(|_| first.is_some_and(|one| !is_crash(&one)));
    first.into_iter().chain(crash).collect()
}

/// The innermost.
fn driver_function(signature: &str) -> Option<&str> {
    signature.split(' ').find(|word| word.starts_with("mana_"))
}

/// A trace's signature up to the driver's function that has gone wrong. Who has called that, such
/// as an unbind or a reset, makes no other cause.
fn place(signature: &str) -> &str {
    let mut ends = signature.match_indices(" < mana_").map(|(at, _)| at);
    ends.nth(1).map_or(signature, |end| &signature[..end])
}

/// Adds `new` to `findings`. Of those with one cause the best stays, and the others are returned.
pub fn join(findings: &mut Vec<Finding>, new: Finding) -> Vec<Finding> {
    let mut kin: Vec<_> = findings
        .extract_if(.., |old| old.has_cause_of(&new))
        .collect();
    kin.push(new);
    // Of those that are as likely, one with a known symptom is the best.
    kin.sort_by_key(|one| {
        let likelihood = (!one.is_confirmed(), one.program.needs());
        (likelihood, one.known_as.is_none(), one.rank())
    });
    let mut others = Vec::new();
    // There is one round for each known defect among them.
    while !kin.is_empty() {
        let mut best = kin.remove(0);
        best.known_as = (best.known_as).or_else(|| kin.iter().find_map(|one| one.known_as.clone()));
        let same = Vec::from_iter(kin.extract_if(.., |one| !one.is_known_as_other_than(&best)));
        same.iter().for_each(|other| best.take_over(other));
        best.likeliest = best.likeliest.min(best.program.needs());
        best.aliases.remove(&best.signature);
        findings.push(best);
        others.extend(same);
    }
    findings.sort_by_key(Finding::rank);
    others
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::explore::program::tests::program;

    #[test]
    fn one_cause_is_one_finding_and_the_likeliest_comes_first() {
        let findings = joined(&[
            ("a", "rule --on CREATE_PD --do fail|traffic", None),
            ("b", "rule --on CREATE_PD --do fail|traffic", None),
            ("c", "rule --on event --do repeat", Some("race")),
            ("d", "manasim ctl reset|unbind", Some("race")),
            ("e", "manasim ctl reset|manasim ctl reset", None),
        ]);
        assert_eq!(findings, [r#"d {"c"}"#, "e {}", r#"a {"b"}"#]);
    }

    fn joined(all: &[(&str, &str, Option<&str>)]) -> Vec<String> {
        let mut findings = Vec::new();
        for &(signature, text, known_as) in all {
            let finding = Finding {
                standing: Standing::Minimal,
                known_as: known_as.map(String::from),
                ..Finding::new(Witness::Kernel, signature, program(text), 0)
            };
            join(&mut findings, finding);
        }
        let short = |one: &Finding| format!("{} {:?}", one.signature, one.aliases);
        findings.iter().map(short).collect()
    }

    #[test]
    fn a_known_warning_does_not_hide_the_crash_that_follows_it() {
        let both = |name| joined(&[("BUG", "unbind", None), ("WARNING", "unbind", name)]);
        assert_eq!(both(None), [r#"BUG {"WARNING"}"#]);
        assert_eq!(both(Some("known")), ["BUG {}", "WARNING {}"]);
    }

    #[test]
    fn a_race_is_one_finding_whatever_its_pauses_but_known_defects_stay_apart() {
        let mut findings = joined(&[
            ("a", "manasim ctl reset|unbind", Some("early")),
            ("b", "manasim ctl reset|sleep 1|unbind", Some("late")),
            (
                "c",
                "rule --on f:entry --do delay|manasim ctl reset|remove",
                None,
            ),
            ("d", "manasim ctl reset|sleep 1|suspend_devices", None),
            ("e", "rule --on CREATE_CQ --do reset|pingpong|remove", None),
            ("f", "rule --on CREATE_CQ --do reset|unbind; bind", None),
            ("g", "rule --on A --do fail|manasim ctl reset|remove", None),
            ("h", "up|manasim ctl reset|sleep 1|unbind; bind", None),
        ]);
        findings.sort();
        assert_eq!(
            findings,
            [r#"a {"c", "e", "h"}"#, "b {}", "d {}", "f {}", "g {}"]
        );
    }

    #[test]
    fn a_defect_is_one_finding_although_it_shares_a_race_with_another() {
        let findings = joined(&[
            ("a", "manasim ctl flr", Some("early")),
            ("b", "manasim ctl reset|unbind", Some("late")),
            ("c", "rule --on A --do reset|up|remove", Some("early")),
        ]);
        assert_eq!(findings, ["b {}", r#"c {"a"}"#]);
    }

    #[test]
    fn a_race_does_not_take_another_known_defect_for_its_own() {
        let mut finding = Finding::new(Witness::Kernel, "a", Program::default(), 0);
        finding.note_other_crashes(vec![("b".into(), None), ("c".into(), Some("known".into()))]);
        assert_eq!(["b", "c"].map(|one| finding.has(one)), [true, false]);
    }

    #[test]
    fn a_race_may_crash_otherwise_in_the_same_function() {
        let finding = Finding::new(Witness::Kernel, "BUG: f < mana_a", Program::default(), 0);
        let shown = ["rcu: g < mana_a", "BUG: f < mana_b", "WARNING: f < mana_a"].map(|other| {
            finding.is_shown_by(&Problem::new(Witness::Kernel, other.into(), Vec::new()))
        });
        assert_eq!(shown, [true, false, false]);
    }

    #[test]
    fn another_crash_of_the_base_neither_excuses_nor_blames_a_patch() {
        let mut finding = Finding::new(Witness::Kernel, "BUG: f < mana_a", Program::default(), 0);
        let other = "BUG: g < mana_a";
        finding.aliases.insert(other.into());
        let problem = |text: &str| [Problem::new(Witness::Kernel, text.into(), Vec::new())];
        assert!(!finding.is_among(&[]) && !finding.is_undecided());
        assert!(!finding.is_among(&problem(other)) && finding.is_undecided());
        assert_eq!(finding.crash_of_base.as_deref(), Some(other));
        assert!(finding.is_among(&problem("BUG: f < mana_a")));
    }

    #[test]
    fn any_hung_task_shows_a_bystander_which_explains_no_other_fault() {
        let (signature, own) = ("hung task: lock < linkwatch", "rule --on A --do fail|up");
        let mut finding = Finding {
            standing: Standing::Minimal,
            ..Finding::new(Witness::Kernel, signature, program(own), 0)
        };
        let other = Problem::new(Witness::Kernel, "hung task: lock < dad".into(), Vec::new());
        assert!(finding.is_shown_by(&other));
        assert!(finding.is_among(&[other]));
        let explains = |text| finding.explains(signature, &program(text));
        assert_eq!(
            [own, "rule --on B --do fail|up"].map(explains),
            [true, false]
        );
    }

    #[test]
    fn the_task_that_has_a_lock_stands_for_those_that_wait() {
        let leading = |signatures: &[&str]| {
            let problem = |text: &&str| Problem::new(Witness::Kernel, text.to_string(), Vec::new());
            let problems = Vec::from_iter(signatures.iter().map(problem));
            Vec::from_iter(leading(&problems).iter().map(|one| one.signature.clone()))
        };
        let [outside, inside, holder] = [
            "hung task: __mutex_lock < linkwatch",
            "hung task: __mutex_lock < mana_a",
            "hung task: msleep < mana_b",
        ];
        assert_eq!(leading(&[outside, inside, holder]), [holder]);
        assert_eq!(leading(&["WARNING", inside, holder]), ["WARNING", holder]);
        assert_eq!(leading(&[inside, outside]), [inside]);
        assert_eq!(leading(&["BUG", holder]), ["BUG"]);
    }

    #[test]
    fn the_same_leak_after_another_fault_is_another_finding() {
        let leak = Finding {
            standing: Standing::Minimal,
            ..Finding::new(
                Witness::Ledger,
                "leak",
                program("rule --on A --do fail|up"),
                0,
            )
        };
        let others = [
            "up|rule --on A --do drop|rule --on B --do fail",
            "rule --on B --do fail|up",
        ];
        assert_eq!(
            others.map(|text| leak.explains("leak", &program(text))),
            [true, false]
        );
    }

    #[test]
    fn a_known_misuse_is_one_finding_whatever_the_fault_but_a_leak_is_not() {
        let count = |is_misuse| {
            let mut findings = Vec::new();
            for text in ["rule --on A --do fail|up", "rule --on B --do fail|up"] {
                let finding = Finding {
                    standing: Standing::Minimal,
                    known_as: Some("known".into()),
                    is_misuse,
                    ..Finding::new(Witness::Ledger, "a", program(text), 0)
                };
                join(&mut findings, finding);
            }
            findings.len()
        };
        assert_eq!([true, false].map(count), [1, 2]);
    }

    #[test]
    fn a_report_at_one_place_is_one_finding_whoever_has_called() {
        let signature = "WARNING: f < mana_a < mana_b";
        let finding = Finding::new(Witness::Kernel, signature, Program::default(), 0);
        let others = ["f < mana_a < mana_c", "f < mana_b", "g < mana_a < mana_b"];
        assert_eq!(
            others.map(|path| finding.has(&format!("WARNING: {path}"))),
            [true, false, false]
        );
    }

    #[test]
    fn a_warning_after_one_fault_is_one_finding_whatever_the_action() {
        let findings = joined(&[
            ("WARNING: f < a", "rule --on A --do fail|up", None),
            ("WARNING: f < b", "rule --on A --do drop|up|down", None),
            ("WARNING: f < c", "rule --on B --do fail|up|up|up", None),
        ]);
        let first = r#"WARNING: f < a {"WARNING: f < b"}"#;
        assert_eq!(findings, [first, "WARNING: f < c {}"]);
    }

    #[test]
    fn a_guests_text_names_no_other_folder() {
        let name = Finding::new(Witness::Kernel, "../../x: a < b.c", Program::default(), 0).name();
        assert!(name.starts_with("x-a-b-c-"), "{name}");
    }
}
