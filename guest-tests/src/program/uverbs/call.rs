//! A command with its changes, its text, and the calls that differ from it in one way.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::commands::{COMMANDS, DEVICES, RAW_PACKET};
use super::layout::{Command, Field, Usual, Way};
use crate::program::edges::{edges_of, lengths};

/// Its objects are made first, each by its own command as it usually is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    name: String,
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    Field(String, Value),
    /// In each object that this other command makes for it.
    FieldOf(String, String, Value),
    Device(String),
    /// The driver gets its part of this other command.
    DriverPart(String),
    /// In bytes, as is the next. It is cut, or filled up with zeros.
    DriverSize(u16),
    DriverAnswerSize(u16),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Value {
    /// A negative one counts down from the field's largest.
    Number(i64),
    /// What this command makes. Those with another number are apart.
    Object(String, u8),
    /// So many bytes into the buffer.
    Memory(u32),
}

/// The kernel writes no more than this for any command.
const MOST_DRIVER_BYTES: u16 = 1024;

fn command_named(name: &str) -> Option<&'static Command> {
    COMMANDS.iter().find(|command| command.name == name)
}

impl Call {
    pub fn usual(name: &str) -> Option<Self> {
        command_named(name).map(|_| Self {
            name: name.to_owned(),
            changes: Vec::new(),
        })
    }

    pub fn command(&self) -> &'static Command {
        command_named(&self.name).expect("a call is made only for a command")
    }

    /// The command whose part the driver gets.
    pub fn donor(&self) -> &'static Command {
        let other = self.changes.iter().find_map(|change| match change {
            Change::DriverPart(name) => command_named(name),
            _ => None,
        });
        other.unwrap_or_else(|| self.command())
    }

    pub fn device(&self) -> &str {
        let other = self.changes.iter().find_map(|change| match change {
            Change::Device(name) => Some(name.as_str()),
            _ => None,
        });
        other.unwrap_or(self.command().device)
    }

    pub fn value_of(&self, field: &Field) -> Option<&Value> {
        self.changes.iter().find_map(|change| match change {
            Change::Field(name, value) if name == field.name => Some(value),
            _ => None,
        })
    }

    fn fields(&self) -> impl Iterator<Item = &'static Field> + use<> {
        let all = self
            .command()
            .core_fields()
            .chain(self.donor().driver.fields);
        all.filter(|field| !field.name.is_empty())
    }

    /// The call that makes one of its objects.
    pub fn maker(&self, name: &str) -> Option<Self> {
        let own = self.changes.iter().filter_map(|change| match change {
            Change::FieldOf(maker, field, value) if maker == name => {
                Some(Change::Field(field.clone(), value.clone()))
            }
            _ => None,
        });
        Self::usual(name).map(|usual| Self {
            changes: own.collect(),
            ..usual
        })
    }

    /// The commands that make its objects, and theirs.
    fn makers(&self) -> Vec<Self> {
        let (mut calls, mut next) = (vec![self.clone()], 0);
        while let Some(call) = calls.get(next).cloned() {
            next += 1;
            for field in call.fields() {
                let name = match (call.value_of(field), field.usual) {
                    (Some(Value::Object(name, _)), _) => name.as_str(),
                    (None, Usual::Object(name, _)) => name,
                    _ => continue,
                };
                if calls[1..].iter().all(|known| known.name != name) {
                    calls.extend(self.maker(name));
                }
            }
        }
        calls.split_off(1)
    }

    /// Whether it, or a command for one of its objects, makes a raw queue pair.
    pub fn needs_net_raw(&self) -> bool {
        let is_raw = |call: &Self| call.donor().driver.qp_type == RAW_PACKET;
        is_raw(self) || self.makers().iter().any(is_raw)
    }

    /// What the driver has taken for an object often does harm only when a queue pair uses that.
    fn changes_of_objects(&self) -> Vec<Change> {
        let mut changes = Vec::new();
        for maker in self.makers().iter().filter(|it| it.command().kind != "pd") {
            for field in maker.fields() {
                let values = match field.usual {
                    Usual::Number(_) => unusual_values(field, 0).into_iter().take(3).collect(),
                    Usual::Object(name, _) => {
                        [1, 2].map(|it| Value::Object(name.into(), it)).into()
                    }
                    _ => Vec::new(),
                };
                let change = |value| Change::FieldOf(maker.name.clone(), field.name.into(), value);
                changes.extend(values.into_iter().map(change));
            }
        }
        changes
    }

    pub(in crate::program) fn parse(name: &str, words: &[&str]) -> Option<Self> {
        let mut call = Self::usual(name)?;
        for word in words {
            let size = |text: &str| {
                let is_sound = |size: &u16| *size <= MOST_DRIVER_BYTES && size.is_multiple_of(8);
                text.parse().ok().filter(is_sound)
            };
            call.changes.push(match word.split_once('=')? {
                ("device", name) => Change::Device(name.into()),
                ("driver-part", name) => Change::DriverPart(command_named(name)?.name.into()),
                ("driver-size", text) => Change::DriverSize(size(text)?),
                ("driver-answer-size", text) => Change::DriverAnswerSize(size(text)?),
                (name, text) => {
                    let (maker, name) = name.split_once(':').unwrap_or(("", name));
                    let owner = if maker.is_empty() {
                        call.clone()
                    } else {
                        Self::usual(maker)?
                    };
                    let name = owner.fields().find(|field| field.name == name)?.name.into();
                    match maker {
                        "" => Change::Field(name, Value::parse(text)?),
                        _ => Change::FieldOf(maker.into(), name, Value::parse(text)?),
                    }
                }
            });
        }
        Some(call)
    }

    /// Each has one more change.
    pub fn variants(&self) -> Vec<Self> {
        let (command, driver) = (self.command(), &self.donor().driver);
        let mut changes = Vec::new();
        for field in self.fields().filter(|it| self.value_of(it).is_none()) {
            let values = unusual_values(field, driver.qp_type).into_iter();
            changes.extend(values.map(|value| Change::Field(field.name.into(), value)));
        }
        if self.changes.is_empty() {
            let devices = DEVICES.iter().filter(|name| **name != command.device);
            changes.extend(devices.map(|name| Change::Device((*name).into())));
            let has_other_part = |other: &&Command| {
                other.way == command.way && other.driver.qp_type != driver.qp_type
            };
            let others = COMMANDS.iter().filter(has_other_part);
            changes.extend(others.map(|other| Change::DriverPart(other.name.into())));
        }
        if self.changes.is_empty() && driver.qp_type != 0 {
            changes.extend(self.changes_of_objects());
        }
        if self.changes.is_empty() && !matches!(command.way, Way::Method(_)) {
            let size: usize = driver.fields.iter().map(|field| field.size).sum();
            changes.extend(lengths(size as u16).map(Change::DriverSize));
            changes.extend(lengths(driver.answer_size).map(Change::DriverAnswerSize));
        }
        let with = |change| Self {
            name: self.name.clone(),
            changes: [&self.changes[..], &[change]].concat(),
        };
        changes.into_iter().map(with).collect()
    }
}

fn unusual_values(field: &Field, qp_type: u8) -> Vec<Value> {
    let numbers = |numbers: Vec<i64>| numbers.into_iter().map(Value::Number).collect();
    let bits = 8 * field.size as u32;
    match field.usual {
        Usual::Number(usual) => numbers(edges_of(usual, bits)),
        Usual::Flags(usual) => numbers((0..bits).map(|bit| usual ^ 1 << bit).collect()),
        Usual::QpType => numbers(
            (0..=10)
                .chain([255])
                .filter(|&it| it != i64::from(qp_type))
                .collect(),
        ),
        Usual::GidIndex => numbers(vec![0, 15, -1]),
        Usual::Memory => {
            let within = [1, 2048, 4096].map(Value::Memory);
            within
                .into_iter()
                .chain([0, -4096].map(Value::Number))
                .collect()
        }
        Usual::Object(usual, _) => {
            let kind = command_named(usual).map(|command| command.kind);
            let (same, others): (Vec<_>, Vec<_>) = (COMMANDS.iter())
                .filter(|command| !command.kind.is_empty() && command.name != usual)
                .partition(|command| Some(command.kind) == kind);
            // The core refuses all other kinds alike.
            let names = same.iter().chain(others.first()).map(|it| (it.name, 1));
            let objects = names.chain([(usual, 1), (usual, 2)]);
            let objects = objects.map(|(name, number)| Value::Object(name.into(), number));
            objects.chain([Value::Number(-1)]).collect()
        }
        Usual::DmaBuf | Usual::NewHandle | Usual::Key => Vec::new(),
    }
}

impl Value {
    fn parse(text: &str) -> Option<Self> {
        Some(match (text.strip_prefix("memory+"), text.split_once('.')) {
            (Some(offset), _) => Self::Memory(offset.parse().ok()?),
            (_, Some((name, number))) => {
                Self::Object(command_named(name)?.name.into(), number.parse().ok()?)
            }
            _ => Self::Number(text.parse().ok()?),
        })
    }
}

impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(out, "{number}"),
            Self::Object(maker, number) => write!(out, "{maker}.{number}"),
            Self::Memory(offset) => write!(out, "memory+{offset}"),
        }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.name)?;
        self.changes.iter().try_for_each(|change| match change {
            Change::Field(name, value) => write!(out, " {name}={value}"),
            Change::FieldOf(maker, name, value) => write!(out, " {maker}:{name}={value}"),
            Change::Device(name) => write!(out, " device={name}"),
            Change::DriverPart(name) => write!(out, " driver-part={name}"),
            Change::DriverSize(size) => write!(out, " driver-size={size}"),
            Change::DriverAnswerSize(size) => write!(out, " driver-answer-size={size}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(text: &str) -> Option<Call> {
        let words = Vec::from_iter(text.split(' '));
        Call::parse(words[0], &words[1..])
    }

    #[test]
    fn each_layout_has_the_size_of_its_structure() {
        let sizes = COMMANDS
            .iter()
            .filter(|it| !matches!(it.way, Way::Method(_)))
            .map(|it| {
                let core: usize = it.core_fields().map(|field| field.size).sum();
                let own: usize = it.driver.fields.iter().map(|field| field.size).sum();
                format!("{core}+{own}")
            });
        assert_eq!(
            Vec::from_iter(sizes).join(" "),
            "8+0 8+0 0+8 32+0 8+0 48+0 32+16 64+48 64+40 120+0 120+0 120+0 64+16 40+16 24+0 16+0 64+64"
        );
    }

    #[test]
    fn each_variant_reads_back_from_its_text() {
        for command in COMMANDS {
            for variant in call(command.name).unwrap().variants() {
                assert_eq!(call(&variant.to_string()), Some(variant));
            }
        }
        for text in [
            "reg-mr size=1",
            "reg-mr pd_handle=pd.1",
            "alloc-pd driver-size=4096",
        ] {
            assert_eq!(call(text), None);
        }
    }

    #[test]
    fn only_a_raw_queue_pair_needs_a_privilege() {
        for (text, needs) in [
            ("create-wq", false),
            ("create-rss-qp", true),
            ("create-ind-table create-wq:cq_handle=create-wq.1", false),
            ("create-ind-table create-wq:cq_handle=create-raw-qp.1", true),
            ("modify-qp-to-init", false),
            ("modify-qp-to-init qp_handle=create-raw-qp.1", true),
        ] {
            assert_eq!(call(text).unwrap().needs_net_raw(), needs, "{text}");
        }
    }
}
