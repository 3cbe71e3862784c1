//! A whole exploration: setting it up, its workers, and its end.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use manasim_qemu::{Host, Kernel, add_bar, digest};

use super::generate::{Places, block_name};
use super::lab::{Bench, Lab};
use super::program::{Frame, Line, Program};
use super::search::{Search, Task};
use super::state::State;
use super::triage::{Triage, remove_files};
use super::{corpus, merge, report, variants};
use crate::coverage::Method;
use crate::judge::{Policy, Witness};
use crate::options::GuestOptions;
use crate::out_folder::OutFolder;
use crate::output::{copy_files, create_folder, printable, say};
use crate::results::Results;
use crate::run::Runner;
use crate::scenario::Architecture;
use crate::scenario::parse_timeout;
use crate::verdict::{Verdict, WrongUsage};
use crate::watch::Sites;
use crate::{check, interrupt, made};

/// Enough for a boot, or for the kernel to report a stall.
const CPU_FOR_A_RUN: Duration = Duration::from_secs(30);
const SAVE_EVERY: u64 = 30;
/// After any event, the NIC must carry traffic.
const HARMLESS_EVENT: &str = "manasim ctl link-up";
/// The folder of the workers' guests.
const GUESTS: &str = "guests";

#[derive(clap::Args)]
pub struct Choices {
    /// How long to search
    #[arg(long = "for", value_name = "DURATION", default_value = "10min", value_parser = parse_timeout)]
    duration: Duration,
    /// Of its choices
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
    /// Make every scenario anew, as a baseline for the search by coverage
    #[arg(long)]
    no_feedback: bool,
}

struct Exploration<'a> {
    lab: Lab<'a>,
    choices: &'a Choices,
    out: &'a Path,
    search: Mutex<Search>,
    start: Instant,
    /// How long earlier commands have explored.
    seconds_before: u64,
    is_over: AtomicBool,
}

pub fn explore(
    host: &Host,
    guest: &GuestOptions,
    policy: impl Fn() -> Result<Policy>,
    choices: &Choices,
    out: Option<PathBuf>,
) -> Result<u8> {
    if guest.dry_run {
        return Err(WrongUsage(anyhow!("explore has no dry run")).into());
    }
    let out = OutFolder::chosen_or_new(host, out)?;
    merge::reserve(&out)?;
    out.reserve_folders([GUESTS])?;
    // The report of an exploration that goes on stays true until the next takes its place.
    let goes_on = merge::is_exploration(&out);
    if !goes_on {
        Results::clear(&out);
    }
    let change = check::Change::of(host, guest)?;
    let runner = |options| {
        anyhow::Ok(Runner {
            policy: policy()?,
            cpu_limit: Some(CPU_FOR_A_RUN),
            ..Runner::new(host, options)?
        })
    };
    let mut lab = Lab {
        runner: runner(guest)?,
        base: change
            .as_ref()
            .map(|change| runner(&change.base))
            .transpose()?,
        frame: Frame::new()?,
    };
    lab.runner.vet(&lab.frame.0)?;
    let kernel = lab.runner.kernel_of(&lab.frame.0)?;
    lab.runner.coverage = Some(Method::blocks(host, &kernel)?);
    // Others who get a finding's file then see the same bug.
    if let Some(version) = kernel.debian_version(&guest.kernel.clone().unwrap_or_default()) {
        lab.frame.0.content.guest.kernel = version;
    }
    lab.frame.0.content.guest.arch = Architecture::of(&kernel);
    let sites = Sites::of(&kernel)?;
    let places = Places {
        fallible: sites.fallible().into_iter().cloned().collect(),
        block_ends: (sites.fallible_calls())
            .filter_map(|(last, site)| {
                let (function, offset) = sites.function_at(last)?;
                Some((block_name((&function.name, offset + 1)), site.clone()))
            })
            .collect(),
        entries: sites.entries().into_iter().cloned().collect(),
        favoured: change
            .iter()
            .flat_map(|change| change.functions.clone())
            .collect(),
    };

    let mut state = resume(&out, identify(&kernel, guest)?)?;
    let corpus = choices.corpus.clone().unwrap_or(out.join(corpus::FOLDER));
    // It is only added to, so a link may lead to it.
    let target = corpus.is_symlink().then(|| corpus.canonicalize());
    state.corpus = target.unwrap_or_else(|| std::path::absolute(&corpus))?;
    create_folder(&state.corpus)?;
    let (programs, seconds_before) = (corpus::read(&state.corpus)?, state.seconds);
    let mut search = Search::new(state, choices.seed, places, programs);
    search.has_feedback = !choices.no_feedback;
    if goes_on {
        search.coverage.add_folder(&out)?;
    }
    made::remove(&out.join(GUESTS));
    let frame = std::slice::from_ref(&lab.frame.0);
    let jobs = choices
        .jobs
        .unwrap_or_else(|| lab.runner.jobs_for(frame, 1));
    say(&format!(
        "exploring Linux {}; the files are in {}",
        kernel.release,
        out.display()
    ));
    let mut exploration = Exploration {
        lab,
        choices,
        out: &out,
        search: search.into(),
        start: Instant::now(),
        seconds_before,
        is_over: false.into(),
    };
    let outcome = exploration.run(jobs);
    made::remove(&out.join(GUESTS));
    let mut search = exploration.search();
    exploration.save(&mut search)?;
    outcome?;
    let coverage = std::mem::take(&mut search.coverage);
    search.with_pending(|state| report::publish(state, &coverage, &out))
}

/// It leaves out the paths of patches, which differ between machines.
fn identify(kernel: &Kernel, guest: &GuestOptions) -> Result<String> {
    let mut options = guest.clone();
    (
        options.kernel,
        options.drivers.patch,
        options.drivers.module,
    ) = (None, Vec::new(), Vec::new());
    let mut parts = options.words();
    parts.push(kernel.release.to_string());
    for (name, _) in manasim_qemu::DRIVER_FOLDERS {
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
    fn search(&self) -> MutexGuard<'_, Search> {
        self.search.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn has_time(&self) -> bool {
        let is_over = self.is_over.load(Ordering::Relaxed) || interrupt::has_come();
        !is_over && self.start.elapsed() < self.choices.duration
    }

    fn run(&mut self, jobs: NonZeroUsize) -> Result<()> {
        // This run may fetch and boot, which is not the search's time.
        let mut first = Bench::new(self.out.join(GUESTS).join("first"));
        let task = Task::Learn(None);
        let run = self.lab.warm(&mut first, &task.program())?;
        if run.record.judgement.verdict != Verdict::Passed && run.problems.is_empty() {
            bail!(
                "a guest with no action does not pass: {}",
                run.record.judgement.causes().join("; ")
            );
        }
        self.search().learn(&task, run);
        self.try_the_nic(&mut first)?;
        drop(first);
        self.start = Instant::now();
        interrupt::ask_first();
        let (this, bar) = (&*self, add_bar(0, "  {wide_msg}"));
        let outcome = std::thread::scope(|scope| {
            let work = |number| {
                let outcome = this.work(number, &|text| {
                    bar.set_message(text.to_owned());
                    bar.is_hidden()
                });
                this.is_over.fetch_or(outcome.is_err(), Ordering::Relaxed);
                outcome
            };
            let workers =
                Vec::from_iter((0..jobs.get()).map(|number| scope.spawn(move || work(number))));
            let mut ends = workers.into_iter().map(|worker| worker.join());
            ends.try_for_each(|end| end.map_err(|_| anyhow!("a worker has failed"))?)
        });
        bar.finish_and_clear();
        outcome
    }

    /// Actions may fail, so on a NIC that is dead or missing they would find nothing.
    fn try_the_nic(&self, bench: &mut Bench) -> Result<()> {
        let task = Task::Try(Program(vec![Line::action(HARMLESS_EVENT)]));
        let run = self.lab.warm(bench, &task.program())?;
        let (judgement, mut search) = (&run.record.judgement, self.search());
        let is_dead = judgement.problems().any(|one| one.witness == Witness::Step);
        search.state.dead_nic = is_dead.then(|| judgement.causes().join("; "));
        if is_dead {
            self.is_over.store(true, Ordering::Relaxed);
        }
        // A splat says whose fault that is, and so is worth a finding.
        if is_dead
            && run
                .problems
                .iter()
                .any(|one| one.witness == Witness::Kernel)
        {
            search.note_problems(&task, &run);
        }
        Ok(())
    }

    /// `show` takes a line of progress, and returns whether nobody sees that.
    fn work(&self, number: usize, show: &dyn Fn(&str) -> bool) -> Result<()> {
        let scratch = self.out.join(GUESTS).join(number.to_string());
        let mut bench = Bench::new(scratch.join("warm"));
        let triage = Triage {
            lab: &self.lab,
            out: self.out,
            scratch: &scratch,
            has_time: &|| self.has_time(),
            runs: 0.into(),
        };
        while let Some(task) = self.next() {
            if let Task::Settle(finding) = task {
                let finding = triage.settle(&mut bench, *finding)?;
                let mut search = self.search();
                search.state.triage_runs += triage.runs.take();
                if finding.is_confirmed() {
                    let known = finding
                        .known_as
                        .iter()
                        .map(|name| format!(" (the symptom of {name})"));
                    say(&printable(&format!(
                        "found: {}{}",
                        finding.signature,
                        String::from_iter(known)
                    )));
                    self.is_over.fetch_or(self.choices.first, Ordering::Relaxed);
                }
                for other in search.note_settled(finding) {
                    let place = other.folder_in(self.out);
                    let mut kept = search.state.findings.iter();
                    if kept.all(|one| one.folder_in(self.out) != place) {
                        variants::keep(&other, self.out, self.out)?;
                        remove_files(&other, self.out);
                    }
                }
                self.save(&mut search)?;
                continue;
            }
            let run = self.lab.warm(&mut bench, &task.program())?;
            let mut search = self.search();
            search.state.seconds = self.seconds_before + self.start.elapsed().as_secs();
            for finding in search.note_problems(&task, &run) {
                // They are all that is known of it if no fresh guest shows it.
                copy_files(&run.record.folder, &finding.folder_in(self.out))?;
            }
            if let Some(program) = search.learn(&task, run) {
                corpus::write(&search.state.corpus, &self.lab.frame, &program)?;
            }
            let is_unseen = show(&search.state.progress());
            let last = search
                .state
                .curve
                .last()
                .map_or(0, |[seconds, ..]| *seconds);
            // The curve of a long exploration gets fewer points.
            if search.state.seconds >= last + SAVE_EVERY.max(last / 100) {
                self.save(&mut search)?;
                is_unseen.then(|| say(&search.state.progress()));
            }
        }
        Ok(())
    }

    /// What has been seen in time still gets its fresh guest.
    fn next(&self) -> Option<Task> {
        if self.has_time() {
            return Some(self.search().next());
        }
        (!interrupt::has_come()).then(|| self.search().next_to_settle())?
    }

    fn save(&self, search: &mut Search) -> Result<()> {
        let state = &mut search.state;
        let point = [state.seconds, state.runs, state.blocks.len() as u64];
        state
            .curve
            .extend((state.curve.last() != Some(&point)).then_some(point));
        let coverage = std::mem::take(&mut search.coverage);
        let saved = search.with_pending(|state| {
            state.save(self.out)?;
            report::save_unfinished(state, &coverage, self.out)
        });
        search.coverage = coverage;
        saved
    }
}
