//! Which problems a scenario's `[bug]` describes.

use super::judgement::{Problem, Witness};
use crate::scenario::{Bug, Symptom, Texts};

/// The same fault as x86 and as arm64 report it.
const PAGE_FAULT: [&str; 2] = [
    "unable to handle page fault",
    "Unable to handle kernel paging request",
];

fn states(problem: &Problem, text: &str) -> bool {
    let texts = if PAGE_FAULT.contains(&text) {
        &PAGE_FAULT[..]
    } else {
        &[text]
    };
    // Only its signature tells which frame of a report is the innermost.
    let signature = (problem.witness == Witness::Kernel).then_some(&problem.signature);
    let mut lines = problem.facts.iter().chain(signature);
    lines.any(|line| texts.iter().any(|text| line.contains(text)))
}

/// The headline of a step's problem has its name, which can narrow a match but not make one.
fn mentions(problem: &Problem, text: &str) -> bool {
    states(problem, text) || (problem.witness == Witness::Step && problem.headline().contains(text))
}

fn touches(problem: &Problem, Texts(texts): &Texts) -> bool {
    texts.iter().any(|text| states(problem, text))
}

fn fits(problem: &Problem, texts: &Texts) -> bool {
    touches(problem, texts) && texts.0.iter().all(|text| mentions(problem, text))
}

/// Whether `texts` describe `problem`. A step may have printed what the kernel has logged, so
/// only those count that are closest to the cause.
fn describes(texts: &Texts, problem: &Problem, all: &[&Problem]) -> bool {
    let fitting = all.iter().filter(|other| fits(other, texts));
    fits(problem, texts) && fitting.map(|other| other.witness).min() == Some(problem.witness)
}

fn shows(texts: &Texts, problems: &[&Problem]) -> bool {
    problems.iter().any(|problem| fits(problem, texts))
}

/// If `symptom` shows, the description of each of its problems.
fn parts_of(symptom: &Symptom, problems: &[&Problem]) -> Option<Vec<Texts>> {
    match symptom {
        Symptom::Problems(groups) => {
            (groups.iter().all(|texts| shows(texts, problems))).then(|| groups.clone())
        }
        Symptom::Texts(texts) if shows(texts, problems) => Some(vec![texts.clone()]),
        Symptom::Texts(texts) => {
            let touched = problems.iter().filter(|problem| touches(problem, texts));
            let is_mentioned =
                |text: &String| touched.clone().any(|problem| mentions(problem, text));
            let singles = texts.0.iter().map(|text| Texts(vec![text.clone()]));
            (texts.0.iter().all(is_mentioned)).then(|| singles.collect())
        }
    }
}

/// If the bug shows, whether each problem is its own.
pub fn problems_of(bug: &Bug, problems: &[&Problem]) -> Option<Vec<bool>> {
    let has_stand_in = bug.instead.iter().any(|texts| shows(texts, problems));
    let parts = parts_of(&bug.symptom, problems).or(has_stand_in.then(Vec::new))?;
    let is_its = |problem: &&Problem| {
        let mut all = parts.iter().chain(&bug.instead).chain(&bug.also);
        all.any(|texts| describes(texts, problem, problems))
    };
    Some(problems.iter().map(is_its).collect())
}

/// Whether `bug` shows in `problems`, and describes the one with `signature`.
pub fn bug_shows(bug: &Bug, problems: &[&Problem], signature: &str) -> bool {
    let mut marked = problems
        .iter()
        .zip(problems_of(bug, problems).unwrap_or_default());
    marked.any(|(problem, is_its)| is_its && problem.signature == signature)
}
