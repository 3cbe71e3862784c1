//! A workload, and the scenario that it becomes for each point.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use clap::ValueEnum;
use manasim::Config;
use toml::{Table, Value};

use super::point::{self, Kind, Point};
use crate::judge::Judgement;
use crate::output::say_once;
use crate::program::Operation;
use crate::results::Record;
use crate::scenario::{Content, Scenario, Step};
use crate::timeline::read_trace;

const FRAME: &str = include_str!("frame.toml");
const LEAKS: &str = include_str!("leaks.toml");
/// Of the frame's steps, the one that brings the device back. The check for leaks comes before it.
const RETURN_STEP: usize = 4;
/// A driver fills a ring with thousands of the same call.
pub const USUAL_CALLS: u32 = 3;

pub struct Workload {
    pub scenario: Scenario,
    frame: Content,
    leaks: Content,
    between: Step,
    /// Sites that a kernel may lack.
    pub optional_sites: BTreeSet<String>,
    /// Leaks of memory are looked for after a request's fault too, and not only after a call's.
    pub seeks_leaks: bool,
    /// A run ends once the drivers have let go, without seeing whether the device comes back.
    pub is_brief: bool,
    /// How many steps come before the first that may fail.
    setup: usize,
}

impl Workload {
    pub fn new(scenario: Scenario) -> Result<Self> {
        let setup = scenario.content.steps.iter().position(|step| step.may_fail);
        let mut frame = Scenario::parse("frame", "frame.toml", FRAME.as_bytes())?.content;
        Ok(Self {
            scenario,
            between: frame.steps.pop().context("the frame has no step")?,
            frame,
            leaks: Scenario::parse("leaks", "leaks.toml", LEAKS.as_bytes())?.content,
            optional_sites: BTreeSet::new(),
            seeks_leaks: false,
            is_brief: false,
            setup: setup.unwrap_or(0),
        })
    }

    /// The scenario for `point`, whose text is to be kept at `path`. With none, every step must pass.
    pub fn at(
        &self,
        point: Option<&Point>,
        name: &str,
        path: &Path,
        comment: &str,
    ) -> Result<Scenario> {
        self.scenario
            .derive(name, path, comment, &self.content(point)?)
    }

    /// One with no fault, whose trace tells how often each of `sites` is reached.
    pub fn counting(
        &self,
        sites: &[String],
        max_nth: u32,
        name: &str,
        path: &Path,
    ) -> Result<Scenario> {
        let rule = format!(
            "--on {} --times {max_nth} --do count --optional",
            sites.join(",")
        );
        let mut content = self.framed(if sites.is_empty() { "" } else { &rule }, false, true)?;
        content.summary = format!("{}, with its calls counted", self.scenario.name);
        self.scenario.derive(name, path, "", &content)
    }

    /// That of `point`, in a guest that first goes through `predecessors`.
    pub fn after(&self, predecessors: &[Point], point: &Point) -> Result<Content> {
        let mut content = self.content(Some(point))?;
        for earlier in predecessors.iter().rev() {
            let steps = self.content(Some(earlier))?.steps;
            content
                .steps
                .splice(..0, steps.into_iter().chain([self.between.clone()]));
        }
        Ok(content)
    }

    fn content(&self, point: Option<&Point>) -> Result<Content> {
        let mut rule = point.map(Point::rule).unwrap_or_default();
        if point.is_some_and(|point| self.optional_sites.contains(&point.request)) {
            rule += " --optional";
        }
        let seeks_leaks = self.seeks_leaks || point.is_some_and(Point::is_call);
        self.framed(&rule, point.is_some(), seeks_leaks)
    }

    fn framed(&self, rule: &str, may_fail: bool, seeks_leaks: bool) -> Result<Content> {
        let own = &self.scenario.content;
        let (mut after, mut guest) = (self.frame.steps.clone(), own.guest.clone());
        if seeks_leaks {
            after.splice(RETURN_STEP..RETURN_STEP, self.leaks.steps.clone());
            guest
                .kernel_args
                .extend(self.leaks.guest.kernel_args.clone());
        }
        after.pop_if(|_| own.peer.is_some());
        if self.is_brief {
            after.truncate(RETURN_STEP);
        }
        let mut arm = after.remove(0);
        if !rule.is_empty() {
            arm.lines = vec![Operation::AddRule(rule.parse()?).into()];
        }
        let (setup, work) = own.steps.split_at(self.setup);
        let has_marks = work.iter().any(|step| step.may_fail);
        let mut work = work.to_vec();
        for step in &mut work {
            step.may_fail = may_fail && (step.may_fail || !has_marks);
        }
        Ok(Content {
            summary: format!(
                "{}, with {}",
                self.scenario.name,
                if rule.is_empty() { "no fault" } else { rule }
            ),
            no_audit: None,
            bug: None,
            guest,
            device: with_rules_of(&own.device, &self.frame.device)?,
            steps: [setup, &[arm], &work, &after].concat(),
            ..own.clone()
        })
    }

    pub fn has_rules(&self) -> Result<bool> {
        Ok(!take_rules(&mut Table::try_from(&self.scenario.content.device)?).is_empty())
    }

    /// Those of the requests in a run with no fault. No `faults` means all that the driver knows.
    pub fn points(&self, run: &Record, faults: &[Kind], max_nth: u32) -> Result<Vec<Point>> {
        let trace = read_trace(&run.folder.join("device.jsonl"));
        let mut kinds = Kind::value_variants().to_vec();
        if !faults.is_empty() {
            kinds.retain(|kind| faults.contains(kind));
        } else if !point::driver_handles_resets(&trace) {
            say_once("leaving out resets, which this driver does not offer to handle".into());
            kinds.retain(|&kind| kind != Kind::Reset);
        }
        Ok(point::learn(
            &trace,
            self.window(&run.judgement)?,
            &kinds,
            max_nth,
        ))
    }

    /// When a fault could have fired in a run: from the work until the rules are cleared.
    fn window(&self, run: &Judgement) -> Result<Range<f64>> {
        // The boot, and the step that sets the fault, are checks too.
        let start = |step: usize| {
            Ok(run
                .checks
                .get(step + 2)
                .context("the run ended early")?
                .start)
        };
        let end: Result<_> = start(self.scenario.content.steps.len() + 1);
        Ok(start(self.setup)?..end?)
    }
}

/// A config's fields are set only by deserializing.
fn with_rules_of(config: &Config, other: &Config) -> Result<Config> {
    let [mut table, mut other] = [Table::try_from(config)?, Table::try_from(other)?];
    let rules = [take_rules(&mut table), take_rules(&mut other)].concat();
    table.insert("fault".into(), rules.into());
    Ok(table.try_into()?)
}

fn take_rules(config: &mut Table) -> Vec<Value> {
    let rules = config.remove("fault");
    rules
        .and_then(|rules| rules.as_array().cloned())
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenario::{WORKLOADS, select_workload};

    fn marks(name: &str, point: Option<&Point>) -> Vec<bool> {
        let workload = Workload::new(select_workload(name.as_ref()).unwrap()).unwrap();
        let scenario = workload.at(point, "n", "p".as_ref(), "").unwrap();
        assert!(scenario.content.bug.is_none() && scenario.text.contains("QUERY_HWC_TIMEOUT"));
        assert_eq!(
            scenario
                .text
                .contains("--on FENCE_RQ --nth 2 --do rdma-suspend\""),
            point.is_some()
        );
        scenario
            .content
            .steps
            .iter()
            .map(|step| step.may_fail)
            .collect()
    }

    #[test]
    fn a_workloads_steps_may_fail_only_under_a_fault() {
        let point = Point {
            request: "FENCE_RQ".into(),
            nth: 2,
            kind: Kind::RdmaSuspend,
        };
        for (name, _) in WORKLOADS {
            assert!(marks(name, Some(&point)).contains(&true), "{name}");
            assert!(!marks(name, None).contains(&true), "{name}");
        }
        assert_eq!(
            marks("bugs/rxq-unwind", Some(&point)),
            [false, true, true, false, false, false, false, false]
        );
        assert!(select_workload("bugs".as_ref()).is_err());
    }
}
