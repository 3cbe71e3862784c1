//! A scenario that the lab is to run, and how to read what comes of it.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::point::{Point, as_name};
use crate::judge::{self, Check, Judgement, Look};
use crate::program::Line;
use crate::runner::{SCENARIO_FILE, Stretch};
use crate::scenario::{Scenario, Step};
use crate::verdict::Verdict;

const PROGRESS_EVERY: usize = 100;
const UNDER_FAULT: &str = "the workload";
const GOES_ON: &str = "it succeeds although the request has failed";

/// What a comparison may conclude from a trial.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    #[default]
    Test,
    /// It only tells what the drivers show a user.
    Survey,
    /// Nobody has written it down, so only the base can say what is to come of it.
    Generated,
}

#[derive(Clone)]
pub struct Trial {
    pub scenario: Arc<Scenario>,
    /// The fault that it is made for. It is skipped if that does not come.
    pub point: Option<Point>,
    pub purpose: Purpose,
    /// The steps of each of its unusual inputs. They lie side by side, and none needs another.
    pub inputs: Vec<Range<usize>>,
    /// It may follow others in one guest.
    pub can_share: bool,
    /// The steps during which a fault can fire.
    pub faulty: Range<usize>,
    /// Those in which its code may differ from that of the other trials of its frame.
    pub focus: Range<usize>,
    /// The steps after those only show that the device works again.
    pub ends_with_comeback: bool,
}

impl From<Scenario> for Trial {
    fn from(scenario: Scenario) -> Self {
        Self {
            scenario: scenario.into(),
            point: None,
            purpose: Purpose::Test,
            inputs: Vec::new(),
            can_share: false,
            faulty: 0..0,
            focus: 0..0,
            ends_with_comeback: false,
        }
    }
}

impl Trial {
    pub fn name(&self) -> &str {
        &self.scenario.name
    }

    /// Those of the `stretches` of its run so far that are in its focus. The boot's comes first.
    pub(super) fn focused<'s>(&self, stretches: &'s [Stretch]) -> &'s [Stretch] {
        let within = |step: usize| stretches.len().min(step + 1);
        &stretches[within(self.focus.start)..within(self.focus.end)]
    }

    /// All that it asks of its guest and its device.
    pub fn kind(&self) -> String {
        let content = &self.scenario.content;
        serde_json::json!([
            &content.guest,
            &content.device,
            &content.files,
            content.leak_check,
            self.scenario.recorded_step.is_some()
        ])
        .to_string()
    }

    /// Whether it gets a line of progress, as the one with this number in a list.
    pub fn is_milestone(&self, number: usize) -> bool {
        !self.can_share || number.is_multiple_of(PROGRESS_EVERY)
    }

    /// The line of each of its unusual inputs.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = &Line> {
        let steps = &self.scenario.content.steps;
        self.inputs.iter().map(|own| &steps[own.start].lines[0])
    }

    /// The same with only those of its inputs, which are in order. A single one gives it its name.
    pub fn with_inputs(&self, chosen: &[usize]) -> Result<Self> {
        let mut content = self.scenario.content.clone();
        let (first, all) = (self.inputs.first(), &self.scenario.content.steps);
        let whole = first.zip(self.inputs.last());
        let whole = whole.map_or(0..0, |(first, last)| first.start..last.end);
        let (mut steps, mut inputs) = (Vec::new(), Vec::new());
        for &index in chosen {
            let start = whole.start + steps.len();
            steps.extend_from_slice(&all[self.inputs[index].clone()]);
            inputs.push(start..whole.start + steps.len());
        }
        let mut name = self.name().to_owned();
        if let [_] = chosen {
            let (folder, line) = (name.rfind('/').map_or(0, |it| it + 1), &steps[0].lines[0]);
            name.replace_range(folder.., &format!("input-{}", as_name(&line.to_string())));
            content.summary = format!("An unusual input: {line}");
        }
        let shrink = |range: &Range<usize>| range.start..range.end - (whole.len() - steps.len());
        let (faulty, focus) = (shrink(&self.faulty), shrink(&self.focus));
        content.steps.splice(whole, steps);
        let scenario = (self.scenario).derive(&name, SCENARIO_FILE.as_ref(), "", &content)?;
        Ok(Self {
            scenario: scenario.into(),
            inputs,
            faulty,
            focus,
            ..self.clone()
        })
    }

    /// The same in a guest that first goes through `others`.
    pub fn after(&self, others: &[Self]) -> Result<Self> {
        let mut content = self.scenario.content.clone();
        let rules = content
            .device
            .rules()
            .map(|rule| format!("manasim ctl fault add {rule}"));
        let lines = [
            "end-programs",
            "remove-functions",
            "ip -all netns delete",
            "manasim ctl fault clear",
        ]
        .map(String::from);
        let lines = lines
            .into_iter()
            .chain(rules)
            .chain(["echo 1 >/sys/bus/pci/rescan".into()]);
        let between = Step {
            afresh: true,
            ..Step::of_lines(
                "the guest is tidied for the next point",
                lines.map(Line::from).collect(),
            )
        };
        let earlier = others.iter().flat_map(|other| {
            let steps = other.scenario.content.steps.iter();
            steps.chain([&between]).cloned()
        });
        content.steps.splice(..0, earlier);
        let name = format!("{}-after-{}-others", self.name(), others.len());
        let scenario = (self.scenario).derive(&name, SCENARIO_FILE.as_ref(), "", &content)?;
        Ok(Self {
            purpose: self.purpose,
            ..scenario.into()
        })
    }
}

/// A run as a comparison sees it. `point` and `purpose` are those of its trial.
pub fn look_at(name: &str, run: &Judgement, point: Option<&Point>, purpose: Purpose) -> Look {
    let mut look = point.map_or_else(|| Look::of_run(name, run), |it| at_point(name, run, it));
    look.is_generated = purpose == Purpose::Generated;
    if purpose != Purpose::Test {
        look.drop_observations();
    }
    look
}

fn at_point(name: &str, run: &Judgement, point: &Point) -> Look {
    let mut run = run.clone();
    // An error that the driver swallows is no problem in itself, but a change to it is news.
    if run.has_worked() && point.is_failure() {
        let goes_on = !run.checks.iter().any(|check| check.failed_as_allowed);
        run.checks.push(Check {
            is_report: true,
            notes: Vec::from_iter(goes_on.then(|| GOES_ON.into())),
            ..Check::new(UNDER_FAULT, judge::Ruling::Passed)
        });
    }
    let mut look = Look::of_run(name, &run);
    // A point whose own fault blinds the audit still shows what the driver does about that fault.
    look.blind_audit = None;
    // A request that no longer comes is a difference, and timers decide how often some calls are made.
    if look.verdict == Verdict::Skipped {
        look.drop_observations();
    }
    look
}

#[test]
fn a_line_that_is_reported_is_new_only_in_a_test() {
    for (purpose, news) in [
        (Purpose::Test, 2),
        (Purpose::Survey, 0),
        (Purpose::Generated, 0),
    ] {
        let look = |line: &str| {
            let check = Check {
                is_report: true,
                notes: vec![line.into()],
                ..Check::new("it", judge::Ruling::Passed)
            };
            let run = Judgement {
                verdict: Verdict::Passed,
                checks: vec![check],
                ..Judgement::default()
            };
            vec![look_at("case", &run, None, purpose); 4]
        };
        let runs = judge::Sides {
            base: look("TX: 256"),
            patched: look("TX: 512"),
        };
        let name = "case".into();
        let pair = judge::Pair { name, runs };
        assert_eq!(judge::Comparer::new(true).answer(&pair).0.len(), news);
        assert_eq!(pair.differences().len(), 1);
    }
}
