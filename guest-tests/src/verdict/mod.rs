//! Judging a kernel log.

mod known;
mod splat;

pub use self::known::KnownDefects;
pub use self::splat::find_splats;

/// In order of precedence: of several, the last counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Skipped,
    Passed,
    CouldNotTest,
    Failed,
}
