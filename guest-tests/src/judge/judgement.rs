//! What the judge gives. These are parts of `results.json`.

use serde::{Deserialize, Serialize};

use super::signature::{Functions, Signature};
use crate::verdict::Verdict;

const SHOWN_CAUSES_OF_A_CHECK: usize = 8;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Judgement {
    pub verdict: Verdict,
    /// Says why in place of the checks.
    pub headline: Option<String>,
    pub checks: Vec<Check>,
    /// What concerns no one check.
    pub notes: Vec<String>,
    /// Causes of the verdict that neither the checks nor the headline give.
    pub more_causes: Vec<String>,
    /// What a reader must know even of a pass: what was not checked, and a defect that did not show.
    pub caveats: Vec<String>,
    /// What the driver has asked for that the device does not know.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub limits: Vec<String>,
    /// A line for each optional rule whose site these drivers lack.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub missing_sites: Vec<String>,
    /// The known defects that showed.
    pub defects: Vec<String>,
    /// What went wrong has the symptom of the scenario's bug.
    pub shows_bug: bool,
}

/// A step, or something that is checked of every scenario.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Check {
    pub name: String,
    pub outcome: Ruling,
    pub notes: Vec<String>,
    pub problems: Vec<Problem>,
    /// Those of known defects, which have failed nothing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub known: Vec<Problem>,
    /// Of the drivers that have given the problems.
    #[serde(skip_serializing_if = "Functions::is_unknown")]
    pub functions: Functions,
    /// Why it may have missed a mistake of the driver.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<String>,
    /// When a step began, in seconds of Unix time.
    pub start: f64,
    /// Its notes are what the step has observed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_report: bool,
    /// It has failed, which it may.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub failed_as_allowed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ruling {
    #[default]
    Passed,
    Failed,
    TimedOut,
    /// It failed, and each of its problems is excused.
    Expected,
    Skipped(String),
    /// It could not be carried out.
    Error(String),
}

/// One thing that went wrong.
#[derive(Clone, Serialize, Deserialize)]
pub struct Problem {
    pub witness: Witness,
    #[serde(flatten)]
    pub signature: Signature,
    /// How many warnings or objects it stands for.
    #[serde(default = "once")]
    pub count: u32,
    /// The id of the known defect that it is, or the name of the scenario whose bug it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// A built-in scenario that shows the like. That does not prove the same cause.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resembles: Option<String>,
    /// A headline, and then all that is known of it.
    pub evidence: Vec<String>,
    /// What a symptom is matched against. It leaves out the names that the scenario chose.
    #[serde(skip)]
    pub(super) facts: Vec<String>,
    /// The signature of the problem that this one is the mere consequence of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follows: Option<String>,
    /// The scenario's `[bug]` describes it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_of_bug: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub excuse: Option<Excuse>,
}

/// In order of how close each is to the cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Witness {
    Kernel,
    /// A program that uses a build of DPDK or rdma-core.
    Program,
    Ledger,
    Step,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Excuse {
    KnownDefect,
    OpenDefect,
    Baseline,
}

fn once() -> u32 {
    1
}

impl Problem {
    pub fn new(witness: Witness, signature: Signature, evidence: Vec<String>) -> Self {
        Self {
            witness,
            signature,
            count: 1,
            label: None,
            resembles: None,
            facts: evidence.clone(),
            evidence,
            follows: None,
            is_of_bug: false,
            excuse: None,
        }
    }

    pub fn headline(&self) -> &str {
        self.evidence
            .first()
            .map_or(self.signature.as_str(), String::as_str)
    }
}

impl Ruling {
    pub fn verdict(&self) -> Verdict {
        match self {
            Self::Passed | Self::Expected => Verdict::Passed,
            Self::Failed | Self::TimedOut => Verdict::Failed,
            Self::Skipped(_) => Verdict::Skipped,
            Self::Error(_) => Verdict::CouldNotTest,
        }
    }

    pub(super) fn not_reached() -> Self {
        Self::Skipped("not reached".into())
    }
}

impl Check {
    pub fn new(name: &str, outcome: Ruling) -> Self {
        Self {
            name: name.to_owned(),
            outcome,
            ..Self::default()
        }
    }

    /// It cannot pass, whatever is excused.
    pub(super) fn could_not_look(&mut self, why: String) {
        self.outcome = Ruling::Error("could not look".into());
        self.notes.push(why);
    }

    /// It passes without having looked.
    pub(super) fn skip_for(&mut self, why: String) {
        self.outcome = Ruling::Skipped(why.clone());
        self.gaps.push(why);
    }

    pub fn new_problems(&self) -> impl Iterator<Item = &Problem> {
        self.problems
            .iter()
            .filter(|problem| problem.excuse.is_none())
    }

    fn causes(&self) -> Vec<String> {
        match &self.outcome {
            Ruling::Failed | Ruling::TimedOut => {
                let mut causes: Vec<_> = self
                    .new_problems()
                    .map(|problem| problem.headline().to_owned())
                    .collect();
                causes.dedup();
                let more = causes.len().saturating_sub(SHOWN_CAUSES_OF_A_CHECK);
                causes.truncate(SHOWN_CAUSES_OF_A_CHECK);
                causes
                    .extend((more > 0).then(|| format!("and {more} more under \"{}\"", self.name)));
                causes
            }
            Ruling::Error(why) => vec![format!(
                "{}: {}",
                self.name,
                self.notes.last().unwrap_or(why)
            )],
            _ => Vec::new(),
        }
    }
}

impl Judgement {
    /// Adds trouble of manatest's own.
    pub fn add_mishap(&mut self, text: String) {
        self.verdict = self.verdict.with_mishap();
        self.more_causes.push(text);
    }

    pub fn problems(&self) -> impl Iterator<Item = &Problem> {
        self.checks.iter().flat_map(|check| &check.problems)
    }

    /// Whether it has passed, or has only problems that a program lives through. A base may have those in every run.
    pub fn has_worked(&self) -> bool {
        let is_mild = |it: &Problem| it.witness == Witness::Program && !it.signature.is_crash();
        let has_worked = |check: &Check| match check.outcome.verdict() {
            Verdict::Failed => check.new_problems().all(is_mild),
            verdict => verdict != Verdict::CouldNotTest,
        };
        self.verdict == Verdict::Passed
            || (self.verdict == Verdict::Failed
                && self.more_causes.is_empty()
                && self.checks.iter().all(has_worked))
    }

    /// Of the drivers that have given its problems.
    pub fn functions(&self) -> &Functions {
        let mut all = self.checks.iter().map(|check| &check.functions);
        all.find(|functions| !functions.is_unknown())
            .unwrap_or(Functions::UNKNOWN)
    }

    /// Why it did not pass, a line for each cause.
    pub fn causes(&self) -> Vec<String> {
        let skip = self.checks.iter().find_map(|check| match &check.outcome {
            Ruling::Skipped(why) if self.verdict == Verdict::Skipped => Some(why),
            _ => None,
        });
        let mut causes = match self.headline.as_ref().or(skip) {
            Some(cause) => vec![cause.clone()],
            None => self.checks.iter().flat_map(Check::causes).collect(),
        };
        causes.extend(self.more_causes.iter().map(|text| text.replace('\n', " ")));
        if causes.is_empty() && self.verdict != Verdict::Passed {
            return self.notes.clone();
        }
        causes
    }
}
