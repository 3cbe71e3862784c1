//! Patches as people have them: diffs, mails, mboxes and folders.

mod mail;
mod revisions;
mod series;
#[cfg(test)]
mod tests;

pub use self::series::{PatchFile, review};
