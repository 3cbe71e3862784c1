//! From a problem that has been seen once to a short scenario with a measured rate.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;

use super::findings::{Finding, Standing};
use super::lab::{Bench, Lab, Run};
use super::program::{Program, Purpose};
use super::variants;
use crate::coverage::Coverage;
use crate::judge::{Comparer, Item, Kind, Look, Pair, Problem, Side, Want};
use crate::output::{create_folder, printable, say, write_file};
use crate::results::{Record, Results};
use crate::scenario::{self, Scenario};
use crate::verdict::Verdict;
use crate::{interrupt, made};

/// How many fresh guests measure a rate, if they all agree and if not.
const FEWEST_RUNS: u32 = 3;
const MOST_RUNS: u32 = 8;

pub struct Triage<'a> {
    pub lab: &'a Lab<'a>,
    pub out: &'a Path,
    /// A folder of this worker's own.
    pub scratch: &'a Path,
    pub has_time: &'a dyn Fn() -> bool,
    pub runs: Cell<u64>,
}

impl Triage<'_> {
    /// Whatever comes of it, it leaves a file.
    pub fn settle(&self, bench: &mut Bench, mut finding: Finding) -> Result<Finding> {
        let earlier = finding.clone();
        finding.crash_of_base = None;
        let mut shown = self.measure(&mut finding, |shown, _| shown == 0)?;
        if let Some(record) = &shown
            && self.blames_the_patch(&mut finding, record)?
        {
            let whole = finding.clone();
            shown = self.shorten(bench, &mut finding)?.or(shown);
            // What is left of it may be the base's way to the same signature.
            if let Some(record) = shown.as_ref().filter(|_| finding.program != whole.program)
                && !self.blames_the_patch(&mut finding, record)?
            {
                finding = whole;
                shown = self.measure(&mut finding, |shown, _| shown == 0)?;
            }
        }
        finding.rename();
        // The logs of the first sighting are all that is known of one that is still open.
        if finding.standing <= Standing::OfBase {
            remove_files(&earlier, self.out);
        }
        self.keep(&mut finding, shown)?;
        Ok(finding)
    }

    /// Minimises one that is confirmed, and measures its rate. Returns what [`Self::measure`] does.
    fn shorten(&self, bench: &mut Bench, finding: &mut Finding) -> Result<Option<Record>> {
        let whole = finding.clone();
        let is_minimal = self.minimise(bench, finding)?;
        let is_unsure = |shown, runs| runs < FEWEST_RUNS || (1..runs).contains(&shown);
        if let Some(record) = self.measure(finding, is_unsure)? {
            if is_minimal && finding.rate.1 >= FEWEST_RUNS {
                finding.standing = Standing::Minimal;
            }
            return Ok(Some(record));
        }
        // What was left out has mattered in a fresh guest.
        *finding = whole.clone();
        let record = self.measure(finding, is_unsure)?;
        if record.is_none() {
            finding.standing = whole.standing;
            finding.rate = (whole.rate.0, whole.rate.1 + finding.rate.1);
        }
        Ok(record)
    }

    fn count(&self, run: Run) -> Run {
        self.runs.update(|runs| runs + 1);
        run
    }

    fn scenario(&self, finding: &Finding, comment: &str) -> Result<Scenario> {
        let summary = &printable(finding.signature.as_str());
        let file = finding.folder_in(self.out).with_extension("toml");
        (self.lab.frame).around(
            &finding.program,
            Purpose::Finding { summary, comment },
            &file,
        )
    }

    /// Runs it in fresh guests for as long as `goes_on` with how many of them have shown it.
    /// Returns the record of one that has, whose logs are then the ones that are kept.
    fn measure(
        &self,
        finding: &mut Finding,
        goes_on: impl Fn(u32, u32) -> bool,
    ) -> Result<Option<Record>> {
        let (scenario, folder) = (self.scenario(finding, "")?, self.scratch.join("fresh"));
        let (mut shown, mut runs, mut record, mut others) = (0, 0, None, Vec::new());
        while runs == 0 || (runs < MOST_RUNS && goes_on(shown, runs) && (self.has_time)()) {
            if runs == FEWEST_RUNS && shown + others.len() as u32 == 0 {
                break;
            }
            made::remove(&folder);
            let run = self.count(self.lab.fresh_on(Side::Patched, &scenario, &folder));
            runs += 1;
            if !shows(&run, finding) {
                let crashes = (run.problems.iter())
                    .filter(|one| finding.signature.is_crash() && one.signature.is_crash());
                let named = |one: &Problem| (one.signature.to_string(), one.resembles.clone());
                others.extend(crashes.take(1).map(named));
                continue;
            }
            shown += 1;
            let own = Vec::from_iter(
                run.problems
                    .iter()
                    .filter(|one| finding.is_shown_by(&one.signature)),
            );
            if finding.known_as.is_none() {
                finding.known_as = own.iter().find_map(|one| one.resembles.clone());
            }
            for problem in own {
                if !finding.has(&problem.signature) {
                    finding.aliases.insert(problem.signature.to_string());
                }
            }
            if record.is_none() {
                made::move_to(&folder, &self.scratch.join("shown"))?;
                record = Some(run.record);
            }
        }
        if record.is_some() {
            // The same actions have brought the kernel down elsewhere, as a race does.
            shown += others.len() as u32;
            finding.note_other_crashes(others);
        }
        finding.rate = (shown, runs);
        finding.standing = record
            .as_ref()
            .map_or(Standing::Unconfirmed, |_| Standing::Confirmed);
        Ok(record)
    }

    /// With no patch, that is so of any. Otherwise the finding's standing says why not.
    fn blames_the_patch(&self, finding: &mut Finding, shown: &Record) -> Result<bool> {
        if self.lab.base.is_none() {
            return Ok(true);
        }
        let (own, folder) = (self.scenario(finding, "")?, self.scratch.join("compared"));
        let run_on = |side, scenario: &Scenario| {
            made::remove(&folder);
            self.count(self.lab.fresh_on(side, scenario, &folder))
        };
        let (mut comparer, mut granted, mut pair) =
            (Comparer::new(true), BTreeSet::new(), Pair::default());
        pair.runs
            .patched
            .push(Look::of_run(&shown.name, &shown.judgement));
        let is_its = |item: &Item| item.signatures.iter().any(|one| finding.is_shown_by(one));
        let mut crash_of_base = None;
        while let Some(want) = comparer.wants(&pair, is_its, &granted) {
            if interrupt::has_come() {
                finding.standing = Standing::Untried;
                return Ok(false);
            }
            match &want {
                Want::Repeat(side) => {
                    let run = run_on(*side, &own);
                    let crash = run.problems.iter().find(|one| one.signature.is_crash());
                    if let Some(crash) = crash.filter(|_| *side == Side::Base) {
                        crash_of_base = Some(crash.signature.to_string());
                    }
                    pair.runs.get_mut(*side).push(run.look());
                }
                Want::Scenario(side, name) => {
                    for other in scenario::select(&[name.into()])? {
                        comparer.note(*side, &run_on(*side, &other).look());
                    }
                }
            }
            granted.insert(want);
        }
        let kind = comparer
            .answer(&pair)
            .0
            .into_iter()
            .filter(is_its)
            .map(|item| item.kind)
            .min();
        finding.crash_of_base = crash_of_base;
        finding.standing = match kind {
            Some(Kind::New) => return Ok(true),
            Some(Kind::Unchanged | Kind::Fixed) => Standing::OfBase,
            Some(Kind::Unconfirmed) | None => Standing::Undecided,
        };
        // Each of the others must be tried on the base for itself.
        finding.aliases.clear();
        Ok(false)
    }

    /// Returns whether it has had the time to try everything.
    fn minimise(&self, bench: &mut Bench, finding: &mut Finding) -> Result<bool> {
        let (wanted, mut has_time) = (finding.clone(), true);
        finding.program = minimise(&finding.program, |program| {
            has_time &= (self.has_time)();
            let run = has_time
                .then(|| self.lab.warm(bench, program))
                .transpose()?;
            let run = run.map(|run| self.count(run));
            let run = run.filter(|run| shows(run, &wanted));
            Ok(run.map(|run| run.effective(program.clone())))
        })?;
        Ok(has_time)
    }

    fn keep(&self, finding: &mut Finding, shown: Option<Record>) -> Result<()> {
        let folder = finding.folder_in(self.out);
        let (shown_in, runs) = finding.rate;
        let mut notes = vec![
            format!("It needs {}.", finding.program.needs()),
            format!("It has shown in {shown_in} of {runs} fresh guests."),
        ];
        notes.extend(
            finding
                .known_as
                .iter()
                .map(|name| format!("It has the symptom of {name}.")),
        );
        let aliases = finding.aliases.iter().map(|alias| printable(alias));
        notes.extend(aliases.map(|alias| format!("It has also given: {alias}")));
        let of_base = finding.crash_of_base.iter().map(|crash| printable(crash));
        notes.extend(of_base.map(|crash| format!("Without the patch it gives: {crash}")));
        let mut scenario = self.scenario(finding, "")?;
        scenario.argument = format!("{}.toml", finding.name);
        let again = self.lab.runner.command(&scenario, None);
        let comment = format!(
            "Found by manatest explore.\n{}\n    {again}",
            notes.join("\n")
        );
        create_folder(folder.parent().unwrap_or(self.out))?;
        // A likelier way to one signature takes the name of the earlier, whose cause may be another.
        variants::keep(finding, self.out, self.out)?;
        let file = folder.with_extension("toml");
        if made::check_file(&file).is_ok() {
            write_file(&file, &self.scenario(finding, &comment)?.text)?;
        } else {
            say(&format!(
                "{} has been edited, and stays as it is",
                file.display()
            ));
        }
        let Some(mut record) = shown.filter(|_| finding.is_confirmed()) else {
            return Ok(());
        };
        made::move_to(&self.scratch.join("shown"), &folder)?;
        record.again = self.lab.runner.command(&self.scenario(finding, "")?, None);
        (record.name, record.folder) = (finding.name.clone(), folder.clone());
        record.judgement.verdict = Verdict::Failed;
        record.judgement.notes.extend(notes);
        Results::new(None, vec![record]).save(&folder, &Coverage::default())
    }
}

fn shows(run: &Run, finding: &Finding) -> bool {
    (run.problems.iter()).any(|problem| finding.is_shown_by(&problem.signature))
}

pub fn remove_files(finding: &Finding, out: &Path) {
    let folder = finding.folder_in(out);
    made::remove(&folder.with_extension("toml"));
    made::remove(&folder);
}

/// Leaves out each line that it can, and makes the others plainer, until nothing more can go.
/// If a program shows the problem, `shown_by` returns it without the rules that did not fire.
fn minimise(
    program: &Program,
    mut shown_by: impl FnMut(&Program) -> Result<Option<Program>>,
) -> Result<Program> {
    let (mut best, mut tried) = (program.clone(), Vec::new());
    loop {
        let start = best.clone();
        for at in (0..best.0.len()).rev() {
            let Some(own) = best.0.get(at) else { continue };
            for line in [None]
                .into_iter()
                .chain(own.plainer().into_iter().map(Some))
            {
                let mut other = best.clone();
                other.0.splice(at..=at, line);
                if tried.contains(&other) {
                    continue;
                }
                tried.push(other.clone());
                if let Some(shorter) = shown_by(&other)? {
                    best = shorter;
                    break;
                }
            }
        }
        if best == start {
            return Ok(best);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::explore::program::tests::program;

    #[test]
    fn only_what_is_needed_stays() {
        let long = program("a|rule --on X --times 8 --do fail|(b) &|c|(d) &|e");
        let needed = |program: &Program| {
            let text = Vec::from_iter(program.0.iter().cloned().map(String::from)).join("|");
            let shows = text.contains("X")
                && text.contains("(b) &")
                && text.contains("|d") | text.contains("(d)");
            Ok(shows.then(|| program.clone()))
        };
        assert_eq!(
            minimise(&long, needed).unwrap(),
            program("rule --on X --do fail|(b) &|d")
        );
    }

    #[test]
    fn a_rule_that_did_not_fire_goes_although_a_race_shows_only_once() {
        let mut shown = Some(program("a"));
        let long = program("rule --on X --do fail|rule --on Y --do fail|a|b");
        assert_eq!(minimise(&long, |_| Ok(shown.take())).unwrap(), program("a"));
    }
}
