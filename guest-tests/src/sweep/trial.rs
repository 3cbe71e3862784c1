//! Trying points, many in one guest for as long as that stays clean.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::point::Point;
use super::workload::Workload;
use crate::coverage;
use crate::judge::{self, Check, Outcome};
use crate::made;
use crate::pool::Activity;
use crate::results::Record;
use crate::run::{Runner, SCENARIO_FILE, Station};
use crate::scenario::Scenario;

/// It bounds the guest's logs, and the file of a finding that needs all its predecessors.
pub const MOST_POINTS_IN_A_GUEST: usize = 50;
/// Under a point's folder, the logs of the guest in which it went wrong after others.
pub const SEQUEL_FOLDER: &str = "after-others";

/// What has come of a point.
#[derive(Serialize, Deserialize)]
pub struct Tried {
    #[serde(flatten)]
    pub check: Check,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sequel: Option<Sequel>,
}

impl From<Check> for Tried {
    fn from(check: Check) -> Self {
        Self {
            check,
            sequel: None,
        }
    }
}

/// What went wrong only in a guest that had been through other points.
#[derive(Serialize, Deserialize)]
pub struct Sequel {
    pub predecessors: Vec<Point>,
    pub check: Check,
}

pub struct Trials<'a> {
    pub runner: &'a Runner<'a>,
    pub workload: &'a Workload,
    pub out: &'a Path,
    /// How many guests have been started.
    pub guests: AtomicUsize,
}

impl Trials<'_> {
    /// With no `point`, it runs the workload with no fault.
    pub fn run(
        &self,
        station: &mut Station<Point>,
        point: Option<&Point>,
        activity: Activity,
    ) -> Record {
        (self.guests).fetch_add((!station.has_guest()).into(), Ordering::Relaxed);
        let scenario = self.scenario(point, station.folder());
        scenario.map_or_else(
            |error| Record::untested(&error),
            |scenario| self.runner.run_at(station, &scenario, activity),
        )
    }

    fn scenario(&self, point: Option<&Point>, folder: &Path) -> Result<Scenario> {
        let name = point.map_or(
            format!("{} with no fault", self.workload.scenario.name),
            Point::to_string,
        );
        (self.workload).at(point, &name, &folder.join(SCENARIO_FILE), "")
    }

    /// In a guest of its own.
    pub fn alone(&self, point: &Point, activity: Activity) -> Tried {
        let folder = point.folder_in(self.out);
        self.guests.fetch_add(1, Ordering::Relaxed);
        let run = match self.scenario(Some(point), &folder) {
            Ok(scenario) => self.runner.run(&scenario, &folder, activity).judgement,
            Err(error) => Record::untested(&error).judgement,
        };
        let check = judge::of_point(&point.to_string(), &run);
        if check.outcome == Outcome::Passed {
            let is_coverage = |file: &Path| coverage::FILES.iter().any(|name| file.ends_with(name));
            made::remove_but(&folder, is_coverage);
        }
        check.into()
    }

    /// Only a clean run counts after other points. Any other is made again alone.
    pub fn on(&self, station: &mut Station<Point>, point: &Point, activity: Activity) -> Tried {
        let folder = point.folder_in(self.out);
        // Calls are failed in a guest with other kernel parameters.
        let is_alike = |last: &Point| last.is_call() == point.is_call();
        station.prepare(self.out.join("guests").join(point.to_string()), |history| {
            history.len() < MOST_POINTS_IN_A_GUEST && history.last().is_some_and(is_alike)
        });
        let logs = station.folder().to_owned();
        let run = self.run(station, Some(point), activity).judgement;
        let check = judge::of_point(&point.to_string(), &run);
        if judge::leaves_guest_clean(&run) {
            station.history.push(point.clone());
            for name in coverage::FILES
                .iter()
                .filter(|name| logs.join(name).exists())
            {
                let _ = made::move_to(&logs.join(name), &folder.join(name));
            }
            return check.into();
        }
        let predecessors = station.history.clone();
        if predecessors.is_empty() {
            station.keep_logs(&folder);
            return check.into();
        }
        let mut spoiled = std::mem::take(station);
        spoiled.end_guest();
        let alone = self.on(station, point, activity).check;
        let shows_alone = |signature: &str| {
            alone
                .problems
                .iter()
                .any(|problem| problem.signature.as_str() == signature)
        };
        let is_news = check
            .new_problems()
            .next()
            .is_some_and(|first| !shows_alone(first.signature.as_str()));
        if is_news {
            spoiled.keep_logs(&folder.join(SEQUEL_FOLDER));
        }
        Tried {
            check: alone,
            sequel: is_news.then_some(Sequel {
                predecessors,
                check,
            }),
        }
    }
}
