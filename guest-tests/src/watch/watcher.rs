//! One guest's plugin, for the thread that runs its steps and the one that serves its stops.
//!
//! It does nothing until it is told where the kernel is, so other runs pay nothing for it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, anyhow, ensure};
use manasim::Query;
use manasim_device::{CallSite, FaultRule, Ticket};
use manasim_qemu::plugin::{Blocks, Plugin, Work};
use manasim_subject::Kernel;

use super::hooks::{LOADER, Meaning, hooks_for};
use super::placement;
use super::replay::Replay;
use super::sites::Sites;
use super::stops::Stops;
use super::symbols::Symbols;
use super::trail::Trail;
use crate::channel::KernelMap;
use crate::evidence::{CallEvidence, MemoryLeak, Mishap, Span};

#[derive(Clone)]
pub struct Watcher {
    /// Or what the guest lacks for one.
    pub plugin: Result<Plugin, &'static str>,
    state: Arc<Mutex<State>>,
}

struct State {
    kernel: Kernel,
    /// Of the first device, which keeps and counts the rules.
    control: PathBuf,
    /// Gives seconds of Unix time.
    clock: Box<dyn Fn() -> f64 + Send>,
    /// It is called when a task is first held.
    on_hold: Box<dyn Fn() + Send>,
    stops: Option<Stops>,
    symbols: Vec<(String, u64)>,
    /// By the index of each hook.
    meanings: Vec<Option<Meaning>>,
    mishaps: Vec<Mishap>,
    calls: CallEvidence,
    /// That which has been taken.
    work: Work,
}

impl Watcher {
    pub fn new(
        plugin: Result<Plugin, &'static str>,
        kernel: Kernel,
        control: PathBuf,
        clock: impl Fn() -> f64 + Send + 'static,
        on_hold: impl Fn() + Send + 'static,
    ) -> Self {
        let state = State {
            kernel,
            control,
            clock: Box::new(clock),
            on_hold: Box::new(on_hold),
            stops: None,
            symbols: Vec::new(),
            meanings: Vec::new(),
            mishaps: Vec::new(),
            calls: CallEvidence::default(),
            work: Work::default(),
        };
        let state = Arc::new(state.into());
        Self { plugin, state }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn plugin(&self) -> Result<&Plugin> {
        let lacks = |what| anyhow!("the drivers' code cannot be watched without {what}");
        self.plugin.as_ref().map_err(lacks)
    }

    pub fn is_active(&self) -> bool {
        self.lock().stops.is_some()
    }

    /// Begins to watch, or follows a kernel that has moved. The device's rules are then in force.
    pub fn locate(&self, map: Result<KernelMap, String>) -> Result<()> {
        let (plugin, mut state) = (self.plugin()?, self.lock());
        let KernelMap { symbols, drivers } = map.map_err(anyhow::Error::msg)?;
        if state.stops.is_none() {
            let (sites, arch) = (Sites::of(&state.kernel)?, state.kernel.arch());
            state.stops = Some(Stops::new(plugin.clone(), sites, arch));
        }
        if state.symbols != symbols {
            let loader = symbols.iter().find(|(name, _)| name == LOADER);
            let stops = state.stops()?;
            stops.loader = loader
                .context("watching the drivers' code needs CONFIG_KALLSYMS=y")?
                .1;
            for module in 0..stops.sites.names.len() {
                let fixed = stops.sites.user_build(module).map(|it| it.code_address);
                let start = fixed.or(drivers.get(module).copied().flatten());
                let [lasting, _] = Sites::areas_of(module);
                placement::place(plugin, &stops.sites, lasting, start)?;
            }
            let (hooks, meanings) = hooks_for(&symbols, plugin.is_recording());
            plugin.set_hooks(&hooks)?;
            (state.symbols, state.meanings) = (symbols, meanings);
        }
        // The guest may have booted again, which ends all holds and all objects.
        if drivers.iter().all(Option::is_none) {
            state.stops()?.forget_holds();
            plugin.forget_objects();
        }
        state.watch_rules()
    }

    /// For a rule on the drivers' code, once [`Self::locate`] has been called. Returns its id.
    pub fn add_rule(&self, rule: FaultRule) -> Result<Option<u64>> {
        let mut state = self.lock();
        state.watch_site_of(&rule)?;
        Ok(manasim::call(&state.control, Query::FaultAdd { rule })?["id"].as_u64())
    }

    /// For a guest that has no device at work, and whose next run is to be seen alone.
    pub fn begin_run(&self, has_call_rules: bool) -> Result<()> {
        let mut state = self.lock();
        let (Ok(plugin), Some(stops)) = (&self.plugin, &mut state.stops) else {
            return Ok(());
        };
        stops.watch_nothing();
        plugin.take_blocks();
        plugin.forget_records();
        plugin.forget_objects();
        has_call_rules
            .then(|| state.watch_rules())
            .transpose()
            .map(drop)
    }

    /// For a guest that is rewound.
    pub fn forget_holds(&self) {
        self.lock().stops.iter_mut().for_each(Stops::forget_holds);
    }

    pub fn is_holding(&self) -> bool {
        self.lock().stops.as_ref().is_some_and(Stops::is_holding)
    }

    /// In this run so far.
    pub fn record_count(&self) -> usize {
        self.plugin.as_ref().map_or(0, Plugin::record_count)
    }

    /// Of the records that lie in `range`.
    pub fn trail(&self, range: Range<usize>, symbols: &Symbols) -> Result<Trail> {
        let records = self.plugin()?.records();
        let records = records.context("the plugin had no room for all accesses")?;
        let mut state = self.lock();
        let (sites, meanings) = (state.stops()?.sites.clone(), &state.meanings);
        let spots = sites.spots().map(|(place, spot)| (place, &spot.site));
        let replay = Replay::new(symbols, meanings, spots.collect());
        Ok(replay.run(&records[..range.end], range.start))
    }

    /// Those that have run since the last call.
    pub fn take_blocks(&self) -> Blocks {
        let blocks = self.plugin.as_ref().map(Plugin::take_blocks);
        if matches!(blocks, Ok(None)) {
            self.note_mishap(&anyhow!(
                "the plugin had no room for all the code that has run"
            ));
        }
        blocks.ok().flatten().unwrap_or_default()
    }

    /// Since the last call.
    pub fn take_work(&self) -> Work {
        let total = self.plugin.as_ref().map(Plugin::work).unwrap_or_default();
        total - std::mem::replace(&mut self.lock().work, total)
    }

    /// What the drivers have allocated in this run, and nobody has freed.
    pub fn unfreed(&self) -> Result<Vec<MemoryLeak>> {
        let objects = self.plugin()?.objects();
        let objects = objects.context("the drivers have made too many objects to keep track of")?;
        let (mut state, mut counts) = (self.lock(), BTreeMap::<_, u32>::new());
        let sites = &state.stops()?.sites;
        for (place, count) in objects {
            *counts.entry(sites.call_before(place)).or_default() += count;
        }
        let leak = |(site, count)| MemoryLeak { site, count };
        Ok(counts.into_iter().map(leak).collect())
    }

    pub fn take_mishaps(&self) -> Vec<Mishap> {
        std::mem::take(&mut self.lock().mishaps)
    }

    pub fn take_evidence(&self) -> CallEvidence {
        std::mem::take(&mut self.lock().calls)
    }

    pub fn note_mishap(&self, error: &anyhow::Error) {
        let mut state = self.lock();
        let (time, text) = ((state.clock)(), format!("{error:#}"));
        state.mishaps.push(Mishap { time, text });
    }

    pub(super) fn release(&self, tickets: &[Ticket]) {
        self.lock()
            .stops
            .iter()
            .for_each(|stops| stops.release(tickets));
    }

    /// Fails only if QEMU has ended.
    pub(super) fn serve_stop(&self) -> Result<()> {
        let mut cpu = self.plugin()?.stopped_cpu()?;
        let mut state = self.lock();
        let control = state.control.clone();
        let ask = |site: &CallSite, ticket| {
            let site = site.clone();
            let outcome = manasim::call(&control, Query::Reach { site, ticket })?;
            Ok(serde_json::from_value(outcome)?)
        };
        let served = state.stops()?.serve(&mut cpu, ask);
        state.note_hold();
        drop(state);
        match served {
            Err(error) if error.is::<std::io::Error>() => return Err(error),
            Err(error) => self.note_mishap(&error.context("the drivers' code cannot be watched")),
            Ok(()) => {}
        }
        Ok(())
    }
}

impl State {
    fn stops(&mut self) -> Result<&mut Stops> {
        self.stops
            .as_mut()
            .context("the drivers' code is not watched")
    }

    fn watch_rules(&mut self) -> Result<()> {
        let faults = manasim::status(&self.control)?.device.faults;
        let mut active = faults.iter().filter(|fault| !fault.cleared);
        active.try_for_each(|fault| self.watch_site_of(&fault.rule))
    }

    fn watch_site_of(&mut self, rule: &FaultRule) -> Result<()> {
        let Some(site) = rule.call_site() else {
            return Ok(());
        };
        match self.stops()?.sites.find(site) {
            Err(why) if rule.is_optional() => {
                self.calls.gone.insert(why.to_string());
                return Ok(());
            }
            found => found?,
        }
        let stops = self.stops()?;
        ensure!(
            !rule.is_failure() || stops.sites.can_fail(site),
            "the callee of {site} is not known to fail; `manatest sites` lists those that do"
        );
        stops.set_watched(site, true);
        Ok(())
    }

    fn note_hold(&mut self) {
        let is_holding = self.stops.as_ref().is_some_and(Stops::is_holding);
        let (now, holds) = ((self.clock)(), &mut self.calls.holds);
        match holds.last_mut().filter(|hold| hold.end.is_none()) {
            Some(hold) if !is_holding => hold.end = Some(now),
            None if is_holding => {
                holds.push(Span {
                    start: now,
                    end: None,
                });
                (self.on_hold)();
            }
            _ => {}
        }
    }
}
