//! A workload, the trial that it becomes for each point, and learning what its points are.

use anyhow::Result;
use clap::ValueEnum;
use manasim_device::CallSite;

use super::outcome::Outcome;
use super::point::{Fault, Point};
use super::subject::Subject;
use super::trial::Trial;
use super::worker::Worker;
use crate::judge::Witness;
use crate::output::{printable, say_once};
use crate::pool::Activity;
use crate::program::{Effect, Operation, Rule};
use crate::runner::SCENARIO_FILE;
use crate::scenario::{Content, Scenario, Step};
use crate::verdict::Verdict;

const FRAME: &str = include_str!("frame.toml");
/// How many of the frame's steps come before the rules are cleared, and before the device comes back.
const FAULTY_STEPS: usize = 1;
const FOCUS_STEPS: usize = 3;
/// A driver fills a ring with thousands of the same call.
pub const USUAL_CALLS: u32 = 3;

#[derive(Clone)]
pub struct Workload {
    pub scenario: Scenario,
    /// What the names of its trials begin with.
    prefix: String,
    /// With the frame's steps and rules, but no fault.
    framed: Content,
    /// How many steps come before the first that may fail.
    setup: usize,
    /// Its points may follow each other in one guest.
    can_share: bool,
}

/// What runs with no fault have shown.
pub struct Learned {
    pub outcome: Outcome,
    /// There are none if it has not passed.
    pub points: Vec<Point>,
    /// What a run costs, in a warm guest if it can have one.
    pub cost: u64,
}

impl Workload {
    pub fn new(mut scenario: Scenario, subject: &Subject, prefix: String) -> Result<Self> {
        subject.pin(&mut scenario.content);
        let own = &scenario.content;
        let mut frame = Scenario::parse("frame", "frame.toml", FRAME.as_bytes())?.content;
        // The last has the two ports send to each other.
        frame.steps.pop_if(|_| own.peer.is_some());
        let rules = own.device.rules().chain(frame.device.rules()).cloned();
        let framed = Content {
            no_audit: None,
            bug: None,
            device: own.device.with_rules(rules.collect()),
            steps: [&own.steps[..], &frame.steps].concat(),
            ..own.clone()
        };
        // A workload's own rules count requests from the first probe, which a used guest orders otherwise.
        let can_share = own.device.rules().next().is_none();
        Ok(Self {
            setup: own.steps.iter().position(|step| step.may_fail).unwrap_or(0),
            can_share,
            scenario,
            prefix,
            framed,
        })
    }

    /// With no rule that can fail a step, every step must pass.
    fn trial(&self, name: &str, rule: Option<Rule>, may_fail: bool) -> Result<Trial> {
        let (mut content, end) = (self.framed.clone(), self.scenario.content.steps.len());
        let work = &mut content.steps[self.setup..end];
        let has_marks = work.iter().any(|step| step.may_fail);
        for step in work {
            step.may_fail = may_fail && (step.may_fail || !has_marks);
        }
        let fault = rule.as_ref().filter(|_| may_fail).map(|rule| Rule {
            is_optional: false,
            ..rule.clone()
        });
        let fault = fault.map_or("no fault".into(), |rule| rule.to_string());
        content.summary = format!("{}, with {fault}", self.scenario.name);
        let arm = rule
            .map(|rule| Step::of_lines("the fault is set", vec![Operation::AddRule(rule).into()]));
        let end = end + usize::from(arm.is_some());
        content.steps.splice(self.setup..self.setup, arm);
        let name = format!("{}{name}", self.prefix);
        Ok(Trial {
            can_share: self.can_share,
            faulty: self.setup..end + FAULTY_STEPS,
            focus: self.setup..end + FOCUS_STEPS,
            ends_with_comeback: true,
            ..self
                .scenario
                .derive(&name, SCENARIO_FILE.as_ref(), "", &content)?
                .into()
        })
    }

    pub fn with_no_fault(&self) -> Result<Trial> {
        self.trial("no-fault", None, false)
    }

    /// Its request need not come.
    pub fn at(&self, point: &Point) -> Result<Trial> {
        let rule = Rule {
            is_optional: true,
            ..point.rule()
        };
        Ok(Trial {
            point: Some(point.clone()),
            ..self.trial(&point.to_string(), Some(rule), true)?
        })
    }

    /// For a finding's file, which does not pass if its request does not come.
    pub fn showing(&self, point: &Point) -> Result<Trial> {
        self.trial(
            &format!("{}/{point}", self.scenario.name),
            Some(point.rule()),
            true,
        )
    }

    /// Its trace tells how often each of `sites` is reached, up to `most` times.
    fn counting(&self, sites: &[&CallSite], most: u32) -> Result<Trial> {
        let rule = Rule {
            on: Vec::from_iter(sites.iter().map(ToString::to_string)).join(","),
            nth: 1,
            times: Some(most),
            effect: Effect::plain("count"),
            is_optional: true,
        };
        self.trial("calls-counted", (!sites.is_empty()).then_some(rule), false)
    }

    /// Runs it twice in one guest, and counts the calls at `sites` the second time. No `faults`
    /// means all that the driver knows.
    pub fn learn(
        &mut self,
        (subject, worker): (&Subject, &mut Worker),
        faults: &[Fault],
        (sites, most_calls): (&[&CallSite], u32),
        activity: Activity,
    ) -> Result<Learned> {
        let mut outcome = subject.outcome_of(worker, &self.with_no_fault()?, activity);
        let run = &mut outcome.record.judgement;
        if run.verdict == Verdict::Passed && run.problems().any(|one| one.witness == Witness::Step)
        {
            run.add_mishap("nothing was swept, because a step fails with no fault".into());
        }
        if outcome.verdict() != Verdict::Passed {
            return Ok(Learned {
                outcome,
                points: Vec::new(),
                cost: 0,
            });
        }
        let mut second = subject.outcome_of(worker, &self.counting(sites, most_calls)?, activity);
        if second.verdict() != Verdict::Passed && second.is_warm {
            let (name, causes) = (
                &self.scenario.name,
                second.record.judgement.causes().join("; "),
            );
            say_once(printable(&format!(
                "each point of {name} gets a guest of its own, because the workload does not pass twice in one: {causes}"
            )));
            self.can_share = false;
            second = subject.outcome_of(worker, &self.counting(sites, most_calls)?, activity);
        }
        if second.verdict() != Verdict::Passed {
            return Ok(Learned {
                outcome: second,
                points: Vec::new(),
                cost: 0,
            });
        }
        let mut faults = faults.to_vec();
        if faults.is_empty() {
            faults = Fault::value_variants().into();
            if !outcome.behaviour.handles_resets {
                say_once("leaving out resets, which this driver does not offer to handle".into());
                faults.retain(|&fault| fault != Fault::Reset);
            }
        }
        faults.sort();
        faults.dedup();
        let mut points = Point::all(&outcome.behaviour.triggers, &faults);
        points.retain(|point| point.fault != Fault::Call);
        points.extend(Point::all(&second.behaviour.triggers, &[Fault::Call]));
        Ok(Learned {
            outcome,
            points,
            cost: second.cost,
        })
    }
}
