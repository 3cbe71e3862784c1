//! Running cases on one side.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::cases::Case;
use super::renames::Renames;
use crate::coverage::Coverage;
use crate::judge::{self, Check, Look, Outcome};
use crate::pool::Activity;
use crate::results::Record;
use crate::run::{Runner, Station};
use crate::scenario;
use crate::sweep::{MOST_POINTS_IN_A_GUEST, Point};
use crate::verdict::Verdict;

const UNDER_FAULT: &str = "the workload";
const GOES_ON: &str = "it succeeds although the request has failed";

pub struct Rig<'a> {
    /// For scenarios, and for points, whose requests need not come.
    pub runners: [Runner<'a>; 2],
    pub out: PathBuf,
    /// Scenarios name functions as the base does.
    pub renames: Renames,
}

#[derive(Serialize, Deserialize)]
pub struct Run {
    pub record: Record,
    pub coverage: Coverage,
    /// Those of a workload that has run with no fault.
    pub points: Vec<Point>,
    is_point: bool,
    fails_a_call: bool,
}

/// A run that went otherwise after other points than it should.
pub struct Sequel {
    pub run: Run,
    pub predecessors: Vec<Point>,
}

impl Run {
    fn new(case: &Case, mut record: Record) -> Self {
        let (mut coverage, mut points) = (Coverage::default(), Vec::new());
        let mut read = || {
            coverage.add_folder(&record.folder)?;
            if record.judgement.verdict == Verdict::Passed {
                points = case.learn(&record)?;
            }
            anyhow::Ok(())
        };
        if let Err(error) = read() {
            record.judgement.add_mishap(format!("{error:#}"));
        }
        let run = &mut record.judgement;
        // An error that the driver swallows is no problem in itself, but a change to it is news.
        if run.verdict == Verdict::Passed && case.is_failure_on_both_sides() {
            let goes_on = !run.checks.iter().any(|check| check.failed_as_allowed);
            run.checks.push(Check {
                is_report: true,
                notes: Vec::from_iter(goes_on.then(|| GOES_ON.into())),
                ..Check::new(UNDER_FAULT, Outcome::Passed)
            });
        }
        Self {
            record,
            coverage,
            points,
            is_point: case.point.is_some(),
            fails_a_call: case.site().is_some(),
        }
    }

    pub fn look(&self) -> Look {
        let mut look = Look::of_run(&self.record.name, &self.record.judgement);
        // A point whose own fault blinds the audit still shows what the driver does about that fault.
        look.blind_audit.take_if(|_| self.is_point);
        // Timers and the stack's own packets decide how often some calls are made.
        if self.fails_a_call && look.verdict == Verdict::Skipped {
            look.drop_observations();
        }
        look
    }

    pub fn is_clean(&self) -> bool {
        judge::leaves_guest_clean(&self.record.judgement)
    }
}

impl Rig<'_> {
    fn runner(&self, case: &Case) -> &Runner<'_> {
        &self.runners[usize::from(case.point.is_some())]
    }

    /// In a guest of its own. `round` counts from 1.
    pub fn alone(&self, case: &Case, round: usize, activity: Activity) -> Run {
        let mut folder = case.folder_in(&self.out).into_os_string();
        folder.extend((round > 1).then(|| std::ffi::OsString::from(format!(".{round}"))));
        let scenario = self.renames.apply(&case.scenario);
        let record = self.runner(case).run(&scenario, folder.as_ref(), activity);
        let round = (round > 1).then_some(round as u32);
        Run::new(case, Record { round, ..record })
    }

    /// Of the built-in scenario `name`, to see whether this side has what `case` has shown on the other.
    pub fn beside(&self, case: &Case, name: &str, activity: Activity) -> Option<Run> {
        let other = Case::from(scenario::select(&[name.into()]).ok()?.pop()?);
        let mut folder = case.folder_in(&self.out).into_os_string();
        folder.push(format!(".{}", name.replace('/', "-")));
        let scenario = self.renames.apply(&other.scenario);
        let record = self
            .runner(&other)
            .run(&scenario, folder.as_ref(), activity);
        Some(Run::new(&other, record))
    }

    /// A run after other points counts only if it is clean, and as `expected`. Any other is made again alone.
    pub fn at(
        &self,
        station: &mut Station<Case>,
        case: &Case,
        expected: Option<&Run>,
        activity: Activity,
    ) -> (Run, Option<Sequel>) {
        let runner = self.runner(case);
        let may_share = case.point.is_some() && runner.can_reuse_guest(&case.scenario);
        if !may_share || expected.is_some_and(|run| !run.is_clean()) {
            return (self.alone(case, 1, activity), None);
        }
        station.prepare(case.folder_in(&self.out), |history| {
            history.len() < MOST_POINTS_IN_A_GUEST
                && (history.first()).is_some_and(|first| first.is_of_same_sweep(case))
        });
        let record = runner.run_at(station, &self.renames.apply(&case.scenario), activity);
        let mut run = Run::new(case, record);
        if run.is_clean() && expected.is_none_or(|other| other.look().has_same_signs(&run.look())) {
            station.history.push(case.clone());
            // The logs are those of all its points, and go with the guest.
            run.record.timeline = Default::default();
            return (run, None);
        }
        let predecessors: Vec<_> = station
            .history
            .iter()
            .flat_map(|case| case.point.clone())
            .collect();
        if predecessors.is_empty() {
            station.keep_logs(&run.record.folder);
            return (run, None);
        }
        *station = Station::default();
        let sequel = Sequel { run, predecessors };
        (self.alone(case, 1, activity), Some(sequel))
    }
}
