//! The PCI function as its owner sees it.

use std::time::Duration;

use zerocopy::{FromZeros, IntoBytes};

use crate::bar::{self, Region, SHM_OFFSET};
use crate::config::Config;
use crate::gdma::table::Generation;
use crate::host::{Host, Io, Surroundings};
use crate::pci::ConfigSpace;
use crate::protocol::DoorbellPage;
use crate::protocol::bootstrap::{SmcHeader, SmcMessage, SmcType};
use crate::protocol::queue::{Doorbell, DoorbellRegister};
use crate::refusal::Refusal;
use crate::service::{InService, ServiceError};
use crate::session::Session;
use crate::status::{Counters, PortCounters, PortStatus, State, Status};

#[derive(Default)]
enum Phase {
    #[default]
    Idle,
    Running(Box<Session>),
    InService(Box<InService>),
}

/// One MANA function, with its Ethernet and RDMA adapters.
///
/// Most inputs only leave work behind. Call [`Device::poll`] after them, and
/// before any read that follows a write.
pub struct Device {
    config: Config,
    pci: ConfigSpace,
    shared_memory: SmcMessage,
    phase: Phase,
    generation: Generation,
    counters: Counters,
    outside: Surroundings,
}

impl Device {
    /// A device as it is at power-on.
    pub fn new(config: Config) -> Self {
        Self {
            pci: ConfigSpace::new(config.function),
            shared_memory: SmcMessage::new_zeroed(),
            phase: Phase::Idle,
            generation: Generation::default(),
            counters: Counters {
                ports: vec![PortCounters::default(); config.ports.get()],
                ..Counters::default()
            },
            outside: Surroundings {
                now: Duration::ZERO,
                link_up: true,
            },
            config,
        }
    }

    /// Reads from the function. What it does not decode reads as all ones.
    pub fn read(&self, region: Region, offset: u64, data: &mut [u8]) {
        let decoded = region == Region::Config || self.pci.decodes_memory();
        if !decoded || !contains(region, offset, data) {
            return data.fill(0xff);
        }
        data.fill(0);
        match (region, offset.checked_sub(SHM_OFFSET)) {
            (Region::Config, _) => bar::read_window(self.pci.bytes(), offset, data),
            (Region::Bar0, None) => bar::read_registers(self.config.function, offset, data),
            (Region::Bar0, Some(at)) => bar::read_window(self.shared_memory.as_bytes(), at, data),
            (Region::Bar2, _) => {}
        }
    }

    /// Writes to the function. What it does not decode is ignored.
    pub fn write(&mut self, region: Region, offset: u64, data: &[u8]) {
        match region {
            _ if !contains(region, offset, data) => {}
            Region::Config => {
                self.pci.write(offset as usize, data);
                if self.pci.flr_requested() {
                    log::info!("the guest resets the function (FLR)");
                    self.reset_function();
                }
            }
            Region::Bar0 if self.pci.decodes_memory() => match bar::doorbell_address(offset) {
                Some((page, register)) => self.ring(page, DoorbellRegister(register), data),
                None => self.write_shared_memory(offset, data),
            },
            Region::Bar0 | Region::Bar2 => {}
        }
    }

    /// Does a bounded amount of pending work. Returns whether more is pending.
    pub fn poll(&mut self, host: &mut dyn Host) -> bool {
        if self.shared_memory.header.owner_is_pf() {
            self.serve_shared_memory(host);
        }
        let counters = &mut self.counters;
        match &mut self.phase {
            _ if !self.pci.is_bus_master() => false,
            Phase::Idle => false,
            Phase::Running(session) => session.poll(&mut Io::new(host, counters, self.outside)),
            Phase::InService(remains) => remains.poll(&mut Io::new(host, counters, self.outside)),
        }
    }

    /// Tells the time, from any starting point. It paces interrupt moderation,
    /// the bandwidth clamp and retransmission.
    pub fn set_time(&mut self, now: Duration) {
        self.outside.now = now;
    }

    /// When the device next wants to be told the time and polled.
    pub fn next_deadline(&self) -> Option<Duration> {
        match &self.phase {
            _ if !self.pci.is_bus_master() => None,
            Phase::Idle => None,
            Phase::Running(session) => session.gdma.queues.next_deadline(),
            Phase::InService(remains) => remains.queues.next_deadline(),
        }
    }

    /// Brings the link of all ports up or down. It stays so through resets.
    pub fn set_link(&mut self, up: bool) {
        log::info!("the link is {}", if up { "up" } else { "down" });
        self.outside.link_up = up;
        // The driver may have missed the last event, as it does during a reset.
        if let Phase::Running(session) = &mut self.phase {
            session.announced_link = None;
        }
    }

    /// Takes an Ethernet frame, without its FCS, from the wire of `port`.
    pub fn receive(&mut self, host: &mut dyn Host, port: usize, frame: &[u8]) {
        let counters = &mut self.counters;
        match &mut self.phase {
            _ if port >= counters.ports.len() => {}
            Phase::Running(session) if self.pci.is_bus_master() && self.outside.link_up => {
                session.receive(&mut Io::new(host, counters, self.outside), port, frame);
            }
            _ => counters.ports[port].rx_disabled += 1,
        }
    }

    /// Resets the function as an FLR or a machine reset does. The driver is
    /// not told.
    pub fn reset_function(&mut self) {
        self.pci = ConfigSpace::new(self.config.function);
        self.shared_memory = SmcMessage::new_zeroed();
        self.phase = Phase::Idle;
    }

    /// Begins a service reset: the device drops every object, stops answering
    /// on the HWC, and asks the driver to set it up again.
    pub fn service_reset(&mut self, host: &mut dyn Host) -> Result<(), ServiceError> {
        let counters = &mut self.counters;
        match &mut self.phase {
            Phase::Idle => Err(ServiceError::NoDriver),
            Phase::InService(_) => Err(ServiceError::InService),
            Phase::Running(_) if !self.pci.is_bus_master() => Err(ServiceError::NotBusMaster),
            Phase::Running(session) => {
                InService::announce(&mut Io::new(host, counters, self.outside), session)
            }
        }?;
        if let Phase::Running(session) = std::mem::take(&mut self.phase) {
            self.phase = Phase::InService(Box::new(InService::from_session(*session)));
        }
        self.counters.service_resets += 1;
        log::info!("service reset: generation {} is gone", self.generation.0);
        Ok(())
    }

    /// A snapshot of the device.
    pub fn status(&self) -> Status {
        let (state, session) = match &self.phase {
            Phase::Idle => (State::Idle, None),
            Phase::Running(session) => (State::Running, Some(session)),
            Phase::InService(_) => (State::InService, None),
        };
        let ports = self.config.macs().zip(&self.counters.ports).enumerate();
        let ports = ports.map(|(port, (mac, counters))| PortStatus {
            mac,
            rx_enabled: session.is_some_and(|session| session.ethernet.rx_enabled(port)),
            counters: counters.clone(),
        });
        Status {
            state,
            generation: self.generation.0,
            service_resets: self.counters.service_resets,
            requests: self.counters.requests,
            refusals: self.counters.refusals,
            last_refusal: self.counters.last_refusal.clone(),
            link_up: self.outside.link_up,
            objects: session.map(|s| s.gdma.objects()).unwrap_or_default(),
            ports: ports.collect(),
            rdma: session.and_then(|session| session.rdma.status()),
        }
    }

    fn ring(&mut self, page: DoorbellPage, register: DoorbellRegister, data: &[u8]) {
        let rung = match (Doorbell::decode(register, data), &mut self.phase) {
            (None, _) => Err(Refusal::Unsupported(
                "a write of that size to that register",
            )),
            (Some(_), Phase::Idle) => return log::debug!("ignored a doorbell: there is no HWC"),
            (Some(doorbell), Phase::InService(remains)) => {
                return remains.ring(self.outside.now, doorbell);
            }
            (Some(doorbell), Phase::Running(session)) => {
                session.ring(self.outside.now, page, doorbell)
            }
        };
        if let Err(refusal) = rung {
            let what = format_args!("doorbell {register:?} on page {}", page.0);
            self.counters.report(what, &refusal);
        }
    }

    fn write_shared_memory(&mut self, offset: u64, data: &[u8]) {
        let Some(start) = offset.checked_sub(SHM_OFFSET).map(|start| start as usize) else {
            return;
        };
        let end = start + data.len();
        if let Some(bytes) = self.shared_memory.as_mut_bytes().get_mut(start..end) {
            bytes.copy_from_slice(data);
            if end == size_of::<SmcMessage>() && start < end {
                self.shared_memory.header.set_owner_is_pf(true);
            }
        }
    }

    fn serve_shared_memory(&mut self, host: &mut dyn Host) {
        let msg_type = SmcType(self.shared_memory.header.msg_type());
        let served = match msg_type {
            SmcType::ESTABLISH_HWC => self.establish(host),
            SmcType::DESTROY_HWC => {
                log::info!("the driver destroys the HWC");
                self.phase = Phase::Idle;
                Ok(())
            }
            _ => Err(Refusal::Unsupported("this message")),
        };
        if let Err(refusal) = &served {
            let what = format_args!("shared-memory message {msg_type:?}");
            self.counters.report(what, refusal);
        }
        self.shared_memory.header = SmcHeader::new()
            .with_msg_type(msg_type.0)
            .with_is_response(true)
            .with_status(served.is_err().into());
    }

    fn establish(&mut self, host: &mut dyn Host) -> Result<(), Refusal> {
        // A crash kernel establishes without a destroy.
        self.phase = Phase::Idle;
        if !self.pci.is_bus_master() {
            return Err(Refusal::WrongState("bus mastering is off"));
        }
        let generation = Generation(self.generation.0 + 1);
        let session = Session::establish(host, &self.config, generation, &self.shared_memory)?;
        log::info!(
            "the driver establishes the HWC: generation {}",
            generation.0
        );
        self.generation = generation;
        self.phase = Phase::Running(Box::new(session));
        Ok(())
    }
}

fn contains(region: Region, offset: u64, data: &[u8]) -> bool {
    let end = offset.checked_add(data.len() as u64);
    end.is_some_and(|end| end <= region.size())
}
