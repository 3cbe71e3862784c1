//! The order of a check's cases, which is to bring bad news early.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::changed::{Changed, Nearness};
use super::trial::Trial;

/// A line that no more cases run than these is most likely on the path of an error.
const RARE: usize = 4;

/// What comes closest to the change is first, and of that what runs a rare line next to it.
/// Then the quick scenarios are, and a sweep's points stay together.
pub fn order(
    trials: Vec<Trial>,
    changed: Option<&Changed>,
    reaching: bool,
    remarks: &mut Vec<String>,
) -> Vec<Trial> {
    let unknown = Changed::default();
    let changed = changed.unwrap_or(&unknown);
    let own = |trial: &Trial| changed.nearness(&trial.base[0].coverage);
    let neighbours = |trial: &Trial| changed.neighbours(&trial.base[0].coverage);
    let mut visitors = BTreeMap::<_, usize>::new();
    for line in trials.iter().flat_map(neighbours) {
        *visitors.entry(line).or_default() += 1;
    }
    let rank = |trial: &Trial| {
        // In a shared guest, only the first point to run some code is seen to.
        let is_its_workload = |other: &&Trial| other.case.is_workload_of(&trial.case);
        let workloads = trials.iter().filter(is_its_workload);
        let nearness = workloads
            .map(|workload| own(workload).min(Nearness::Function))
            .fold(own(trial), Nearness::max);
        let rarity = neighbours(trial)
            .iter()
            .map(|line| visitors[line])
            .fold(RARE + 1, usize::min);
        let seconds = trial
            .case
            .point
            .as_ref()
            .map_or(trial.base[0].record.seconds as u64, |_| u64::MAX);
        (
            Reverse(if rarity <= RARE {
                Nearness::Line
            } else {
                nearness
            }),
            rarity,
            seconds,
        )
    };
    let ranks: Vec<_> = trials.iter().map(rank).collect();
    let mut ranked: Vec<_> = ranks.into_iter().zip(trials).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    let near = ranked.partition_point(|((Reverse(nearness), ..), _)| *nearness > Nearness::Far);
    if reaching && near > 0 {
        let far = ranked.drain(near..).count();
        let remark = format!("{far} cases are left out, which do not reach the changed functions");
        remarks.extend((far > 0).then_some(remark));
    } else if reaching {
        remarks.push("no case is known to reach a changed function, so none is left out".into());
    }
    ranked.into_iter().map(|(_, trial)| trial).collect()
}
