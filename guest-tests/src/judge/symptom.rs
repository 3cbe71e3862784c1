//! Which problems a scenario's `[bug]` describes.

use std::sync::LazyLock;

use super::judgement::{Problem, Witness};
use super::signature::Functions;
use crate::scenario::{self, Bug, Symptom, Texts};

/// The bugs of the built-in scenarios. An open defect is likelier than one that has been fixed.
static BUILT_IN: LazyLock<Vec<(String, Bug)>> = LazyLock::new(|| {
    let scenarios = scenario::all_built_in().into_iter().flatten();
    let mut bugs = Vec::from_iter(scenarios.filter_map(|one| Some((one.name, one.content.bug?))));
    bugs.sort_by_key(|(name, bug)| (bug.fixed.is_some(), name.clone()));
    bugs
});

/// Each is one fault, as x86, arm64 and a kernel with KASAN report it.
const SYNONYMS: [&[&str]; 2] = [
    &[
        "unable to handle page fault",
        "Unable to handle kernel paging request",
        "KASAN: vmalloc-out-of-bounds",
        "KASAN: maybe wild-memory-access",
        "KASAN: probably user-memory-access",
    ],
    &["NULL pointer dereference", "KASAN: null-ptr-deref"],
];

/// It begins the name of the module, which ends each frame.
const ANY_DRIVER_FRAME: &str = " [mana";

fn states(problem: &Problem, text: &str) -> bool {
    let own = [text];
    let texts = SYNONYMS
        .into_iter()
        .find(|all| all.contains(&text))
        .unwrap_or(&own);
    // Only its signature tells which frame of a report is the innermost.
    let signature = (problem.witness <= Witness::Program).then_some(problem.signature.as_str());
    let mut lines = problem.facts.iter().map(String::as_str).chain(signature);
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

/// A function that the drivers no longer have, after a rename or other inlining, stands for any of theirs.
fn for_build(bug: &Bug, functions: &Functions) -> Bug {
    let mut bug = bug.clone();
    let symptom = match &mut bug.symptom {
        Symptom::Texts(texts) => std::slice::from_mut(texts),
        Symptom::Problems(groups) => groups,
    };
    for Texts(texts) in symptom
        .iter_mut()
        .chain(&mut bug.instead)
        .chain(&mut bug.also)
    {
        // What has nothing else to go by would fit any trace.
        if !texts.iter().all(|text| functions.has_lost(text)) {
            for text in texts.iter_mut().filter(|text| functions.has_lost(text)) {
                *text = ANY_DRIVER_FRAME.into();
            }
        }
    }
    bug
}

/// If the bug shows, whether each problem is its own.
pub fn problems_of(bug: &Bug, problems: &[&Problem], functions: &Functions) -> Option<Vec<bool>> {
    let bug = &for_build(bug, functions);
    let has_stand_in = bug.instead.iter().any(|texts| shows(texts, problems));
    let parts = parts_of(&bug.symptom, problems).or(has_stand_in.then(Vec::new))?;
    let is_its = |problem: &&Problem| {
        let mut all = parts.iter().chain(&bug.instead).chain(&bug.also);
        all.any(|texts| describes(texts, problem, problems))
    };
    Some(problems.iter().map(is_its).collect())
}

/// For each problem, a built-in scenario whose bug describes it.
pub fn look_alikes(problems: &[&Problem], functions: &Functions) -> Vec<Option<String>> {
    let mut names = vec![None; problems.len()];
    for (name, bug) in BUILT_IN.iter() {
        let marks = problems_of(bug, problems, functions).unwrap_or_default();
        for ((problem, is_its), known_as) in problems.iter().zip(marks).zip(&mut names) {
            // A step fails in the same words for many causes.
            let is_vague = problem.witness == Witness::Step && bug.fixed.is_some();
            if is_its && !is_vague {
                known_as.get_or_insert_with(|| name.clone());
            }
        }
    }
    names
}
