//! Trying points, many in one guest for as long as that stays clean.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use serde::{Deserialize, Serialize};

use super::point::Point;
use super::workload::Workload;
use crate::coverage;
use crate::guest::Guest;
use crate::judge::{self, Check, Outcome};
use crate::pool::Activity;
use crate::results::Record;
use crate::run::{Runner, SCENARIO_FILE};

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

/// One worker's guest.
#[derive(Default)]
pub struct Station {
    guest: Option<Guest>,
    folder: PathBuf,
    history: Vec<Point>,
}

impl Station {
    /// Ends the guest. Its logs are kept at `place`.
    fn clear(&mut self, place: &Path) {
        self.guest = None;
        self.history.clear();
        let _ = fs::remove_dir_all(place);
        let _ = place.parent().map(fs::create_dir_all);
        let _ = fs::rename(&self.folder, place);
    }
}

impl Drop for Station {
    fn drop(&mut self) {
        self.guest = None;
        let _ = fs::remove_dir_all(&self.folder);
    }
}

pub struct Trials<'a> {
    pub runner: &'a Runner<'a>,
    pub workload: &'a Workload,
    pub out: &'a Path,
    /// How many guests have been started.
    pub guests: AtomicUsize,
}

impl Trials<'_> {
    pub fn run(
        &self,
        warm: Option<&mut Option<Guest>>,
        point: Option<&Point>,
        folder: &Path,
        activity: Activity,
    ) -> Record {
        let is_fresh = warm.as_ref().is_none_or(|guest| guest.is_none());
        self.guests.fetch_add(is_fresh.into(), Ordering::Relaxed);
        let name = point.map_or(
            format!("{} with no fault", self.workload.scenario.name),
            Point::to_string,
        );
        match self
            .workload
            .at(point, &name, &folder.join(SCENARIO_FILE), "")
        {
            Ok(scenario) => self.runner.run_in(warm, &scenario, folder, activity),
            Err(error) => Record::untested(&error),
        }
    }

    /// In a guest of its own.
    pub fn alone(&self, point: &Point, activity: Activity) -> Tried {
        let folder = point.folder_in(self.out);
        let run = self.run(None, Some(point), &folder, activity).judgement;
        let check = judge::of_point(&point.to_string(), &run);
        if check.outcome == Outcome::Passed {
            let files = fs::read_dir(&folder).into_iter().flatten().flatten();
            files
                .filter(|file| coverage::FILES.iter().all(|name| file.file_name() != *name))
                .for_each(|file| drop(fs::remove_file(file.path())));
            let _ = fs::remove_dir(&folder);
        }
        check.into()
    }

    /// Only a clean run counts after other points. Any other is made again alone.
    pub fn on(&self, station: &mut Station, point: &Point, activity: Activity) -> Tried {
        let folder = point.folder_in(self.out);
        // Calls are failed in a guest with other kernel parameters.
        let is_alike = |last: &Point| last.is_call() == point.is_call();
        let fits = station.history.last().is_some_and(is_alike);
        if !fits || station.guest.is_none() || station.history.len() == MOST_POINTS_IN_A_GUEST {
            *station = Station::default();
            station.folder = self.out.join("guests").join(point.to_string());
        }
        let run = self
            .run(
                Some(&mut station.guest),
                Some(point),
                &station.folder,
                activity,
            )
            .judgement;
        let check = judge::of_point(&point.to_string(), &run);
        if judge::leaves_guest_clean(&run) {
            station.history.push(point.clone());
            for name in coverage::FILES
                .iter()
                .filter(|name| station.folder.join(name).exists())
            {
                let _ = fs::create_dir_all(&folder);
                let _ = fs::rename(station.folder.join(name), folder.join(name));
            }
            return check.into();
        }
        let predecessors = station.history.clone();
        if predecessors.is_empty() {
            station.clear(&folder);
            return check.into();
        }
        let mut spoiled = std::mem::take(station);
        spoiled.guest = None;
        let alone = self.on(station, point, activity).check;
        let shows_alone = |signature: &str| {
            alone
                .problems
                .iter()
                .any(|problem| problem.signature == signature)
        };
        let is_news = check
            .new_problems()
            .next()
            .is_some_and(|first| !shows_alone(&first.signature));
        if is_news {
            spoiled.clear(&folder.join(SEQUEL_FOLDER));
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
