//! The PCI function as its owner sees it.

mod events;
mod shared_memory;

use std::time::Duration;

use zerocopy::{FromZeros, IntoBytes};

use crate::bar::{self, Region, SHM_OFFSET};
use crate::config::Config;
use crate::config::SharedMemoryAway;
use crate::counters::Counters;
use crate::fault::site::{DoorbellFacts, Site};
use crate::fault::{CallOutcome, CallSite, Course, FaultRule, Faults, Ticket, TooManyRules};
use crate::gdma::table::Generation;
use crate::host::Host;
use crate::io::{Io, Surroundings};
use crate::journal::{Entry, TraceRecord, Value};
use crate::ledger::Activity;
use crate::pci::ConfigSpace;
use crate::protocol::bootstrap::SmcMessage;
use crate::protocol::queue::{Doorbell, DoorbellRegister};
use crate::protocol::{DoorbellPage, Field};
use crate::refusal::Refusal;
use crate::service::{IdKind, InService};
use crate::session::Session;
use crate::status::{PortCounters, PortStatus, State, Status};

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
    /// The driver has submitted it, and waits for the answer.
    has_message: bool,
    /// The end of the time away after a service event.
    back_at: Duration,
    /// For the next HWC.
    chosen_ids: Vec<(IdKind, u32)>,
    faults: Faults,
    phase: Phase,
    generation: Generation,
    counters: Counters,
    outside: Surroundings,
}

impl Device {
    /// A device as it is at power-on.
    pub fn new(config: Config) -> Self {
        let mut faults = Faults::default();
        faults.additions.clone_from(&config.request);
        // A config cannot hold more rules than the device.
        config
            .fault
            .0
            .iter()
            .for_each(|rule| drop(faults.add(Duration::ZERO, rule.clone())));
        Self {
            faults,
            chosen_ids: Vec::new(),
            has_message: false,
            back_at: Duration::ZERO,
            pci: ConfigSpace::new(&config),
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
    pub fn read(&mut self, region: Region, offset: u64, data: &mut [u8]) {
        let decoded = region == Region::Config || self.decodes_memory();
        if !decoded || !contains(region, offset, data) {
            return data.fill(0xff);
        }
        data.fill(0);
        match (region, offset.checked_sub(SHM_OFFSET)) {
            (Region::Config, _) => bar::read_window(self.pci.bytes(), offset, data),
            (Region::Bar0, None) => self.read_registers(offset as usize, data),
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
                    self.counters
                        .journal
                        .record(|| Entry::Service { name: "flr" });
                    self.reset_function();
                }
            }
            Region::Bar0 if self.decodes_memory() => match bar::doorbell_address(offset) {
                Some((page, register)) => self.ring(page, DoorbellRegister(register), data),
                None => self.write_shared_memory(offset, data),
            },
            Region::Bar0 | Region::Bar2 => {}
        }
    }

    /// Does a bounded amount of pending work. Returns whether more is pending.
    pub fn poll(&mut self, host: &mut dyn Host) -> bool {
        self.faults.meet(&mut self.counters.journal, Site::Now, &[]);
        self.obey_rules(host);
        self.serve_shared_memory(host);
        while let Some((course, frame)) = self.faults.frames.pop_due(self.outside.now) {
            match course {
                Course::In(port) => self.take_frame(host, port, &frame),
                Course::Out(port, route) => {
                    Io::new(host, &mut self.counters, &mut self.faults, self.outside)
                        .emit(port, route, &frame)
                }
            }
        }
        let io = &mut Io::new(host, &mut self.counters, &mut self.faults, self.outside);
        let has_work = match &mut self.phase {
            _ if !self.pci.is_bus_master() => false,
            Phase::Idle => false,
            Phase::Running(session) => session.poll(io),
            Phase::InService(remains) => remains.poll(io),
        };
        has_work
            || self.faults.has_orders()
            || self
                .faults
                .next_deadline()
                .is_some_and(|due| due <= self.outside.now)
    }

    /// Tells the time, from the device's creation. It paces interrupt moderation,
    /// the bandwidth clamp, retransmission and faults.
    pub fn set_time(&mut self, now: Duration) {
        (self.outside.now, self.counters.journal.now) = (now, now);
    }

    /// When the device next wants to be told the time and polled.
    pub fn next_deadline(&self) -> Option<Duration> {
        let of_queues = match &self.phase {
            _ if !self.pci.is_bus_master() => None,
            Phase::Idle => None,
            Phase::Running(session) => session.next_deadline(),
            Phase::InService(remains) => remains.queues.next_deadline(),
        };
        let of_message = self.has_message.then_some(self.back_at);
        let of_hold = self.faults.holds.next_end();
        [of_queues, of_message, of_hold, self.faults.next_deadline()]
            .into_iter()
            .flatten()
            .min()
    }

    /// Takes an Ethernet frame, without its FCS, from the wire of `port`.
    pub fn receive(&mut self, host: &mut dyn Host, port: usize, frame: &[u8]) {
        if port < self.counters.ports.len()
            && self
                .faults
                .lets_pass(&mut self.counters.journal, Course::In(port), frame)
        {
            self.take_frame(host, port, frame);
        }
        if self.faults.has_orders() {
            self.obey_rules(host);
        }
    }

    fn take_frame(&mut self, host: &mut dyn Host, port: usize, frame: &[u8]) {
        let is_open = self.pci.is_bus_master() && self.outside.link_up && !self.is_in_service();
        match &mut self.phase {
            Phase::Running(session) if is_open && session.ethernet.has_port(port) => {
                session.receive(
                    &mut Io::new(host, &mut self.counters, &mut self.faults, self.outside),
                    port,
                    frame,
                );
            }
            _ => self.counters.ports[port].rx_disabled += 1,
        }
    }

    /// Resets the function as an FLR or a machine reset does. The driver is
    /// not told.
    pub fn reset_function(&mut self) {
        self.pci = ConfigSpace::new(&self.config);
        (self.shared_memory, self.has_message) = (SmcMessage::new_zeroed(), false);
        self.drop_all_objects();
    }

    fn drop_all_objects(&mut self) {
        self.phase = Phase::Idle;
        self.faults.tx_stalled = false;
        self.counters.ledger.end_era();
    }

    /// Says why not, if `rule` names a request or a field that the config has not added.
    pub fn check_fault(&self, rule: &FaultRule) -> Result<(), String> {
        rule.under(&self.config.request).map(drop)
    }

    /// Adds a fault rule, which counts from now. Returns its id.
    pub fn add_fault(&mut self, rule: FaultRule) -> Result<u64, TooManyRules> {
        self.faults.add(self.outside.now, rule)
    }

    /// A debugger has stopped the driver at `site`. It is to hold the task, if at all, as `ticket`.
    #[doc(hidden)]
    pub fn reach(&mut self, site: &CallSite, ticket: Ticket) -> CallOutcome {
        (self.faults).meet_call(&mut self.counters.journal, site, ticket)
    }

    /// A task that the debugger is to let go on.
    #[doc(hidden)]
    pub fn pop_released(&mut self) -> Option<Ticket> {
        self.faults.holds.pop_ended(self.outside.now)
    }

    /// Removes all fault rules, and releases what they hold.
    pub fn clear_faults(&mut self) {
        log::info!("the fault rules are cleared");
        self.faults.clear();
        self.release();
    }

    /// What has happened since the last call. The first call starts the trace.
    pub fn take_trace(&mut self) -> Vec<TraceRecord> {
        self.counters.journal.take()
    }

    /// Whether the trace also has every doorbell, CQE and EQE. It has not at first.
    pub fn trace_queues(&mut self, is_wanted: bool) {
        self.counters.journal.has_queues = is_wanted;
    }

    /// A snapshot of the device.
    pub fn status(&self) -> Status {
        let (state, session) = match &self.phase {
            Phase::Idle => (State::Idle, None),
            Phase::Running(session) if session.in_service.is_some() => {
                (State::InService, Some(session))
            }
            Phase::Running(session) => (State::Running, Some(session)),
            Phase::InService(_) => (State::InService, None),
        };
        let ports = self.config.macs().zip(&self.counters.ports).enumerate();
        let ports = ports.map(|(port, (mac, counters))| PortStatus {
            mac,
            rx_enabled: session.is_some_and(|session| session.ethernet.rx_enabled(port)),
            serial_number: session.and_then(|session| session.ethernet.serial_number(port)),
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
            faults: self.faults.status(),
            held_tasks: self.faults.holds.count(),
            findings: self.counters.ledger.findings.kept.clone(),
            doubts: self.counters.ledger.doubts.kept.clone(),
            findings_lost: self.counters.ledger.findings.lost,
            audited_generation: self.counters.ledger.audited_generation,
            limits: self.counters.limits.0.clone(),
        }
    }

    fn decodes_memory(&self) -> bool {
        self.pci.decodes_memory()
            && !(self.is_away() && self.config.service.shared_memory == SharedMemoryAway::AllOnes)
    }

    fn read_registers(&mut self, offset: usize, data: &mut [u8]) {
        let function = self.config.function;
        let is_read = |field: &Field| {
            bar::register_place(function, field.name)
                .is_some_and(|place| place.start < offset + data.len() && offset < place.end)
        };
        let mut values = bar::REGISTERS;
        let is_altered = self
            .faults
            .meet_if(&mut self.counters.journal, Site::Register, &[], is_read)
            .alter(&mut self.counters.journal, values.as_mut_bytes());
        self.counters.ledger.has_false_registers |= is_altered;
        bar::read_window(&bar::registers(function, values), offset as u64, data);
    }

    fn ring(&mut self, page: DoorbellPage, register: DoorbellRegister, data: &[u8]) {
        let decoded = Doorbell::decode(register, data);
        let doorbell = decoded.as_ref().ok().copied();
        let facts = DoorbellFacts {
            register: register.0.into(),
            page: page.0,
            queue: doorbell.map_or(0, Doorbell::queue),
        };
        let Counters {
            journal, ledger, ..
        } = &mut self.counters;
        let is_dropped = self
            .faults
            .meet(journal, Site::Doorbell, facts.as_bytes())
            .drop;
        if let (Some(doorbell), Phase::Running(session)) = (doorbell, &self.phase) {
            session.show_doorbell(ledger, self.outside.now, doorbell, is_dropped);
            if !session.hwc.owns(doorbell) {
                let (name, field) = doorbell.shape(data);
                journal.record_shape(name, || [field]);
            }
        }
        if is_dropped {
            return;
        }
        journal.record_of_queue(|| Entry::Doorbell {
            page: page.0,
            register: register.0,
            name: format!("{register:?}"),
            fields: (doorbell.into_iter().flat_map(Doorbell::numbers))
                .map(|(name, number)| (name, Value::Number(number.into())))
                .collect(),
        });
        let rung = match (decoded, &mut self.phase) {
            (Err(_), _) if ledger.has_false_registers => Err(Refusal::WrongState(
                "a fault has changed where the driver looks for doorbells",
            )),
            (Err(refusal), _) => Err(refusal),
            (Ok(_), Phase::Idle) => return log::debug!("ignored a doorbell: there is no HWC"),
            (Ok(doorbell), Phase::InService(remains)) => {
                return remains.ring(self.outside.now, page, doorbell);
            }
            (Ok(doorbell), Phase::Running(session)) => {
                session.ring(self.outside.now, page, doorbell)
            }
        };
        if let Err(refusal) = rung {
            let what = format_args!("doorbell {register:?} on page {}", page.0);
            self.counters.report(Activity::Doorbell, what, &refusal);
        }
    }
}

fn contains(region: Region, offset: u64, data: &[u8]) -> bool {
    let end = offset.checked_add(data.len() as u64);
    end.is_some_and(|end| end <= region.size())
}
