//! What a scenario says of the bug that it shows.

use manasim_qemu::{Suite, Version};
use serde::Deserialize;

use super::needs::from_text;
use crate::results::Problem;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bug {
    pub trigger: Trigger,
    /// Texts that must all be in what fails the scenario.
    symptom: Symptom,
    /// Versions with the bug and with its fix, for `manatest pairs`. No verdict looks at them.
    pub has: Versions,
    pub fixed: Option<Versions>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Trigger {
    /// It has been seen on hardware, or needs no fault.
    Field,
    Synthetic,
}

#[derive(Deserialize)]
#[serde(try_from = "Vec<String>")]
struct Symptom(Vec<String>);

impl TryFrom<Vec<String>> for Symptom {
    type Error = &'static str;

    fn try_from(texts: Vec<String>) -> Result<Self, Self::Error> {
        match texts.is_empty() || texts.iter().any(String::is_empty) {
            true => Err("a symptom needs at least one text, and none may be empty"),
            false => Ok(Self(texts)),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub enum Versions {
    Kernel(#[serde(deserialize_with = "from_text")] Version),
    Userspace(#[serde(deserialize_with = "from_text")] Suite),
}

impl Bug {
    pub fn shows_in<'a>(&self, problems: impl Iterator<Item = &'a Problem>) -> bool {
        let evidence: Vec<_> = problems.flat_map(|problem| &problem.evidence).collect();
        self.symptom
            .0
            .iter()
            .all(|text| evidence.iter().any(|line| line.contains(text)))
    }
}
