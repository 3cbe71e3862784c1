//! A guest that has been started: its jobs, and waiting for what it does.

use std::cell::RefCell;
use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use anyhow::Result;
use manasim_qemu::{Host, Machine, QmpError, Vm};

use super::clock::{Clock, Deadline};
use super::console::Console;
use super::device::Device;
use super::late_cpus;
use super::parts::Parts;
use super::plan::Plan;
use super::processes::{Processes, Waits};
use crate::channel::{self, Exit, FromGuest, Input, Job, Sender, Setup, Stream, ToGuest};
use crate::evidence::{GuestEvidence, LeakScan, Mishap, WarnCount};
use crate::kernel_log::{ServiceWork, end_marker, is_marker};
use crate::output::say;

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
    /// The kernel log has grown or ended.
    Console,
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
    console: Console,
    clock: Clock,
    setup: Setup,
    pub(super) drivers: Vec<&'static str>,
    pub(super) jobs: u32,
    /// It comes from a snapshot, and has yet to find its NICs.
    pub(super) is_copy: bool,
    sleeps: bool,
    /// All but its log and its devices' reports.
    pub(super) evidence: GuestEvidence,
    /// The line of the log at which the running job began.
    job_start: usize,
    /// The end marker that the console has yet to show.
    overdue: Option<String>,
    /// What the log says up to a line.
    service: (ServiceWork, usize),
}

impl Guest {
    /// Fetches what is missing and starts QEMU, with the logs in `out`.
    pub fn start(host: &Host, plan: &Plan, out: &Path) -> Result<Self> {
        let parts = Parts::new(host, plan, out)?;
        let debugger = parts.debugger();
        let Parts {
            machine,
            scratch,
            devices,
            launch,
            agent,
        } = parts;
        let devices = devices
            .into_iter()
            .map(|device| device.start())
            .collect::<Result<_>>()?;
        let (vm, serial) = launch.start(out)?;
        let (notify, events) = mpsc::sync_channel(16);
        listen_to_agent(agent.try_clone()?, notify.clone());
        // With the queue full, the waiter is about to look at the log anyway.
        let on_change = notify.clone();
        let console = Console::record(serial, out, move || {
            drop(on_change.try_send(Event::Console))
        })?;
        if plan.gdb {
            say(&format!("the guest waits for: {debugger}"));
        }
        let factor = if plan.gdb {
            GDB_TIMEOUT_FACTOR
        } else {
            plan.timeout_factor
        };
        let mut clock = Clock::new(&machine.kernel, factor);
        plan.snapshot
            .iter()
            .for_each(|snapshot| clock.note_boot(snapshot.boot_cpu));
        let guest = Self {
            processes: Rc::new(Processes::new(vm, devices, scratch, out).into()),
            neighbour: Weak::new(),
            agent: Sender::new(agent),
            events,
            notify,
            last_look: Instant::now(),
            console,
            clock,
            setup: Setup {
                share: plan.share.clone().map(Into::into),
                build_tree: machine.kernel.tree.is_some(),
                kernel_source: plan.kernel_source.is_some(),
                boot_files: plan.boot_files,
                late_cpus: late_cpus::are_wanted(&machine, plan),
                nics: plan.nics,
            },
            evidence: GuestEvidence {
                leak_scan: leak_scan_at_first(&machine, plan),
                ..GuestEvidence::default()
            },
            machine,
            drivers: plan.drivers(),
            out: out.to_owned(),
            jobs: 0,
            is_copy: plan.snapshot.is_some(),
            sleeps: plan.sleeps,
            job_start: 0,
            overdue: None,
            service: Default::default(),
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
    pub fn adopt_peer(&mut self, peer: &mut Self) {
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
        self.clock.deadline(limit, self.processes.borrow().usage())
    }

    pub fn scale(&self, limit: Duration) -> Duration {
        self.clock.scale(limit)
    }

    /// What QEMU used until the guest first was up.
    pub fn boot_cpu(&self) -> Option<Duration> {
        self.clock.boot_cpu
    }

    /// Gives QEMU a command. It times out only if the guest does not do its part.
    pub fn command(&mut self, command: impl FnOnce(&mut Vm) -> Result<()>) -> Result<(), Stop> {
        let Err(error) = command(&mut self.processes.borrow_mut().vm) else {
            return Ok(());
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

    /// Waits until the guest has booted, or booted again, and sets it up. Returns early with
    /// the end of a job that was to reboot it, if that fails or skips.
    pub fn wait_for_boot(&mut self, sink: Sink) -> Result<Option<Exit>, Stop> {
        let deadline = self.deadline(BOOT_DEADLINE);
        if self.is_copy {
            let restored = self.command(|vm| vm.restore(deadline.instant()));
            restored
                .map_err(|stop| Stop::Broken(format!("cannot restore the snapshot: {stop}")))?;
            self.evidence.has_booted = true;
            return Ok(None);
        }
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
        loop {
            if let Some(FromGuest::Ready(outcome)) = self.next_message(deadline, sink)? {
                outcome.map_err(Stop::Broken)?;
                self.clock.note_boot(self.processes.borrow().usage().cpu);
                self.evidence.has_booted = true;
                return Ok(None);
            }
        }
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
        self.jobs
    }

    /// Waits for the job's end, and for the kernel log to catch up with it.
    pub fn wait_for_exit(&mut self, deadline: Deadline, sink: Sink) -> Result<Exit, Stop> {
        let exit = loop {
            match self.next_message(deadline, sink)? {
                Some(FromGuest::Exited(exit)) if exit.job == self.jobs => break exit,
                Some(FromGuest::Booted) => return Err(Stop::GuestDied),
                _ => {}
            }
        };
        let marker = end_marker(self.jobs);
        let deadline = self.deadline(CONSOLE_DEADLINE);
        self.overdue = match self.wait_for_match(
            self.job_start,
            |line| line == marker,
            deadline,
            &mut |_, bytes| sink(Source::Background, bytes),
        ) {
            Ok(_) => None,
            Err(Stop::TimedOut) => Some(marker),
            Err(stop) => return Err(stop),
        };
        if let (Some(count @ 1..), None) = (exit.warn_count, &self.overdue) {
            let lines = self.log_length();
            self.evidence.warn_counts.push(WarnCount { count, lines });
        }
        Ok(exit)
    }

    /// Kills the running job and what it has started.
    pub fn kill_job(&self) {
        self.tell(&ToGuest::Kill);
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

    /// Waits until the drivers have ended all service work that they have told of.
    /// Returns whether some may go on under the PCI core's lock.
    pub(super) fn wait_for_service(
        &mut self,
        deadline: Deadline,
        sink: Sink,
    ) -> Result<bool, Stop> {
        let is_over = |guest: &mut Self| {
            let (log, (work, next)) = (guest.console.log(), &mut guest.service);
            log.lines[*next..].iter().for_each(|line| work.follow(line));
            *next = log.lines.len();
            !work.is_busy()
        };
        self.wait_until(is_over, deadline, sink)?;
        Ok(std::mem::take(&mut self.service.0.may_be_rescanning))
    }

    fn wait_until(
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
        let mut processes = self.processes.borrow_mut();
        processes.end_vm();
        let deadline = Instant::now() + CONSOLE_DEADLINE;
        while !self.console.is_closed()
            && self
                .events
                .recv_timeout(deadline.saturating_duration_since(Instant::now()))
                .is_ok()
        {}
        let mut log = std::mem::take(&mut *self.console.log());
        log.lagged = !self.console.is_closed()
            || self
                .overdue
                .is_some_and(|marker| !log.lines.contains(&marker));
        self.evidence.log = log;
        self.evidence.devices = processes.devices.iter().map(Device::report).collect();
        self.evidence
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
            let left = deadline.left(|| self.processes.borrow().usage());
            self.events
                .recv_timeout(left.ok_or(Stop::TimedOut)?.min(LOOK_EVERY))
                .ok()
        };
        match event {
            Some(Event::Agent(FromGuest::Output { job, stream, bytes })) => {
                sink(
                    if job == self.jobs {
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
            Some(Event::Console) | None => {}
        }
        if self.last_look.elapsed() >= LOOK_EVERY {
            self.last_look = Instant::now();
            self.check(false)?;
            if self.sleeps {
                self.command(Vm::wake)?;
            }
        }
        Ok(None)
    }

    /// Tells why QEMU has ended.
    fn explain_exit(&self) -> Stop {
        let ended = self
            .check(false)
            .and_then(|()| self.processes.borrow_mut().await_qemu());
        ended.map_or_else(Stop::from, |()| Stop::GuestDied)
    }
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

fn listen_to_agent(mut stream: UnixStream, events: SyncSender<Event>) {
    std::thread::spawn(move || {
        while let Ok(message) = channel::receive(&mut stream) {
            if events.send(Event::Agent(message)).is_err() {
                break;
            }
        }
    });
}
