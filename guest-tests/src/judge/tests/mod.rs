//! The judge, on evidence that `.ci/save_evidence.py` has saved from real guests.

mod comparisons;
mod deaths;
mod policies;
mod property;
mod splats;
mod steps;

use std::path::PathBuf;

use super::{Baseline, Check, Judgement, Policy, judge};
use crate::evidence::{Evidence, GuestEvidence};
use crate::kernel_log::Stamp;
use crate::scenario::Scenario;
use crate::verdict::Verdict;

const KERNEL: &str = "the kernel reports no trouble";
const LEDGER: &str = "the device finds no mistake of the driver";

#[derive(Clone)]
struct Saved {
    scenario: Scenario,
    evidence: Evidence,
}

fn folder() -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/evidence"]
        .iter()
        .collect()
}

fn saved(name: &str) -> Saved {
    let folder = folder().join(name);
    let evidence = Evidence::load(&folder).unwrap();
    let text = std::fs::read(folder.join("scenario.toml")).unwrap();
    Saved {
        scenario: Scenario::parse(name, &evidence.source, &text).unwrap(),
        evidence,
    }
}

fn lenient() -> Policy {
    Policy::new().unwrap()
}

fn strict() -> Policy {
    Policy {
        strict: true,
        ..lenient()
    }
}

/// Adds what `manatest baseline` would print for this judgement.
fn with_baseline_of(name: &String, judgement: &Judgement, policy: Policy) -> Policy {
    with_baseline(&Baseline::record([(name, judgement)].into_iter()), policy)
}

fn with_baseline(text: &str, policy: Policy) -> Policy {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    Policy {
        baseline: Baseline::load(file.path().to_str().unwrap()).unwrap(),
        ..policy
    }
}

impl Saved {
    fn under(&self, policy: &Policy) -> Judgement {
        judge(&self.scenario, &self.evidence, policy)
    }

    fn judged(&self) -> Judgement {
        self.under(&lenient())
    }

    /// The same evidence, for the scenario with these keys after its version.
    fn with_keys(mut self, keys: &str) -> Self {
        let text = (self.scenario.text).replacen("version = 1", &format!("version = 1\n{keys}"), 1);
        let Scenario { name, source, .. } = &self.scenario;
        self.scenario = Scenario::parse(name, source, text.as_bytes()).unwrap();
        self
    }

    fn with_bug(self, symptom: &str) -> Self {
        self.with_keys(&format!(
            "bug = {{ trigger = 'field', has.kernel = '7', {symptom} }}"
        ))
    }

    fn guest(&mut self) -> &mut GuestEvidence {
        &mut self.evidence.guests[0]
    }

    /// Puts lines into the kernel's log, before line `place`.
    fn log(&mut self, place: usize, text: &str) {
        let guest = self.guest();
        let before: Stamp = guest.log.stamps[place - 1];
        for line in text.lines().rev() {
            guest.log.lines.insert(place, line.into());
            guest.log.stamps.insert(place, before);
            for counted in &mut guest.warn_counts {
                counted.lines += usize::from(counted.lines >= place);
            }
        }
    }
}

impl Judgement {
    /// Each text must be in the cause at its place, and there may be no more causes.
    #[track_caller]
    fn expect(self, verdict: Verdict, causes: &[&str]) -> Self {
        let found = self.causes();
        let agree = found.iter().zip(causes).all(|(a, b)| a.contains(b));
        assert!(
            self.verdict == verdict && found.len() == causes.len() && agree,
            "{}: {found:#?}",
            self.verdict
        );
        self
    }

    #[track_caller]
    fn check(&self, name: &str) -> &Check {
        self.checks.iter().find(|check| check.name == name).unwrap()
    }

    fn signatures(&self) -> Vec<&str> {
        self.problems()
            .map(|problem| problem.signature.as_str())
            .collect()
    }
}

impl Check {
    #[track_caller]
    fn expect_notes(&self, texts: &[&str]) {
        let notes = self.notes.join("\n");
        for text in texts {
            assert!(notes.contains(text), "there is no {text:?} in:\n{notes}");
        }
    }
}
