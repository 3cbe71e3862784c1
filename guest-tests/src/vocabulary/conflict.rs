//! Two accesses that race, in words.

use manasim_subject::{Frame, Kernel};
use serde::{Deserialize, Serialize};

use super::pairing::Recording;
use crate::watch::{LockKind, Sites, Touch};

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conflict {
    object: String,
    /// That of the task which is held comes first.
    parties: [Party; 2],
    /// One of them is in the function where the problem has shown.
    pub is_at_trace: bool,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Party {
    operation: String,
    verb: String,
    /// As a call trace has it.
    frame: String,
    /// With its file, if the drivers have debug information.
    line: Option<String>,
    locks: Vec<String>,
}

impl Conflict {
    /// Each of `accesses` is an operation, and the index of one of its own.
    pub(super) fn new(
        accesses: [(&Recording, usize); 2],
        sites: &Sites,
        is_at_trace: bool,
    ) -> Self {
        let party = |(recording, index): (&Recording, usize)| {
            let (access, names) = (&recording.trail.accesses[index], &recording.trail.names);
            let verb = match access.touch {
                Touch::Read(_) => "reads",
                Touch::Write(_) => "writes",
                Touch::Free => "frees",
            };
            Party {
                operation: recording.line.to_string(),
                verb: verb.into(),
                frame: sites.frame_at(access.place),
                line: None,
                locks: Vec::from_iter(
                    access
                        .locks
                        .iter()
                        .filter(|lock| !lock.is_own && lock.kind != LockKind::Work)
                        .map(|lock| names[&lock.id].clone()),
                ),
            }
        };
        let (trail, index) = (&accesses[0].0.trail, accesses[0].1);
        Self {
            object: trail.names[&trail.accesses[index].object].clone(),
            parties: accesses.map(party),
            is_at_trace,
        }
    }

    /// It reads the debug information, which takes a while.
    pub fn find_lines(&mut self, kernel: &Kernel) {
        for party in &mut self.parties {
            let frame = Vec::from_iter(Frame::parse(&party.frame, true));
            party.line = kernel.locate(&frame).found.pop().flatten();
        }
    }

    /// Whether both are of one instruction against one operation. A free that comes too early meets
    /// every later access of that operation, and each would else be a finding.
    pub fn is_same_race(&self, other: &Self) -> bool {
        let sides = |it: &Self| {
            let [first, second] = it.parties.clone();
            [
                (first.frame, second.operation),
                (second.frame, first.operation),
            ]
        };
        let has_common_side = sides(self).iter().any(|it| sides(other).contains(it));
        self.is_at_trace && other.is_at_trace && has_common_side
    }

    pub fn lines(&self) -> Vec<String> {
        let tell = |party: &Party| {
            let function = party.frame.split(['+', '.']).next().unwrap_or_default();
            let place = party.line.as_ref().unwrap_or(&party.frame);
            let locks = if party.locks.is_empty() {
                "no lock".into()
            } else {
                party.locks.join(", ")
            };
            [
                format!("  {function}() {} it, at {place}", party.verb),
                format!("    during `{}`, holding {locks}", party.operation),
            ]
        };
        let mut lines = vec![if self.is_at_trace {
            format!("Two accesses of {} race:", self.object)
        } else {
            format!(
                "The hold was chosen for two accesses of {}, which need not be the cause:",
                self.object
            )
        }];
        lines.extend(self.parties.iter().flat_map(tell));
        lines
    }
}

#[test]
fn one_free_against_one_operation_is_one_race_if_both_traces_bear_it_out() {
    let conflict = |parties: [(&str, &str); 2], is_at_trace| Conflict {
        object: String::new(),
        parties: parties.map(|(operation, frame)| Party {
            operation: operation.into(),
            verb: String::new(),
            frame: frame.into(),
            line: None,
            locks: Vec::new(),
        }),
        is_at_trace,
    };
    let first = conflict([("reset", "read"), ("unbind", "free")], true);
    for (parties, is_at_trace, is_same) in [
        ([("remove", "free"), ("reset", "write")], true, true),
        ([("remove", "free"), ("reset", "write")], false, false),
        ([("ethtool", "write"), ("unbind", "free")], true, false),
        ([("reset", "write"), ("unbind", "clear")], true, false),
    ] {
        assert_eq!(first.is_same_race(&conflict(parties, is_at_trace)), is_same);
    }
}
