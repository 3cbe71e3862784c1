//! A running guest with its device, as the host sees it.

mod bundle;
mod console;
mod device;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::fs;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use manasim_qemu::{
    Host, KernelChoice, Machine, PortEnd, ScratchFolder, Share, Suite, UserspaceChoice, Vm, VmSetup,
};

use self::console::Console;
pub use self::console::KernelLog;
use self::device::Device;
use crate::channel::{self, FromGuest, Input, Job, Sender, Stream, ToGuest};
use crate::output::say;

const BOOT_DEADLINE: Duration = Duration::from_secs(180);
const MODPROBE_DEADLINE: Duration = Duration::from_secs(180);
/// How long the console may lag behind the agent.
const CONSOLE_DEADLINE: Duration = Duration::from_secs(30);
/// How long a process may take to end once it has closed its output.
const EXIT_DEADLINE: Duration = Duration::from_secs(30);
const DRIVERS: [&str; 4] = ["mana", "mana_ib", "ib_uverbs", "rdma_ucm"];

/// Verdicts are read from the console, so nothing may keep a line off it.
const KERNEL_ARGS: [&str; 3] = ["ignore_loglevel", "printk.time=1", "printk.devkmsg=on"];

/// The guest that is wanted.
pub struct Plan {
    pub kernel: KernelChoice,
    pub userspace: UserspaceChoice,
    pub device: manasim::Config,
    pub share: Option<PathBuf>,
    pub modprobe: bool,
    /// Names and texts of files for the work folder.
    pub files: BTreeMap<String, String>,
    pub panic_on_oops: bool,
    pub may_reboot: bool,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            kernel: KernelChoice::default(),
            userspace: UserspaceChoice::Debian(Suite::default()),
            device: manasim::Config::default(),
            share: None,
            modprobe: true,
            files: BTreeMap::new(),
            panic_on_oops: false,
            may_reboot: false,
        }
    }
}

/// Why a wait ended without what it waited for.
#[derive(Debug)]
pub enum Stop {
    /// It panicked, rebooted or powered off.
    GuestDied,
    TimedOut,
    /// Something other than the guest is at fault.
    Broken(String),
}

impl fmt::Display for Stop {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::GuestDied => "the guest died",
            Self::TimedOut => "the time ran out",
            Self::Broken(what) => what,
        })
    }
}

impl std::error::Error for Stop {}

enum Event {
    Agent(FromGuest),
    /// The kernel log has grown or ended.
    Console,
    DeviceExited,
}

/// Takes the output of the guest's jobs.
pub type Sink<'a> = &'a mut dyn FnMut(Stream, &[u8]);

/// Dropping it ends the VM and the device.
pub struct Guest {
    // In the order of their ends: QEMU aborts if the device goes first.
    vm: Vm,
    device: Device,
    _scratch: ScratchFolder,
    pub machine: Machine,
    agent: Sender,
    events: Receiver<Event>,
    console: Console,
    share: Option<PathBuf>,
    out: PathBuf,
    jobs: u32,
}

impl Guest {
    /// Fetches what is missing and starts QEMU, with the logs in `out`.
    pub fn start(host: &Host, plan: &Plan, out: &Path) -> Result<Self> {
        let kernel = host.kernel(&plan.kernel)?;
        let (qemu, virtiofsd) = (host.qemu()?, host.virtiofsd()?);
        let userspace = host.userspace(&plan.userspace)?;
        let machine = host.machine(qemu, kernel);
        let versions = format!(
            "# manatest\n{}\n\n# kernel\n{}\n# userspace\n{}\n# qemu\n{}\n# virtiofsd\n{}",
            env!("CARGO_PKG_VERSION"),
            machine.kernel.origin,
            userspace.origin,
            machine.qemu.origin,
            virtiofsd.origin,
        );
        fs::write(out.join("versions.txt"), versions)
            .with_context(|| format!("cannot write to {}", out.display()))?;

        let scratch = ScratchFolder::new()?;
        let (notify, events) = mpsc::sync_channel(16);
        let on_exit = notify.clone();
        let on_exit = move || drop(on_exit.send(Event::DeviceExited));
        let device = Device::start(&plan.device, scratch.path(), out, on_exit)?;

        let initramfs = scratch.path().join("initramfs");
        let init_args = bundle::write(&initramfs, &plan.files)?;
        let mut kernel_args = KERNEL_ARGS.to_vec();
        kernel_args.extend(plan.panic_on_oops.then_some("oops=panic"));
        kernel_args.push(&init_args);
        let read_only = |tag, path| Share {
            tag,
            path,
            writable: false,
        };
        let mut shares = vec![
            read_only(channel::ROOT_TAG, userspace.root),
            read_only(channel::MODULES_TAG, machine.kernel.modules.clone()),
        ];
        shares.extend(
            plan.share
                .as_deref()
                .map(|folder| users_share(host, folder)),
        );

        let (agent, agents_end) = UnixStream::pair()?;
        let (vm, serial) = Vm::start(VmSetup {
            machine: &machine,
            virtiofsd: &virtiofsd,
            initramfs: &initramfs,
            kernel_args: &kernel_args,
            may_reboot: plan.may_reboot,
            devices: std::slice::from_ref(&device.socket),
            shares: &shares,
            ports: vec![
                (channel::AGENT_PORT, PortEnd::Stream(agents_end)),
                (
                    channel::CONTROL_PORT,
                    PortEnd::Socket(device.control.clone()),
                ),
            ],
            scratch: scratch.path(),
            out,
        })?;
        listen_to_agent(agent.try_clone()?, notify.clone());
        // With the queue full, the waiter is about to look at the log anyway.
        let console = Console::record(serial, out, move || drop(notify.try_send(Event::Console)))?;
        Ok(Self {
            vm,
            device,
            _scratch: scratch,
            machine,
            agent: Sender::new(agent),
            events,
            console,
            share: plan.share.clone(),
            out: out.to_owned(),
            jobs: 0,
        })
    }

    /// Waits until the guest has booted, or booted again, and sets it up.
    pub fn wait_for_boot(&mut self, sink: Sink) -> Result<(), Stop> {
        let deadline = Instant::now() + BOOT_DEADLINE;
        while !matches!(self.next_message(deadline, sink)?, Some(FromGuest::Booted)) {}
        let share = self.share.clone().map(PathBuf::into_os_string);
        self.tell(&ToGuest::SetUp { share });
        loop {
            if let Some(FromGuest::Ready(outcome)) = self.next_message(deadline, sink)? {
                return outcome.map_err(Stop::Broken);
            }
        }
    }

    /// Loads the drivers. Returns modprobe's status.
    pub fn load_drivers(&mut self, sink: Sink) -> Result<u8, Stop> {
        let argv = ["modprobe", "--all"]
            .iter()
            .chain(&DRIVERS)
            .map(OsString::from);
        self.begin(
            "load the drivers",
            argv.collect(),
            "/".as_ref(),
            Input::None,
        );
        self.wait_for_exit(Instant::now() + MODPROBE_DEADLINE, sink)
    }

    /// Starts a job, and returns its number.
    pub fn begin(&mut self, label: &str, argv: Vec<OsString>, folder: &Path, input: Input) -> u32 {
        self.jobs += 1;
        self.tell(&ToGuest::Run(Job {
            argv,
            folder: folder.into(),
            number: self.jobs,
            label: label.to_owned(),
            input,
        }));
        self.jobs
    }

    /// Waits for the job's status, and for the kernel log to catch up with it.
    pub fn wait_for_exit(&mut self, deadline: Instant, sink: Sink) -> Result<u8, Stop> {
        let status = loop {
            match self.next_message(deadline, sink)? {
                Some(FromGuest::Exited(status)) => break status,
                Some(FromGuest::Booted) => return Err(Stop::GuestDied),
                _ => {}
            }
        };
        let marker = channel::end_marker(self.jobs);
        self.wait_for_line(0, &marker, Instant::now() + CONSOLE_DEADLINE, sink)?;
        Ok(status)
    }

    /// Waits for a line of the kernel log, from line `from` on, that contains
    /// `text`. Returns the number of the line after it.
    pub fn wait_for_line(
        &mut self,
        mut from: usize,
        text: &str,
        deadline: Instant,
        sink: Sink,
    ) -> Result<usize, Stop> {
        let mut stop = None;
        loop {
            for line in self.console.log().lines.iter().skip(from) {
                from += 1;
                if line.contains(text) {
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

    /// A way to send input to the running job from another thread.
    pub fn agent(&self) -> Sender {
        self.agent.clone()
    }

    /// Ends the guest, and returns all that its kernel logged.
    pub fn finish(mut self) -> KernelLog {
        let _ = self.vm.end(Duration::ZERO);
        let deadline = Instant::now() + CONSOLE_DEADLINE;
        while !self.console.log().closed && self.next_event(deadline).is_ok() {}
        std::mem::take(&mut *self.console.log())
    }

    /// If the guest is gone, the next wait says so.
    fn tell(&self, message: &ToGuest) {
        let _ = self.agent.send(message);
    }

    fn next_event(&self, deadline: Instant) -> Result<Event, Stop> {
        let left = deadline
            .checked_duration_since(Instant::now())
            .ok_or(Stop::TimedOut)?;
        self.events.recv_timeout(left).or(Err(Stop::TimedOut))
    }

    /// Waits for anything to happen. Output goes to `sink`, and any other
    /// message of the agent's is returned.
    fn next_message(&mut self, deadline: Instant, sink: Sink) -> Result<Option<FromGuest>, Stop> {
        let closed = self.console.log().closed;
        let event = match closed {
            true => self.events.try_recv().map_err(|_| self.explain_exit())?,
            false => self.next_event(deadline)?,
        };
        match event {
            Event::Agent(FromGuest::Output(stream, bytes)) => sink(stream, &bytes),
            Event::Agent(message) => return Ok(Some(message)),
            Event::Console => {}
            Event::DeviceExited => {
                let status = self
                    .device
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

    fn explain_exit(&mut self) -> Stop {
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

fn users_share(host: &Host, folder: &Path) -> Share {
    let cache = host.cache_root().canonicalize();
    let overlaps = cache.is_ok_and(|cache| cache.starts_with(folder) || folder.starts_with(cache));
    if overlaps {
        say(&format!(
            "sharing {} read-only, because it overlaps the cache",
            folder.display()
        ));
    }
    Share {
        tag: channel::SHARE_TAG,
        path: folder.to_owned(),
        writable: !overlaps,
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
