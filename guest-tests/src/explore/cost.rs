//! What a program is likely to cost, by the runs that had the same two kinds of line.
//!
//! A few pairs bring a guest down or make it spin each time, and would take most of a search's time.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::program::{Line, Program};

const USUAL_SECONDS: f64 = 1.5;
/// A pair counts as having had so many usual runs, so that a single slow one does not bar it.
const USUAL_RUNS: f64 = 2.0;

/// Each pair has its runs and their seconds.
#[derive(Default, Serialize, Deserialize)]
pub struct Costs(BTreeMap<String, (f64, f64)>);

fn pairs(program: &Program) -> BTreeSet<String> {
    let kinds = Vec::from_iter(program.0.iter().map(Line::kind));
    let from = |at: usize| {
        kinds[at..]
            .iter()
            .map(|later| format!("{}|{later}", kinds[at]))
            .collect::<Vec<_>>()
    };
    (0..kinds.len()).flat_map(from).collect()
}

impl Costs {
    pub fn note(&mut self, program: &Program, seconds: f64) {
        for pair in pairs(program) {
            let (runs, total) = self.0.entry(pair).or_default();
            (*runs, *total) = (*runs + 1.0, *total + seconds);
        }
    }

    /// With which it is to be run, so that a dear program gets as much time as a cheap one.
    pub fn chance(&self, program: &Program) -> f64 {
        let pairs = pairs(program);
        let chances = (pairs.iter().filter_map(|pair| self.0.get(pair))).map(|(runs, total)| {
            USUAL_SECONDS * (runs + USUAL_RUNS) / (total + USUAL_SECONDS * USUAL_RUNS)
        });
        chances.fold(1.0, f64::min)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::explore::program::tests::program;

    #[test]
    fn a_dear_pair_is_run_more_seldom_in_any_form_and_its_halves_are_not() {
        let mut costs = Costs::default();
        costs.note(&program("manasim ctl reset|unbind"), 30.0);
        for _ in 0..100 {
            costs.note(&program("unbind|manasim ctl reset"), 1.0);
        }
        let chance = |text| costs.chance(&program(text));
        assert!(chance("rule --on A --do reset|traffic|remove; rescan") < 0.2);
        assert_eq!(chance("remove|manasim ctl reset|traffic"), 1.0);
    }
}
