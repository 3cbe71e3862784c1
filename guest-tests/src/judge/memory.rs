//! The leak check of the drivers' own memory.

use super::hearing::Hearing;
use super::judgement::{Check, Excuse, Problem, Witness};
use super::signature::Signature;
use crate::evidence::{MemoryCheck, MemoryLeak};

/// `defects` are the ids of those whose warnings the run has had.
pub fn add_leaks(hearing: &Hearing, defects: &[String], audit: &mut Check) {
    for (guest, whose) in hearing.guests() {
        let leaks = match &guest.memory {
            MemoryCheck::NotMade => continue,
            MemoryCheck::Blind(why) => {
                audit.could_not_look(format!("{whose}no leak check of memory: {why}"));
                continue;
            }
            MemoryCheck::Done(leaks) => leaks,
        };
        for MemoryLeak { site, count } in leaks {
            let text = format!("memory leak: {site}");
            let headline = format!("{whose}{text}: {count} not freed after the unbind");
            let defect = hearing
                .known
                .explain_leak(site, defects, &hearing.functions);
            (audit.notes).extend(defect.is_none().then(|| headline.clone()));
            audit.problems.push(Problem {
                count: *count,
                label: defect.map(|defect| defect.id.clone()),
                excuse: defect.map(|_| Excuse::KnownDefect),
                ..Problem::new(Witness::Ledger, Signature::plain(text), vec![headline])
            });
        }
    }
}
