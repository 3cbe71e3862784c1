//! A guest that has been started, and the host's processes and threads that serve it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::{Cursor, Read};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use anyhow::Result;
use manasim_qemu::plugin::Plugin;
use manasim_qemu::{Checkpoint, Machine, QmpError, Vm};
use manasim_subject::{Arch, Module};

use super::console::Console;
use super::deadline::{Allowance, Deadline};
use super::parts::Parts;
use super::patience::Patience;
use super::plan::Plan;
use super::processes::{Processes, Waits};
use super::time::Time;
use super::{checkers, furnishing, late_cpus};
use crate::channel::{self, FromGuest, Furnishing, Sender, Setup, Stream, ToGuest};
use crate::evidence::{Drivers, GuestEvidence, Mishap};
use crate::watch::{self, Symbols, Watcher};

/// Whoever sits in gdb may take days.
const GDB_TIMEOUT_FACTOR: f64 = 1e4;

/// Why a wait ended without what it waited for.
#[derive(Debug, thiserror::Error)]
pub enum Stop {
    /// It panicked, rebooted or powered off.
    #[error("the guest died")]
    GuestDied,
    #[error("the time ran out")]
    TimedOut,
    /// Something other than the guest is at fault.
    #[error("{0}")]
    Broken(String),
}

impl From<Mishap> for Stop {
    fn from(mishap: Mishap) -> Self {
        Self::Broken(mishap.text)
    }
}

pub(super) enum Event {
    Agent(FromGuest),
    /// The kernel log has grown or ended, the clock has jumped, or a task is held.
    Look,
    ProcessEnded,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Job(Stream),
    /// What an earlier job has left running.
    Background,
}

/// Takes the output of the guest's jobs.
pub type Sink<'a> = &'a mut dyn FnMut(Source, &[u8]);

/// A moment at which a guest had no device and was tidy, and to which it can be rewound.
pub(super) struct Mark {
    pub vm: Checkpoint,
    pub warnings: u64,
    pub has_reset: bool,
}

/// Dropping it ends the VM and the devices.
pub struct Guest {
    pub(super) processes: Rc<RefCell<Processes>>,
    /// Those of the guest at the other end of its cable.
    neighbour: Weak<RefCell<Processes>>,
    pub machine: Machine,
    /// What it runs in place of its kernel's and Debian's own.
    pub given: Drivers,
    pub out: PathBuf,
    agent: Sender,
    pub(super) events: Receiver<Event>,
    notify: SyncSender<Event>,
    pub(super) last_look: Instant,
    pub(super) console: Console,
    pub time: Time,
    pub(super) allowance: Allowance,
    pub(super) setup: Setup,
    pub(super) furnishing: Furnishing,
    /// It gets them after each boot.
    pub(super) modules: Vec<Module>,
    /// An archive of what has been built for its work folder, or nothing.
    pub(super) built: Vec<u8>,
    pub watcher: Watcher,
    /// Its drivers' code is to be watched before they run.
    pub is_watched: bool,
    pub(super) has_call_rules: bool,
    pub(super) dumps: bool,
    /// Once they have been asked for.
    pub(super) symbols: Option<Symbols>,
    /// Of a guest that is to run several scenarios.
    pub(super) first_state: Option<BTreeSet<String>>,
    /// The plugin, if the guest is of a kind that can be rewound.
    pub(super) rewinder: Option<Plugin>,
    pub(super) mark: Option<Mark>,
    pub(super) is_spoilt: bool,
    /// How many warnings the kernel had counted when its evidence was last taken.
    pub(super) earlier_warnings: u64,
    pub(super) drivers: Vec<&'static str>,
    pub(super) jobs: u32,
    /// The number of the running job. Its parts have the later ones.
    pub(super) job: u32,
    /// It has started from a saved guest.
    pub is_copy: bool,
    /// When to see whether it has gone to sleep, in seconds of Unix time.
    pub(super) next_wake: Option<f64>,
    /// How much of the host's CPU it may have used.
    pub(super) cpu_end: Option<Duration>,
    /// All but its log and its devices' reports.
    pub(super) evidence: GuestEvidence,
    /// The line of the log at which the running job began.
    pub(super) job_start: usize,
    /// The end marker that the console has yet to show.
    pub(super) overdue: Option<String>,
    pub(super) patience: Patience,
}

impl Guest {
    /// Starts the devices and QEMU, with the logs in `out`.
    pub(super) fn launch(parts: Parts, plan: &Plan, out: &Path) -> Result<Self> {
        let Parts {
            machine,
            given,
            scratch,
            devices,
            launch,
            agent,
            calls,
            time,
            saved,
            own_modules,
            control,
        } = parts;
        let devices = devices
            .into_iter()
            .map(|device| device.start(&time))
            .collect::<Result<_>>()?;
        let plugin = launch.plugin.clone();
        if let (Ok(plugin), true) = (&plugin, plan.counts_work) {
            plugin.count_work();
        }
        if let (Ok(plugin), true) = (&plugin, plan.records_accesses) {
            plugin.record_accesses();
        }
        // The device would keep the mappings of an IOMMU.
        let rewinder = plugin.clone().ok().filter(|_| !plan.iommu);
        let (vm, serial) = launch.start(out)?;
        let (notify, events) = mpsc::sync_channel(16);
        let (stream, messages) = (agent.try_clone()?, notify.clone());
        time.spawn_listener(move || listen_to_agent(stream, &messages))?;
        // With the queue full, the waiter is about to look anyway.
        let (look, clock) = (notify.clone(), time.clone());
        let look = move || drop(look.try_send(Event::Look));
        let (kernel, clock) = (machine.kernel.clone(), move || clock.unix());
        let watcher = Watcher::new(plugin, kernel, control, clock, look.clone());
        let served = watcher.clone();
        time.spawn_listener(move || drop(watch::serve(&served, calls)))?;
        time.keeper().inspect(|keeper| keeper.on_jump(look.clone()));
        let mut saved = saved.map(|saved| saved.facts);
        let earlier = saved
            .as_mut()
            .map(|saved| std::mem::take(&mut saved.console));
        let serial = Cursor::new(earlier.unwrap_or_default()).chain(serial);
        let console = Console::record(serial, out, &time, look)?;
        let factor = if plan.gdb {
            GDB_TIMEOUT_FACTOR
        } else {
            plan.timeout_factor
        };
        let mut allowance = Allowance::new(&machine.kernel, factor);
        saved
            .iter()
            .for_each(|saved| allowance.note_boot(saved.boot_cpu));
        let guest = Self {
            processes: Rc::new(Processes::new(vm, devices, scratch, out, time.clone()).into()),
            neighbour: Weak::new(),
            agent: Sender::new(agent),
            events,
            notify,
            last_look: Instant::now(),
            console,
            time,
            allowance,
            setup: Setup {
                build_tree: machine.kernel.tree.is_some(),
                late_cpus: late_cpus::are_wanted(&machine, plan),
                virtio_iommu: plan.iommu && machine.kernel.arch() == Arch::Arm64,
                nics: plan.nics,
                symbols: watch::hooked_symbols(),
                drivers: machine.kernel.driver_names(),
            },
            furnishing: furnishing::furnishing(plan, &machine.kernel),
            modules: [own_modules, machine.kernel.replaced.clone()].concat(),
            built: Vec::new(),
            watcher,
            is_watched: plan.nics > 0 && (plan.is_watched || plan.device.has_call_rules()),
            has_call_rules: plan.device.has_call_rules(),
            // One that is to boot again must not stay after a panic.
            dumps: plan.dumps && !plan.may_reboot,
            symbols: None,
            evidence: GuestEvidence {
                leak_scan: checkers::leak_scan_at_first(&machine, plan),
                ..GuestEvidence::default()
            },
            machine,
            given,
            drivers: plan.drivers(),
            out: out.to_owned(),
            jobs: saved.as_ref().map_or(0, |saved| saved.jobs),
            job: 0,
            is_copy: saved.is_some(),
            next_wake: plan.sleeps.then_some(0.0),
            cpu_end: None,
            first_state: None,
            rewinder,
            mark: None,
            is_spoilt: false,
            earlier_warnings: 0,
            job_start: 0,
            overdue: None,
            patience: Patience::default(),
        };
        guest.watch(&guest);
        Ok(guest)
    }

    fn watch(&self, other: &Self) {
        let notify = self.notify.clone();
        other
            .processes
            .borrow()
            .watch(&move || drop(notify.send(Event::ProcessEnded)));
    }

    /// From now on a mishap of either ends a wait for the other.
    pub(super) fn adopt_peer(&mut self, peer: &mut Self) {
        peer.processes.borrow_mut().is_peer = true;
        (self.neighbour, peer.neighbour) = (
            Rc::downgrade(&peer.processes),
            Rc::downgrade(&self.processes),
        );
        self.watch(peer);
        peer.watch(self);
    }

    /// Fails if something that was started for this guest or its neighbour has.
    pub fn check_health(&self) -> Result<(), Mishap> {
        self.check(true)
    }

    pub(super) fn check(&self, is_urgent: bool) -> Result<(), Mishap> {
        let mut all = [self.processes.clone()]
            .into_iter()
            .chain(self.neighbour.upgrade());
        all.try_for_each(|processes| processes.borrow_mut().check(is_urgent))
    }

    pub fn add_waits(&self, waits: &mut Waits) {
        self.processes.borrow().add_waits(waits);
    }

    /// `limit` is what would do for an ordinary kernel on an idle host.
    pub fn deadline(&self, limit: Duration) -> Deadline {
        let usage = self.processes.borrow().usage();
        self.allowance.deadline(limit, usage, self.time.shared())
    }

    /// From now on. No time is skipped while a guest spins, so its deadlines are far off.
    pub fn limit_cpu(&mut self, limit: Option<Duration>) {
        let end = |limit| self.processes.borrow().usage().cpu + self.allowance.scale(limit);
        self.cpu_end = limit.map(end);
    }

    /// One by the guest's clock that allows for nothing.
    pub fn exact_deadline(&self, limit: Duration) -> Deadline {
        Deadline::exact(limit).by_shared_clock(self.time.shared())
    }

    pub fn scale(&self, limit: Duration) -> Duration {
        self.allowance.scale(limit)
    }

    /// What QEMU used until the guest first was up.
    pub fn boot_cpu(&self) -> Option<Duration> {
        self.allowance.boot_cpu
    }

    /// Gives QEMU a command. It times out only if the guest does not do its part.
    pub fn command<T>(&mut self, command: impl FnOnce(&mut Vm) -> Result<T>) -> Result<T, Stop> {
        let error = match command(&mut self.processes.borrow_mut().vm) {
            Ok(outcome) => return Ok(outcome),
            Err(error) => error,
        };
        self.check_health()?;
        Err(match error.downcast_ref() {
            Some(QmpError::TimedOut) => Stop::TimedOut,
            Some(QmpError::Ended) => self.explain_exit(),
            _ => Stop::Broken(format!("{error:#}")),
        })
    }

    /// Takes back the mishap that QEMU has aborted, if it has and nothing else is amiss.
    pub fn forgive_abort(&mut self) -> bool {
        let mut processes = self.processes.borrow_mut();
        processes.has_qemu_aborted && processes.mishap.take().is_some()
    }

    /// The number of the kernel log's next line.
    pub fn log_length(&self) -> usize {
        self.console.log().lines.len()
    }

    /// A way to send input to the running job from another thread.
    pub fn agent(&self) -> Sender {
        self.agent.clone()
    }

    /// The control sockets of the devices that were started with it.
    pub fn controls(&self) -> Vec<PathBuf> {
        let processes = self.processes.borrow();
        processes
            .devices
            .iter()
            .map(|device| device.control.clone())
            .collect()
    }

    pub fn traces(&self) -> Vec<PathBuf> {
        let processes = self.processes.borrow();
        processes
            .devices
            .iter()
            .map(|device| device.trace.clone())
            .collect()
    }

    /// If the guest is gone, the next wait says so.
    pub(super) fn tell(&self, message: &ToGuest) {
        let _ = self.agent.send(message);
    }
}

fn listen_to_agent(mut stream: UnixStream, events: &SyncSender<Event>) {
    while let Ok(message) = channel::receive(&mut stream) {
        if events.send(Event::Agent(message)).is_err() {
            break;
        }
    }
}
