//! One build of the drivers with its kernel and its options, on which trials run.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, anyhow};
use manasim_qemu::plugin::Blocks;
use manasim_subject::{Checkers, Kernel, UserspaceChoice, digest, digest_of_file};

use super::behaviour::Behaviour;
use super::comeback::Comebacks;
use super::outcome::Outcome;
use super::renames::Renames;
use super::store::Store;
use super::trial::Trial;
use super::worker::Worker;
use crate::coverage::{Coverage, Method};
use crate::pool::{self, Activity};
use crate::runner::Runner;
use crate::scenario::{Architecture, Content, Scenario};
use crate::verdict::Verdict;
use crate::watch::Sites;

pub struct Subject<'a> {
    pub runner: Runner<'a>,
    pub kernel: Kernel,
    /// Or why the drivers' code cannot be watched.
    pub sites: Result<Sites, String>,
    /// Trials name functions as the base does.
    pub renames: Renames,
    /// How many guests have been started.
    pub starts: AtomicUsize,
    store: Option<Store>,
    comebacks: Comebacks,
    /// The digest of the packages of each kind of guest.
    packages: Mutex<BTreeMap<String, String>>,
}

impl<'a> Subject<'a> {
    pub fn new(mut runner: Runner<'a>, kernel: Kernel) -> Self {
        let watching = Method::blocks(runner.host, &kernel);
        runner.coverage = runner.coverage.or(watching.as_ref().ok().copied());
        let sites = watching.and_then(|_| Sites::of(&kernel));
        Self {
            runner,
            kernel,
            sites: sites.map_err(|why| format!("{why:#}")),
            renames: Renames::default(),
            starts: 0.into(),
            store: None,
            comebacks: Comebacks::default(),
            packages: Mutex::default(),
        }
    }

    /// Names its kernel and its user space in `content`, so that others who get that see the same bug.
    /// It gets the leak check too, if that can be.
    pub fn pin(&self, content: &mut Content) {
        let plan = self.runner.options.plan(&content.guest, &content.device);
        if let Some(version) = self.kernel.debian_version(&plan.kernel) {
            content.guest.kernel = version;
        }
        if let UserspaceChoice::Debian(suite) = plan.userspace {
            content.guest.userspace = suite;
        }
        content.guest.arch = Architecture::of(&self.kernel);
        content.leak_check = self.sites.is_ok();
        content.checkers = content.checkers.max(self.checkers());
    }

    pub fn checkers(&self) -> Checkers {
        self.kernel.checkers().max(self.kernel.user_checkers())
    }

    /// For a scenario that is written by hand.
    pub fn with_checks(&self, mut scenario: Scenario) -> Scenario {
        let (content, checkers) = (&mut scenario.content, self.checkers());
        let own = scenario.text.trim_start_matches('\u{feff}');
        let lacks = |key| {
            own.parse::<toml::Table>()
                .is_ok_and(|it| !it.contains_key(key))
        };
        let mut text = String::new();
        if self.sites.is_ok() && content.no_audit.is_none() && lacks("leak-check") {
            content.leak_check = true;
            text += "leak-check = true\n";
        }
        if checkers > content.checkers && lacks("checkers") {
            content.checkers = checkers;
            text += &format!("checkers = \"{checkers}\"\n");
        }
        scenario.text = text + own;
        scenario
    }

    /// A digest of all that its outcomes depend on but their trials, which is the same on any machine.
    pub fn identity(&self) -> Result<String> {
        let Runner {
            host,
            options,
            policy,
            ..
        } = &self.runner;
        let mut parts = options.portable_words();
        parts.extend([
            digest_of_file("/proc/self/exe".as_ref())?,
            self.kernel.content_digest()?,
            host.qemu(self.kernel.arch())?.origin,
            format!("{} {:?}", host.must_use_kvm(), self.runner.coverage),
            format!("{} {:?} {:?}", policy.strict, policy.baseline, self.renames),
        ]);
        Ok(digest(&parts))
    }

    /// From now on [`Self::run_all`] answers from the store, and adds to it. Only commands that give
    /// the same `journal` share their outcomes.
    pub fn open_store(&mut self, journal: Option<&str>) -> Result<()> {
        let options = self.runner.options;
        let needs_users_files = options.are_exclusive()
            || matches!(options.userspace, Some(UserspaceChoice::Folder(_)));
        if journal.is_some() || !needs_users_files {
            let key = digest(&[self.identity()?, journal.unwrap_or_default().into()]);
            self.store = Store::open(&self.runner.host.depot, &key);
        }
        Ok(())
    }

    pub fn discard_store(&mut self) {
        self.store.take().into_iter().for_each(Store::discard);
    }

    fn key_of(&self, trial: &Trial) -> Result<String> {
        let Scenario {
            name,
            text,
            content,
            ..
        } = &*trial.scenario;
        let mut known = self.packages.lock().unwrap_or_else(PoisonError::into_inner);
        let guest = serde_json::to_string(&content.guest)?;
        if !known.contains_key(&guest) {
            let plan = self.runner.options.plan(&content.guest, &content.device);
            let userspace = (self.runner.host).depot.userspace(
                &plan.userspace,
                &plan.packages,
                &self.kernel,
            )?;
            known.insert(guest.clone(), digest(&[userspace.origin]));
        }
        let can_share = trial.can_share.to_string();
        Ok(digest(&[
            name.clone(),
            text.clone(),
            known[&guest].clone(),
            can_share,
        ]))
    }

    pub fn stored(&self, trial: &Trial) -> Option<Outcome> {
        self.store.as_ref()?.get(&self.key_of(trial).ok()?)
    }

    /// What could not be tested is tried again the next time.
    pub fn store(&self, trial: &Trial, outcome: &Outcome) {
        let Some(store) = self
            .store
            .as_ref()
            .filter(|_| outcome.verdict() != Verdict::CouldNotTest)
        else {
            return;
        };
        let mut outcome = outcome.clone();
        outcome.record.timeline = Default::default();
        if trial.point.is_some() {
            outcome.behaviour = Behaviour::default();
        }
        // A full disk only costs time.
        let _ = self.key_of(trial).and_then(|key| store.put(&key, &outcome));
    }

    /// In the worker's guest, if that can be. What it finds there may be an earlier trial's doing.
    pub fn run(&self, worker: &mut Worker, trial: &Trial, activity: Activity) -> Outcome {
        let mut trial = trial.clone();
        if let Some(renamed) = self.renames.apply(&trial.scenario) {
            trial.scenario = Arc::new(renamed);
            trial.point = trial.point.map(|point| self.renames.of_point(&point));
        }
        // Two subjects can have guests of the same needs.
        let kind = format!("{:p} {} {}", self, trial.can_share, trial.kind());
        let outcome = worker.run(
            (&self.runner, &self.comebacks, &self.renames),
            &kind,
            &trial,
            activity,
        );
        self.starts
            .fetch_add(std::mem::take(&mut worker.starts), Ordering::Relaxed);
        outcome
    }

    /// In a guest of its own, as `manatest run` would run its file.
    pub fn run_fresh(&self, trial: &Trial, activity: Activity) -> Outcome {
        let alone = Trial {
            can_share: false,
            ..trial.clone()
        };
        self.run(&mut Worker::default(), &alone, activity)
    }

    /// From the store, or else by [`Self::run`].
    pub fn outcome_of(&self, worker: &mut Worker, trial: &Trial, activity: Activity) -> Outcome {
        self.stored(trial).unwrap_or_else(|| {
            let outcome = self.run(worker, trial, activity);
            self.store(trial, &outcome);
            outcome
        })
    }

    /// One for each trial. `on_run` sees those that are not from the store, before they are stored.
    pub fn run_all(
        &self,
        trials: &[Trial],
        jobs: NonZeroUsize,
        on_run: impl Fn(&Trial, &mut Outcome) + Sync,
    ) -> Vec<Outcome> {
        let mut outcomes = Vec::from_iter(trials.iter().map(|trial| self.stored(trial)));
        let missing = Vec::from_iter((0..trials.len()).filter(|&index| outcomes[index].is_none()));
        let work = |worker: &mut Worker, &index: &usize, activity: Activity| {
            let mut outcome = self.run(worker, &trials[index], activity);
            on_run(&trials[index], &mut outcome);
            self.store(&trials[index], &outcome);
            outcome
        };
        pool::for_each_with(&missing, jobs, work, |done, outcome| {
            let (trial, verdict) = (&trials[missing[done]], outcome.verdict());
            outcomes[missing[done]] = Some(outcome);
            let is_news = verdict == Verdict::CouldNotTest || trial.is_milestone(done);
            if is_news {
                format!("{} {verdict}", trial.name())
            } else {
                String::new()
            }
        });
        outcomes.into_iter().flatten().collect()
    }

    pub fn coverage<'o>(
        &self,
        outcomes: impl IntoIterator<Item = &'o Outcome>,
    ) -> Result<Coverage> {
        let (mut coverage, mut blocks) = (Coverage::default(), Blocks::default());
        for outcome in outcomes {
            coverage.add(&outcome.counters);
            blocks.add(&outcome.blocks);
        }
        if self.runner.coverage == Some(Method::Blocks) {
            coverage.add(&Coverage::of_blocks(&self.kernel, &blocks)?);
        }
        Ok(coverage)
    }

    /// The command that runs a scenario's file on it.
    pub fn command(&self, file: &Path) -> String {
        let exact = self
            .kernel
            .debian_version(&self.runner.options.kernel.clone().unwrap_or_default());
        self.runner.command(&file.display().to_string(), exact)
    }

    pub fn watched_sites(&self) -> Result<&Sites> {
        self.sites.as_ref().map_err(|why| anyhow!("{why}"))
    }
}
