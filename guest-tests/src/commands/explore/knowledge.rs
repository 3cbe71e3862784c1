//! What runs have shown of the driver: where a fault could meet each action.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::cost::Costs;
use crate::lab::Replies;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Targets {
    /// With how often each comes.
    pub requests: BTreeMap<String, u32>,
    pub functions: BTreeSet<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Knowledge {
    /// By the text of each way to run an action.
    pub actions: BTreeMap<String, Targets>,
    /// What any run has reached.
    pub all: Targets,
    pub replies: Replies,
    /// How many seconds have gone into each trigger with each effect, and each short program with no rule.
    pub spent: BTreeMap<String, f64>,
    pub costs: Costs,
}

impl Targets {
    pub fn add(&mut self, other: &Self) {
        self.functions.extend(other.functions.iter().cloned());
        for (request, &count) in &other.requests {
            let most = self.requests.entry(request.clone()).or_default();
            *most = count.max(*most);
        }
    }
}
