//! The order of a check's cases, which is to bring bad news early.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::changed::{Changed, Nearness, Spot};
use super::trial::Trial;

/// Code that no more cases run than these is most likely on the path of an error.
const RARE: usize = 10;

/// Each rare one has the number of cases that run it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Clue {
    RareLine(usize),
    Aimed,
    RareBlock(usize),
}

/// First is what runs a rare line next to the change, then what fails its functions' own requests and
/// calls, then what runs a rare block of theirs, and then what comes closest. Of equals the quick
/// scenarios are first, and a sweep's points stay together.
pub fn order(
    trials: Vec<Trial>,
    changed: &Changed,
    reaching: bool,
    remarks: &mut Vec<String>,
) -> Vec<Trial> {
    let own = |trial: &Trial| changed.nearness(&trial.base[0].coverage);
    let mut visitors = BTreeMap::<_, usize>::new();
    for spot in (trials.iter()).flat_map(|trial| changed.spots(&trial.base[0].coverage)) {
        *visitors.entry(spot).or_default() += 1;
    }
    let rank = |trial: &Trial| {
        // In a shared guest, only the first point to run some code is seen to.
        let is_its_workload = |other: &&Trial| other.case.is_workload_of(&trial.case);
        let workloads = trials.iter().filter(is_its_workload);
        let nearness = workloads
            .map(|workload| own(workload).min(Nearness::Function))
            .fold(own(trial), Nearness::max);
        let rare = (changed.spots(&trial.base[0].coverage)).filter(|spot| visitors[spot] <= RARE);
        let rare = rare.map(|spot| match spot {
            Spot::Line(..) => Clue::RareLine(visitors[&spot]),
            Spot::Block(..) => Clue::RareBlock(visitors[&spot]),
        });
        let aimed = trial.case.is_aimed_at(changed).then_some(Clue::Aimed);
        let clue = rare.chain(aimed).min();
        let seconds = trial
            .case
            .point
            .as_ref()
            .map_or(trial.base[0].record.seconds as u64, |_| u64::MAX);
        let nearness = clue.map_or(nearness, |_| Nearness::Line);
        (Reverse(nearness), clue.is_none(), clue, seconds)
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
