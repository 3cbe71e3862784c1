//! What a scenario consists of.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use manasim_subject::Project;
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use toml::Spanned;

use super::bug::Bug;
use super::needs::{Needs, Peer};
use crate::program::{Fault, Line, Operation};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Content {
    pub summary: String,
    pub library: Option<Library>,
    /// What every step begins with.
    pub prelude: Option<Shell>,
    /// No other scenario runs beside it.
    #[serde(skip_serializing_if = "is_default")]
    pub alone: bool,
    /// Findings that do not fail it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tolerate: Vec<manasim::FindingKind>,
    /// Why it does not end with the leak check.
    pub no_audit: Option<Reason>,
    /// The leak check also looks for memory that the drivers have not freed.
    #[serde(skip_serializing_if = "is_default")]
    pub leak_check: bool,
    /// Its kernel is built with them.
    #[serde(with = "super::as_text", skip_serializing_if = "is_default")]
    #[schemars(with = "String")]
    pub checkers: manasim_subject::Checkers,
    /// The kinds that it gets as a workload, unless others are asked for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<Fault>,
    /// Those whose patches `check` runs it for: linux, dpdk or rdma-core. With none it is for Linux.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub projects: Vec<ProjectName>,
    pub bug: Option<Bug>,
    pub device: manasim::Config,
    pub guest: Needs,
    pub peer: Option<Peer>,
    pub files: BTreeMap<FileName, String>,
    #[serde(rename = "step")]
    pub steps: Vec<Step>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ProjectName(
    #[serde(
        deserialize_with = "super::as_text::deserialize",
        serialize_with = "write_project"
    )]
    #[schemars(with = "String")]
    Project,
);

fn write_project<S: Serializer>(project: &Project, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(project.id())
}

impl Content {
    pub fn is_for(&self, project: Project) -> bool {
        let is_usual = self.projects.is_empty() && project == Project::Linux;
        is_usual || self.projects.iter().any(|name| name.0 == project)
    }

    /// All of it that bash gets, with a step for each line of `do` that is shell.
    pub fn shell_alone(&self) -> Self {
        let mut steps = Vec::new();
        for step in &self.steps {
            steps.extend((!step.run.is_absent()).then(|| step.clone()));
            for (index, line) in step.lines.iter().enumerate() {
                if let [Operation::Shell(text)] = &line.operations[..] {
                    steps.push(step.of_shell(index, text));
                }
            }
        }
        Self {
            steps,
            ..self.clone()
        }
    }

    /// The NICs that a step plugs in before any has taken them out.
    pub fn unplugged_at_boot(&self) -> Vec<u8> {
        let steps = self.steps.iter().filter(|step| step.on == Place::Guest);
        let first_mention = |nic| {
            steps
                .clone()
                .find(|step| [step.unplug, step.plug].contains(&Some(nic)))
        };
        let plugged = steps.clone().filter_map(|step| step.plug);
        plugged
            .filter(|&nic| first_mention(nic).is_some_and(|step| step.unplug != Some(nic)))
            .collect()
    }
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Step {
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub on: Place,
    /// NICs to take out and to put back, before the shell runs.
    pub unplug: Option<u8>,
    pub plug: Option<u8>,
    /// Its output is shown even if it passes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub report: bool,
    /// Only a dead or hung guest fails it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub may_fail: bool,
    /// Steps that may fail are run again from here on, although an earlier one has failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub afresh: bool,
    /// A step has this or `do`.
    #[serde(default, skip_serializing_if = "Shell::is_absent")]
    pub run: Shell,
    #[serde(default, rename = "do", skip_serializing_if = "Vec::is_empty")]
    pub lines: Vec<Line>,
    /// Where the file has each of those.
    #[serde(skip)]
    pub places: Vec<usize>,
    /// A line that fails does not keep the next from running.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep_going: bool,
    #[serde(
        default = "default_timeout",
        deserialize_with = "read_timeout",
        serialize_with = "write_timeout",
        skip_serializing_if = "is_default_timeout"
    )]
    #[schemars(with = "String")]
    pub timeout: Duration,
    #[serde(default, skip_serializing_if = "is_default")]
    pub expect: Expect,
}

impl Step {
    pub fn of_lines(name: impl Into<String>, lines: Vec<Line>) -> Self {
        Self {
            name: name.into(),
            on: Place::Guest,
            unplug: None,
            plug: None,
            report: false,
            may_fail: false,
            afresh: false,
            run: Shell::default(),
            lines,
            places: Vec::new(),
            keep_going: false,
            timeout: DEFAULT_TIMEOUT,
            expect: Expect::default(),
        }
    }

    /// One with `run`, for the shell of one of `lines`.
    pub fn of_shell(&self, line: usize, text: &str) -> Self {
        let mut step = Self::of_lines("", Vec::new());
        // Its parentheses need not belong together, as in `(a) | (b) &`.
        step.run = Shell::new(if self.lines[line].is_beside {
            format!("({text})")
        } else {
            text.to_owned()
        });
        step.run.line = self.place_of(line);
        step
    }

    /// The line of the file that has one of `lines`.
    pub fn place_of(&self, line: usize) -> usize {
        self.places.get(line).copied().unwrap_or_default()
    }
}

/// The guest in which a step runs.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Place {
    #[default]
    Guest,
    Peer,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Expect {
    #[serde(skip_serializing_if = "is_default")]
    pub status: u8,
    /// Texts that the step must print, in this order.
    #[serde(skip_serializing_if = "is_default")]
    pub output: Vec<String>,
    /// Texts that the kernel must log once the step has begun, in this order.
    #[serde(skip_serializing_if = "is_default")]
    pub kernel_log: Vec<String>,
    /// The step ends with the guest booting again.
    #[serde(skip_serializing_if = "is_default")]
    pub reboot: bool,
    /// The step panics the kernel. The guest then boots again, or enters its capture kernel.
    #[serde(skip_serializing_if = "is_default")]
    pub panic: bool,
    /// The step lasts until the driver has ended all service work.
    #[serde(skip_serializing_if = "is_default")]
    pub rest: bool,
}

impl Expect {
    /// Whether the step ends with another kernel.
    pub fn boots_again(&self) -> bool {
        self.reboot || self.panic
    }
}

/// Text for bash.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(from = "Spanned<String>", into = "String")]
#[schemars(with = "String")]
pub struct Shell {
    pub text: String,
    /// The line of the file on which it begins.
    pub line: usize,
    offset: usize,
    is_given: bool,
}

impl Shell {
    pub fn is_absent(&self) -> bool {
        !self.is_given
    }

    pub(super) fn find_line_in(&mut self, file: &str, line_at: impl Fn(usize) -> usize) {
        let literal = &file[self.offset..];
        // TOML drops a newline that follows the opening quotes.
        let after_quotes = literal
            .strip_prefix("'''")
            .or(literal.strip_prefix(r#"""""#));
        let starts_below = after_quotes.is_some_and(|rest| rest.starts_with(['\r', '\n']));
        self.line = line_at(self.offset) + usize::from(starts_below);
    }

    pub fn new(text: String) -> Self {
        Self {
            text,
            is_given: true,
            ..Self::default()
        }
    }
}

impl From<Spanned<String>> for Shell {
    fn from(value: Spanned<String>) -> Self {
        Self {
            offset: value.span().start,
            ..Self::new(value.get_ref().replace("\r\n", "\n"))
        }
    }
}

impl From<Shell> for String {
    fn from(shell: Shell) -> Self {
        shell.text
    }
}

/// A version of the shell library.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "i64")]
pub struct Library(pub u8);

impl TryFrom<i64> for Library {
    type Error = anyhow::Error;

    fn try_from(version: i64) -> Result<Self> {
        ensure!(
            version == 1,
            "this release has version 1 of the library, not {version}"
        );
        Ok(Self(1))
    }
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Reason(pub String);

impl TryFrom<String> for Reason {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        ensure!(!text.trim().is_empty(), "say why, in a few words");
        Ok(Self(text))
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct FileName(pub String);

impl TryFrom<String> for FileName {
    type Error = anyhow::Error;

    fn try_from(name: String) -> Result<Self> {
        let plain = |c: char| c.is_ascii_alphanumeric() || "._-+".contains(c);
        let valid =
            (1..=200).contains(&name.len()) && name.chars().all(plain) && !name.starts_with('.');
        ensure!(
            valid,
            "{name:?} is not a plain file name such as \"client.py\""
        );
        Ok(Self(name))
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn default_timeout() -> Duration {
    DEFAULT_TIMEOUT
}

fn is_default_timeout(timeout: &Duration) -> bool {
    *timeout == DEFAULT_TIMEOUT
}

fn write_timeout<S: Serializer>(timeout: &Duration, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(&humantime::format_duration(*timeout))
}

fn read_timeout<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    let text = match toml::Value::deserialize(input)? {
        toml::Value::String(text) => text,
        other => other.to_string(),
    };
    parse_timeout(&text).map_err(D::Error::custom)
}

pub fn parse_timeout(text: &str) -> Result<Duration> {
    let duration = humantime::parse_duration(text).ok();
    let duration = duration.filter(|duration| !duration.is_zero() && *duration <= LONGEST_TIMEOUT);
    duration.with_context(|| {
        format!("{text} is not a time such as \"500ms\" or \"90s\", up to 30 days")
    })
}
