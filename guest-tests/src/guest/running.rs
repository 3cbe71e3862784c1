//! A guest that has been started: its jobs, and waiting for what it does.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{Cursor, Read};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use anyhow::Result;
use manasim_qemu::{Accel, Arch, Machine, Module, QmpError, Vm};

use super::console::Console;
use super::deadline::{Allowance, Deadline};
use super::device::Device;
use super::parts::Parts;
use super::patience::Patience;
use super::plan::Plan;
use super::processes::{Processes, Waits};
use super::time::Time;
use super::{checkers, furnishing, late_cpus, resets};
use crate::channel::{
    self, Exit, FromGuest, Furnishing, Input, Job, Sender, Setup, Stream, ToGuest,
};
use crate::evidence::{GuestEvidence, LeakScan, Mishap, WarnCount};
use crate::kernel_log::{end_marker, find_splats, is_marker};
use crate::output::say;
use crate::watch::{self, Watcher};

const BOOT_DEADLINE: Duration = Duration::from_secs(180);
/// How long the console may lag behind the agent.
const CONSOLE_DEADLINE: Duration = Duration::from_secs(30);
/// No event tells that a signal has stopped a process.
const LOOK_EVERY: Duration = Duration::from_millis(100);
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

enum Event {
    Agent(FromGuest),
    /// The kernel log has grown or ended, or the clock has jumped.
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

/// Dropping it ends the VM and the devices.
pub struct Guest {
    pub(super) processes: Rc<RefCell<Processes>>,
    /// Those of the guest at the other end of its cable.
    neighbour: Weak<RefCell<Processes>>,
    pub machine: Machine,
    pub out: PathBuf,
    agent: Sender,
    events: Receiver<Event>,
    notify: SyncSender<Event>,
    last_look: Instant,
    pub(super) console: Console,
    pub time: Time,
    allowance: Allowance,
    setup: Setup,
    pub(super) furnishing: Furnishing,
    /// It gets them after each boot.
    modules: Vec<Module>,
    /// An archive of what has been built for its work folder, or nothing.
    pub(super) built: Vec<u8>,
    pub watcher: Watcher,
    /// Its drivers' code is to be watched before they run.
    pub is_watched: bool,
    pub(super) has_call_rules: bool,
    /// Of a guest that is to run several scenarios.
    pub(super) first_state: Option<BTreeSet<String>>,
    /// How many warnings the kernel had counted when its evidence was last taken.
    earlier_warnings: u64,
    pub(super) drivers: Vec<&'static str>,
    pub(super) jobs: u32,
    /// The number of the running job. Its parts have the later ones.
    job: u32,
    /// It has started from a saved guest.
    pub is_copy: bool,
    /// When to see whether it has gone to sleep, in seconds of Unix time.
    next_wake: Option<f64>,
    /// How much of the host's CPU it may have used.
    cpu_end: Option<Duration>,
    /// All but its log and its devices' reports.
    pub(super) evidence: GuestEvidence,
    /// The line of the log at which the running job began.
    job_start: usize,
    /// The end marker that the console has yet to show.
    overdue: Option<String>,
    pub(super) patience: Patience,
}

impl Guest {
    /// Starts the devices and QEMU, with the logs in `out`.
    pub(super) fn launch(parts: Parts, plan: &Plan, out: &Path) -> Result<Self> {
        let debugger = parts.debugger();
        let Parts {
            machine,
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
        let (vm, serial) = launch.start(out)?;
        let (notify, events) = mpsc::sync_channel(16);
        let (stream, messages) = (agent.try_clone()?, notify.clone());
        time.spawn_listener(move || listen_to_agent(stream, &messages))?;
        let clock = time.clone();
        let watcher = Watcher::new(plugin, machine.kernel.clone(), control, move || {
            clock.unix()
        });
        let served = watcher.clone();
        time.spawn_listener(move || drop(watch::serve(&served, calls)))?;
        // With the queue full, the waiter is about to look anyway.
        let look = notify.clone();
        let look = move || drop(look.try_send(Event::Look));
        time.keeper().inspect(|keeper| keeper.on_jump(look.clone()));
        let mut saved = saved.map(|saved| saved.facts);
        let earlier = saved
            .as_mut()
            .map(|saved| std::mem::take(&mut saved.console));
        let serial = Cursor::new(earlier.unwrap_or_default()).chain(serial);
        let console = Console::record(serial, out, &time, look)?;
        if plan.gdb {
            say(&format!("the guest waits for: {debugger}"));
        }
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
            },
            furnishing: furnishing::furnishing(plan, &machine.kernel),
            modules: [own_modules, machine.kernel.replaced.clone()].concat(),
            built: Vec::new(),
            watcher,
            is_watched: plan.logs_blocks || plan.device.has_call_rules(),
            has_call_rules: plan.device.has_call_rules(),
            evidence: GuestEvidence {
                leak_scan: leak_scan_at_first(&machine, plan),
                ..GuestEvidence::default()
            },
            machine,
            drivers: plan.drivers(),
            out: out.to_owned(),
            jobs: saved.as_ref().map_or(0, |saved| saved.jobs),
            job: 0,
            is_copy: saved.is_some(),
            next_wake: plan.sleeps.then_some(0.0),
            cpu_end: None,
            first_state: None,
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

    fn check(&self, is_urgent: bool) -> Result<(), Mishap> {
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
    pub fn limit_cpu(&mut self, limit: Duration) {
        self.cpu_end = Some(self.processes.borrow().usage().cpu + self.allowance.scale(limit));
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

    /// For a copy of a saved guest, before anything else.
    pub(super) fn restore(&mut self) -> Result<(), Stop> {
        let deadline = self.deadline(BOOT_DEADLINE).instant();
        self.command(|vm| vm.restore(deadline))
    }

    /// Waits until the guest is up, or has booted again, and sets it up. Returns early with
    /// the end of a job that was to reboot it, if that fails or skips.
    pub fn wait_for_boot(&mut self, sink: Sink) -> Result<Option<Exit>, Stop> {
        let is_restored = self.is_copy && !self.evidence.has_booted;
        if !is_restored && let Some(exit) = self.boot(sink)? {
            return Ok(Some(exit));
        }
        if self.machine.accel == Accel::Tcg {
            self.processes.borrow_mut().vm.calm_cpus();
        }
        if self.processes.borrow().vm.lacks_its_clock() {
            let why = "QEMU has not taken the clock that skips idle time; use --time real";
            return Err(Stop::Broken(why.into()));
        }
        if self.is_watched || self.watcher.is_active() {
            self.watch_code(sink)?;
        }
        let parts = self.modules.iter().flat_map(furnishing::parts_of);
        parts.for_each(|part| self.tell(&part));
        self.furnish(self.furnishing.clone(), is_restored, sink)?;
        self.evidence.has_booted = true;
        Ok(None)
    }

    pub(super) fn furnish(
        &mut self,
        furnishing: Furnishing,
        rescans: bool,
        sink: Sink,
    ) -> Result<(), Stop> {
        let unix_time = Duration::from_secs_f64(self.time.unix());
        self.tell(&ToGuest::Furnish {
            furnishing,
            unix_time,
            rescans,
        });
        self.wait_until_ready(self.deadline(BOOT_DEADLINE), sink)?;
        self.unpack_built(sink)
    }

    /// The part of that which a saved guest has behind it.
    pub(super) fn boot(&mut self, sink: Sink) -> Result<Option<Exit>, Stop> {
        let deadline = self.deadline(BOOT_DEADLINE);
        loop {
            match self.next_message(deadline, sink)? {
                Some(FromGuest::Booted) => break,
                Some(FromGuest::Exited(exit))
                    if exit.status != 0 || exit.shell.skipped.is_some() =>
                {
                    return Ok(Some(exit));
                }
                _ => {}
            }
        }
        self.tell(&ToGuest::SetUp(self.setup.clone()));
        self.wait_until_ready(deadline, sink)?;
        self.allowance
            .note_boot(self.processes.borrow().usage().cpu);
        Ok(None)
    }

    pub(super) fn wait_until_ready(&mut self, deadline: Deadline, sink: Sink) -> Result<(), Stop> {
        loop {
            if let Some(FromGuest::Ready(outcome)) = self.next_message(deadline, sink)? {
                return outcome.map_err(Stop::Broken);
            }
        }
    }

    pub fn has_booted(&self) -> bool {
        self.evidence.has_booted
    }

    pub fn begin(&mut self, label: &str, argv: Vec<OsString>, folder: &Path, input: Input) {
        let number = self.next_job();
        self.tell(&ToGuest::Run(Job {
            argv,
            folder: folder.into(),
            number,
            label: label.to_owned(),
            input,
        }));
    }

    pub(super) fn next_job(&mut self) -> u32 {
        self.job_start = self.log_length();
        self.jobs += 1;
        self.job = self.jobs;
        self.jobs
    }

    /// Waits for the job's end, and for the kernel log to catch up with it.
    pub fn wait_for_exit(&mut self, deadline: Deadline, sink: Sink) -> Result<Exit, Stop> {
        let exit = loop {
            match self.next_message(deadline, sink)? {
                Some(FromGuest::Exited(exit)) if exit.job == self.jobs => break exit,
                Some(FromGuest::Booted) => return Err(self.explain_boot()),
                _ => {}
            }
        };
        if exit.is_marked {
            self.overdue = self.wait_for_marker(sink)?;
        }
        let warnings = exit
            .warn_count
            .map(|count| count.saturating_sub(self.earlier_warnings));
        if let (Some(count @ 1..), None) = (warnings, &self.overdue) {
            let lines = self.log_length();
            self.evidence.warn_counts.push(WarnCount { count, lines });
        }
        Ok(exit)
    }

    /// Returns the job's end marker if that has not come in time.
    fn wait_for_marker(&mut self, sink: Sink) -> Result<Option<String>, Stop> {
        let (marker, deadline) = (end_marker(self.jobs), self.deadline(CONSOLE_DEADLINE));
        let sink = &mut |_, bytes: &[u8]| sink(Source::Background, bytes);
        match self.wait_for_match(self.job_start, |line| line == marker, deadline, sink) {
            Ok(_) => Ok(None),
            Err(Stop::TimedOut) => Ok(Some(marker)),
            Err(stop) => Err(stop),
        }
    }

    /// Kills the running job and what it has started.
    pub fn kill_job(&self) {
        self.tell(&ToGuest::Kill { job: self.job });
    }

    /// Waits for a line of the kernel log, from line `from` on, that contains
    /// `text`. Returns the number of the line after it.
    pub fn wait_for_line(
        &mut self,
        from: usize,
        text: &str,
        deadline: Deadline,
        sink: Sink,
    ) -> Result<usize, Stop> {
        // A step's name, in its marker, must not meet its own expectation.
        self.wait_for_match(
            from,
            |line| line.contains(text) && !is_marker(line),
            deadline,
            sink,
        )
    }

    fn wait_for_match(
        &mut self,
        mut from: usize,
        is_wanted: impl Fn(&str) -> bool,
        deadline: Deadline,
        sink: Sink,
    ) -> Result<usize, Stop> {
        let has_come = |guest: &mut Self| {
            let log = guest.console.log();
            let mut lines = log.lines.iter().skip(from);
            lines.any(|line| {
                from += 1;
                is_wanted(line)
            })
        };
        self.wait_until(has_come, deadline, sink).map(|()| from)
    }

    pub(super) fn wait_until(
        &mut self,
        mut is_done: impl FnMut(&mut Self) -> bool,
        deadline: Deadline,
        sink: Sink,
    ) -> Result<(), Stop> {
        let mut stop = None;
        // A guest's last words may be what is waited for.
        while !is_done(self) {
            if let Some(stop) = stop {
                return Err(stop);
            }
            stop = match self.next_message(deadline, sink) {
                Ok(Some(FromGuest::Booted)) => Some(Stop::GuestDied),
                other => other.err(),
            };
        }
        Ok(())
    }

    /// Whether the kernel has panicked since line `from` of its log.
    pub fn has_panicked(&self, from: usize) -> bool {
        // An oops enters the capture kernel with no word of a panic.
        let tells = |line: &String| {
            line.starts_with("Kernel panic - ")
                || (line.starts_with("Kernel command line: ") && line.contains("elfcorehdr="))
        };
        self.console.log().lines.iter().skip(from).any(tells)
    }

    /// Whether a checker of its kernel may have turned itself off.
    pub fn may_be_blind(&self) -> bool {
        matches!(self.evidence.leak_scan, LeakScan::Refused(_))
            || checkers::may_have_fallen_silent(&self.console.log().lines)
    }

    pub fn has_splat(&self) -> bool {
        !find_splats(&self.console.log().lines).is_empty()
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

    /// Ends the guest.
    pub fn finish(mut self) -> GuestEvidence {
        self.processes.borrow_mut().end_vm();
        let deadline = Instant::now() + CONSOLE_DEADLINE;
        while !self.console.is_closed()
            && self
                .events
                .recv_timeout(deadline.saturating_duration_since(Instant::now()))
                .is_ok()
        {}
        let mut evidence = self.take_evidence();
        evidence.log.lagged |= !self.console.is_closed();
        evidence
    }

    /// All since it was last taken. The guest runs on.
    pub fn take_evidence(&mut self) -> GuestEvidence {
        let mut log = std::mem::take(&mut *self.console.log());
        let overdue = self.overdue.take();
        log.lagged = overdue.is_some_and(|marker| !log.lines.contains(&marker));
        let warn_counts = std::mem::take(&mut self.evidence.warn_counts);
        self.earlier_warnings += warn_counts.last().map_or(0, |last| last.count);
        self.patience = Patience::default();
        let devices = &self.processes.borrow().devices;
        let traces = devices.iter().map(|device| &device.trace);
        let evidence = GuestEvidence {
            log,
            resets: traces.flat_map(|trace| resets::in_trace(trace)).collect(),
            warn_counts,
            calls: self.watcher.take_evidence(),
            memory: std::mem::take(&mut self.evidence.memory),
            devices: devices.iter().map(Device::report).collect(),
            ..self.evidence.clone()
        };
        self.evidence.has_reset |= !evidence.resets.is_empty();
        if self.evidence.leak_scan == LeakScan::Done {
            self.evidence.leak_scan = LeakScan::NotReached;
        }
        evidence
    }

    /// If the guest is gone, the next wait says so.
    pub(super) fn tell(&self, message: &ToGuest) {
        let _ = self.agent.send(message);
    }

    /// Waits for anything to happen. Output goes to `sink`, and any other
    /// message of the agent's is returned.
    pub(super) fn next_message(
        &mut self,
        deadline: Deadline,
        sink: Sink,
    ) -> Result<Option<FromGuest>, Stop> {
        let event = if self.console.is_closed() {
            Some(self.events.try_recv().map_err(|_| self.explain_exit())?)
        } else {
            self.next_event(deadline)?
        };
        match event {
            Some(Event::Agent(FromGuest::Output { job, stream, bytes })) => {
                sink(
                    if job >= self.job {
                        Source::Job(stream)
                    } else {
                        Source::Background
                    },
                    &bytes,
                );
            }
            Some(Event::Agent(FromGuest::NotRestored(why))) => {
                return Err(Stop::Broken(format!("cannot restore the guest: {why}")));
            }
            Some(Event::Agent(message)) => return Ok(Some(message)),
            Some(Event::ProcessEnded) => self.check(false)?,
            Some(Event::Look) | None => {}
        }
        if self.last_look.elapsed() >= LOOK_EVERY {
            self.last_look = Instant::now();
            self.check(false)?;
            if (self.cpu_end).is_some_and(|end| self.processes.borrow().usage().cpu > end) {
                return Err(Stop::Broken(
                    "the guest has kept a CPU busy for too long".into(),
                ));
            }
        }
        if self.next_wake.is_some_and(|due| self.time.unix() >= due) {
            self.next_wake = Some(self.time.unix() + LOOK_EVERY.as_secs_f64());
            self.command(Vm::wake)?;
        }
        Ok(None)
    }

    /// Waits for a short while at most.
    fn next_event(&self, deadline: Deadline) -> Result<Option<Event>, Stop> {
        let now = self.time.shared();
        let shared_left = deadline
            .shared
            .zip(now)
            .map(|(end, now)| end.saturating_sub(now));
        let hosts_left = deadline.left(|| self.processes.borrow().usage());
        let left = match (shared_left, hosts_left) {
            (Some(Duration::ZERO), _) | (None, None) => return Err(Stop::TimedOut),
            (Some(_), None) => {
                let why = "the guest's clock has all but stood still, and the host's has run out";
                return Err(Stop::Broken(why.into()));
            }
            (Some(left), Some(_)) | (None, Some(left)) => left,
        };
        // A machine that is off has no timer, and the clock would jump past its waking.
        let wake = self.next_wake.and(now).map(|now| now + LOOK_EVERY);
        let until = deadline.shared.into_iter().chain(wake).min();
        let wait = || self.events.recv_timeout(left.min(LOOK_EVERY)).ok();
        Ok(self.time.rest(until, wait))
    }

    /// Tells why the guest has booted in the middle of a job.
    pub(super) fn explain_boot(&self) -> Stop {
        let is_asleep = is_asleep(&self.console.log().lines[self.job_start..]);
        if is_asleep && !self.has_panicked(self.job_start) {
            // A driver's crash is logged. The way back from sleep is up to QEMU and its firmware.
            let why = "the guest booted anew in place of waking, and its kernel had not panicked";
            return Stop::Broken(why.into());
        }
        Stop::GuestDied
    }

    /// Tells why QEMU has ended.
    fn explain_exit(&self) -> Stop {
        let ended = self
            .check(false)
            .and_then(|()| self.processes.borrow_mut().await_qemu());
        ended.map_or_else(Stop::from, |()| Stop::GuestDied)
    }
}

/// Whether the kernel has gone to sleep in these lines, and has not come back.
fn is_asleep(log: &[String]) -> bool {
    let power = log.iter().filter(|line| line.starts_with("PM: "));
    let mut turns = power.filter_map(|line| {
        let says = |word| {
            ["suspend", "hibernation"]
                .iter()
                .any(|kind| line.contains(&format!("{kind} {word}")))
        };
        (says("entry") || says("exit")).then(|| says("entry"))
    });
    turns.next_back().unwrap_or(false)
}

/// What stands unless the guest is asked for a scan.
fn leak_scan_at_first(machine: &Machine, plan: &Plan) -> LeakScan {
    let has = |option| {
        machine
            .kernel
            .config
            .as_ref()
            .is_some_and(|config| config.has(option))
    };
    let mut words = plan
        .kernel_args
        .iter()
        .flat_map(|args| args.split_whitespace());
    let switch = words.rfind(|word| word.starts_with("kmemleak="));
    if !has("DEBUG_KMEMLEAK") {
        LeakScan::Absent
    } else if switch.map_or(has("DEBUG_KMEMLEAK_DEFAULT_OFF"), |word| {
        word == "kmemleak=off"
    }) {
        LeakScan::SwitchedOff
    } else {
        LeakScan::NotReached
    }
}

fn listen_to_agent(mut stream: UnixStream, events: &SyncSender<Event>) {
    while let Ok(message) = channel::receive(&mut stream) {
        if events.send(Event::Agent(message)).is_err() {
            break;
        }
    }
}
