//! Verdicts, and the exit statuses that tell them.

use std::fmt;

use serde::{Deserialize, Serialize};

pub const FAILED: u8 = 1;
pub const WRONG_USAGE: u8 = 2;
/// What `git bisect run` takes as "skip".
pub const COULD_NOT_TEST: u8 = 125;

/// A mistake in what the command line names, found before anything was run.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct WrongUsage(pub anyhow::Error);

/// In order of precedence: of several, the last counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    #[default]
    Skipped,
    Passed,
    CouldNotTest,
    Failed,
}

impl Verdict {
    /// Such as "3 passed, 1 failed, 0 skipped, 0 not tested".
    pub fn tally(verdicts: impl Iterator<Item = Self> + Clone) -> String {
        let count = |kind| {
            format!(
                "{} {kind}",
                verdicts.clone().filter(|&verdict| verdict == kind).count()
            )
        };
        [
            Self::Passed,
            Self::Failed,
            Self::Skipped,
            Self::CouldNotTest,
        ]
        .map(count)
        .join(", ")
    }

    /// After trouble of manatest's own. A failure that was seen stays one.
    pub fn with_mishap(self) -> Self {
        self.max(Self::CouldNotTest)
    }

    pub fn exit_status(self) -> u8 {
        match self {
            Self::Passed => 0,
            Self::Failed => FAILED,
            // With all of them skipped, nothing was tested.
            Self::CouldNotTest | Self::Skipped => COULD_NOT_TEST,
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Skipped => "skipped",
            Self::Passed => "passed",
            Self::CouldNotTest => "not tested",
            Self::Failed => "failed",
        })
    }
}
