//! `manasim serve`: the event loop.

mod alarm;
mod ready;

use std::os::fd::RawFd;
use std::path::PathBuf;

use anyhow::Result;
use event_manager::{EventManager, EventOps, EventSet, Events, MutEventSubscriber, SubscriberOps};
use manasim_clock::WAKE_SIGNAL;
use manasim_device::Config;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use self::alarm::Alarm;
pub use self::ready::ReadyFd;
use crate::clock;
use crate::control::ControlServer;
use crate::debugger::Debugger;
use crate::memory::survive_missing_pages;
use crate::nic::SharedNic;
use crate::socket::{self, Listener, Source};
use crate::stop::Stop;
use crate::trace::Trace;
use crate::vfio::VfioServer;
use crate::wire::{Cabling, Capture, Network};

/// A request that is sent after it meets the new device.
pub const RENEW_SIGNAL: Signal = Signal::SIGUSR1;

/// Where the vfio-user client comes from.
pub enum Endpoint {
    Path(PathBuf),
    Inherited(RawFd),
}

pub struct Setup {
    pub config: Config,
    pub endpoint: Endpoint,
    pub control_path: Option<PathBuf>,
    pub wires: Vec<Cabling>,
    pub pcap: Option<PathBuf>,
    /// In bytes.
    pub pcap_limit: u64,
    pub trace: Option<PathBuf>,
    pub trace_queues: bool,
    /// In bytes.
    pub trace_limit: u64,
    pub ready: Option<ReadyFd>,
    pub is_renewable: bool,
    pub debugger: Option<Debugger>,
}

pub fn run(setup: Setup) -> Result<()> {
    let Setup {
        config,
        endpoint,
        control_path,
        wires,
        pcap,
        pcap_limit,
        trace,
        trace_queues,
        trace_limit,
        ready,
        is_renewable,
        debugger,
    } = setup;
    // From here on a signal waits for the loop, which removes the sockets.
    let mut signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, WAKE_SIGNAL]);
    signals.extend(is_renewable.then_some(RENEW_SIGNAL));
    signals.thread_block()?;
    // A limit on the size of files then fails the write, as a full disk does.
    SigSet::from(Signal::SIGXFSZ).thread_block()?;
    survive_missing_pages()?;
    let source = match &endpoint {
        Endpoint::Inherited(fd) => socket::inherit(*fd)?,
        Endpoint::Path(path) => Source::Listening(Listener::bind(path)?),
    };
    let control = control_path.as_deref().map(Listener::bind).transpose()?;

    let ports = config.ports.get();
    let mut network = Network::new(ports, &wires)?;
    // These come last, so that a start that fails spares an earlier capture or trace.
    trace
        .as_deref()
        .filter(|path| path.is_file() || !path.exists())
        .map(Trace::check)
        .transpose()?;
    network.capture = pcap
        .map(|path| Capture::create(&path, ports, pcap_limit))
        .transpose()?;
    let nic = SharedNic::new(config.clone(), network);
    nic.lock().debugger = debugger;
    let renewed = nic.clone();
    let renew = move || {
        let epoch = clock::now();
        let create = |path| Trace::create(path, trace_limit, epoch);
        let trace = trace.as_deref().map(create).transpose()?;
        renewed
            .lock()
            .renew(config.clone(), epoch, trace, trace_queues);
        Ok(())
    };
    renew()?;
    let stop = Stop::default();
    let mut events = EventManager::<Box<dyn MutEventSubscriber>>::new()?;
    let alarm = Alarm::new(stop.clone())?;
    events.add_subscriber(Box::new(Signals {
        fd: SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK)?,
        alarm: alarm.clone(),
        renew: Box::new(renew),
        stop: stop.clone(),
    }));
    events.add_subscriber(Box::new(VfioServer::new(source, nic.clone(), stop.clone())));
    events.add_subscriber(Box::new(Wires {
        nic: nic.clone(),
        stop: stop.clone(),
    }));
    events.add_subscriber(Box::new(alarm.clone()));
    if let Some(listener) = control {
        events.add_subscriber(Box::new(ControlServer::new(
            listener,
            nic.clone(),
            stop.clone(),
        )));
    }
    if let Some(outcome) = stop.take() {
        return outcome;
    }
    match endpoint {
        Endpoint::Path(path) => log::info!("serving {ports} ports on {}", path.display()),
        Endpoint::Inherited(fd) => log::info!("serving {ports} ports on descriptor {fd}"),
    }
    if let Some(ready) = ready {
        ready.announce();
    }

    loop {
        if let Some(outcome) = stop.take() {
            return outcome;
        }
        let mut locked = nic.lock();
        let busy = locked.run();
        if !busy {
            let deadline = locked.device.next_deadline();
            let deadline = deadline.map(|deadline| deadline.saturating_add(locked.epoch));
            deadline.map(|deadline| alarm.set(deadline)).transpose()?;
            clock::rest_until(deadline);
        }
        drop(locked);
        clock::begin_round();
        events.run_with_timeout(if busy { 0 } else { -1 })?;
    }
}

struct Signals {
    fd: SignalFd,
    alarm: Alarm,
    renew: Box<dyn Fn() -> Result<()>>,
    stop: Stop,
}

impl MutEventSubscriber for Signals {
    fn init(&mut self, ops: &mut EventOps) {
        self.stop
            .unless_added(ops, Events::new(&self.fd, EventSet::IN));
    }

    fn process(&mut self, _: Events, _: &mut EventOps) {
        while let Ok(Some(signal)) = self.fd.read_signal() {
            match Signal::try_from(signal.ssi_signo as i32) {
                Ok(WAKE_SIGNAL) => self.alarm.forget(),
                Ok(RENEW_SIGNAL) => {
                    log::info!("starting anew");
                    (self.renew)().unwrap_or_else(|error| self.stop.with(Err(error)));
                }
                _ => {
                    log::info!("stopping on a signal");
                    self.stop.with(Ok(()));
                }
            }
        }
    }
}

struct Wires {
    nic: SharedNic,
    stop: Stop,
}

impl MutEventSubscriber for Wires {
    fn init(&mut self, ops: &mut EventOps) {
        for (index, fd) in (0..).zip(self.nic.lock().network.descriptors()) {
            self.stop
                .unless_added(ops, Events::with_data_raw(fd, index, EventSet::IN));
        }
    }

    fn process(&mut self, events: Events, _: &mut EventOps) {
        self.nic.lock().serve_wire(events.data() as usize);
    }
}
