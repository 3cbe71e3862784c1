//! The actions and rules of one run, and the scenario that they become.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::vocabulary::{Binding, Need, VOCABULARY};
use crate::scenario::{Scenario, Shell};

const FRAME: &str = include_str!("frame.toml");
const ADD_RULE: &str = "manasim ctl fault add ";
/// An action may fail, and the next meets what it has left.
const OPENING: &str = "set +e\n";
const CLOSING: &str = "wait\n";
pub const AWAIT_HOLD: &str = "await_hold";
/// Not always, since a driver may try again for as long as it fails.
const MANY_TIMES: &str = " --times 8";
pub const NAP: &str = "sleep 1";
/// The request for a reset, from a device that goes on working.
const FALSE_RESET: &str = "post-event --set kind=HWC_RESET_REQUEST";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Line {
    Action {
        command: String,
        /// The next line does not wait for it.
        is_beside: bool,
    },
    Rule(Rule),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub on: String,
    pub nth: u32,
    /// It fires many times, from the Nth on.
    pub lasts: bool,
    /// What follows `--do`.
    pub effect: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program(pub Vec<Line>);

impl Rule {
    pub fn failure(on: String, nth: u32) -> Self {
        Self {
            on,
            nth,
            lasts: false,
            effect: "fail".into(),
        }
    }

    pub fn is_failure(&self) -> bool {
        self.effect == "fail"
    }

    fn parse(options: &str) -> Option<Self> {
        let (when, effect) = options.split_once(" --do ")?;
        let shorter = when.strip_suffix(MANY_TIMES);
        let when = shorter.unwrap_or(when).strip_prefix("--on ")?;
        let (on, nth) = when.split_once(" --nth ").unwrap_or((when, "1"));
        Some(Self {
            on: on.to_owned(),
            nth: nth.parse().ok()?,
            lasts: shorter.is_some(),
            effect: effect.trim_end_matches(" --optional").to_owned(),
        })
    }

    fn needs(&self) -> Need {
        let is_in_driver = self.on.contains(':');
        match self.effect.split(' ').next().unwrap_or_default() {
            "fail" if is_in_driver => Need::FailedCall,
            "delay" if is_in_driver => Need::Timing,
            "reset" | "fpga-reconfig" | "rdma-suspend" | "link-down" => Need::Service,
            "fail" | "drop" | "delay" => Need::FailingDevice,
            _ => Need::LyingDevice,
        }
    }
}

/// As the options of `manasim ctl fault add`, and as a trace has it.
impl fmt::Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "--on {}", self.on)?;
        if self.nth > 1 {
            write!(out, " --nth {}", self.nth)?;
        }
        let times = if self.lasts { MANY_TIMES } else { "" };
        write!(out, "{times} --do {}", self.effect)
    }
}

impl Line {
    pub fn action(command: &str) -> Self {
        Self::Action {
            command: command.to_owned(),
            is_beside: false,
        }
    }

    pub fn command(&self) -> Option<&str> {
        match self {
            Self::Action { command, .. } => Some(command),
            Self::Rule(_) => None,
        }
    }

    pub fn rule(&self) -> Option<&Rule> {
        match self {
            Self::Rule(rule) => Some(rule),
            Self::Action { .. } => None,
        }
    }

    /// A rule or an event.
    pub fn is_fault(&self) -> bool {
        self.needs() >= Need::Service
    }

    /// An event is of one kind with the rules that order it.
    pub fn kind(&self) -> &str {
        let text = match self {
            Self::Rule(rule) => &rule.effect,
            Self::Action { command, .. } => match VOCABULARY.action_of(command) {
                Some(action) if action.binding.is_some() => "unbind",
                _ => match command.strip_prefix("manasim ctl ") {
                    Some(event) => event,
                    None => return command,
                },
            },
        };
        text.split([' ', ';']).next().unwrap_or(text)
    }

    /// What could stand in its place, and is simpler or likelier.
    pub fn plainer(&self) -> Vec<Self> {
        let mut others = Vec::new();
        match self {
            Self::Action { command, .. } if command == AWAIT_HOLD => others.push(Self::action(NAP)),
            Self::Action { command, is_beside } => {
                let parts = command.split("; ").map(str::to_owned);
                let parts = parts.filter(|part| VOCABULARY.action_of(part).is_some());
                others.extend(parts.map(|command| Self::Action {
                    command,
                    is_beside: *is_beside,
                }));
                others.push(Self::action(command));
            }
            Self::Rule(rule) => {
                let effect = rule.effect.replace(FALSE_RESET, "reset");
                if rule.needs() == Need::Service {
                    others.push(Self::action(&format!("manasim ctl {effect}")));
                }
                let (once, first) = (
                    Rule {
                        lasts: false,
                        ..rule.clone()
                    },
                    Rule {
                        nth: 1,
                        ..rule.clone()
                    },
                );
                others.extend(
                    [
                        Rule {
                            effect,
                            ..rule.clone()
                        },
                        once,
                        first,
                    ]
                    .map(Self::Rule),
                );
            }
        }
        others.retain(|other| other != self);
        others
    }

    fn needs(&self) -> Need {
        let action = self
            .command()
            .and_then(|command| VOCABULARY.action_of(command));
        let of_action = action.map(|action| action.needs);
        self.rule()
            .map(Rule::needs)
            .or(of_action)
            .unwrap_or_default()
    }
}

impl From<String> for Line {
    fn from(text: String) -> Self {
        if let Some(rule) = text.strip_prefix(ADD_RULE).and_then(Rule::parse) {
            return Self::Rule(rule);
        }
        let beside = text
            .strip_prefix('(')
            .and_then(|text| text.strip_suffix(") &"));
        Self::Action {
            command: beside.unwrap_or(&text).to_owned(),
            is_beside: beside.is_some(),
        }
    }
}

impl From<Line> for String {
    fn from(line: Line) -> Self {
        match line {
            Line::Action {
                command,
                is_beside: true,
            } => format!("({command}) &"),
            Line::Action { command, .. } => command,
            Line::Rule(rule) => format!("{ADD_RULE}{rule}"),
        }
    }
}

impl Program {
    /// The least likely of what it needs.
    pub fn needs(&self) -> Need {
        self.0.iter().map(Line::needs).max().unwrap_or_default()
    }

    /// How many rules and events it has.
    pub fn faults(&self) -> usize {
        self.0.iter().filter(|line| line.is_fault()).count()
    }

    /// Where its rules act, and its events.
    pub fn triggers(&self) -> BTreeSet<&str> {
        let faults = self.0.iter().filter(|line| line.is_fault());
        let triggers = faults.flat_map(|line| line.rule().map(|rule| &*rule.on).or(line.command()));
        triggers.collect()
    }

    /// Whether the NIC must work afterwards with no help.
    fn must_recover(&self) -> bool {
        let has_others = (self.0.iter()).any(|line| {
            matches!(
                line,
                Line::Action {
                    is_beside: true,
                    ..
                }
            )
        });
        let may_leave_it = |command| match VOCABULARY.action_of(command) {
            Some(action) => (action.binding).is_some_and(|how| how == Binding::Ends || has_others),
            None => command != AWAIT_HOLD,
        };
        (Need::Timing..=Need::Service).contains(&self.needs())
            && !self.0.iter().flat_map(Line::command).any(may_leave_it)
    }

    /// That of a scenario which [`Frame::around`] has made.
    pub fn of(scenario: &Scenario) -> Option<Self> {
        let script = &scenario.content.steps.first()?.run.text;
        let lines = script.strip_prefix(OPENING)?.strip_suffix(CLOSING)?.lines();
        Some(Self(lines.map(|line| line.to_owned().into()).collect()))
    }
}

/// What all of an exploration's scenarios have.
pub struct Frame(pub Scenario);

/// What a scenario is made for.
#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    /// Its rules need not fire.
    Search,
    Finding {
        summary: &'a str,
        comment: &'a str,
    },
}

impl Frame {
    pub fn new() -> Result<Self> {
        Scenario::parse("explore", "frame.toml", FRAME.as_bytes()).map(Self)
    }

    /// Its text is to be kept at `path`.
    pub fn around(&self, program: &Program, purpose: Purpose, path: &Path) -> Result<Scenario> {
        let (summary, comment, rules_end) = match purpose {
            Purpose::Search => ("Made by manatest explore", "", " --optional\n"),
            Purpose::Finding { summary, comment } => (summary, comment, "\n"),
        };
        let mut script = OPENING.to_owned();
        for line in &program.0 {
            script += &String::from(line.clone());
            script += line.rule().map_or("\n", |_| rules_end);
        }
        let mut content = self.0.content.clone();
        content.summary = summary.to_owned();
        if !program.must_recover() {
            content.steps.truncate(1);
        }
        content
            .steps
            .first_mut()
            .context("the frame has no step")?
            .run = Shell::new(script + CLOSING);
        let scripts = String::from_iter(content.steps.iter().map(|step| &*step.run.text));
        let definitions = VOCABULARY.definitions(&scripts);
        content.prelude = (!definitions.is_empty()).then(|| Shell::new(definitions));
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        self.0.derive(&name, path, comment, &content)
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn program(text: &str) -> Program {
        let text = text.replace("rule ", ADD_RULE);
        Program(text.split('|').map(|line| line.to_owned().into()).collect())
    }

    #[test]
    fn a_scenario_gives_its_program_back_and_has_only_the_functions_that_it_calls() {
        let program =
            program("rule --on f:kmalloc --nth 2 --times 8 --do fail|(unbind; bind) &|pingpong");
        let frame = Frame::new().unwrap();
        let scenario = frame
            .around(&program, Purpose::Search, "f".as_ref())
            .unwrap();
        assert_eq!(Program::of(&scenario), Some(program));
        let has = |name: &str| scenario.text.contains(&format!("{name}() {{"));
        assert_eq!(
            ["bind", "find_gid", "raise", "xdp"].map(has),
            [true, true, true, false]
        );
    }

    #[test]
    fn an_event_is_plainer_than_a_rule_that_orders_it_and_needs_the_same() {
        for (_, effect) in VOCABULARY
            .on_requests
            .iter()
            .chain(&VOCABULARY.on_functions)
        {
            let line = program(&format!("rule --on A --do {effect}")).0.remove(0);
            let event = (line.plainer().into_iter()).find(|other| other.rule().is_none());
            let need = Some(line.needs()).filter(|need| *need == Need::Service);
            assert_eq!(event.map(|event| event.needs()), need, "{effect}");
        }
    }

    #[test]
    fn only_service_events_must_leave_a_bound_nic_working() {
        for (text, need, must_recover) in [
            ("traffic", Need::Nothing, false),
            (
                "rule --on f:entry --do delay --delay 2s|(traffic) &|await_hold",
                Need::Timing,
                true,
            ),
            ("manasim ctl reset|unbind; bind", Need::Service, true),
            ("manasim ctl reset|unbind", Need::Service, false),
            ("(manasim ctl reset) &|unbind; bind", Need::Service, false),
            (
                "manasim ctl reset|rule --on f:kmalloc --do fail",
                Need::FailedCall,
                false,
            ),
            (
                "rule --on CREATE_PD --do delay --delay 4s",
                Need::FailingDevice,
                false,
            ),
            (
                "rule --on event --do repeat|manasim ctl hwc-dead",
                Need::LyingDevice,
                false,
            ),
        ] {
            let program = program(text);
            assert_eq!(
                (program.needs(), program.must_recover()),
                (need, must_recover),
                "{text}"
            );
        }
    }
}
