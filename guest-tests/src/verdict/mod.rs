//! What counts as trouble, and which of it is known.

mod known;
mod splat;

pub use self::known::{Defect, KnownDefects};
pub use self::splat::find_splats;

/// In order of precedence: of several, the last counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Skipped,
    Passed,
    CouldNotTest,
    Failed,
}
