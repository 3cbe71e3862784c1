//! What came of one scenario.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::timeline::Timeline;
use crate::verdict::Verdict;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub name: String,
    /// Which of its `--repeat` runs this is, from 1.
    pub round: Option<u32>,
    pub summary: String,
    /// The kernel and the accelerator.
    pub guest: String,
    pub verdict: Verdict,
    /// Says why in place of the checks.
    pub headline: Option<String>,
    pub checks: Vec<Check>,
    /// What concerns no one check.
    pub notes: Vec<String>,
    /// The known defects that showed.
    pub defects: Vec<String>,
    /// What went wrong has the symptom of the scenario's bug.
    pub shows_bug: bool,
    pub seconds: f64,
    /// What QEMU had used when the guest was up.
    pub boot_cpu_seconds: f64,
    /// What a sweep has used for each point.
    pub point_cpu_seconds: f64,
    pub folder: PathBuf,
    /// The command that repeats it.
    pub again: String,
    pub timeline: Timeline,
}

/// A step, or something that is checked of every scenario.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Check {
    pub name: String,
    pub outcome: Outcome,
    pub notes: Vec<String>,
    pub problems: Vec<Problem>,
    /// When a step began, in seconds of Unix time.
    pub start: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    #[default]
    Passed,
    Failed,
    TimedOut,
    /// It failed, by a defect that is known or in the baseline.
    Expected,
    Skipped(String),
    /// It could not be carried out.
    Error(String),
}

/// One thing that fails a check.
#[derive(Clone, Serialize, Deserialize)]
pub struct Problem {
    pub witness: Witness,
    /// The same whenever the same thing goes wrong: it has no address, id or time.
    pub signature: String,
    /// A headline, and then all that is known of it.
    pub evidence: Vec<String>,
}

/// In order of how close each is to the cause.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Witness {
    Kernel,
    Ledger,
    Step,
}

impl Outcome {
    pub fn verdict(&self) -> Verdict {
        match self {
            Self::Passed | Self::Expected => Verdict::Passed,
            Self::Failed | Self::TimedOut => Verdict::Failed,
            Self::Skipped(_) => Verdict::Skipped,
            Self::Error(_) => Verdict::CouldNotTest,
        }
    }
}

impl Check {
    pub fn new(name: &str, outcome: Outcome) -> Self {
        Self {
            name: name.to_owned(),
            outcome,
            ..Self::default()
        }
    }

    pub fn fail(&mut self, problem: Problem) {
        self.outcome = Outcome::Failed;
        self.problems.push(problem);
    }
}

impl Record {
    pub fn title(&self) -> String {
        match self.round {
            Some(round) => format!("{} (run {round})", self.name),
            None => self.name.clone(),
        }
    }

    pub fn problems(&self) -> impl Iterator<Item = &Problem> {
        self.checks.iter().flat_map(|check| &check.problems)
    }

    /// Why it did not pass, a line for each cause.
    pub fn causes(&self) -> Vec<String> {
        if let Some(headline) = &self.headline {
            return vec![headline.clone()];
        }
        let mut causes = Vec::new();
        for check in &self.checks {
            match &check.outcome {
                Outcome::Failed | Outcome::TimedOut => {
                    causes.extend(
                        check
                            .problems
                            .iter()
                            .flat_map(|problem| problem.evidence.first())
                            .cloned(),
                    );
                }
                Outcome::Error(why) => causes.push(format!(
                    "{}: {}",
                    check.name,
                    check.notes.last().unwrap_or(why)
                )),
                Outcome::Skipped(why) if self.verdict == Verdict::Skipped => {
                    return vec![why.clone()];
                }
                _ => {}
            }
        }
        causes.dedup();
        match causes.is_empty() && self.verdict != Verdict::Passed {
            true => self.notes.clone(),
            false => causes,
        }
    }
}
