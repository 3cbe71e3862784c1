//! The host's processes behind a guest, and whether one has failed.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use manasim_qemu::{Shutdown, Vm};
use manasim_subject::{Process, ProcessState, ScratchFolder, Usage};
use nix::sys::signal::Signal;

use super::device::Device;
use super::time::Time;
use crate::evidence::Mishap;

/// How long a process may take to end once it has closed its output.
const EXIT_DEADLINE: Duration = Duration::from_secs(30);
/// A process that a signal has stopped for longer is given up.
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
/// The same where the guest's clock stands still meanwhile.
const LONGEST_UNFELT_PAUSE: Duration = Duration::from_secs(60);

/// Dropping it ends them.
pub struct Processes {
    // In the order of their ends: QEMU aborts if the device goes first.
    pub vm: Vm,
    pub devices: Vec<Device>,
    pub scratch: ScratchFolder,
    pub is_peer: bool,
    qemu_log: PathBuf,
    first_exit: Arc<OnceLock<f64>>,
    has_qemu_ended: bool,
    pub has_qemu_aborted: bool,
    pub mishap: Option<Mishap>,
    /// When all were last seen to run, by both clocks.
    last_running: (Instant, f64),
    last_look: Instant,
    paused: Duration,
    time: Time,
}

/// How long each thread has been kept from running so far.
#[derive(Default)]
pub struct Waits(BTreeMap<OsString, Duration>);

impl Waits {
    pub fn longest_since(&self, earlier: &Self) -> Duration {
        let growth = |(thread, wait): (_, &Duration)| {
            wait.saturating_sub(earlier.0.get(thread).copied().unwrap_or_default())
        };
        self.0.iter().map(growth).max().unwrap_or_default()
    }
}

impl Processes {
    pub fn new(
        vm: Vm,
        devices: Vec<Device>,
        scratch: ScratchFolder,
        out: &Path,
        time: Time,
    ) -> Self {
        Self {
            vm,
            devices,
            scratch,
            is_peer: false,
            qemu_log: out.join("qemu.log"),
            first_exit: Arc::default(),
            has_qemu_ended: false,
            has_qemu_aborted: false,
            mishap: None,
            last_running: (Instant::now(), time.unix()),
            last_look: Instant::now(),
            paused: Duration::ZERO,
            time,
        }
    }

    fn whose(&self) -> &str {
        if self.is_peer {
            "the peer's"
        } else {
            "the guest's"
        }
    }

    fn all(&self) -> impl Iterator<Item = (&'static str, &Process)> {
        let devices = self
            .devices
            .iter()
            .map(|device| ("device", &device.process));
        devices.chain(self.vm.processes().filter(|_| !self.has_qemu_ended))
    }

    /// Calls `on_exit` whenever one ends.
    pub fn watch(&self, on_exit: &(impl Fn() + Clone + Send + 'static)) {
        for (_, process) in self.all() {
            let (first_exit, on_exit) = (self.first_exit.clone(), on_exit.clone());
            let time = self.time.clone();
            process.watch(move || {
                first_exit.get_or_init(|| time.unix());
                on_exit();
            });
        }
    }

    pub fn usage(&self) -> Usage {
        let usage = self.vm.usage();
        Usage {
            starved: usage.starved + self.paused,
            ..usage
        }
    }

    pub fn add_waits(&self, waits: &mut Waits) {
        // The shared clock stands still for them.
        if self.time.keeper().is_some() {
            return;
        }
        let threads = self.all().flat_map(|(_, process)| process.thread_usages());
        waits
            .0
            .extend(threads.map(|(thread, usage)| (thread, usage.starved + self.paused)));
    }

    /// Fails once one of them has. A QEMU that ends at its guest's wish has not. One that is
    /// stopped by a signal has, if `is_urgent` or if it has been for long.
    pub fn check(&mut self, is_urgent: bool) -> Result<(), Mishap> {
        if self.mishap.is_none() {
            self.mishap = self.find_death().or_else(|| self.find_pause(is_urgent));
        }
        self.mishap.clone().map_or(Ok(()), Err)
    }

    fn find_death(&mut self) -> Option<Mishap> {
        let ended = self
            .all()
            .filter_map(|(name, process)| match process.state() {
                ProcessState::Ended(how) => Some((name, how)),
                _ => None,
            });
        let (name, how) = ended.min_by_key(|(name, how)| {
            (
                *name != "device",
                !how.starts_with("signal"),
                *name != "QEMU",
            )
        })?;
        // virtiofsd ends with QEMU, and may be seen first.
        if name == "QEMU" || (name != "device" && !how.starts_with("signal") && self.vm.is_ending())
        {
            return self.await_qemu().err();
        }
        let log = if name == "device" {
            "; see device.log"
        } else {
            ""
        };
        Some(Mishap {
            time: *self.first_exit.get_or_init(|| self.time.unix()),
            text: format!("{} {name} has died ({how}){log}", self.whose()),
        })
    }

    fn find_pause(&mut self, is_urgent: bool) -> Option<Mishap> {
        let since_last_look = std::mem::replace(&mut self.last_look, Instant::now()).elapsed();
        let stopped = self
            .all()
            .find(|(_, process)| process.state() == ProcessState::Stopped);
        let Some(name) = stopped.map(|(name, _)| name) else {
            self.last_running = (Instant::now(), self.time.unix());
            return None;
        };
        self.paused += since_last_look;
        let longest = self
            .time
            .keeper()
            .map_or(LONGEST_PAUSE, |_| LONGEST_UNFELT_PAUSE);
        (is_urgent || self.last_running.0.elapsed() > longest).then(|| Mishap {
            time: self.last_running.1,
            text: format!("{} {name} is stopped by a signal", self.whose()),
        })
    }

    /// For a QEMU that is ending. Fails unless its guest has told it to.
    pub fn await_qemu(&mut self) -> Result<(), Mishap> {
        use std::os::unix::process::ExitStatusExt;

        if std::mem::replace(&mut self.has_qemu_ended, true) {
            return self.mishap.clone().map_or(Ok(()), Err);
        }
        let how = match self.vm.end(EXIT_DEADLINE) {
            Ok((status, Some(Shutdown::ByGuest))) if status.success() => return Ok(()),
            Ok((status, Some(Shutdown::ByHost(why)))) if status.success() => {
                format!("was ended from outside ({why})")
            }
            Ok((status, _)) => {
                self.has_qemu_aborted = status.signal() == Some(Signal::SIGABRT as i32);
                format!("has failed ({status})")
            }
            Err(error) => format!("is lost ({error})"),
        };
        let log = fs::read_to_string(&self.qemu_log).unwrap_or_default();
        let last_words = log.lines().last().unwrap_or("it said nothing");
        // All that its guest has logged came before.
        let mishap = Mishap {
            time: self.time.unix(),
            text: format!("{} QEMU {how}: {last_words}", self.whose()),
        };
        Err(self.mishap.get_or_insert(mishap).clone())
    }

    /// Ends QEMU and its file servers. The devices stay, to be asked for their status.
    pub fn end_vm(&mut self) {
        if !std::mem::replace(&mut self.has_qemu_ended, true) {
            let _ = self.vm.end(Duration::ZERO);
        }
    }
}
