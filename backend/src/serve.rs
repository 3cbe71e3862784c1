//! `manasim serve`: the event loop.

use std::cell::Cell;
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result};
use event_manager::{EventManager, EventOps, EventSet, Events, MutEventSubscriber, SubscriberOps};
use manasim_device::Config;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::SignalFd;

use crate::control::ControlServer;
use crate::nic::SharedNic;
use crate::socket::{self, Listener, Source};
use crate::vfio::VfioServer;

/// Where the vfio-user client comes from.
pub enum Endpoint {
    Path(PathBuf),
    Inherited(RawFd),
}

/// Lets a subscriber end the event loop.
#[derive(Clone, Default)]
pub struct Stop(Rc<Cell<Option<Result<()>>>>);

impl Stop {
    pub fn with(&self, outcome: Result<()>) {
        self.0.set(Some(outcome));
    }

    /// Starts to watch a descriptor without which the server is of no use.
    pub fn unless_added(&self, ops: &mut EventOps, events: Events) {
        if let Err(error) = ops.add(events) {
            self.with(Err(error).context("cannot wait for events"));
        }
    }
}

pub fn run(config: Config, endpoint: Endpoint, control_path: Option<&Path>) -> Result<()> {
    // From here on a signal waits for the loop, which removes the sockets.
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
    signals.thread_block()?;
    let source = match &endpoint {
        Endpoint::Inherited(fd) => socket::inherit(*fd)?,
        Endpoint::Path(path) => Source::Listening(Listener::bind(path)?),
    };
    let control = control_path.map(Listener::bind).transpose()?;
    // Each DMA mapping holds a descriptor.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;

    let ports = config.ports.get();
    let nic = SharedNic::new(config);
    let stop = Stop::default();
    let mut events = EventManager::<Box<dyn MutEventSubscriber>>::new()?;
    events.add_subscriber(Box::new(Signals {
        fd: SignalFd::new(&signals)?,
        stop: stop.clone(),
    }));
    events.add_subscriber(Box::new(VfioServer::new(source, nic.clone(), stop.clone())));
    if let Some(listener) = control {
        events.add_subscriber(Box::new(ControlServer::new(
            listener,
            nic.clone(),
            stop.clone(),
        )));
    }
    match endpoint {
        Endpoint::Path(path) => log::info!("serving {ports} ports on {}", path.display()),
        Endpoint::Inherited(fd) => log::info!("serving {ports} ports on descriptor {fd}"),
    }

    loop {
        if let Some(outcome) = stop.0.take() {
            return outcome;
        }
        let busy = nic.lock().run();
        events.run_with_timeout(if busy { 0 } else { -1 })?;
    }
}

struct Signals {
    fd: SignalFd,
    stop: Stop,
}

impl MutEventSubscriber for Signals {
    fn init(&mut self, ops: &mut EventOps) {
        self.stop
            .unless_added(ops, Events::new(&self.fd, EventSet::IN));
    }

    fn process(&mut self, _: Events, _: &mut EventOps) {
        log::info!("stopping on a signal");
        self.stop.with(Ok(()));
    }
}
