//! The one rule of blame: whether a problem is new, fixed, unchanged or undecided.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A difference counts if chance would give it in fewer than one of so many tries.
const ODDS: f64 = 50.0;
/// With these, a problem must show in half of the patched side's runs.
pub const MOST_RUNS: Sides<usize> = Sides {
    base: 12,
    patched: 8,
};
const RUNS_WITH_NO_BASE: Sides<usize> = Sides {
    base: 2,
    patched: 1,
};
const RUNS_FOR_PRAISE: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Base,
    Patched,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sides<T> {
    pub base: T,
    pub patched: T,
}

/// In order of precedence, where cases disagree: the first counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    New,
    /// Only the patched side has shown it, and that is not enough to blame the patch.
    Unconfirmed,
    Unchanged,
    Fixed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decision {
    pub kind: Kind,
    /// How many runs of each side there should be before that is final.
    pub runs: Sides<usize>,
}

impl<T> Sides<T> {
    pub fn get(&self, side: Side) -> &T {
        match side {
            Side::Base => &self.base,
            Side::Patched => &self.patched,
        }
    }

    pub fn get_mut(&mut self, side: Side) -> &mut T {
        match side {
            Side::Base => &mut self.base,
            Side::Patched => &mut self.patched,
        }
    }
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

/// `counts` tells, for each run that could have shown the problem, how often that has. Where no
/// more runs can be had, what shows in all of one side's and in none of the other's must do.
pub fn decide(counts: Sides<&[u32]>, can_repeat: bool) -> Decision {
    let Sides { base, patched } = counts;
    let settled = |kind| Decision {
        kind,
        runs: Sides::default(),
    };
    let most_on_base = base.iter().copied().max().unwrap_or(0);
    let beyond = patched
        .iter()
        .filter(|&&count| count > most_on_base)
        .count();
    let is_every_time = beyond == patched.len();
    // A count that varies on the base is now and then exceeded by chance.
    let varies = base.iter().any(|&count| count != most_on_base);
    if beyond > 0 && (is_every_time || !varies) {
        let is_proven = is_beyond_chance(beyond, patched.len(), base.len());
        if is_proven || (!can_repeat && is_every_time && !base.is_empty()) {
            return settled(Kind::New);
        }
        // More runs of the patched side prove nothing while the base has not looked.
        let runs = if base.is_empty() {
            RUNS_WITH_NO_BASE
        } else {
            MOST_RUNS
        };
        let kind = Kind::Unconfirmed;
        return Decision { kind, runs };
    }
    let shown_on_base = base.iter().filter(|&&count| count > 0).count();
    let is_gone =
        shown_on_base > 0 && !patched.is_empty() && patched.iter().all(|&count| count == 0);
    if is_gone
        && (shown_on_base == base.len()
            || is_beyond_chance(shown_on_base, base.len(), patched.len()))
    {
        return Decision {
            kind: Kind::Fixed,
            runs: Sides {
                base: RUNS_FOR_PRAISE,
                patched: RUNS_FOR_PRAISE,
            },
        };
    }
    settled(Kind::Unchanged)
}

/// Fisher's exact test, for `shown` of the `runs` of one side and none of the `others`.
fn is_beyond_chance(shown: usize, runs: usize, others: usize) -> bool {
    let odds = (0..shown).map(|taken| (runs + others - taken) as f64 / (runs - taken) as f64);
    odds.product::<f64>() >= ODDS
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often a patch that changes nothing is blamed, for a problem that it has just been seen with.
    fn false_blame(mut count: impl FnMut() -> u32) -> f64 {
        let mut is_blamed = |_: &u32| {
            let first = std::iter::repeat_with(&mut count).find(|&count| count > 0);
            let (mut base, mut patched) = (vec![count()], Vec::from_iter(first));
            loop {
                let Decision { kind, runs } = decide(
                    Sides {
                        base: &base,
                        patched: &patched,
                    },
                    true,
                );
                if patched.len() < runs.patched && patched.len() <= base.len() {
                    patched.push(count());
                } else if base.len() < runs.base {
                    base.push(count());
                } else {
                    return kind == Kind::New;
                }
            }
        };
        (0..5000).filter(&mut is_blamed).count() as f64 / 5000.0
    }

    #[test]
    fn chance_is_seldom_blamed() {
        let mut random = fastrand::Rng::with_seed(1);
        for percent in [10, 30, 50, 70] {
            let rate = false_blame(|| (random.u32(..100) < percent).into());
            assert!(rate < 0.03, "{percent}: {rate}");
        }
        assert!(false_blame(|| random.u32(1..1000)) < 0.03);
    }
}
