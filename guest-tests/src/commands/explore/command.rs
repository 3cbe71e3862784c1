//! A whole exploration: setting it up, its workers, and its end.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use manasim::Order;
use manasim_qemu::Host;
use manasim_subject::{Kernel, add_bar, digest};

use super::agenda::Agenda;
use super::findings::{self, Finding, Standing};
use super::generate::Places;
use super::search::{Search, Task};
use super::settle::{Settler, remove_files};
use super::state::State;
use super::{corpus, merge, report};
use crate::coverage::Coverage;
use crate::judge::{Policy, Sides, Witness};
use crate::lab::{Change, Outcome, Subject, Worker, options_of_sides};
use crate::options::GuestOptions;
use crate::out_folder::OutFolder;
use crate::output::{create_folder, printable, say};
use crate::program::Operation;
use crate::results::Results;
use crate::runner::Runner;
use crate::scenario::parse_timeout;
use crate::triage::{Program, leading};
use crate::verdict::{Verdict, WrongUsage};
use crate::vocabulary::Frame;
use crate::watch::Sites;
use crate::{cores, interrupt};

const SAVE_EVERY: u64 = 30;

#[derive(clap::Args)]
pub struct Choices {
    /// How long to search
    #[arg(long = "for", value_name = "DURATION", default_value = "10min", value_parser = parse_timeout)]
    duration: Duration,
    /// The random seed
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// How many guests run at once [default: one for each core, if the memory allows]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// The folder of scenarios to begin with, and to add to [default: corpus/ in the output folder]
    #[arg(long, value_name = "DIR")]
    corpus: Option<PathBuf>,
    /// Stop at the first finding
    #[arg(long)]
    first: bool,
    /// Generate scenarios at random, without coverage feedback
    #[arg(long)]
    no_feedback: bool,
}

struct Exploration<'a> {
    subject: &'a Subject<'a>,
    /// With no patch, if there is one.
    base: Option<&'a Subject<'a>>,
    sites: &'a Sites,
    frame: Frame,
    choices: &'a Choices,
    out: &'a Path,
    shared: Mutex<(Search, Agenda)>,
    /// That of the commands before this one.
    earlier_coverage: Coverage,
    seconds_before: u64,
    start: Instant,
    is_over: AtomicBool,
}

pub fn explore(
    host: &Host,
    mut guest: GuestOptions,
    policy: impl Fn() -> Result<Policy>,
    choices: &Choices,
    out: Option<PathBuf>,
) -> Result<u8> {
    if guest.dry_run {
        return Err(WrongUsage(anyhow!("explore has no dry run")).into());
    }
    let out = OutFolder::chosen_or_new(host, out)?;
    merge::reserve(&out)?;
    // The report of an exploration that goes on stays true until the next takes its place.
    let goes_on = merge::is_exploration(&out);
    if !goes_on {
        Results::clear(&out);
    }
    if !goes_on || State::load(&out)?.has_checkers {
        guest.prefer_checkers(host, &[], None);
    }
    let guest = &guest;
    let runner = |options| {
        anyhow::Ok(Runner {
            policy: policy()?,
            ..Runner::new(host, options)?
        })
    };
    let mut frame = Frame::new()?;
    runner(guest)?.vet(&frame.0)?;
    let is_changed = !guest.drivers.patch.is_empty() || !guest.drivers.module.is_empty();
    let change = is_changed
        .then(|| Change::build(host, options_of_sides(guest, &[], None)?))
        .transpose()?;
    let (subject, base) = match &change {
        Some(change) => {
            let Sides { base, patched } = change.subjects(|options, _| runner(options))?;
            // Its programs name the patched side's functions.
            (Subject::new(patched.runner, patched.kernel), Some(base))
        }
        None => (
            Subject::new(runner(guest)?, runner(guest)?.kernel_of(&frame.0)?),
            None,
        ),
    };
    frame.pin(&subject);
    let sites = subject.watched_sites()?;
    let places = Places {
        fallible: sites.fallible().into_iter().cloned().collect(),
        calls: sites
            .fallible_calls()
            .map(|(place, site)| (place, site.clone()))
            .collect(),
        entries: sites.entries().into_iter().cloned().collect(),
        favoured: change.iter().flat_map(Change::functions).collect(),
    };

    let mut state = resume(&out, identify(&subject.kernel, guest)?)?;
    state.has_checkers = subject.checkers() > manasim_subject::Checkers::Off;
    let corpus = choices.corpus.clone().unwrap_or(out.join(corpus::FOLDER));
    // It is only added to, so a link may lead to it.
    let target = corpus.is_symlink().then(|| corpus.canonicalize());
    state.corpus = target.unwrap_or_else(|| std::path::absolute(&corpus))?;
    create_folder(&state.corpus)?;
    let (programs, seconds_before) = (corpus::read(&state.corpus)?, state.seconds);
    let mut search = Search::new(state, choices.seed, places, programs);
    search.has_feedback = !choices.no_feedback;

    let jobs = (choices.jobs)
        .unwrap_or_else(|| subject.runner.jobs_for(std::slice::from_ref(&frame.0), 1));
    say(&format!(
        "exploring Linux {}; the files are in {}",
        subject.kernel.release,
        out.display()
    ));
    let mut exploration = Exploration {
        subject: &subject,
        base: base.as_ref(),
        sites,
        frame,
        choices,
        out: &out,
        shared: (search, Agenda::default()).into(),
        earlier_coverage: Coverage::of_folders(&Vec::from_iter(goes_on.then(|| out.to_owned())))?,
        seconds_before,
        start: Instant::now(),
        is_over: false.into(),
    };
    let outcome = exploration.run(jobs);
    let search = &mut exploration.shared().0;
    exploration.save(search)?;
    outcome?;
    report::publish(&search.state, &exploration.coverage(search)?, &out)
}

/// It leaves out the paths of patches, which differ between machines.
fn identify(kernel: &Kernel, guest: &GuestOptions) -> Result<String> {
    let mut parts = guest.portable_words();
    parts.push(kernel.release.to_string());
    parts.extend(kernel.core.as_ref().map(|_| kernel.origin.clone()));
    for name in &kernel.watched_names() {
        parts.push(kernel.module(name)?.sha256);
    }
    Ok(digest(&parts))
}

fn resume(out: &Path, identity: String) -> Result<State> {
    if !merge::is_exploration(out) {
        return Ok(State::new(identity));
    }
    let state = State::load(out)?;
    if state.identity != identity {
        let (out, corpus) = (out.display(), state.corpus.display());
        let advice =
            format!("choose another --out, and give --corpus {corpus} to keep what it has reached");
        bail!(WrongUsage(anyhow!(
            "{out} is from other drivers or options; {advice}"
        )));
    }
    say(&format!("going on from {}", state.progress()));
    Ok(state)
}

impl Exploration<'_> {
    fn shared(&self) -> MutexGuard<'_, (Search, Agenda)> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn has_time(&self) -> bool {
        let is_over = self.is_over.load(Ordering::Relaxed) || interrupt::has_come();
        !is_over && self.start.elapsed() < self.choices.duration
    }

    fn run(&mut self, jobs: NonZeroUsize) -> Result<()> {
        // These runs may fetch and boot, which is not the search's time.
        self.try_the_nic(&mut Worker::default())?;
        self.start = Instant::now();
        interrupt::ask_first();
        let (this, bar) = (&*self, add_bar(0, "  {wide_msg}"));
        let work = |worker| {
            cores::allot(worker, jobs);
            let outcome = this.work(&|text| {
                bar.set_message(text.to_owned());
                bar.is_hidden()
            });
            this.is_over.fetch_or(outcome.is_err(), Ordering::Relaxed);
            outcome
        };
        let outcome = std::thread::scope(|scope| {
            let workers =
                Vec::from_iter((0..jobs.get()).map(|worker| scope.spawn(move || work(worker))));
            let mut ends = workers.into_iter().map(|worker| worker.join());
            ends.try_for_each(|end| end.map_err(|_| anyhow!("a worker has failed"))?)
        });
        bar.finish_and_clear();
        outcome
    }

    fn run_task(&self, worker: &mut Worker, task: &Task) -> Result<Outcome> {
        let trial = match (task, task.parts()) {
            (Task::Record(line), _) => self.frame.recording(line)?,
            (Task::Force(_, program), _) => self.frame.racing(program)?,
            (_, (setup, program)) => self.frame.trying(setup, &program)?,
        };
        Ok(self.subject.run(worker, &trial, &|_| ()))
    }

    /// Actions may fail, so on a NIC that is dead or missing they would find nothing.
    fn try_the_nic(&self, worker: &mut Worker) -> Result<()> {
        let task = Task::Learn(None);
        let run = self.run_task(worker, &task)?;
        if run.verdict() != Verdict::Passed && run.problems().is_empty() {
            bail!(
                "a guest with no action does not pass: {}",
                run.record.judgement.causes().join("; ")
            );
        }
        self.note_problems(&task, &mut run.clone())?;
        self.shared().0.learn(self.sites, &task, run);
        // After any event, the NIC must carry traffic.
        let task = Task::Try(Program(vec![Operation::Order(Order::LinkUp {}).into()]));
        let mut run = self.run_task(worker, &task)?;
        let has = |witness| {
            run.record
                .judgement
                .problems()
                .any(|one| one.witness == witness)
        };
        let (is_dead, has_splat) = (
            has(Witness::Step),
            has(Witness::Kernel) || has(Witness::Program),
        );
        self.shared().0.state.dead_nic = is_dead.then(|| run.record.judgement.causes().join("; "));
        self.is_over.store(is_dead, Ordering::Relaxed);
        // A splat says whose fault that is, and so is worth a finding.
        if is_dead && has_splat {
            self.note_problems(&task, &mut run)?;
        }
        Ok(())
    }

    fn note_problems(&self, task: &Task, run: &mut Outcome) -> Result<()> {
        let (program, (search, agenda)) = (
            task.program().effective(&run.behaviour),
            &mut *self.shared(),
        );
        for problem in leading(&run.problems()) {
            let has_hold = program == task.program();
            let new = Finding {
                race: search
                    .conflict(task, &problem.signature)
                    .filter(|_| has_hold),
                ..Finding::new(problem, program.clone(), search.state.seconds)
            };
            if let Some(finding) = agenda.note(&mut search.state, new) {
                // They are all that is known of it if no fresh guest shows it.
                run.keep_logs(&finding.folder_in(self.out))?;
            }
        }
        Ok(())
    }

    /// `show` takes a line of progress, and returns whether nobody sees that.
    fn work(&self, show: &dyn Fn(&str) -> bool) -> Result<()> {
        let mut worker = Worker::default();
        while !interrupt::has_come() {
            let (start, has_time) = (Instant::now(), self.has_time());
            let waiting = {
                let (search, agenda) = &mut *self.shared();
                agenda.take(&search.state.findings, self.choices.first, !has_time)
            };
            if let Some(finding) = waiting {
                self.settle(&mut worker, &finding)?;
                self.shared().1.seconds_of_triage += start.elapsed().as_secs_f64();
                continue;
            }
            // What has been seen in time has still had its fresh guest.
            if !has_time {
                break;
            }
            let task = self.shared().0.next();
            let mut run = self.run_task(&mut worker, &task)?;
            self.shared().0.state.seconds = self.seconds_before + self.start.elapsed().as_secs();
            self.note_problems(&task, &mut run)?;
            let (search, agenda) = &mut *self.shared();
            agenda.seconds_of_search += start.elapsed().as_secs_f64();
            if let Some(program) = search.learn(self.sites, &task, run) {
                corpus::write(&search.state.corpus, &self.frame, &program)?;
            }
            let is_unseen = show(&search.state.progress());
            let last = search
                .state
                .curve
                .last()
                .map_or(0, |[seconds, ..]| *seconds);
            // The curve of a long exploration gets fewer points.
            if search.state.seconds >= last + SAVE_EVERY.max(last / 100) {
                self.save(search)?;
                is_unseen.then(|| say(&search.state.progress()));
            }
        }
        Ok(())
    }

    /// Takes a finding one step on, and puts the result in its place.
    fn settle(&self, worker: &mut Worker, earlier: &Finding) -> Result<()> {
        let settler = Settler {
            subject: self.subject,
            base: self.base,
            frame: &self.frame,
            has_time: &|| self.has_time(),
            runs: 0.into(),
        };
        let is_first_step = earlier.standing == Standing::Untried;
        let settled = if is_first_step {
            Some(settler.confirm(worker, earlier.clone())?)
        } else {
            settler.shorten(worker, earlier)?
        };
        let (search, agenda) = &mut *self.shared();
        search.state.triage_runs += settler.runs.get();
        if self.choices.first && !is_first_step {
            self.is_over.store(true, Ordering::Relaxed);
        }
        let findings = &mut search.state.findings;
        let place = findings
            .iter()
            .position(|one| (&one.name, one.standing) == (&earlier.name, earlier.standing));
        let Some(((mut finding, shown), place)) = settled.zip(place) else {
            return Ok(());
        };
        let latest = findings.remove(place);
        (finding.sightings, finding.likeliest) = (latest.sightings, latest.likeliest);
        // The logs of the first sighting are all that is known of one that is still open.
        if finding.standing <= Standing::OfBase {
            remove_files(earlier, self.out);
        }
        let other = findings::join(findings, finding.clone());
        if findings
            .iter()
            .any(|one| one.key() == finding.key() && one.program == finding.program)
        {
            other
                .iter()
                .filter(|other| other.name != finding.name)
                .for_each(|other| remove_files(other, self.out));
            settler.keep(&finding, shown, self.out)?;
            if is_first_step {
                agenda.reopen(&finding);
            }
        }
        if is_first_step && finding.is_confirmed() && other.is_none() {
            let known = finding
                .known_as
                .iter()
                .map(|name| format!(" (the symptom of {name})"));
            say(&printable(&format!(
                "found: {}{}",
                finding.signature,
                String::from_iter(known)
            )));
        }
        self.save(search)
    }

    fn coverage(&self, search: &Search) -> Result<Coverage> {
        let mut coverage = Coverage::of_blocks(&self.subject.kernel, &search.blocks)?;
        coverage.add(&self.earlier_coverage);
        Ok(coverage)
    }

    fn save(&self, search: &mut Search) -> Result<()> {
        let state = &mut search.state;
        let point = [state.seconds, state.runs, state.blocks.len() as u64];
        state
            .curve
            .extend((state.curve.last() != Some(&point)).then_some(point));
        state.save(self.out)?;
        report::save_unfinished(&search.state, &self.coverage(search)?, self.out)
    }
}
