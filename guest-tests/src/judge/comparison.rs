//! What a change has brought, mended and left: runs on a base against runs with the change.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::judgement::Witness;
use super::look::{Look, Sign};
use crate::verdict::Verdict;

/// With all of these runs on one side and none on the other, chance has odds of 1 in 20.
const RUNS_FOR_BLAME: usize = 3;
/// So it has with half of these, for what does not show each time.
const RUNS_FOR_A_RACE: usize = 8;
const RUNS_FOR_PRAISE: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Base,
    Patched,
}

/// The runs of one scenario, or of one point of a sweep.
#[derive(Clone, Default)]
pub struct Pair {
    pub name: String,
    pub base: Vec<Look>,
    pub patched: Vec<Look>,
}

/// In order of precedence, where pairs disagree: the first counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    New,
    /// Only the patched side has shown it, and too seldom to be blamed.
    Unconfirmed,
    Unchanged,
    Fixed,
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::New => "new",
            Self::Unconfirmed => "unconfirmed",
            Self::Unchanged => "unchanged",
            Self::Fixed => "fixed",
        })
    }
}

/// How one side has fared with one problem.
#[derive(Clone, Default)]
pub struct Showing {
    pub count: usize,
    /// Those that have shown it, or that could have.
    pub runs: usize,
    pub sign: Option<Sign>,
}

/// A problem or an observation, in the pair that decides its kind.
pub struct Item {
    pub kind: Kind,
    pub id: String,
    pub pair: String,
    pub base: Showing,
    pub patched: Showing,
    /// The base ends before the place where it shows.
    pub is_uncovered: bool,
    /// Its kind in each of the other pairs.
    pub elsewhere: Vec<(Kind, String)>,
}

#[derive(Default)]
pub struct Comparison {
    /// The worst come first.
    pub items: Vec<Item>,
    /// The pairs that give no answer, and why.
    pub untested: Vec<(String, String)>,
    /// How many pairs have been run to an answer.
    pub tested: usize,
}

pub struct Comparer {
    /// All that the base has shown, in any pair.
    familiar: BTreeSet<String>,
    /// More runs can be had.
    can_repeat: bool,
}

impl Showing {
    fn of(looks: &[Look], id: &str) -> Self {
        let signs = looks.iter().filter_map(|look| look.signs.get(id));
        let could_see = |look: &&Look| look.blindness.is_none() || look.signs.contains_key(id);
        Self {
            count: signs.clone().count(),
            runs: looks.iter().filter(could_see).count(),
            sign: signs.into_iter().next().cloned(),
        }
    }

    fn is_steady(&self) -> bool {
        self.count == self.runs || self.count * 2 >= self.runs.max(RUNS_FOR_A_RACE)
    }
}

fn ids(looks: &[Look]) -> BTreeSet<&String> {
    looks.iter().flat_map(|look| look.signs.keys()).collect()
}

fn reach(looks: &[Look]) -> usize {
    looks.iter().map(|look| look.reach).max().unwrap_or(0)
}

/// A change to what the compiler inlines changes the callers in a splat's signature.
fn has_twin(id: &str, sign: &Sign, own: &[Look], other: &[Look]) -> bool {
    let head = |id: &str| id.split_once(" < ").map(|(head, _)| head.to_owned());
    let (own, other) = (ids(own), ids(other));
    sign.witness == Some(Witness::Kernel)
        && head(id).is_some()
        && other.difference(&own).any(|twin| head(twin) == head(id))
}

impl Item {
    pub fn sign(&self) -> Sign {
        (self.patched.sign.clone())
            .or(self.base.sign.clone())
            .unwrap_or_default()
    }
}

impl Comparer {
    pub fn new<'a>(base: impl Iterator<Item = &'a Look>, can_repeat: bool) -> Self {
        Self {
            familiar: base.flat_map(|look| look.signs.keys().cloned()).collect(),
            can_repeat,
        }
    }

    pub fn items(&self, pair: &Pair) -> Vec<Item> {
        let (on_base, on_patched) = (ids(&pair.base), ids(&pair.patched));
        // A problem that is gone may have kept the driver from a path, or have sent it down one.
        let has_other_course = on_base.difference(&on_patched).any(|id| {
            let sign = Showing::of(&pair.base, id).sign.unwrap_or_default();
            sign.witness.is_some() && !sign.is_known
        });
        // The base may have ended before it got to what it shows elsewhere.
        let is_uncovered = has_other_course && reach(&pair.base) < reach(&pair.patched);
        let has_news = on_patched.difference(&on_base).any(|id| {
            let sign = Showing::of(&pair.patched, id).sign.unwrap_or_default();
            sign.witness.is_some()
                && !sign.is_known
                && !(is_uncovered && self.familiar.contains(*id))
        });
        let item = |id: &&String| {
            let mut item = Item {
                kind: Kind::Unchanged,
                id: (*id).clone(),
                pair: pair.name.clone(),
                base: Showing::of(&pair.base, id),
                patched: Showing::of(&pair.patched, id),
                is_uncovered,
                elsewhere: Vec::new(),
            };
            let sign = item.sign();
            // A report that varies by itself tells nothing.
            let is_constant = |looks: &[Look]| {
                let texts = |step| {
                    BTreeSet::from_iter(looks.iter().filter_map(|look| look.reports.get(step)))
                };
                sign.step.as_ref().is_none_or(|step| texts(step).len() == 1)
            };
            (is_constant(&pair.base) && is_constant(&pair.patched)).then_some(())?;
            if sign.is_known && has_other_course {
                (item.patched.count > 0).then_some(())?;
            } else if item.base.count == 0 && !has_twin(id, &sign, &pair.patched, &pair.base) {
                item.kind = self.of_newcomer(&item)?;
            } else if item.patched.count == 0 {
                // What ends a run early hides all that would have followed.
                let is_hidden = item.patched.runs == 0 || reach(&pair.patched) < reach(&pair.base);
                (!is_hidden && !has_news).then_some(())?;
                item.kind = if item.base.is_steady() {
                    Kind::Fixed
                } else {
                    Kind::Unchanged
                };
            }
            (sign.witness.is_some() || item.kind != Kind::Unchanged).then_some(item)
        };
        on_base.union(&on_patched).filter_map(item).collect()
    }

    fn of_newcomer(&self, item: &Item) -> Option<Kind> {
        let Item { base, patched, .. } = item;
        let is_familiar = self.familiar.contains(&item.id);
        let enough = match (self.can_repeat, patched.count == patched.runs) {
            (false, _) => 1,
            (true, true) => RUNS_FOR_BLAME,
            (true, false) => RUNS_FOR_A_RACE,
        };
        Some(
            if is_familiar && (item.is_uncovered || !patched.is_steady()) {
                Kind::Unchanged
            } else if patched.is_steady() && base.runs.min(patched.runs) >= enough {
                Kind::New
            } else if item.sign().witness.is_none() && patched.count < patched.runs {
                return None;
            } else {
                Kind::Unconfirmed
            },
        )
    }

    /// The side on which a pair must be run once more. Other pairs have confirmed the `settled` ids
    /// as new or as fixed.
    pub fn wants(&self, pair: &Pair, settled: &BTreeSet<(Kind, String)>) -> Option<Side> {
        let items = self.items(pair);
        let is_settled = |item: &&Item| {
            let kind = if item.kind == Kind::Unconfirmed {
                Kind::New
            } else {
                item.kind
            };
            settled.contains(&(kind, item.id.clone()))
        };
        let open = items.iter().filter(|item| !is_settled(item));
        let runs = open.map(|item| match item.kind {
            Kind::Unconfirmed if item.patched.count == item.patched.runs => [RUNS_FOR_BLAME; 2],
            Kind::Unconfirmed if item.patched.is_steady() => [RUNS_FOR_A_RACE; 2],
            Kind::Unconfirmed => [RUNS_FOR_BLAME, RUNS_FOR_A_RACE],
            Kind::Fixed => [RUNS_FOR_PRAISE; 2],
            Kind::New | Kind::Unchanged => [0; 2],
        });
        let [base, patched] = runs.fold([0; 2], |most, runs| {
            [most[0].max(runs[0]), most[1].max(runs[1])]
        });
        let sides = [
            (Side::Patched, pair.patched.len(), patched),
            (Side::Base, pair.base.len(), base),
        ];
        let behind = sides.into_iter().filter(|(_, done, wanted)| done < wanted);
        behind
            .min_by_key(|(_, done, _)| *done)
            .map(|(side, ..)| side)
    }

    pub fn compare(&self, pairs: &[Pair]) -> Comparison {
        let (mut comparison, mut by_id) = (Comparison::default(), BTreeMap::<_, Vec<_>>::new());
        for (order, pair) in pairs.iter().enumerate() {
            for item in self.items(pair) {
                by_id
                    .entry(item.id.clone())
                    .or_default()
                    .push((order, item));
            }
            let blind = |looks: &[Look], side| {
                let why = looks
                    .first()
                    .map_or(Some("it was not run".into()), |look| look.blindness.clone());
                let are_all = looks.iter().all(|look| look.blindness.is_some());
                why.filter(|_| are_all).map(|why| format!("{side}, {why}"))
            };
            // A run that is clean needs no base.
            let needs_base = !ids(&pair.patched).is_empty();
            let base = blind(&pair.base, "on the base").filter(|_| needs_base);
            match blind(&pair.patched, "with the change").or(base) {
                Some(why) => comparison.untested.push((pair.name.clone(), why)),
                None => {
                    comparison.tested += usize::from(pair.patched[0].verdict != Verdict::Skipped)
                }
            }
        }
        let mut items = Vec::new();
        for mut sightings in by_id.into_values() {
            sightings
                .sort_by_key(|(order, item)| (item.kind, usize::MAX - item.patched.runs, *order));
            let (order, mut first) = sightings.remove(0);
            first.elsewhere = sightings
                .into_iter()
                .map(|(_, item)| (item.kind, item.pair))
                .collect();
            items.push((order, first));
        }
        items.sort_by_key(|(order, item)| {
            (
                item.kind,
                item.sign().witness.is_none(),
                *order,
                item.sign().witness,
            )
        });
        comparison.items = items.into_iter().map(|(_, item)| item).collect();
        comparison
    }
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
