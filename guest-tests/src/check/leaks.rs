//! The points that a check runs again in a guest that traces its memory, which is too slow for all.

use anyhow::Result;

use super::cases::Case;
use super::changed::Changed;
use super::trial::Trial;

/// Those that run a line next to the change which their workload does not run with no fault.
pub fn seeking(changed: &Changed, planned: &[Trial]) -> Result<Vec<Case>> {
    let lines = |trial: &Trial| changed.neighbours(&trial.base[0].coverage);
    let is_near = |trial: &&Trial| {
        let is_its_workload = |other: &&Trial| other.case.is_workload_of(&trial.case);
        let usual = Vec::from_iter(planned.iter().filter(is_its_workload).flat_map(lines));
        lines(trial).iter().any(|line| !usual.contains(line))
    };
    let near = planned.iter().filter(is_near);
    near.filter_map(|trial| trial.case.seeking_leaks().transpose())
        .collect()
}
