//! Choosing what to run next, and learning from what comes of it.

use std::collections::{BTreeSet, VecDeque};

use fastrand::Rng;

use super::corpus;
use super::findings::{Finding, MOST_FINDINGS, Standing, leading};
use super::follow::{self, News};
use super::generate::{Generator, Places, accounts, block_name, pick_weighted, setup_for};
use super::knowledge::Targets;
use super::lab::Run;
use super::program::{Line, Program};
use super::state::{Entry, State};
use super::vocabulary::VOCABULARY;
use crate::coverage::Coverage;
use crate::judge::{Problem, Witness};
use crate::kernel_log::without_numbers;
use crate::verdict::Verdict;

/// Of so many programs that are passed over for their cost, the last is taken.
const MOST_DRAWS: usize = 50;
const MOST_CAUSES: usize = 20;
const FRESH_PERCENT: u32 = 50;
/// The others look for races meanwhile, which no new block need lead to.
const FOLLOW_UP_PERCENT: u32 = 75;
pub const MOST_FOLLOW_UPS: usize = 3000;
/// It goes through all that a guest does as it starts.
const PROBE: &str = "remove; rescan";
/// A problem that no fresh guest has shown is tried again when it has been seen so often.
const RETRIES_AT: [u32; 3] = [2, 4, 16];
/// What a run costs on top of its time if it only meets a problem again.
const SECONDS_OF_A_REPEAT: f64 = 10.0;

pub enum Task {
    /// Of an action, or with none of what a guest does anyway.
    Learn(Option<&'static str>),
    /// One from the corpus, which this exploration has not run.
    Replay(Program),
    Try(Program),
    Settle(Box<Finding>),
}

pub struct Search {
    pub state: State,
    pub coverage: Coverage,
    pub has_feedback: bool,
    random: Rng,
    places: Places,
    waiting: VecDeque<Task>,
    corpus: Vec<(Program, Entry)>,
    /// The names of the follow-ups that there have been.
    followed: BTreeSet<String>,
    /// The signatures that are being settled.
    pending: Vec<Finding>,
}

impl Task {
    pub fn program(&self) -> Program {
        match self {
            Self::Learn(command) => {
                let commands = command.and_then(setup_for).into_iter().chain(*command);
                Program(commands.map(Line::action).collect())
            }
            Self::Replay(program) | Self::Try(program) => program.clone(),
            Self::Settle(finding) => finding.program.clone(),
        }
    }
}

/// A defect that warns in many places would otherwise be minimised for each.
fn same_defect(findings: &[Finding], problem: &Problem) -> Option<usize> {
    if problem.witness != Witness::Kernel && !problem.is_misuse {
        return None;
    }
    let name = problem.resembles.as_ref()?;
    findings.iter().position(|one| one.is_confirmed_as(name))
}

/// That only costs the runs to see it on the base again.
fn forget_one_of_base(findings: &mut Vec<Finding>) -> bool {
    let place = findings
        .iter()
        .rposition(|one| one.standing == Standing::OfBase);
    place.map(|place| findings.remove(place)).is_some()
}

impl Search {
    pub fn new(mut state: State, seed: u64, places: Places, programs: Vec<Program>) -> Self {
        let is_unfinished =
            |one: &mut Finding| [Standing::Confirmed, Standing::Untried].contains(&one.standing);
        let pending = Vec::from_iter(state.findings.extract_if(.., is_unfinished));
        let mut waiting =
            VecDeque::from_iter(pending.iter().map(|one| Task::Settle(one.clone().into())));
        let actions = VOCABULARY.actions.iter().flat_map(|action| &action.run);
        let actions = actions.map(String::as_str);
        let unknown = actions.filter(|command| !state.knowledge.actions.contains_key(*command));
        waiting.extend(unknown.map(|command| Task::Learn(Some(command))));
        let mut corpus = Vec::new();
        for program in programs {
            match state.entries.get(&corpus::name_of(&program)) {
                Some(entry) => corpus.push((program, entry.clone())),
                None => waiting.push_back(Task::Replay(program)),
            }
        }
        Self {
            // It does not make the same choices again when it resumes.
            random: Rng::with_seed(seed ^ state.runs.rotate_left(32)),
            state,
            coverage: Coverage::default(),
            has_feedback: true,
            places,
            waiting,
            corpus,
            followed: BTreeSet::new(),
            pending,
        }
    }

    pub fn next(&mut self) -> Task {
        if let Some(task) = self.waiting.pop_front() {
            return task;
        }
        if self.random.u32(..100) < FOLLOW_UP_PERCENT
            && self.has_feedback
            && let Some(program) = self.state.follow_ups.pop_front()
        {
            return Task::Try(program);
        }
        let mut program = self.draw();
        for _ in 1..MOST_DRAWS {
            if self.random.f64() < self.state.knowledge.costs.chance(&program) {
                break;
            }
            program = self.draw();
        }
        Task::Try(program)
    }

    fn draw(&mut self) -> Program {
        let mut generator = Generator {
            random: self.random.fork(),
            knowledge: &self.state.knowledge,
            places: &self.places,
        };
        let random = &mut self.random;
        let is_fresh = !self.has_feedback || random.u32(..100) < FRESH_PERCENT;
        let mut parent = || pick_weighted(random, &self.corpus, |(_, entry)| entry.weight);
        match parent().zip(parent()).filter(|_| !is_fresh) {
            Some(((program, entry), (other, _))) => {
                generator.mutate(program, &entry.reached, other)
            }
            None => generator.fresh(),
        }
    }

    /// A finding that is yet to be settled, for when the search has ended.
    pub fn next_to_settle(&mut self) -> Option<Task> {
        let is_finding = |task: &Task| matches!(task, Task::Settle(_));
        self.waiting
            .remove(self.waiting.iter().position(is_finding)?)
    }

    /// Returns a program for the corpus, if the run has reached something new.
    pub fn learn(&mut self, task: &Task, run: Run) -> Option<Program> {
        let program = run.effective(task.program());
        self.book(task, &program, &run);
        let (mut reached, mut fresh) = (Targets::default(), Targets::default());
        let mut news = News::default();
        for (function, end) in run.coverage.block_ends() {
            let name = function.split('.').next().unwrap_or(function).to_owned();
            let block = block_name((function, end));
            let call = self.places.block_ends.get(&block);
            if self.state.blocks.insert(block) {
                fresh.functions.insert(name.clone());
                news.calls.extend(call.cloned());
                news.has_blocks = true;
            }
            reached.functions.insert(name);
        }
        self.coverage.add(&run.coverage);
        let states = self.state.device_states.len();
        self.state.device_states.extend(run.behaviour.states);
        (reached.requests, fresh.requests) =
            (run.behaviour.requests.clone(), run.behaviour.requests);
        let knowledge = &mut self.state.knowledge;
        let is_new = |name: &&String| !knowledge.all.requests.contains_key(*name);
        news.requests = reached.requests.keys().filter(is_new).cloned().collect();
        knowledge.all.add(&reached);
        if let Task::Learn(command) = task {
            knowledge.replies.extend(run.behaviour.replies);
            match command {
                Some(command) => knowledge.learn_action(command, setup_for(command), reached),
                None => knowledge.at_rest = reached.functions,
            }
        }
        let has_crashed = (run.problems.iter()).any(|one| one.signature.is_crash());
        if self.has_feedback && !has_crashed {
            self.follow_up(task, &program, news);
        }

        let is_favoured = !fresh.functions.is_disjoint(&self.places.favoured);
        let worth = match (
            fresh.functions.len(),
            self.state.device_states.len() > states,
        ) {
            (0, false) => u32::from(matches!(task, Task::Replay(_))),
            (0, true) => 2,
            _ if is_favoured => 32,
            _ => 8,
        };
        if worth == 0 || self.corpus.len() >= corpus::MOST_FILES {
            return None;
        }
        // Its children would mostly meet the same problem, or be as slow.
        let burden = if run.problems.is_empty() { 1.0 } else { 8.0 } * run.record.seconds.max(2.0);
        let entry = Entry {
            weight: (f64::from(worth) * 20.0 / burden).ceil() as u32,
            reached: fresh,
        };
        let is_its_own = !matches!(task, Task::Replay(_));
        let program = if is_its_own { program } else { task.program() };
        self.state
            .entries
            .insert(corpus::name_of(&program), entry.clone());
        self.corpus.push((program.clone(), entry));
        is_its_own.then_some(program)
    }

    /// Notes what a run has cost, and whether it could be tested.
    fn book(&mut self, task: &Task, program: &Program, run: &Run) {
        self.state.runs += 1;
        let mut seconds = run.record.seconds;
        if !run.problems.is_empty() {
            seconds += SECONDS_OF_A_REPEAT;
        } else if run.record.judgement.verdict == Verdict::CouldNotTest {
            let untested = &mut self.state.untested;
            let cause = without_numbers(&run.record.judgement.causes().join("; "));
            let has_room = untested.len() < MOST_CAUSES || untested.contains_key(&cause);
            *untested
                .entry(if has_room { cause } else { "others".into() })
                .or_default() += 1;
        }
        self.state.knowledge.costs.note(program, seconds);
        for account in accounts(&task.program()) {
            *self.state.knowledge.spent.entry(account).or_default() += seconds;
        }
    }

    fn follow_up(&mut self, task: &Task, program: &Program, mut news: News) {
        let (knowledge, queue) = (&self.state.knowledge, &mut self.state.follow_ups);
        let (mut program, mut programs) = (program.clone(), Vec::new());
        match task {
            Task::Learn(None) => program = Program(vec![Line::action(PROBE)]),
            // The other ways to run an action mostly have the requests of its first.
            Task::Learn(Some(command)) if VOCABULARY.is_first_way(command) => {
                programs = follow::of_action(command, knowledge);
                news.requests.clear();
            }
            _ => {}
        }
        programs.extend(follow::follow_ups(&program, &news, knowledge));
        programs.truncate(MOST_FOLLOW_UPS.saturating_sub(queue.len()));
        let is_new = |one: &Program| self.followed.insert(corpus::name_of(one));
        queue.extend(programs.into_iter().filter(is_new));
    }

    /// Returns the findings that are to be settled.
    pub fn note_problems(&mut self, task: &Task, run: &Run) -> Vec<Finding> {
        leading(&run.problems)
            .into_iter()
            .filter_map(|problem| self.note_problem(task, run, problem))
            .collect()
    }

    fn note_problem(&mut self, task: &Task, run: &Run, problem: &Problem) -> Option<Finding> {
        let Problem {
            witness, signature, ..
        } = problem;
        let (program, findings) = (run.effective(task.program()), &mut self.state.findings);
        let mut finding = Finding::new(
            *witness,
            signature.clone(),
            program.clone(),
            self.state.seconds,
        );
        finding.is_misuse = problem.is_misuse;
        if let Some(pending) = self.pending.iter_mut().find(|one| one.has(signature)) {
            pending.sightings += 1;
            return None;
        } else if let Some(at) = findings
            .iter()
            .position(|one| one.explains(signature, &program))
            .or_else(|| same_defect(findings, problem))
        {
            let old = &mut findings[at];
            // A likelier way to the same problem gives it another rank.
            let is_likelier = old.is_confirmed() && program.needs() < old.likeliest;
            if !is_likelier {
                old.sightings = old.sightings.saturating_add(1);
                let is_open = [Standing::Undecided, Standing::Unconfirmed].contains(&old.standing);
                if !is_open || !RETRIES_AT.contains(&old.sightings) {
                    return None;
                }
                finding = Finding {
                    program,
                    ..findings.remove(at)
                };
            }
        } else if findings.len() + self.pending.len() >= MOST_FINDINGS
            && !forget_one_of_base(findings)
        {
            let cause = "there was no room for another finding".to_owned();
            *self.state.untested.entry(cause).or_default() += 1;
            return None;
        }
        self.pending.push(finding.clone());
        self.waiting
            .push_front(Task::Settle(finding.clone().into()));
        Some(finding)
    }

    /// Returns the findings that have given way to another of the same cause.
    pub fn note_settled(&mut self, mut finding: Finding) -> Vec<Finding> {
        let own = self
            .pending
            .extract_if(.., |one| one.signature == finding.signature);
        finding.sightings = own
            .map(|one| one.sightings)
            .fold(finding.sightings, u32::max);
        super::findings::join(&mut self.state.findings, finding)
    }

    /// What is being settled is saved too, so that a killed exploration loses nothing.
    pub fn with_pending<T>(&mut self, look: impl FnOnce(&State) -> T) -> T {
        let settled = self.state.findings.len();
        self.state.findings.extend(self.pending.iter().cloned());
        let outcome = look(&self.state);
        self.state.findings.truncate(settled);
        outcome
    }
}
