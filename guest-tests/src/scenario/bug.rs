//! What a scenario says of the bug that it shows.

use manasim_subject::{Suite, Version};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toml::Value;

use super::as_text;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Bug {
    pub trigger: Trigger,
    pub symptom: Symptom,
    /// Problems of which a race may give any in the symptom's place.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub instead: Vec<Texts>,
    /// More problems that the bug may cause. They need not show.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also: Vec<Texts>,
    /// Versions with the bug and with its fix, for `manatest pairs`. No verdict looks at them.
    pub has: Versions,
    pub fixed: Option<Versions>,
    /// What it takes, in words. This and the rest are for `manatest report`.
    pub when: Option<String>,
    /// What one sees.
    pub trace: Option<String>,
    pub cause: Option<String>,
    /// The change with which it no longer shows.
    pub confirmed_by: Option<String>,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Trigger {
    /// It has been seen on hardware, or needs no fault.
    Field,
    Synthetic,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, try_from = "Vec<Value>")]
#[schemars(!try_from)]
pub enum Symptom {
    /// They may be spread over several problems, if no one has them all.
    Texts(Texts),
    /// Each describes one problem, and all must show.
    Problems(Vec<Texts>),
}

impl TryFrom<Vec<Value>> for Symptom {
    type Error = String;

    fn try_from(items: Vec<Value>) -> Result<Self, String> {
        let symptom = if items.first().is_some_and(Value::is_array) {
            Value::Array(items).try_into().map(Self::Problems)
        } else {
            Value::Array(items).try_into().map(Self::Texts)
        };
        symptom.map_err(|error| error.message().to_owned())
    }
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<String>")]
pub struct Texts(pub Vec<String>);

impl TryFrom<Vec<String>> for Texts {
    type Error = &'static str;

    fn try_from(texts: Vec<String>) -> Result<Self, Self::Error> {
        if texts.is_empty() || texts.iter().any(String::is_empty) {
            return Err("a symptom needs at least one text, and none may be empty");
        }
        Ok(Self(texts))
    }
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub enum Versions {
    Kernel(
        #[serde(with = "as_text")]
        #[schemars(with = "String")]
        Version,
    ),
    Userspace(
        #[serde(with = "as_text")]
        #[schemars(with = "String")]
        Suite,
    ),
    /// A release that no suite of Debian's has, so `pairs` cannot run it.
    Dpdk(String),
}
