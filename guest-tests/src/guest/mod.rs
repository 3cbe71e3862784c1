//! A running guest with its device, as the host sees it.

mod bundle;
mod clock;
mod console;
mod device;
mod kconfig;
mod late_cpus;
mod plan;
mod remains;
mod script;
mod snapshot;
mod start;

use std::ffi::OsString;
use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc::Receiver;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use manasim_qemu::{Machine, ScratchFolder, Vm};

use self::clock::Clock;
pub use self::clock::Deadline;
use self::console::Console;
pub use self::console::{KernelLog, Stamp};
use self::device::Device;
pub use self::device::{DeviceSetup, Sockets};
pub use self::plan::Plan;
pub use self::remains::Remains;
pub use self::snapshot::Snapshot;
use crate::channel::{self, Counters, FromGuest, Input, Job, Sender, Setup, Stream, ToGuest};

const BOOT_DEADLINE: Duration = Duration::from_secs(180);
const MODPROBE_DEADLINE: Duration = Duration::from_secs(180);
const DEBRIEF_DEADLINE: Duration = Duration::from_secs(60);
/// Both drivers have some twenty objects.
const MAX_COUNTERS: usize = 100;
/// How long the console may lag behind the agent.
const CONSOLE_DEADLINE: Duration = Duration::from_secs(30);
/// How long a process may take to end once it has closed its output.
const EXIT_DEADLINE: Duration = Duration::from_secs(30);

/// Why a wait ended without what it waited for.
#[derive(Debug)]
pub enum Stop {
    /// It panicked, rebooted or powered off.
    GuestDied,
    TimedOut,
    /// The job that was to reboot it has ended with this status.
    JobFailed(u8),
    /// Something other than the guest is at fault.
    Broken(String),
}

impl fmt::Display for Stop {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::GuestDied => "the guest died",
            Self::TimedOut => "the time ran out",
            Self::JobFailed(status) => return write!(out, "the step ended with status {status}"),
            Self::Broken(what) => what,
        })
    }
}

impl std::error::Error for Stop {}

enum Event {
    Agent(FromGuest),
    /// The kernel log has grown or ended.
    Console,
    DeviceExited(u8),
}

/// Takes the output of the guest's jobs.
pub type Sink<'a> = &'a mut dyn FnMut(Stream, &[u8]);

/// Dropping it ends the VM and the device.
pub struct Guest {
    // In the order of their ends: QEMU aborts if the device goes first.
    pub vm: Vm,
    devices: Vec<Device>,
    _scratch: ScratchFolder,
    pub machine: Machine,
    agent: Sender,
    events: Receiver<Event>,
    console: Console,
    clock: Clock,
    setup: Setup,
    drivers: Vec<&'static str>,
    out: PathBuf,
    jobs: u32,
    /// It comes from a snapshot, and has yet to find its NICs.
    is_copy: bool,
}

impl Guest {
    /// `limit` is what would do for an ordinary kernel on an idle host.
    pub fn deadline(&self, limit: Duration) -> Deadline {
        self.clock.deadline(limit, self.vm.usage())
    }

    pub fn scale(&self, limit: Duration) -> Duration {
        self.clock.scale(limit)
    }

    /// What QEMU used until the guest first was up.
    pub fn boot_cpu(&self) -> Option<Duration> {
        self.clock.boot_cpu
    }

    /// Waits until the guest has booted, or booted again, and sets it up.
    pub fn wait_for_boot(&mut self, sink: Sink) -> Result<(), Stop> {
        let deadline = self.deadline(BOOT_DEADLINE);
        if self.is_copy {
            let restored = self.vm.restore(deadline.instant());
            return restored
                .map_err(|error| Stop::Broken(format!("cannot restore the snapshot: {error:#}")));
        }
        loop {
            match self.next_message(deadline, sink)? {
                Some(FromGuest::Booted) => break,
                Some(FromGuest::Exited(status @ 1..)) => return Err(Stop::JobFailed(status)),
                _ => {}
            }
        }
        self.tell(&ToGuest::SetUp(self.setup.clone()));
        loop {
            if let Some(FromGuest::Ready(outcome)) = self.next_message(deadline, sink)? {
                outcome.map_err(Stop::Broken)?;
                self.clock.note_boot(self.vm.usage().cpu);
                return Ok(());
            }
        }
    }

    /// Loads the plan's drivers. Returns modprobe's status.
    pub fn load_drivers(&mut self, sink: Sink) -> Result<u8, Stop> {
        if std::mem::take(&mut self.is_copy) {
            return self.find_nics(sink);
        }
        if self.drivers.is_empty() {
            return Ok(0);
        }
        let argv = match self.machine.kernel.has_modules() {
            true => [&["modprobe", "--all"], &self.drivers[..]].concat(),
            // They must be built in, then.
            false => vec!["ls", "-d", "/sys/bus/pci/drivers/mana"],
        };
        let argv = argv.into_iter().map(OsString::from);
        self.begin(
            "load the drivers",
            argv.collect(),
            "/".as_ref(),
            Input::None,
        );
        self.wait_for_exit(self.deadline(MODPROBE_DEADLINE), sink)
    }

    pub fn begin(&mut self, label: &str, argv: Vec<OsString>, folder: &Path, input: Input) {
        self.jobs += 1;
        self.tell(&ToGuest::Run(Job {
            argv,
            folder: folder.into(),
            number: self.jobs,
            label: label.to_owned(),
            input,
        }));
    }

    /// Waits for the job's status, and for the kernel log to catch up with it.
    pub fn wait_for_exit(&mut self, deadline: Deadline, sink: Sink) -> Result<u8, Stop> {
        let status = loop {
            match self.next_message(deadline, sink)? {
                Some(FromGuest::Exited(status)) => break status,
                Some(FromGuest::Booted) => return Err(Stop::GuestDied),
                _ => {}
            }
        };
        self.wait_for_console(sink).map(|()| status)
    }

    fn wait_for_console(&mut self, sink: Sink) -> Result<(), Stop> {
        let marker = channel::end_marker(self.jobs);
        self.wait_for_line(0, &marker, self.deadline(CONSOLE_DEADLINE), sink)
            .map(drop)
    }

    /// Kills the running job and what it has started.
    pub fn kill_job(&self) {
        self.tell(&ToGuest::Kill);
    }

    /// Has kmemleak report to the log, and returns the drivers' gcov counters if wanted.
    pub fn debrief(&mut self, coverage: bool, sink: Sink) -> Result<Vec<Counters>, Stop> {
        let config = self.machine.kernel.config.as_ref();
        if !coverage && config.is_some_and(|config| !config.has("DEBUG_KMEMLEAK")) {
            return Ok(Vec::new());
        }
        self.jobs += 1;
        self.tell(&ToGuest::Debrief {
            number: self.jobs,
            coverage,
        });
        let (deadline, mut counters) = (self.deadline(DEBRIEF_DEADLINE), Vec::new());
        loop {
            match self.next_message(deadline, sink)? {
                Some(FromGuest::Counters(more)) if counters.len() < MAX_COUNTERS => {
                    counters.push(more)
                }
                Some(FromGuest::Debriefed) => {
                    return self.wait_for_console(sink).map(|()| counters);
                }
                Some(FromGuest::Booted) => return Err(Stop::GuestDied),
                _ => {}
            }
        }
    }

    /// Waits for a line of the kernel log, from line `from` on, that contains
    /// `text`. Returns the number of the line after it.
    pub fn wait_for_line(
        &mut self,
        mut from: usize,
        text: &str,
        deadline: Deadline,
        sink: Sink,
    ) -> Result<usize, Stop> {
        let mut stop = None;
        loop {
            for line in self.console.log().lines.iter().skip(from) {
                from += 1;
                // A step's name, in its marker, must not meet its own expectation.
                if line.contains(text) && !line.starts_with(channel::START_MARKER) {
                    return Ok(from);
                }
            }
            if let Some(stop) = stop {
                return Err(stop);
            }
            stop = match self.next_message(deadline, sink) {
                Ok(Some(FromGuest::Booted)) => Some(Stop::GuestDied),
                other => other.err(),
            };
        }
    }

    /// The number of the kernel log's next line.
    pub fn log_length(&self) -> usize {
        self.console.log().lines.len()
    }

    /// A way to send input to the running job from another thread.
    pub fn agent(&self) -> Sender {
        self.agent.clone()
    }

    /// The control socket of its first NIC.
    pub fn device_control(&self) -> &Path {
        &self.devices[0].control
    }

    /// Ends the guest.
    pub fn finish(mut self) -> Remains {
        let _ = self.vm.end(Duration::ZERO);
        let deadline = Deadline::exact(CONSOLE_DEADLINE);
        while !self.console.log().closed && self.next_event(deadline).is_ok() {}
        let log = std::mem::take(&mut *self.console.log());
        let status = |device: &Device| Ok(manasim::status(&device.control)?.device);
        Remains {
            log,
            devices: self.devices.iter().map(status).collect(),
            traces: self
                .devices
                .iter()
                .map(|device| device.trace.clone())
                .collect(),
            kernel: self.machine.kernel.clone(),
            out: self.out.clone(),
        }
    }

    /// If the guest is gone, the next wait says so.
    fn tell(&self, message: &ToGuest) {
        let _ = self.agent.send(message);
    }

    fn next_event(&self, deadline: Deadline) -> Result<Event, Stop> {
        loop {
            let left = deadline.left(|| self.vm.usage()).ok_or(Stop::TimedOut)?;
            match self.events.recv_timeout(left) {
                Err(RecvTimeoutError::Timeout) => {}
                event => return event.or(Err(Stop::GuestDied)),
            }
        }
    }

    /// Waits for anything to happen. Output goes to `sink`, and any other
    /// message of the agent's is returned.
    fn next_message(&mut self, deadline: Deadline, sink: Sink) -> Result<Option<FromGuest>, Stop> {
        let closed = self.console.log().closed;
        let event = match closed {
            true => self.events.try_recv().map_err(|_| self.explain_exit())?,
            false => self.next_event(deadline)?,
        };
        match event {
            Event::Agent(FromGuest::Output(stream, bytes)) => sink(stream, &bytes),
            Event::Agent(message) => return Ok(Some(message)),
            Event::Console => {}
            Event::DeviceExited(nic) => {
                let status = self.devices[usize::from(nic)]
                    .process
                    .wait(EXIT_DEADLINE)
                    .map_or_else(|e| e.to_string(), |s| s.to_string());
                return Err(Stop::Broken(format!(
                    "the device has died ({status}); see device.log"
                )));
            }
        }
        Ok(None)
    }

    /// Tells why QEMU has ended.
    pub fn explain_exit(&mut self) -> Stop {
        match self.vm.end(EXIT_DEADLINE) {
            Ok(status) if !status.success() => {
                let log = fs::read_to_string(self.out.join("qemu.log")).unwrap_or_default();
                let last_words = log.lines().last().unwrap_or("it said nothing");
                Stop::Broken(format!("QEMU has failed ({status}): {last_words}"))
            }
            _ => Stop::GuestDied,
        }
    }
}
