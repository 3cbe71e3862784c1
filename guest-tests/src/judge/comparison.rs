//! What a change has brought, fixed and left: runs on a base against runs with the change.

use std::collections::{BTreeMap, BTreeSet};

use super::blame::{Decision, Kind, MOST_RUNS, Side, Sides, decide};
use super::look::{Look, Nature, Sign};
use super::pair::{Occurrence, Pair, Showing};
use super::signature::Signature;
use crate::verdict::Verdict;

/// A problem or an observation, in the pair that decides its kind.
pub struct Item {
    pub kind: Kind,
    /// Its label, or else its signature.
    pub id: String,
    pub pair: String,
    /// As the patched side has it, if that does.
    pub sign: Sign,
    pub showing: Sides<Showing>,
    /// The base ends before the place where it shows.
    pub is_uncovered: bool,
    /// Its kind in each of the other pairs.
    pub elsewhere: Vec<(Kind, String)>,
    /// All that it has had, on either side.
    pub signatures: Vec<Signature>,
    runs: Sides<usize>,
    /// The side that may show the same in the scenario which it resembles.
    may_be_on: Option<Side>,
}

#[derive(Default)]
pub struct Comparison {
    /// The worst come first.
    pub items: Vec<Item>,
    /// The pairs that give no answer, and why.
    pub untested: Vec<(String, String)>,
    /// Those in which a check could not look on either side.
    pub partly_checked: Vec<String>,
    /// How many generated pairs the base fails too.
    pub without_oracle: usize,
    /// How many pairs have been run to an answer.
    pub tested: usize,
}

pub struct Comparer {
    /// The runs of each side that have shown a trace of their own, in any case.
    traces: Sides<Vec<Look>>,
    /// More runs can be had.
    can_repeat: bool,
}

/// What a pair needs before its items are final.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Want {
    /// One run of this built-in scenario, for [`Comparer::note`].
    Scenario(Side, String),
    Repeat(Side),
}

impl Comparer {
    pub fn new(can_repeat: bool) -> Self {
        Self {
            traces: Sides::default(),
            can_repeat,
        }
    }

    pub fn note_all(&mut self, pair: &Pair) {
        for side in [Side::Base, Side::Patched] {
            for look in pair.runs.get(side) {
                self.note(side, look);
            }
        }
    }

    /// Returns whether it has a trace that the side has not shown before.
    pub fn note(&mut self, side: Side, look: &Look) -> bool {
        let traces = self.traces.get_mut(side);
        let is_noted = |sign: &Sign| {
            traces
                .iter()
                .any(|other| other.has(look.seen(&sign.signature)))
        };
        let is_new = (look.signs.iter()).any(|sign| sign.signature.has_trace() && !is_noted(sign));
        traces.extend(is_new.then(|| look.clone()));
        is_new
    }

    fn items(&self, pair: &Pair) -> Vec<Item> {
        let problems = pair.problems();
        problems
            .iter()
            .filter_map(|problem| self.item(pair, problem))
            .collect()
    }

    fn item(&self, pair: &Pair, problem: &[Occurrence]) -> Option<Item> {
        let [base, patched] = [Side::Base, Side::Patched].map(|side| pair.showing(side, problem));
        let sign = patched.sign.clone().or(base.sign.clone())?;
        let counts = Sides {
            base: &base.counts[..],
            patched: &patched.counts[..],
        };
        let Decision { mut kind, mut runs } = decide(counts, self.can_repeat);
        if kind <= Kind::Unconfirmed && pair.lacks_oracle() {
            return None;
        }
        let is_uncovered = pair.has_opened_path();
        let mut may_be_on = None;
        if sign.witness().is_none() {
            let is_steady = |side: &Showing| {
                !side.counts.is_empty() && side.counts.iter().all(|&count| count == side.most())
            };
            let is_news =
                kind <= Kind::Unconfirmed || (kind == Kind::Fixed && sign.nature != Nature::Gap);
            if !is_news || !is_steady(&base) || !is_steady(&patched) || report_varies(pair, &sign) {
                return None;
            }
        } else if patched.counts.is_empty() {
            return None;
        } else if is_uncovered && kind != Kind::Unchanged && sign.signature.has_trace() {
            // This case has no like course on the other side, so that side's other cases stand in.
            let side = if kind == Kind::Fixed {
                Side::Patched
            } else {
                Side::Base
            };
            let has_it = |look: &Look| problem.iter().any(|one| look.has(one.seen));
            let is_the_ending = kind == Kind::Fixed && sign.label.as_ref() == Some(&pair.name);
            if !is_the_ending && self.traces.get(side).iter().any(has_it) {
                (kind, runs) = (Kind::Unchanged, Sides::default());
            } else if !is_the_ending {
                may_be_on = Some(side);
            }
        }
        if kind == Kind::New && sign.signature.is_crash() && pair.crashes_on_both_sides() {
            runs.base = MOST_RUNS.base;
            if pair.has_racy_crash() {
                (kind, runs) = (Kind::Unconfirmed, Sides::default());
            }
        }
        Some(Item {
            kind,
            id: (sign.label.clone()).unwrap_or_else(|| sign.signature.to_string()),
            pair: pair.name.clone(),
            sign,
            showing: Sides { base, patched },
            is_uncovered,
            elsewhere: Vec::new(),
            signatures: problem
                .iter()
                .map(|one| one.sign.signature.clone())
                .collect(),
            runs,
            may_be_on,
        })
    }

    /// For the items that `matter`. What was `granted` is not wanted again.
    pub fn wants(
        &self,
        pair: &Pair,
        matter: impl Fn(&Item) -> bool,
        granted: &BTreeSet<Want>,
    ) -> Option<Want> {
        let mut items = self.items(pair);
        items.retain(matter);
        let elsewhere = |item: &Item| {
            let scenario = item
                .sign
                .resembles
                .clone()
                .filter(|name| *name != pair.name);
            Some(Want::Scenario(item.may_be_on?, scenario?))
        };
        let scenario = items
            .iter()
            .filter_map(elsewhere)
            .find(|want| !granted.contains(want));
        let done = |side| pair.runs.get(side).len();
        let is_behind = |&side: &Side| items.iter().any(|item| done(side) < *item.runs.get(side));
        let behind = [Side::Patched, Side::Base].into_iter().filter(is_behind);
        scenario.or(behind.min_by_key(|&side| done(side)).map(Want::Repeat))
    }

    pub fn compare(&self, pairs: &[Pair]) -> Comparison {
        let (mut comparison, mut by_id) = (Comparison::default(), BTreeMap::<_, Vec<_>>::new());
        for (order, pair) in pairs.iter().enumerate() {
            let (items, blindness) = self.answer(pair);
            for item in items {
                by_id
                    .entry(item.id.clone())
                    .or_default()
                    .push((order, item));
            }
            let patched = &pair.runs.patched;
            if pair.lacks_oracle() {
                comparison.without_oracle += 1;
            } else if let Some(why) = blindness {
                comparison.untested.push((pair.name.clone(), why));
            } else if patched.iter().any(|look| look.verdict != Verdict::Skipped) {
                comparison.tested += 1;
                if patched.iter().all(|look| !look.gaps.is_empty()) {
                    comparison.partly_checked.push(pair.name.clone());
                }
            }
        }
        let mut items = Vec::new();
        for mut sightings in by_id.into_values() {
            sightings.sort_by_key(|(order, item)| {
                (
                    item.kind,
                    usize::MAX - item.showing.patched.counts.len(),
                    *order,
                )
            });
            let (order, mut first) = sightings.remove(0);
            for (_, other) in sightings {
                let is_told = |(_, name): &(Kind, String)| *name == other.pair;
                if other.pair != first.pair && !first.elsewhere.iter().any(is_told) {
                    first.elsewhere.push((other.kind, other.pair));
                }
            }
            items.push((order, first));
        }
        items.sort_by_key(|(order, item)| {
            let witness = item.sign.witness();
            (item.kind, witness.is_none(), *order, witness)
        });
        comparison.items = items.into_iter().map(|(_, item)| item).collect();
        comparison
    }

    /// Its items, and why it is untested.
    pub fn answer(&self, pair: &Pair) -> (Vec<Item>, Option<String>) {
        let (mut items, mut blindness) = (self.items(pair), pair.blindness());
        // A skip takes nothing away where the base has failed.
        let has_base_failed = pair.runs.base.iter().any(|look| look.ending.is_some());
        let is_blind = |item: &mut Item| match item.sign.nature {
            Nature::Gap => true,
            Nature::Skip => has_base_failed,
            Nature::Problem(_) | Nature::Report(_) => false,
        };
        for blind in items.extract_if(.., is_blind) {
            if blind.kind <= Kind::Unconfirmed {
                blindness.get_or_insert(format!("with the change: {}", blind.id));
            }
        }
        let limits =
            |side| BTreeSet::from_iter(pair.runs.get(side).iter().flat_map(|look| &look.limits));
        if let Some(limit) = limits(Side::Patched).difference(&limits(Side::Base)).next() {
            for observation in items.extract_if(.., |item| item.sign.witness().is_none()) {
                blindness
                    .get_or_insert(format!("it differs in \"{}\", but {limit}", observation.id));
            }
        }
        (items, blindness)
    }
}

/// A report that varies by itself tells nothing.
fn report_varies(pair: &Pair, sign: &Sign) -> bool {
    let Nature::Report(step) = &sign.nature else {
        return false;
    };
    let varies = |side| {
        let reports = pair
            .runs
            .get(side)
            .iter()
            .filter_map(|look| look.reports.get(step));
        BTreeSet::from_iter(reports).len() > 1
    };
    varies(Side::Base) || varies(Side::Patched)
}

impl Comparison {
    pub fn of(&self, kind: Kind) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(move |item| item.kind == kind)
    }

    pub fn verdict(&self) -> Verdict {
        let is_in_doubt = self.of(Kind::Unconfirmed).count() + self.untested.len() > 0;
        if self.of(Kind::New).count() > 0 {
            Verdict::Failed
        } else if is_in_doubt || self.tested == 0 {
            Verdict::CouldNotTest
        } else {
            Verdict::Passed
        }
    }

    /// Whether this pair has something new.
    pub fn verdict_of(&self, pair: &Pair) -> Verdict {
        let has = |kind| {
            let is_here = |item: &Item| {
                item.pair == pair.name
                    || item
                        .elsewhere
                        .iter()
                        .any(|(its, name)| *its < Kind::Unchanged && *name == pair.name)
            };
            self.of(kind).any(is_here)
        };
        if has(Kind::New) {
            Verdict::Failed
        } else if has(Kind::Unconfirmed) || self.untested.iter().any(|(name, _)| *name == pair.name)
        {
            Verdict::CouldNotTest
        } else if pair
            .runs
            .patched
            .iter()
            .all(|look| look.verdict == Verdict::Skipped)
        {
            Verdict::Skipped
        } else {
            Verdict::Passed
        }
    }
}
