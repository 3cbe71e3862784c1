//! All that a check has seen, and the report that follows from it. A shard saves it, to be merged.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use manasim_qemu::shell_words;
use serde::{Deserialize, Serialize};

use crate::coverage::Coverage;
use crate::judge::{Comparer, Kind, Look, Pair, Side, Sides};
use crate::lab::{Outcome, Point, Purpose, Subject, look_at};
use crate::out_folder::unused_name;
use crate::output::create_folder;
use crate::pool::Shard;
use crate::program::{Fault, Privilege};
use crate::report::{Changed, Repeat, Report, SIDES, Setting, some_of};
use crate::results::{Record, Results};
use crate::runner::SCENARIO_FILE;
use crate::triage::Case;
use crate::verdict::Verdict;

#[derive(Default, Serialize, Deserialize)]
pub struct Checked {
    pub shard: Option<Shard>,
    pub setting: Setting,
    /// The names of the cases of all shards.
    pub planned: BTreeSet<String>,
    /// It has left the rest out for what is new.
    pub has_stopped: bool,
    pub cases: Vec<CheckedCase>,
    /// Other runs, whose traces stand in where a case has no like run.
    pub witnesses: Sides<Vec<Record>>,
    /// Or why the lines are not known.
    pub changed: Option<Result<Changed, String>>,
    pub coverage: Sides<Coverage>,
}

#[derive(Serialize, Deserialize)]
pub struct CheckedCase {
    pub name: String,
    /// As the patched side has run it.
    pub scenario: String,
    /// Those that give `run` the patched side.
    pub options: Vec<String>,
    pub point: Option<Point>,
    pub purpose: Purpose,
    pub privilege: Option<Privilege>,
    pub runs: Sides<Vec<Record>>,
}

impl CheckedCase {
    /// Where the sides differ, or a run gave no verdict, the first run of each keeps its logs.
    pub fn keep(case: Case, subjects: &Sides<Subject>, out: &Path) -> Result<Self> {
        let Case { trial, mut runs } = case;
        let is_untested = |run: &Outcome| run.verdict() == Verdict::CouldNotTest;
        let is_telling =
            runs.patched.len() > 1 || runs.base.iter().chain(&runs.patched).any(is_untested);
        let mut records = Sides::<Vec<_>>::default();
        for (side, folder) in [Side::Base, Side::Patched].into_iter().zip(SIDES) {
            let mut runs = std::mem::take(runs.get_mut(side));
            if let Some(run) = runs
                .iter_mut()
                .min_by_key(|run| run.is_plain())
                .filter(|_| is_telling)
            {
                run.keep_logs(&out.join(folder).join(trial.name().trim_start_matches('.')))?;
            }
            for (round, Outcome { mut record, .. }) in (1..).zip(runs) {
                record.round = (round > 1).then_some(round);
                if record.folder.as_os_str().is_empty() {
                    record.timeline = Default::default();
                } else {
                    record.again = subjects
                        .get(side)
                        .command(&record.folder.join(SCENARIO_FILE));
                }
                records.get_mut(side).push(record);
            }
        }
        Ok(Self {
            name: trial.name().to_owned(),
            scenario: subjects.patched.renames.of_text(&trial.scenario.text),
            options: subjects.patched.runner.options.words(),
            purpose: trial.purpose,
            privilege: Privilege::of(trial.inputs()),
            point: trial.point,
            runs: records,
        })
    }

    fn pair(&self) -> Pair {
        let look = |run: &Record| {
            look_at(
                &self.name,
                &run.judgement,
                self.point.as_ref(),
                self.purpose,
            )
        };
        Pair {
            name: self.name.clone(),
            runs: Sides {
                base: self.runs.base.iter().map(look).collect(),
                patched: self.runs.patched.iter().map(look).collect(),
            },
        }
    }
}

impl Checked {
    /// Also writes the results of each side to `out`, as `run` would.
    pub fn into_report(mut self, out: &Path) -> Report {
        if let Err(error) = self.save_results(out) {
            self.setting.mishap.get_or_insert(format!("{error:#}"));
        }
        let mut report = Report::new(std::mem::take(&mut self.setting));
        report.setting.remarks.extend(self.missed_calls());
        report.pairs = self.cases.iter().map(CheckedCase::pair).collect();
        let mut comparer = Comparer::new(true);
        report.pairs.iter().for_each(|pair| comparer.note_all(pair));
        for side in [Side::Base, Side::Patched] {
            for run in self.witnesses.get(side) {
                comparer.note(side, &Look::of_run(&run.name, &run.judgement));
            }
        }
        report.comparison = comparer.compare(&report.pairs);
        self.tell_of_the_rest(&mut report);
        report.tell_limits();
        report.lines = self.changed.take().map(|changed| {
            let (changed, Sides { base, patched }) = (changed?, &self.coverage);
            let why = "no line of the drivers was seen to run; they need debug information";
            (base.has_lines() && patched.has_lines())
                .then(|| changed.reached(base, patched))
                .ok_or(why.into())
        });
        self.add_repeats(&mut report, out);
        report
    }

    fn save_results(&self, out: &Path) -> Result<()> {
        for (side, name) in [Side::Base, Side::Patched]
            .into_iter()
            .zip(SIDES)
            .filter(|_| !self.cases.is_empty())
        {
            let records = self
                .cases
                .iter()
                .flat_map(|case| case.runs.get(side).iter().cloned());
            create_folder(&out.join(name))?;
            Results::new(None, records.collect()).save(&out.join(name), self.coverage.get(side))?;
        }
        Ok(())
    }

    fn missed_calls(&self) -> Option<String> {
        let is_missed =
            |case: &&CheckedCase| case.runs.patched[0].judgement.verdict == Verdict::Skipped;
        let points = self
            .cases
            .iter()
            .filter(is_missed)
            .flat_map(|case| &case.point);
        let sites = BTreeSet::from_iter(
            points
                .filter(|point| point.fault == Fault::Call)
                .map(|point| point.on.clone()),
        );
        let sites = some_of(sites.into_iter().collect());
        (!sites.is_empty())
            .then(|| format!("a call that was to be failed did not come with the patch: {sites}"))
    }

    /// Of the cases that were planned, and have not run.
    fn tell_of_the_rest(&self, report: &mut Report) {
        let mut rest = self.planned.clone();
        rest.retain(|name| self.shard.is_none_or(|shard| shard.has_name(name)));
        self.cases
            .iter()
            .for_each(|case| _ = rest.remove(&case.name));
        if self.has_stopped && !rest.is_empty() {
            let remark = format!(
                "it has stopped early for what is new, and {} cases were not run",
                rest.len()
            );
            report.setting.remarks.push(remark);
        } else if !rest.is_empty() && report.setting.mishap.is_none() {
            let why =
                "no shard has run it; give them all the same store, or the same options".to_owned();
            (report.comparison.untested).push((some_of(rest.into_iter().collect()), why));
        }
    }

    fn add_repeats(&self, report: &mut Report, out: &Path) {
        let news = report
            .comparison
            .items
            .iter()
            .filter(|item| item.kind <= Kind::Unconfirmed);
        let news = news.map(|item| (item.id.clone(), &item.pair, item.sign.is_excused));
        let differences = report.setting.differences.iter();
        let differences = differences.map(|one| (one.topic.to_string(), &one.case, false));
        report
            .repeats
            .extend(self.repeats(news, Repeat::file_name, out));
        report
            .repeats
            .extend(self.repeats(differences, Repeat::file_name_of_difference, out));
    }

    /// Each of `wanted` is a key, its case, and whether only a strict run fails on it. A case has one file.
    fn repeats<'a>(
        &self,
        wanted: impl Iterator<Item = (String, &'a String, bool)>,
        file_name: fn(usize) -> String,
        out: &Path,
    ) -> impl Iterator<Item = (String, Repeat)> {
        let mut names = Vec::new();
        wanted.filter_map(move |(key, name, is_excused)| {
            let case = self.cases.iter().find(|case| case.name == *name)?;
            names.extend((!names.contains(&name)).then_some(name));
            let file = unused_name(
                Some(out),
                file_name,
                names.iter().position(|it| *it == name)? + 1,
            );
            let mut words = [
                &["manatest".to_owned(), "run".to_owned()],
                &case.options[..],
            ]
            .concat();
            words.extend(is_excused.then(|| "--strict".to_owned()));
            words.push(file.clone());
            let repeat = Repeat {
                command: shell_words(words),
                privilege: case.privilege,
                file: Some((file, case.scenario.clone())),
            };
            Some((key, repeat))
        })
    }
}
