//! What runs have shown of the driver: where a fault could meet each action.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::cost::Costs;
use crate::kernel_log::without_numbers;
use crate::timeline::TraceLine;

/// A timer sends it, whatever the action.
const POLLED: &str = "QUERY_GF_STAT";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Targets {
    /// With how often each comes.
    pub requests: BTreeMap<String, u32>,
    pub functions: BTreeSet<String>,
}

/// What the device has seen of one run's actions.
#[derive(Default)]
pub struct Behaviour {
    pub requests: BTreeMap<String, u32>,
    /// As their options.
    pub fired: BTreeSet<String>,
    /// Each names a state that the device has been in.
    pub states: BTreeSet<String>,
    pub replies: Replies,
}

/// The usual value of each field of each request's reply.
type Replies = BTreeMap<String, BTreeMap<String, u64>>;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Knowledge {
    /// By each way to run an action.
    pub actions: BTreeMap<String, Targets>,
    /// What any run has reached.
    pub all: Targets,
    /// The functions that a guest runs with no action.
    pub at_rest: BTreeSet<String>,
    pub replies: Replies,
    /// How many seconds have gone into each trigger with each effect, and each short program with no rule.
    pub spent: BTreeMap<String, f64>,
    pub costs: Costs,
}

impl Behaviour {
    pub fn of<'a>(trace: impl Iterator<Item = &'a TraceLine>) -> Self {
        let (mut seen, mut last) = (Self::default(), "nothing");
        for line @ TraceLine { name, .. } in trace {
            let state = match line.kind.as_str() {
                // One that the device does not know has no name for a rule.
                "request" | "shared-memory" if !name.contains(|c: char| c.is_ascii_digit()) => {
                    *seen.requests.entry(name.clone()).or_default() += 1;
                    last = if name == POLLED { last } else { name };
                    format!("request {name}")
                }
                "reply" if line.status == 0 => {
                    let numbers = line.fields.iter().filter_map(|(field, value)| {
                        Some((field.clone(), value.as_u64()?)).filter(|_| field != "hwc_msg_id")
                    });
                    (seen.replies.entry(name.clone())).or_insert_with(|| numbers.collect());
                    continue;
                }
                "fault" => {
                    seen.fired.insert(line.rule.replace(" --optional", ""));
                    continue;
                }
                "service" => format!("{name} after {last}"),
                kind @ ("refusal" | "finding") => format!("{kind} {}", without_numbers(&line.text)),
                _ => continue,
            };
            seen.states.insert(state);
        }
        seen
    }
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

impl Knowledge {
    /// `seen` is of a run of the action after `setup`. A guest shows a function only the first
    /// time that it runs it, so an action that adds or removes a device gets all of the probe's, and
    /// one that makes or destroys queues all of the setup's.
    pub fn learn_action(&mut self, command: &str, setup: Option<&str>, mut seen: Targets) {
        let before = setup.and_then(|setup| self.actions.get(setup));
        for (request, count) in before.iter().flat_map(|before| &before.requests) {
            (seen.requests.entry(request.clone()))
                .and_modify(|own| *own = own.saturating_sub(*count));
        }
        seen.requests
            .retain(|name, count| *count > 0 && name != POLLED);
        if (seen.requests.keys()).any(|name| name.ends_with("_ADAPTER")) {
            seen.functions.extend(self.at_rest.iter().cloned());
        } else {
            seen.functions.retain(|name| !self.at_rest.contains(name));
        }
        if let Some(before) =
            before.filter(|_| seen.requests.keys().any(|name| name.ends_with("_WQ_OBJ")))
        {
            seen.functions.extend(before.functions.iter().cloned());
        }
        self.actions.insert(command.to_owned(), seen);
    }
}
