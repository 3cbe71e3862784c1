//! What is tried next because a run has reached something new: the feedback that needs no luck.

use std::collections::BTreeSet;

use manasim_device::CallSite;

use super::generate::{MANY_TIMES, MOST_LINES, aimed, failure};
use super::knowledge::Knowledge;
use crate::program::{Line, Operation, Rule};
use crate::triage::{Program, rule_of};

/// The later times of a call or a request are failed until so many in a row have given nothing new.
const PATIENCE: u32 = 3;

/// What a run was the first to reach.
#[derive(Default)]
pub struct News {
    /// Those that can fail.
    pub calls: BTreeSet<CallSite>,
    pub requests: BTreeSet<String>,
    pub has_blocks: bool,
}

fn with_line(program: &Program, at: usize, rule: Rule) -> Program {
    let mut program = program.clone();
    program.0[at] = Operation::AddRule(rule).into();
    program
}

/// `program` has no rule that did not fire.
pub fn follow_ups(program: &Program, news: &News, knowledge: &Knowledge) -> Vec<Program> {
    let calls = news.calls.iter().map(CallSite::to_string);
    let triggers = calls.chain(news.requests.iter().cloned());
    let rules = Vec::from_iter((program.0.iter().enumerate()).filter_map(|(at, line)| {
        Some((
            at,
            rule_of(line).filter(|rule| rule.effect.action == "fail")?,
        ))
    }));
    let mut programs = Vec::new();
    for on in triggers.filter(|_| program.0.len() < MOST_LINES) {
        let earlier = rules.iter().filter(|(_, rule)| rule.on == on);
        // A function may make the same call at another place, because the first has failed.
        let nth = earlier.map(|(_, rule)| rule.nth).max().unwrap_or(0);
        let rule = Line::from(Operation::AddRule(failure(on, nth.saturating_add(1))));
        programs.push(Program([&[rule], &program.0[..]].concat()));
    }
    for &(at, rule) in rules
        .iter()
        .filter(|(_, rule)| news.has_blocks && rule.times.is_none())
    {
        let later = (1..=PATIENCE).map(|step| rule.nth.saturating_add(step));
        let later = later.map(|nth| failure(rule.on.clone(), nth));
        // With two rules this would go through all pairs.
        let later = later.filter(|_| rules.len() == 1);
        let lasting = Rule {
            times: MANY_TIMES,
            ..rule.clone()
        };
        programs.extend((later.chain([lasting])).map(|other| with_line(program, at, other)));
        if rules.len() == 1 && rule.nth == 2 && rule.on.contains(':') {
            programs.extend(in_other_actions(&rule.on, knowledge));
        }
    }
    programs
}

/// A call whose second failure goes another way is in a helper, and each caller has its own way out.
fn in_other_actions(on: &str, knowledge: &Knowledge) -> Vec<Program> {
    let mut seen = BTreeSet::new();
    let actions = knowledge.actions.iter().filter(|(_, known)| {
        !known.requests.is_empty() && seen.insert(Vec::from_iter(known.requests.keys()))
    });
    let program =
        |(command, _): (&String, _)| aimed(failure(on.into(), 1), &command.as_str().into());
    actions.map(program).collect()
}

/// Each request of an action fails once, since what is done about that depends on the action.
pub fn of_action(action: &Line, knowledge: &Knowledge) -> Vec<Program> {
    let requests = knowledge.actions.get(&action.to_string()).into_iter();
    let program = |on: &String| aimed(failure(on.clone(), 1), action);
    (requests
        .flat_map(|known| known.requests.keys())
        .map(program))
    .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn program(text: &str) -> Program {
        let text = text.replace("rule", "manasim ctl fault add");
        Program(text.split('|').map(Line::from).collect())
    }

    fn after(text: &str, calls: &[&str], has_blocks: bool) -> Vec<Program> {
        let news = News {
            calls: calls.iter().map(|site| site.parse().unwrap()).collect(),
            has_blocks,
            ..News::default()
        };
        follow_ups(&program(text), &news, &Knowledge::default())
    }

    #[test]
    fn a_call_that_a_fault_has_led_to_fails_next() {
        let first = "rule --on f:kmalloc --times 8 --do fail|up";
        assert_eq!(
            after(first, &["f:kmalloc", "g:kmalloc"], true),
            [
                program(&format!("rule --on f:kmalloc --nth 2 --do fail|{first}")),
                program(&format!("rule --on g:kmalloc --do fail|{first}")),
            ]
        );
    }

    #[test]
    fn a_failure_moves_on_only_while_it_reaches_new_code() {
        let text = "rule --on A --nth 3 --do fail|up";
        let others = ["--nth 4", "--nth 5", "--nth 6", "--nth 3 --times 8"];
        let others = others.map(|when| program(&text.replace("--nth 3", when)));
        assert_eq!(after(text, &[], true), others);
        assert_eq!(after(text, &[], false), []);
    }
}
