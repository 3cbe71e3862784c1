//! The races in which changed code takes part.
//!
//! The stock drivers lose many races, and where they crash then varies. So a race counts only if the base does not crash in it.

use std::collections::HashSet;
use std::num::NonZeroUsize;

use anyhow::Result;

use super::candidates::Target;
use super::run::Session;
use crate::judge::{Problem, Side, Sides, Witness};
use crate::lab::{Outcome, Subject, Trial};
use crate::output::say;
use crate::report::{Setting, some_of};
use crate::triage::Case;
use crate::verdict::Verdict;
use crate::vocabulary::{Frame, Race, Races, VOCABULARY};

/// How many run for a change of one function. That grows as the other cases' time budget does.
const USUAL_RACES: f64 = 60.0;
/// With `--all`.
const MOST_RACES: usize = 3000;
/// For one that the base's locks and waits rule out, or whose accesses it does not make.
const NEW_WEIGHT: f64 = 8.0;

pub struct Racing<'a> {
    pub subjects: &'a Sides<Subject<'a>>,
    pub session: &'a Session<'a>,
    pub target: &'a Target,
    pub jobs: NonZeroUsize,
    pub wants_all: bool,
    /// The user has asked for the races, so it is no answer if there are none.
    pub is_asked_for: bool,
}

fn has_problem(run: &Outcome) -> bool {
    !run.problems().is_empty()
}

/// The first that the base's run of the same race lacks.
fn own_problem(run: &Outcome, on_base: &Outcome) -> Option<Problem> {
    let mut problems = run.problems().into_iter();
    problems.find(|one| on_base.sightings_of(&one.signature).is_empty())
}

/// Whether the base's run of a race leaves nothing to say of the one with the change.
fn excuses(on_base: &Outcome, run: &Outcome) -> bool {
    let is_over = |it: &Outcome| {
        it.problems()
            .iter()
            .any(|one| one.signature.is_crash() || one.witness == Witness::Step)
    };
    let is_untested = |it: &Outcome| it.verdict() == Verdict::CouldNotTest;
    if is_untested(run) {
        return is_over(on_base) || is_untested(on_base);
    }
    is_over(on_base) || own_problem(run, on_base).is_none()
}

impl Racing<'_> {
    fn tell_of_none(&self, why: &str, setting: &mut Setting) {
        let list = if self.is_asked_for {
            &mut setting.unbuilt
        } else {
            &mut setting.remarks
        };
        list.push(format!("no race was forced: {why}"));
    }

    /// Returns the cases that have recorded the operations, and those of the races.
    pub fn run(&self, setting: &mut Setting) -> Result<Vec<Case>> {
        let (Sides { base, patched }, mut frame) = (self.subjects, Frame::new()?);
        frame.pin(base);
        let fits = base.runner.check_fit(&frame.0, &base.kernel);
        if let Err(why) = (base.watched_sites().and(patched.watched_sites())).and(fits) {
            self.tell_of_none(&format!("{why:#}"), setting);
            return Ok(Vec::new());
        }
        say("recording what each operation reads, writes and locks");
        let alone = VOCABULARY.overlapping.iter().map(|it| frame.recording(it));
        let alone = Result::<Vec<_>>::from_iter(alone)?;
        let mut cases = self.session.run(&alone, self.jobs);
        if self.session.has_news() {
            return Ok(cases);
        }
        let (on_base, _) = self.races_of(Side::Base, &alone, &cases)?;
        let (races, missing) = self.races_of(Side::Patched, &alone, &cases)?;
        if !missing.is_empty() {
            let remark = format!(
                "these took part in no race, for want of a recording: {}",
                some_of(missing)
            );
            setting.remarks.push(remark);
        }
        let near = self.near_the_change(&on_base, &races);
        cases.extend(self.force(&frame, &races, near, setting)?);
        Ok(cases)
    }

    /// With the operations that have left no trail.
    fn races_of(
        &self,
        side: Side,
        alone: &[Trial],
        cases: &[Case],
    ) -> Result<(Races, Vec<String>)> {
        let (mut trails, mut missing) = (Vec::new(), Vec::new());
        for (line, trial) in VOCABULARY.overlapping.iter().zip(alone) {
            let own = cases
                .iter()
                .filter(|case| case.trial.name() == trial.name());
            match own
                .flat_map(|case| case.runs.get(side))
                .find_map(|run| run.trail.clone())
            {
                Some(trail) => trails.push((line.clone(), trail)),
                None => missing.push(format!("`{line}`")),
            }
        }
        let sites = self.subjects.get(side).watched_sites()?.clone();
        Ok((
            Races::new(trails, sites, self.target.functions.clone()),
            missing,
        ))
    }

    /// Each with its weight.
    fn near_the_change(&self, on_base: &Races, races: &Races) -> Vec<(Race, f64)> {
        let old = HashSet::<_>::from_iter(on_base.all().iter().map(|it| on_base.id_of(it)));
        let weigh = |race: Race| {
            let nearness = if self.target.is_open {
                1.0
            } else {
                races.nearness(&race)
            };
            let is_new = !old.contains(&races.id_of(&race));
            (nearness > 0.0).then_some((race, nearness * if is_new { NEW_WEIGHT } else { 1.0 }))
        };
        races.all().into_iter().filter_map(weigh).collect()
    }

    /// Returns those that only the change loses.
    fn force(
        &self,
        frame: &Frame,
        races: &Races,
        near: Vec<(Race, f64)>,
        setting: &mut Setting,
    ) -> Result<Vec<Case>> {
        let (Sides { base, patched }, count) = (self.subjects, near.len());
        let usual = (USUAL_RACES * self.target.size()) as usize;
        let chosen = races.choose(near, if self.wants_all { MOST_RACES } else { usual });
        let trials = chosen.iter().map(|race| frame.racing(&races.program(race)));
        let trials = Result::<Vec<_>>::from_iter(trials)?;
        say(&format!("races to force with the change: {}", trials.len()));
        let runs = patched.run_all(&trials, self.jobs, |_, _| ());
        let tried =
            (chosen.iter().zip(trials).zip(runs)).map(|((race, trial), run)| (race, trial, run));
        let is_untested = |run: &Outcome| run.verdict() == Verdict::CouldNotTest;
        let lost = Vec::from_iter(tried.filter(|(.., run)| has_problem(run) || is_untested(run)));
        let untested = lost.iter().filter(|(.., run)| is_untested(run)).count();
        // With no hold the base would come through any race.
        let sites = base.watched_sites()?.all();
        let (lost, lone): (Vec<_>, Vec<_>) =
            (lost.into_iter()).partition(|(race, ..)| sites.contains(races.site(race)));

        let trials = Vec::from_iter(lost.iter().map(|(_, trial, _)| trial.clone()));
        let on_base = base.run_all(&trials, self.jobs, |_, _| ());
        let forced = chosen.len() - untested;
        let mut remark =
            format!("{forced} of the {count} races that the change can take part in were forced");
        let shared = on_base.iter().filter(|run| has_problem(run)).count();
        remark.extend((shared > 0).then(|| format!(", and the base loses {shared} of them too")));
        remark.extend((untested > 0).then(|| format!("; {untested} more could not be tested")));
        if forced > 0 {
            setting.remarks.push(remark);
        } else if count == 0 {
            self.tell_of_none("the change takes part in none", setting);
        } else {
            self.tell_of_none("none could be tested", setting);
        }
        let is_known = |problem: &Problem| {
            let mut runs = on_base.iter();
            problem.resembles.is_some()
                || runs.any(|it| !it.sightings_of(&problem.signature).is_empty())
        };
        for (race, _, run) in &lone {
            if let Some(problem) = run.problems().into_iter().find(|it| !is_known(it)) {
                let (site, problem) = (races.site(race), &problem.signature);
                let why = format!(
                    "with a task held at {site}, which the base lacks, a race gives: {problem}"
                );
                setting
                    .unbuilt
                    .extend((!setting.unbuilt.contains(&why)).then_some(why));
            }
        }

        let runs = lost.into_iter().zip(&on_base);
        let unexcused = runs.filter(|((.., run), on_base)| !excuses(on_base, run));
        let mut losses = Vec::from_iter(unexcused.map(|((race, trial, run), on_base)| {
            let problem = own_problem(&run, on_base).map(|it| it.signature);
            let blame = problem.map(|it| (races.conflict(race, &it), it));
            (race, trial, blame)
        }));
        // The first that is confirmed is the answer, and one that shows at its own access explains most.
        losses.sort_by_key(|(.., blame)| !blame.as_ref().is_some_and(|(it, _)| it.is_at_trace));

        let mut cases = Vec::new();
        for (race, mut trial, blame) in losses {
            if self.session.has_news() {
                break;
            }
            if let Some((mut conflict, problem)) = blame {
                let plain = frame.racing(&races.program(race).in_turn())?;
                let control = patched.run_all(std::slice::from_ref(&plain), self.jobs, |_, _| ());
                if control[0].sightings_of(&problem).is_empty() {
                    conflict.find_lines(&patched.kernel);
                    (setting.races).insert(trial.name().to_owned(), conflict.lines());
                } else {
                    trial = plain;
                }
            }
            cases.extend(self.session.run(&[trial], self.jobs));
        }
        Ok(cases)
    }
}

#[test]
fn only_a_crash_or_the_same_problem_on_the_base_excuses_a_lost_race() {
    use crate::judge::{Check, Ruling, Signature};

    let run = |verdict, texts: &[&str]| {
        let problem =
            |text: &&str| Problem::new(Witness::Kernel, Signature::from_text(text), Vec::new());
        let mut outcome = Outcome::default();
        outcome.record.judgement.verdict = verdict;
        outcome.record.judgement.checks = vec![Check {
            problems: texts.iter().map(problem).collect(),
            ..Check::new("it", Ruling::Failed)
        }];
        outcome
    };
    let (warns, crashes) = (
        "WARNING: mana_a",
        "BUG: kernel NULL pointer dereference: mana_b",
    );
    let [warns, crashes] = [warns, crashes].map(|it| run(Verdict::Failed, &[it]));
    let (passes, spins) = (run(Verdict::Passed, &[]), run(Verdict::CouldNotTest, &[]));
    assert!(excuses(&crashes, &warns) && excuses(&warns, &warns) && excuses(&spins, &spins));
    let both = run(Verdict::Failed, &["WARNING: mana_a", "WARNING: mana_c"]);
    let own = own_problem(&both, &warns).map(|it| it.signature.to_string());
    assert_eq!(own.as_deref(), Some("WARNING: mana_c"));
    assert!(!excuses(&warns, &crashes) && !excuses(&passes, &spins) && !excuses(&spins, &crashes));
}
