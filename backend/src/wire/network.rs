//! The one path that all frames take, between ports, the switch and wires.

use std::os::fd::RawFd;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::capture::{Capture, Direction};
use super::frame_queue::FrameQueue;
use super::interface::{Inbound, Wire};
use super::spec::{Cabling, WireSpec};
use super::stream::Stream;
use super::switch::Switch;
use super::tap::Tap;
use super::vhost_user::VhostUser;

const MAX_WIRES: usize = 32;

struct Cable {
    cabling: Cabling,
    wire: Box<dyn Wire>,
    counters: WireCounters,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct WireCounters {
    pub sent: u64,
    pub received: u64,
    /// Because the peer was slow, too fast or gone.
    pub dropped: u64,
    pub garbage: u64,
}

#[derive(Serialize, Deserialize)]
pub struct WireStatus {
    /// `None` for a wire on the switch.
    pub port: Option<usize>,
    pub wire: String,
    pub connected: bool,
    #[serde(flatten)]
    pub counters: WireCounters,
}

/// Its ends are numbered: the device's ports first, and then the wires.
pub struct Network {
    ports: usize,
    cables: Vec<Cable>,
    /// For each end, the one that it is cabled to. The others are on the switch.
    patched: Vec<Option<usize>>,
    switch: Switch,
    pub capture: Option<Capture>,
    inbound: Inbound,
}

/// Takes the frames that arrive at the device's ports.
type Ports<'a> = &'a mut dyn FnMut(usize, &[u8]);

impl Network {
    pub fn new(ports: usize, wires: &[Cabling]) -> Result<Self> {
        ensure!(
            wires.len() <= MAX_WIRES,
            "there can be {MAX_WIRES} wires at most"
        );
        let mut patched = vec![None; ports + wires.len()];
        for (end, cabling) in (ports..).zip(wires) {
            if let Some(port) = cabling.port {
                ensure!(
                    port < ports,
                    "{cabling}: the ports are numbered 0 to {}",
                    ports - 1
                );
                ensure!(
                    patched[port].is_none(),
                    "{cabling}: that port has a wire already"
                );
                (patched[port], patched[end]) = (Some(end), Some(port));
            }
        }
        let cables = wires.iter().map(|cabling| {
            Ok(Cable {
                wire: open(&cabling.wire)?,
                cabling: cabling.clone(),
                counters: WireCounters::default(),
            })
        });
        Ok(Self {
            ports,
            cables: cables.collect::<Result<_>>()?,
            switch: Switch::new(patched.len()),
            patched,
            capture: None,
            inbound: Inbound::default(),
        })
    }

    /// When one is readable, call [`Self::serve_wire`] with its index.
    pub fn descriptors(&self) -> Vec<RawFd> {
        self.cables
            .iter()
            .map(|cable| cable.wire.as_raw_fd())
            .collect()
    }

    pub fn status(&self) -> Vec<WireStatus> {
        let describe = |cable: &Cable| WireStatus {
            port: cable.cabling.port,
            wire: cable.cabling.wire.to_string(),
            connected: cable.wire.is_connected(),
            counters: cable.counters.clone(),
        };
        self.cables.iter().map(describe).collect()
    }

    /// Carries frames that the device has sent.
    pub fn carry(&mut self, frames: &FrameQueue, ports: Ports) {
        for (port, frame) in frames.iter() {
            self.record(port, Direction::Outbound, frame);
            self.route(port, frame, ports);
        }
        self.flush();
    }

    /// Gives ports the frames that they have sent to themselves. A capture has each once.
    pub fn loop_back(&mut self, frames: &FrameQueue, ports: Ports) {
        for (port, frame) in frames.iter() {
            self.deliver(port, frame, ports);
        }
        self.capture.take_if(|capture| !capture.flush());
    }

    pub fn serve_wire(&mut self, index: usize, ports: Ports) {
        let mut inbound = std::mem::take(&mut self.inbound);
        let Cable { wire, counters, .. } = &mut self.cables[index];
        wire.receive(&mut inbound);
        let undelivered = std::mem::take(&mut inbound.undelivered);
        counters.sent -= undelivered;
        counters.dropped += undelivered + std::mem::take(&mut inbound.overrun);
        counters.garbage += std::mem::take(&mut inbound.garbage);
        counters.received += inbound.frames.len() as u64;
        for (_, frame) in inbound.frames.iter() {
            self.route(self.ports + index, frame, ports);
        }
        self.flush();
        inbound.frames.clear();
        self.inbound = inbound;
    }

    fn route(&mut self, source: usize, frame: &[u8], ports: Ports) {
        if let Some(end) = self.patched[source] {
            return self.deliver(end, frame, ports);
        }
        for end in self.switch.forward(source, frame) {
            if self.patched[end].is_none() {
                self.deliver(end, frame, ports);
            }
        }
    }

    fn deliver(&mut self, end: usize, frame: &[u8], ports: Ports) {
        let Some(index) = end.checked_sub(self.ports) else {
            self.record(end, Direction::Inbound, frame);
            return ports(end, frame);
        };
        let Cable { wire, counters, .. } = &mut self.cables[index];
        if wire.send(frame) {
            counters.sent += 1;
        } else {
            counters.dropped += 1;
        }
    }

    fn record(&mut self, port: usize, direction: Direction, frame: &[u8]) {
        self.capture
            .take_if(|capture| !capture.record(port, direction, frame));
    }

    fn flush(&mut self) {
        self.cables.iter_mut().for_each(|cable| cable.wire.flush());
        self.capture.take_if(|capture| !capture.flush());
    }
}

fn open(spec: &WireSpec) -> Result<Box<dyn Wire>> {
    let wire = || -> Result<Box<dyn Wire>> {
        Ok(match spec {
            WireSpec::Tap(name) => Box::new(Tap::open(name)?),
            WireSpec::Listen(path) => Box::new(Stream::listen(path)?),
            WireSpec::Connect(path) => Box::new(Stream::connect(path)?),
            WireSpec::VhostUser(path) => Box::new(VhostUser::listen(path)?),
        })
    };
    wire().with_context(|| format!("cannot open the wire {spec}"))
}
