//! What counts as trouble, and which of it is known.

mod baseline;
mod known;
mod splat;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use self::baseline::Baseline;
pub use self::known::{Defect, KnownDefects};
pub use self::splat::{find_splats, frame_in, reset_change, without_numbers};
use crate::cli::{COULD_NOT_TEST, FAILED};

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
