//! What an exploration has found, one finding for each cause.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use manasim_qemu::digest;
use serde::{Deserialize, Serialize};

use super::program::Program;
use super::vocabulary::Need;
use crate::judge::{Problem, Signature, Witness};

pub const FOLDER: &str = "findings";
/// Each has a folder of logs.
pub const MOST_FINDINGS: usize = 200;
const LONGEST_NAME: usize = 60;

#[derive(Clone, Serialize, Deserialize)]
pub struct Finding {
    #[serde(flatten)]
    pub signature: Signature,
    /// Of its file and its folder of logs. Every machine gives it the same.
    #[serde(default)]
    pub name: String,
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
    /// Only the patched drivers have shown it, and that is not enough to blame the patch.
    Undecided,
    /// No fresh guest has shown it.
    Unconfirmed,
    Untried,
}

impl Finding {
    pub fn new(witness: Witness, signature: Signature, program: Program, found_after: u64) -> Self {
        Self {
            name: name_for(&signature, BTreeSet::new()),
            signature,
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
        }
    }

    pub fn has(&self, signature: &Signature) -> bool {
        let is_alias = |text: &String| Signature::from_text(text).has_same_place(signature);
        self.signature.has_same_place(signature) || self.aliases.iter().any(is_alias)
    }

    /// For a run of its own program, in which a race may bring the kernel down otherwise.
    pub fn is_shown_by(&self, other: &Signature) -> bool {
        let own = &self.signature;
        let function = own
            .driver_function()
            .filter(|_| own.is_crash() && other.is_crash());
        self.has(other)
            || (is_bystander(own) && other.is_hung_task())
            || (function.is_some() && function == other.driver_function())
    }

    /// A leak or a dead NIC looks the same whatever has led to it.
    fn tells_its_cause(&self) -> bool {
        self.signature.has_trace() && !is_bystander(&self.signature)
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
    pub fn explains(&self, signature: &Signature, program: &Program) -> bool {
        let (own, its) = (self.program.triggers(), program.triggers());
        let is_alike = match self.standing {
            // The patch may give the same where the base does not.
            Standing::OfBase => own == its,
            _ => self.tells_its_cause() || !self.is_confirmed() || own.is_subset(&its),
        };
        // Which action has led to a warning after the same faults makes no other cause.
        let warns_alike = self.is_confirmed()
            && self.signature.warns_where(signature)
            && !own.is_empty()
            && own.is_subset(&its);
        (self.has(signature) && is_alike) || warns_alike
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
        let is_same_run = match (self.signature.is_crash(), other.signature.is_crash()) {
            // A known warning must not hide the crash that follows it.
            (true, false) if other.known_as.is_some() => false,
            (false, true) if self.known_as.is_some() => false,
            _ => self.program == other.program,
        };
        // What is the base's must not pass its signature on to the patch's finding, nor take that one's.
        let are_of_one_side =
            (self.standing == Standing::OfBase) == (other.standing == Standing::OfBase);
        let is_explained = self.explains(&other.signature, &other.program)
            || other.explains(&self.signature, &self.program);
        (are_of_one_side && is_explained) || (are_confirmed && (is_same_defect || is_same_run))
    }

    /// Two known defects stay apart, although one run may show both.
    fn is_known_as_other_than(&self, other: &Self) -> bool {
        let names = self.known_as.as_ref().zip(other.known_as.as_ref());
        names.is_some_and(|(own, other)| own != other)
    }

    fn take_over(&mut self, other: &Self) {
        self.aliases.extend(
            other
                .aliases
                .iter()
                .cloned()
                .chain([other.signature.to_string()]),
        );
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

    /// Gives it the name that goes with its standing and its program.
    pub fn rename(&mut self) {
        let is_plain = match self.standing {
            Standing::OfBase => false,
            _ => self.tells_its_cause() || !self.is_confirmed(),
        };
        let mut triggers = self.program.triggers();
        triggers.retain(|_| !is_plain);
        self.name = name_for(&self.signature, triggers);
    }

    /// What is not confirmed is kept apart.
    pub fn folder_in(&self, out: &Path) -> PathBuf {
        let folder = if self.is_confirmed() {
            FOLDER
        } else {
            "unconfirmed"
        };
        out.join(folder).join(&self.name)
    }
}

pub fn name_for(signature: &Signature, triggers: BTreeSet<&str>) -> String {
    let words = (signature.as_str()).split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let mut name = String::new();
    for word in words.filter(|word| !word.is_empty()) {
        if name.len() + word.len() < LONGEST_NAME {
            name += &format!("{}-", word.to_lowercase());
        }
    }
    let parts = [signature.as_str()].into_iter().chain(triggers);
    name + &digest(&Vec::from_iter(parts.map(str::to_owned)))[..4]
}

/// A task that waits for something which the driver keeps. Which one is reported first is chance.
fn is_bystander(signature: &Signature) -> bool {
    signature.is_hung_task() && signature.driver_function().is_none()
}

/// The problems of a run that stand for a finding. What follows its first mostly comes of that,
/// but a known warning must not hide a crash, nor a task that waits the one that hangs in the driver.
pub fn leading(problems: &[Problem]) -> Vec<&Problem> {
    let waits = |one: &Problem| is_bystander(&one.signature);
    let holder = (problems.iter()).find(|one| one.signature.is_hung_task() && !waits(one));
    let mut problems = (problems.iter()).map(|one| holder.filter(|_| waits(one)).unwrap_or(one));
    let is_crash = |one: &&Problem| one.signature.is_crash();
    let first = problems.next();
    let crash = (problems.find(is_crash)).filter(|_| first.is_some_and(|one| !is_crash(&one)));
    first.into_iter().chain(crash).collect()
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
        best.aliases.remove(best.signature.as_str());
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

    fn finding(signature: &str, text: &str) -> Finding {
        let signature = Signature::from_text(signature);
        let witness = signature
            .kind()
            .map_or(Witness::Ledger, |_| Witness::Kernel);
        Finding {
            standing: Standing::Minimal,
            ..Finding::new(witness, signature, program(text), 0)
        }
    }

    fn joined(all: &[(&str, &str, Option<&str>)]) -> Vec<String> {
        let mut findings = Vec::new();
        for &(signature, text, known_as) in all {
            let known_as = known_as.map(String::from);
            join(
                &mut findings,
                Finding {
                    known_as,
                    ..finding(signature, text)
                },
            );
        }
        let short =
            |one: &Finding| format!("{} {:?}", one.signature, one.aliases).replace("BUG: ", "");
        findings.iter().map(short).collect()
    }

    fn explains(finding: &Finding, text: &str) -> bool {
        finding.explains(&finding.signature, &program(text))
    }

    #[test]
    fn one_cause_is_one_finding_and_the_likeliest_comes_first() {
        let findings = joined(&[
            ("BUG: a", "rule --on CREATE_PD --do fail|traffic", None),
            ("BUG: b", "rule --on CREATE_PD --do fail|traffic", None),
            ("BUG: c", "rule --on event --do repeat", Some("race")),
            ("BUG: d", "manasim ctl reset|unbind", Some("race")),
            ("BUG: e", "manasim ctl reset|manasim ctl reset", None),
        ]);
        assert_eq!(findings, [r#"d {"c"}"#, "e {}", r#"a {"b"}"#]);
    }

    #[test]
    fn a_known_warning_does_not_hide_the_crash_that_follows_it() {
        let both = |name| joined(&[("BUG: a", "unbind", None), ("WARNING: b", "unbind", name)]);
        assert_eq!(both(None), [r#"a {"WARNING: b"}"#]);
        assert_eq!(both(Some("known")), ["a {}", "WARNING: b {}"]);
    }

    #[test]
    fn crashes_that_share_only_a_reset_and_an_unbind_stay_apart() {
        let findings = joined(&[
            ("BUG: a", "manasim ctl reset|unbind", Some("early")),
            ("BUG: b", "manasim ctl reset|sleep 1|unbind", None),
            ("BUG: c", "up|manasim ctl reset|sleep 1|remove", None),
        ]);
        assert_eq!(findings, ["a {}", "b {}", "c {}"]);
    }

    #[test]
    fn a_race_does_not_take_another_known_defect_for_its_own() {
        let mut finding = finding("a", "up");
        finding.note_other_crashes(vec![("b".into(), None), ("c".into(), Some("known".into()))]);
        assert_eq!(
            ["b", "c"].map(|one| finding.has(&Signature::from_text(one))),
            [true, false]
        );
    }

    #[test]
    fn a_race_may_crash_otherwise_in_the_same_function() {
        let finding = finding("BUG: f < mana_a", "up");
        let others = [
            "rcu: INFO: stall: g < mana_a",
            "BUG: f < mana_b",
            "WARNING: f < mana_a",
        ];
        let shown = others.map(|other| finding.is_shown_by(&Signature::from_text(other)));
        assert_eq!(shown, [true, false, false]);
    }

    #[test]
    fn what_the_base_has_after_one_fault_explains_nothing_else() {
        for signature in ["leak", "WARNING: f < mana_a"] {
            let (own, other) = ("rule --on A --do fail|up", "rule --on B --do fail|up");
            let standing = Standing::OfBase;
            let of_base = Finding {
                standing,
                ..finding(signature, own)
            };
            assert_eq!(
                [own, other, "up"].map(|text| explains(&of_base, text)),
                [true, false, false]
            );
            let mut findings = vec![of_base];
            assert!(join(&mut findings, finding(signature, "up")).is_empty());
        }
    }

    #[test]
    fn any_hung_task_shows_a_bystander_which_explains_no_other_fault() {
        let own = "rule --on A --do fail|up";
        let finding = finding("hung task: lock < linkwatch", own);
        assert!(finding.is_shown_by(&Signature::from_text("hung task: lock < dad")));
        assert_eq!(
            [own, "rule --on B --do fail|up"].map(|text| explains(&finding, text)),
            [true, false]
        );
    }

    #[test]
    fn the_task_that_hangs_in_the_driver_stands_for_those_that_wait() {
        let leading = |signatures: &[&str]| {
            let problem =
                |text: &&str| Problem::new(Witness::Kernel, Signature::from_text(text), Vec::new());
            let problems = Vec::from_iter(signatures.iter().map(problem));
            Vec::from_iter(
                leading(&problems)
                    .iter()
                    .map(|one| one.signature.to_string()),
            )
        };
        let [outside, holder] = [
            "hung task: __mutex_lock < linkwatch",
            "hung task: msleep < mana_b",
        ];
        assert_eq!(leading(&[outside, holder]), [holder]);
        assert_eq!(
            leading(&["WARNING: f", outside, holder]),
            ["WARNING: f", holder]
        );
        assert_eq!(leading(&["BUG: f", holder]), ["BUG: f"]);
    }

    #[test]
    fn the_same_leak_after_another_fault_is_another_finding() {
        let leak = finding("leak", "rule --on A --do fail|up");
        let others = [
            "up|rule --on A --do drop|rule --on B --do fail",
            "rule --on B --do fail|up",
        ];
        assert_eq!(others.map(|text| explains(&leak, text)), [true, false]);
    }

    #[test]
    fn a_known_misuse_is_one_finding_whatever_the_fault_but_a_leak_is_not() {
        let count = |is_misuse| {
            let mut findings = Vec::new();
            for text in ["rule --on A --do fail|up", "rule --on B --do fail|up"] {
                let known_as = Some("known".into());
                join(
                    &mut findings,
                    Finding {
                        known_as,
                        is_misuse,
                        ..finding("a", text)
                    },
                );
            }
            findings.len()
        };
        assert_eq!([true, false].map(count), [1, 2]);
    }

    #[test]
    fn a_report_at_one_place_is_one_finding_whoever_has_called() {
        let finding = finding("WARNING: f < mana_a < mana_b", "up");
        let others = ["f < mana_a < mana_c", "f < mana_b", "g < mana_a < mana_b"];
        let has = |path| finding.has(&Signature::from_text(&format!("WARNING: {path}")));
        assert_eq!(others.map(has), [true, false, false]);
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
        let name = finding("../../x: a < b.c", "up").name;
        assert!(name.starts_with("x-a-b-c-"), "{name}");
    }
}
