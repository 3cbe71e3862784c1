//! The migration of a finding from the first releases, whose `exploration.json` does not have its name.

use std::collections::BTreeSet;
use std::path::Path;

use super::findings::{Finding, Standing, name_for};

/// `out` is the folder of its exploration.
pub fn migrate(finding: &mut Finding, out: &Path) {
    // A name that is read must not lead to another folder.
    let is_of_a_name = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    if !finding.name.is_empty() && finding.name.chars().all(is_of_a_name) {
        return;
    }
    if finding.standing == Standing::Unconfirmed && finding.crash_of_base.is_some() {
        finding.standing = Standing::Undecided;
    }
    // Those releases differ in whether a finding's faults are a part of its name.
    finding.name = name_for(&finding.signature, finding.program.triggers());
    if !finding.folder_in(out).with_extension("toml").exists() {
        finding.name = name_for(&finding.signature, BTreeSet::new());
    }
}
