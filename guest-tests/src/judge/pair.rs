//! The runs of one case on both sides, and what each problem has done in them.

use super::blame::{Side, Sides};
use super::facts::{Difference, differences};
use super::judgement::Witness;
use super::look::{Look, Nature, Sign};
use super::sameness::Seen;
use crate::verdict::Verdict;

/// The runs of one scenario, or of one point of a sweep.
#[derive(Clone, Default)]
pub struct Pair {
    pub name: String,
    pub runs: Sides<Vec<Look>>,
}

/// How one side has fared with one problem.
#[derive(Clone, Default)]
pub struct Showing {
    /// How often it has shown, for each run that could have shown it.
    pub counts: Vec<u32>,
    pub sign: Option<Sign>,
}

/// One sign in one run.
#[derive(Clone, Copy)]
pub(super) struct Occurrence<'a> {
    side: Side,
    run: usize,
    pub sign: &'a Sign,
    pub seen: Seen<'a>,
}

impl Showing {
    pub fn shown(&self) -> usize {
        self.counts.iter().filter(|&&count| count > 0).count()
    }

    pub fn most(&self) -> u32 {
        self.counts.iter().copied().max().unwrap_or(0)
    }
}

impl Pair {
    /// There are none where a run has failed or crashed, after which anything may differ.
    pub fn differences(&self) -> Vec<Difference> {
        let Sides { base, patched } = &self.runs;
        let is_whole = |look: &Look| {
            let has_failed = look.verdict == Verdict::Failed && !look.has_worked;
            look.ending.is_none() && look.blindness.is_none() && !has_failed
        };
        if !base.iter().chain(patched).all(is_whole) {
            return Vec::new();
        }
        let [base, patched] =
            [base, patched].map(|looks| looks.iter().map(|look| &look.facts).collect());
        differences(&self.name, &Sides { base, patched })
    }

    /// All that its runs have shown, with the occurrences of each problem together.
    pub(super) fn problems(&self) -> Vec<Vec<Occurrence<'_>>> {
        let mut groups = Vec::<Vec<Occurrence>>::new();
        for side in [Side::Base, Side::Patched] {
            for (run, look) in self.runs.get(side).iter().enumerate() {
                for sign in &look.signs {
                    let seen = look.seen(&sign.signature);
                    let is_same = |other: &Occurrence| {
                        other.sign.nature == sign.nature && other.seen.is_same(seen)
                    };
                    let place = groups.iter().position(|group| group.iter().any(is_same));
                    let kin = groups.extract_if(.., |group| group.iter().any(is_same));
                    let mut group = Vec::from_iter(kin.flatten());
                    group.push(Occurrence {
                        side,
                        run,
                        sign,
                        seen,
                    });
                    groups.insert(place.unwrap_or(groups.len()), group);
                }
            }
        }
        groups
    }

    pub(super) fn showing(&self, side: Side, problem: &[Occurrence]) -> Showing {
        let (own, others): (Vec<&Occurrence>, Vec<_>) =
            problem.iter().partition(|one| one.side == side);
        let sign = problem[0].sign;
        let count = |(run, look): (usize, &Look)| {
            let counts = own
                .iter()
                .filter(|one| one.run == run)
                .map(|one| one.sign.count);
            let count = counts.fold(0, u32::saturating_add);
            let count = if sign.is_countable() {
                count
            } else {
                count.min(1)
            };
            let mut others = others.iter().map(|one| &self.runs.get(one.side)[one.run]);
            let has_looked =
                look.blindness.is_none() && others.all(|other| could_show(side, look, sign, other));
            (count > 0 || has_looked).then_some(count)
        };
        // Of several that go for one, that which the other side lacks tells most.
        let is_shared = |one: &&&Occurrence| {
            others
                .iter()
                .any(|other| other.sign.signature == one.sign.signature)
        };
        Showing {
            counts: self
                .runs
                .get(side)
                .iter()
                .enumerate()
                .filter_map(count)
                .collect(),
            sign: own.iter().min_by_key(is_shared).map(|one| one.sign.clone()),
        }
    }

    /// Whether the patch has taken away what ends the base's run, so that the driver takes another course.
    pub(super) fn has_opened_path(&self) -> bool {
        let Sides { base, patched } = &self.runs;
        let is_past = |base: &Look| {
            let has_left_it =
                |patched: &Look| !patched.ends_as(base) && !base.goes_further_than(patched);
            base.ending.is_some() && patched.iter().any(has_left_it)
        };
        base.iter().any(is_past)
    }

    /// Whether the base crashes in each run, and at several places. Such a race may end anywhere.
    pub(super) fn has_racy_crash(&self) -> bool {
        let crashes: Option<Vec<_>> = self.runs.base.iter().map(Look::crash).collect();
        crashes.is_some_and(|crashes| crashes.iter().any(|crash| !crash.is_same(crashes[0])))
    }

    /// Whether the base crashes no later than the patched side.
    pub(super) fn crashes_on_both_sides(&self) -> bool {
        let Sides { base, patched } = &self.runs;
        let crashed = || patched.iter().filter(|look| look.crash().is_some());
        let is_first = |base: &Look| {
            base.crash().is_some() && crashed().any(|look| !base.goes_further_than(look))
        };
        !base.is_empty() && base.iter().all(is_first)
    }

    /// Whether it is generated, and too much for the base already. What a driver does then is chance.
    pub(super) fn lacks_oracle(&self) -> bool {
        let is_trouble = |sign: &Sign| sign.witness().is_some() && !sign.is_excused;
        // A mishap of the base alone says nothing of the case, and must excuse no problem.
        let is_blind = |look: &Look| look.blindness.is_some();
        let cannot_run = self.runs.patched.iter().all(is_blind);
        let fails =
            |look: &Look| (cannot_run && is_blind(look)) || look.signs.iter().any(is_trouble);
        (self.runs.base.iter()).any(|look| look.is_generated && fails(look))
    }

    /// Why its runs give no answer.
    pub(super) fn blindness(&self) -> Option<String> {
        let Sides { base, patched } = &self.runs;
        let blind = |looks: &[Look], side| {
            let why = (looks.first())
                .map_or(Some("it was not run".into()), |look| look.blindness.clone());
            let are_all = looks.iter().all(|look| look.blindness.is_some());
            why.filter(|_| are_all).map(|why| format!("{side}, {why}"))
        };
        // A run that is clean needs no base.
        let needs_base = patched.iter().any(|look| !look.signs.is_empty());
        blind(patched, "with the change")
            .or(blind(base, "on the base").filter(|_| needs_base))
            .or_else(|| self.early_end())
            .or_else(|| self.blind_audit())
    }

    /// A known defect may keep the audit from looking.
    fn blind_audit(&self) -> Option<String> {
        let patched = &self.runs.patched;
        let is_blind = |look: &Look| look.blind_audit.is_some() && look.ending.is_none();
        let why = patched.first()?.blind_audit.as_ref()?;
        patched
            .iter()
            .all(is_blind)
            .then(|| format!("there was no leak check: {why}"))
    }

    /// What follows such an end has run on neither side.
    fn early_end(&self) -> Option<String> {
        let Sides { base, patched } = &self.runs;
        let ending = patched.first()?.ending.as_ref()?;
        let is_unexplained = |look: &Look| {
            look.ending.as_ref().is_some_and(|ending| !ending.is_known)
                && base.iter().any(|base| base.ends_as(look))
        };
        let why = format!(
            "it ends early on both sides, for no known defect: {}",
            ending.headline
        );
        patched.iter().all(is_unexplained).then_some(why)
    }
}

/// Whether the lack of `sign` in `look` means anything, when `other` has it on the other side.
fn could_show(side: Side, look: &Look, sign: &Sign, other: &Look) -> bool {
    let has_ledger = look.gaps.is_subset(&other.gaps);
    match (side, &sign.nature) {
        (_, Nature::Report(step)) => look.reports.contains_key(step),
        (_, Nature::Gap) => look.ends_as(other),
        (_, Nature::Skip) => true,
        // What the base never gets to is the patch's to answer for.
        (Side::Base, Nature::Problem(witness)) => {
            *witness != Witness::Ledger || has_ledger || look.ending.is_some()
        }
        // What ends a run early hides all that would have followed.
        (Side::Patched, Nature::Problem(witness)) => {
            let has_audit = has_ledger && (look.crash().is_none() || other.crash().is_some());
            let is_silenced = |own: &Sign| {
                own.signature.silences_checker() && !other.has(look.seen(&own.signature))
            };
            (look.ends_as(other) || look.goes_further_than(other))
                && (*witness != Witness::Kernel || !look.signs.iter().any(is_silenced))
                && look.missing_sites.is_subset(&other.missing_sites)
                && (*witness != Witness::Ledger || has_audit)
        }
    }
}
