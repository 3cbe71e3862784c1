//! Patches as people have them: diffs, mails, mboxes, folders and commits.

mod base;
#[cfg(test)]
mod checkout_tests;
mod mail;
mod range;
mod revisions;
mod series;
#[cfg(test)]
mod tests;

pub use self::base::find_base;
pub use self::range::{Range, uncommitted};
pub use self::series::{PatchFile, review};
