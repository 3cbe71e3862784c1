//! A workload, the trial that it becomes for each point, and learning what its points are.

use std::collections::BTreeSet;

use anyhow::Result;
use manasim_device::CallSite;

use super::outcome::Outcome;
use super::point::{OTHER_ANSWERS, Point, as_name};
use super::setups;
use super::subject::Subject;
use super::trial::{Purpose, Trial};
use super::worker::Worker;
use crate::judge::Witness;
use crate::output::{printable, say_once};
use crate::pool::Activity;
use crate::program::{Effect, Fault, Operation, Rule};
use crate::runner::SCENARIO_FILE;
use crate::scenario::{Content, Scenario, Step};

const FRAME: &str = include_str!("frame.toml");
/// How many of the frame's steps come before the rules are cleared, and before the device comes back.
const FAULTY_STEPS: usize = 1;
const FOCUS_STEPS: usize = 3;
const NO_FAULT: &str = "no fault";
/// How the name of that trial ends.
pub const NO_FAULT_NAME: &str = "no-fault";
const PROOF: &str = "the ports still carry traffic";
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
            faults: Vec::new(),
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

    /// Its own steps from the first that may fail. Without `may_fail`, each must pass.
    fn work(&self, may_fail: bool) -> Vec<Step> {
        let mut work = self.scenario.content.steps[self.setup..].to_vec();
        let has_marks = work.iter().any(|step| step.may_fail);
        for step in &mut work {
            step.may_fail = may_fail && (step.may_fail || !has_marks);
        }
        work
    }

    /// `work` takes the place of its own in `content`, which is its frame. `with` tells how that differs.
    fn trial(
        &self,
        name: &str,
        with: &str,
        mut content: Content,
        work: Vec<Step>,
    ) -> Result<Trial> {
        let end = self.setup + work.len();
        content.summary = format!("{}, with {with}", self.scenario.name);
        (content.steps).splice(self.setup..self.scenario.content.steps.len(), work);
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

    fn under(&self, rules: &[Rule], name: &str, with: &str, may_fail: bool) -> Result<Trial> {
        let lines = rules.iter().map(|it| Operation::AddRule(it.clone()).into());
        let arm = (!rules.is_empty()).then(|| Step::of_lines("the fault is set", lines.collect()));
        let work = arm.into_iter().chain(self.work(may_fail)).collect();
        self.trial(name, with, self.framed.clone(), work)
    }

    pub fn with_no_fault(&self) -> Result<Trial> {
        self.trial(
            NO_FAULT_NAME,
            NO_FAULT,
            self.framed.clone(),
            self.work(false),
        )
    }

    /// The inputs of these points, one after the other, in place of its work.
    pub fn with_inputs(&self, points: &[Point]) -> Result<Trial> {
        let (mut work, mut inputs) = (Vec::new(), Vec::new());
        for line in points.iter().flat_map(|point| point.input()) {
            let (start, proof) = (self.setup + work.len(), line.proof());
            work.push(Step {
                may_fail: true,
                afresh: true,
                ..Step::of_lines(line.to_string(), vec![line])
            });
            work.extend((!proof.is_empty()).then(|| Step::of_lines(PROOF, proof)));
            inputs.push(start..self.setup + work.len());
        }
        let usual = points.first().map_or("", |point| &point.on);
        let (name, with) = (format!("inputs-{}", as_name(usual)), "unusual inputs");
        Ok(Trial {
            purpose: Purpose::Generated,
            inputs,
            ..self.trial(&name, with, self.framed.clone(), work)?
        })
    }

    fn of_point(&self, point: &Point, name: &str, is_optional: bool) -> Result<Trial> {
        let trial = match point.rule() {
            Some(rule) => {
                let with = rule.to_string();
                self.under(
                    &[Rule {
                        is_optional,
                        ..rule
                    }],
                    name,
                    &with,
                    true,
                )?
            }
            None if point.fault == Fault::Input => self
                .with_inputs(std::slice::from_ref(point))?
                .with_inputs(&[0])?,
            None => {
                let mut content = self.framed.clone();
                let work = setups::apply(&point.on, &mut content, self.work(false))?;
                Trial {
                    can_share: false,
                    // Its probe is at the boot.
                    focus: 0..0,
                    ..self.trial(name, &format!("the setup {}", point.on), content, work)?
                }
            }
        };
        let purpose = if point.fault > Fault::Call {
            Purpose::Generated
        } else {
            Purpose::Test
        };
        Ok(Trial { purpose, ..trial })
    }

    /// Its request need not come.
    pub fn at(&self, point: &Point) -> Result<Trial> {
        Ok(Trial {
            point: Some(point.clone()),
            ..self.of_point(point, &point.to_string(), true)?
        })
    }

    /// For a finding's file, which does not pass if its request does not come.
    pub fn showing(&self, point: &Point) -> Result<Trial> {
        self.of_point(point, &format!("{}/{point}", self.scenario.name), false)
    }

    /// Its trace tells how often each of `sites` is reached, up to `most` times, and which of `answers` come.
    fn counting(
        &self,
        (sites, most): (&[&CallSite], u32),
        answers: &[(&str, u32)],
    ) -> Result<Trial> {
        let rule = |on: &str, nth, times| Rule {
            on: on.to_owned(),
            nth,
            times: Some(times),
            effect: Effect::plain("count"),
            is_optional: true,
        };
        let sites = Vec::from_iter(sites.iter().map(ToString::to_string)).join(",");
        let mut rules = Vec::from_iter((!sites.is_empty()).then(|| rule(&sites, 1, most)));
        rules.extend(answers.iter().map(|&(on, nth)| rule(on, nth, 1)));
        self.under(&rules, "calls-counted", NO_FAULT, false)
    }

    /// The kinds that its file names, or else `usual`.
    pub fn faults_or(&self, usual: &[Fault]) -> Vec<Fault> {
        let own = &self.scenario.content.faults;
        if own.is_empty() { usual } else { own }.to_vec()
    }

    /// Runs it twice in one guest, and counts the calls at their sites the second time.
    pub fn learn(
        &mut self,
        (subject, worker): (&Subject, &mut Worker),
        faults: &[Fault],
        calls: (&[&CallSite], u32),
        activity: Activity,
    ) -> Result<Learned> {
        let mut outcome = subject.outcome_of(worker, &self.with_no_fault()?, activity);
        let run = &mut outcome.record.judgement;
        if run.has_worked() && run.problems().any(|one| one.witness == Witness::Step) {
            run.add_mishap("nothing was swept, because a step fails with no fault".into());
        }
        if !outcome.has_worked() {
            return Ok(Learned {
                outcome,
                points: Vec::new(),
                cost: 0,
            });
        }
        let answers: &[_] = if faults.contains(&Fault::Lie) {
            &OTHER_ANSWERS
        } else {
            &[]
        };
        let mut second = subject.outcome_of(worker, &self.counting(calls, answers)?, activity);
        if !second.has_worked() && second.is_warm {
            let (name, causes) = (
                &self.scenario.name,
                second.record.judgement.causes().join("; "),
            );
            say_once(printable(&format!(
                "each point of {name} gets a guest of its own, because the workload does not pass twice in one: {causes}"
            )));
            self.can_share = false;
            second = subject.outcome_of(worker, &self.counting(calls, answers)?, activity);
        }
        if !second.has_worked() {
            return Ok(Learned {
                outcome: second,
                points: Vec::new(),
                cost: 0,
            });
        }
        let mut faults = faults.to_vec();
        if faults.contains(&Fault::Reset) && faults.len() > 1 && !outcome.behaviour.handles_resets {
            say_once("leaving out resets, which this driver does not offer to handle".into());
            faults.retain(|&fault| fault != Fault::Reset);
        }
        faults.sort();
        faults.dedup();
        let mut points = Point::all(&outcome.behaviour.triggers, &faults);
        points.retain(|point| point.fault != Fault::Call);
        points.extend(Point::all(&second.behaviour.triggers, &[Fault::Call]));
        if faults.contains(&Fault::Lie) {
            let fired = second.behaviour.fired.iter();
            let fired = Vec::from_iter(fired.filter_map(|rule| rule.parse::<Rule>().ok()));
            let mut others = Vec::from_iter(answers.iter().map(|(name, _)| *name));
            others.retain(|name| fired.iter().any(|rule| rule.on == *name));
            points.extend(Point::lies(&outcome.behaviour.replies, &others));
        }
        if faults.contains(&Fault::Input) {
            let lines = self.work(false).into_iter().flat_map(|step| step.lines);
            points.extend(lines.flat_map(|line| Point::inputs(&line)));
        }
        if faults.contains(&Fault::Setup) {
            points.extend(Point::setups());
        }
        let mut names = BTreeSet::new();
        points.retain(|point| names.insert(point.to_string()));
        Ok(Learned {
            outcome,
            points,
            cost: second.cost,
        })
    }
}
