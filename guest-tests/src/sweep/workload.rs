//! A workload, and the scenario that it becomes for each point.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, bail};
use toml::{Table, Value};

use super::point::Point;
use crate::results::Record;
use crate::scenario::{self, Scenario};

macro_rules! built_in {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../workloads/", $name, ".toml")))),*]
    };
}

pub const BUILT_IN: &[(&str, &str)] = built_in!(
    "probe",
    "link-up",
    "reconfigure",
    "verbs",
    "rdma-cm",
    "dpdk",
    "unload",
    "reset"
);
const FRAME: &str = include_str!("frame.toml");
const MAY_FAIL: &str = "may-fail";

pub struct Workload {
    pub scenario: Scenario,
    /// The file without its steps.
    head: Table,
    /// The steps before the first that may fail, and the rest.
    setup: Vec<Value>,
    work: Vec<Value>,
}

fn take_array(table: &mut Table, key: &str) -> Vec<Value> {
    match table.remove(key) {
        Some(Value::Array(items)) => items,
        _ => Vec::new(),
    }
}

fn table_in<'a>(table: &'a mut Table, key: &str) -> Result<&'a mut Table> {
    let value = table.entry(key).or_insert(Table::new().into());
    value
        .as_table_mut()
        .with_context(|| format!("{key} is not a table"))
}

impl Workload {
    /// A built-in workload, or a scenario by its name or its path.
    pub fn find(argument: &Path) -> Result<Self> {
        if let Some((name, text)) = BUILT_IN
            .iter()
            .find(|(name, _)| argument.as_os_str() == *name)
        {
            return Self::new(scenario::parse(
                name,
                &format!("{name}.toml"),
                text.as_bytes(),
            )?);
        }
        let names: Vec<_> = BUILT_IN.iter().map(|(name, _)| *name).collect();
        let found = scenario::select(&[argument.to_owned()]);
        let found = found.map_err(|error| match argument.exists() {
            true => error,
            false => error.context(format!("the workloads are {}", names.join(", "))),
        })?;
        match <[_; 1]>::try_from(found) {
            Ok([scenario]) => Self::new(scenario),
            Err(_) => bail!(
                "{} is a group, and a sweep takes one scenario",
                argument.display()
            ),
        }
    }

    fn new(scenario: Scenario) -> Result<Self> {
        let mut head: Table = toml::from_str(&scenario.text)?;
        head.remove("bug");
        let mut setup = take_array(&mut head, "step");
        let first = scenario.steps.iter().position(|step| step.may_fail);
        let work = setup.split_off(first.unwrap_or(0));
        Ok(Self {
            scenario,
            head,
            setup,
            work,
        })
    }

    /// Names Debian's kernel in the files, so that others see the same bug.
    pub fn pin(&mut self, key: &str, value: String) -> Result<()> {
        table_in(&mut self.head, "guest")?.insert(key.into(), value.into());
        Ok(())
    }

    /// The text of the scenario for `point`. With none, every step must pass.
    pub fn text(&self, point: Option<&Point>) -> Result<String> {
        let mut frame: Table = toml::from_str(FRAME)?;
        let mut after = take_array(&mut frame, "step");
        after.pop_if(|_| self.scenario.peer.is_some());
        let mut arm = after.remove(0);
        if let (Some(point), Value::String(script)) = (point, &mut arm["run"]) {
            *script = format!("manasim ctl fault add {}\n", point.rule());
        }
        let has_marks = self.scenario.steps.iter().any(|step| step.may_fail);
        let mut work = self.work.clone();
        for step in work.iter_mut().filter_map(Value::as_table_mut) {
            if point.is_none() {
                step.remove(MAY_FAIL);
            } else if !has_marks {
                step.insert(MAY_FAIL.into(), true.into());
            }
        }
        let rule = point.map_or("no fault".into(), Point::rule);
        let mut file = self.head.clone();
        file.insert(
            "summary".into(),
            format!("{}, with {rule}", self.scenario.name).into(),
        );
        let device = table_in(&mut file, "device")?;
        let rules = [
            take_array(device, "fault"),
            take_array(table_in(&mut frame, "device")?, "fault"),
        ];
        device.insert("fault".into(), rules.concat().into());
        file.insert(
            "step".into(),
            [self.setup.clone(), vec![arm], work, after].concat().into(),
        );
        Ok(toml::to_string(&file)?)
    }

    /// `path` is where the text is kept.
    pub fn parse(&self, name: &str, path: &Path, text: &str) -> Result<Scenario> {
        let scenario = scenario::parse(name, "scenario.toml", text.as_bytes())?;
        Ok(Scenario {
            family: self.scenario.name.clone(),
            argument: path.display().to_string(),
            ..scenario
        })
    }

    /// When a fault could have fired in a run: from the work until the driver is at rest.
    pub fn window(&self, record: &Record) -> Result<Range<f64>> {
        // The boot, and the step that sets the fault, are checks too.
        let first = 1 + self.setup.len() + 1;
        let start = |index: usize| {
            record
                .checks
                .get(index)
                .map(|check| check.start)
                .context("the run ended early")
        };
        Ok(start(first)?..start(first + self.work.len() + 1)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sweep::Kind;

    fn marks(workload: &Workload, point: Option<&Point>) -> Vec<bool> {
        let scenario = workload
            .parse("n", "p".as_ref(), &workload.text(point).unwrap())
            .unwrap();
        assert!(scenario.bug.is_none());
        let scripts: String = scenario
            .steps
            .iter()
            .map(|step| step.script.as_str())
            .collect();
        assert_eq!(
            scripts.contains("--on FENCE_RQ --nth 2 --do rdma-suspend\n"),
            point.is_some()
        );
        scenario.steps.iter().map(|step| step.may_fail).collect()
    }

    #[test]
    fn a_workloads_steps_may_fail_only_under_a_fault() {
        let point = Point {
            request: "FENCE_RQ".into(),
            nth: 2,
            kind: Kind::RdmaSuspend,
        };
        for (name, _) in BUILT_IN {
            let workload = Workload::find(name.as_ref()).unwrap();
            assert!(marks(&workload, Some(&point)).contains(&true), "{name}");
            assert!(!marks(&workload, None).contains(&true), "{name}");
        }
        let unmarked = Workload::find("bugs/rxq-unwind".as_ref()).unwrap();
        assert_eq!(
            marks(&unmarked, Some(&point)),
            [false, true, true, false, false, false, false]
        );
        assert!(Workload::find("bugs".as_ref()).is_err());
    }
}
