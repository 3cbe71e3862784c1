//! The device together with its guest memory, interrupts and wires.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use manasim_device::{Config, Device, DmaError, Host};

use crate::clock;
use crate::debugger::Debugger;
use crate::interrupts::Interrupts;
use crate::memory::GuestMemory;
use crate::trace::Trace;
use crate::wire::{FrameQueue, Network};

/// Everything on the device's outside.
#[derive(Default)]
pub struct Bus {
    pub memory: GuestMemory,
    pub interrupts: Interrupts,
    sent: FrameQueue,
    looped: FrameQueue,
}

impl Host for Bus {
    fn dma_read(&mut self, address: u64, data: &mut [u8]) -> Result<(), DmaError> {
        self.memory.read(address, data)
    }

    fn dma_write(&mut self, address: u64, data: &[u8]) -> Result<(), DmaError> {
        self.memory.write(address, data)
    }

    fn dma_prefetch(&mut self, address: u64, length: usize) {
        self.memory.prefetch(address, length);
    }

    fn interrupt(&mut self, vector: u16) {
        self.interrupts.raise(vector);
    }

    fn transmit(&mut self, port: usize, frame: &[u8]) {
        self.sent.push(port, frame);
    }

    fn loop_back(&mut self, port: usize, frame: &[u8]) {
        self.looped.push(port, frame);
    }
}

pub struct Nic {
    pub device: Device,
    pub bus: Bus,
    /// Whether a vfio-user client has the device.
    pub attached: bool,
    pub network: Network,
    pub debugger: Option<Debugger>,
    /// The zero of the device's clock.
    pub epoch: Duration,
    /// Changes places with the bus's queue while its frames are delivered.
    in_flight: FrameQueue,
    trace: Option<Trace>,
}

impl Nic {
    /// Does a bounded amount of pending work. Returns whether more is pending.
    pub fn run(&mut self) -> bool {
        let more = self.device.poll(&mut self.bus);
        let released = Vec::from_iter(std::iter::from_fn(|| self.device.pop_released()));
        if let Some(debugger) = self.debugger.as_ref().filter(|_| !released.is_empty()) {
            debugger.release(&released);
        }
        if let Some(trace) = &mut self.trace {
            trace.write(&self.device.take_trace());
        }
        if self.bus.sent.is_empty() && self.bus.looped.is_empty() {
            return more;
        }
        std::mem::swap(&mut self.bus.sent, &mut self.in_flight);
        let ports = &mut |port, frame: &[u8]| self.device.receive(&mut self.bus, port, frame);
        self.network.carry(&self.in_flight, ports);
        self.in_flight.clear();
        std::mem::swap(&mut self.bus.looped, &mut self.in_flight);
        let ports = &mut |port, frame: &[u8]| self.device.receive(&mut self.bus, port, frame);
        self.network.loop_back(&self.in_flight, ports);
        self.in_flight.clear();
        // The frames' interrupts are yet to be raised.
        true
    }

    pub fn serve_wire(&mut self, index: usize) {
        let ports = &mut |port, frame: &[u8]| self.device.receive(&mut self.bus, port, frame);
        self.network.serve_wire(index, ports);
    }

    pub fn reset_function(&mut self) {
        self.device.reset_function();
        self.bus.interrupts.forget_pending();
    }

    /// Puts a device that is as at power-on in the place of this one.
    pub fn renew(
        &mut self,
        config: Config,
        epoch: Duration,
        trace: Option<Trace>,
        trace_queues: bool,
    ) {
        self.device = Device::new(config);
        self.device.trace_queues(trace_queues);
        if trace.is_some() {
            self.device.take_trace();
        }
        (self.epoch, self.trace) = (epoch, trace);
        self.bus.interrupts.forget_pending();
    }

    /// Lets go of everything that belonged to the client.
    pub fn detach(&mut self) {
        self.device.reset_function();
        self.bus = Bus::default();
        self.attached = false;
    }
}

/// The event loop shares the NIC with the vfio-user decoder's thread, but waits
/// while that thread works, so the lock is never contended.
#[derive(Clone)]
pub struct SharedNic(Arc<Mutex<Nic>>);

impl SharedNic {
    pub fn new(config: Config, network: Network) -> Self {
        Self(Arc::new(Mutex::new(Nic {
            network,
            debugger: None,
            epoch: clock::now(),
            device: Device::new(config),
            trace: None,
            bus: Bus::default(),
            attached: false,
            in_flight: FrameQueue::default(),
        })))
    }

    /// Also tells the device the time.
    pub fn lock(&self) -> MutexGuard<'_, Nic> {
        // A decoder that panics loses its client, which resets the device.
        let mut nic = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let now = clock::now() - nic.epoch;
        nic.device.set_time(now);
        nic
    }
}
