//! The device together with its guest memory, interrupts and wires.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use manasim_device::{Config, Device, DmaError, Host, ServiceError};

use crate::interrupts::Interrupts;
use crate::memory::GuestMemory;
use crate::wire::{FrameQueue, Switch};

/// Everything on the device's outside.
#[derive(Default)]
pub struct Bus {
    pub memory: GuestMemory,
    pub interrupts: Interrupts,
    sent: FrameQueue,
}

impl Host for Bus {
    fn dma_read(&mut self, address: u64, data: &mut [u8]) -> Result<(), DmaError> {
        self.memory.read(address, data)
    }

    fn dma_write(&mut self, address: u64, data: &[u8]) -> Result<(), DmaError> {
        self.memory.write(address, data)
    }

    fn interrupt(&mut self, vector: u16) {
        self.interrupts.raise(vector);
    }

    fn transmit(&mut self, port: usize, frame: &[u8]) {
        self.sent.push(port, frame);
    }
}

pub struct Nic {
    pub device: Device,
    pub bus: Bus,
    /// Whether a vfio-user client has the device.
    pub attached: bool,
    switch: Switch,
    /// Changes places with the bus's queue while its frames are delivered.
    in_flight: FrameQueue,
}

impl Nic {
    /// Does a bounded amount of pending work. Returns whether more is pending.
    pub fn run(&mut self) -> bool {
        let more = self.device.poll(&mut self.bus);
        if self.bus.sent.is_empty() {
            return more;
        }
        std::mem::swap(&mut self.bus.sent, &mut self.in_flight);
        for (source, frame) in self.in_flight.iter() {
            for port in self.switch.forward(source, frame) {
                self.device.receive(&mut self.bus, port, frame);
            }
        }
        self.in_flight.clear();
        // The frames' interrupts are yet to be raised.
        true
    }

    pub fn service_reset(&mut self) -> Result<(), ServiceError> {
        self.device.service_reset(&mut self.bus)
    }

    pub fn reset_function(&mut self) {
        self.device.reset_function();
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
    pub fn new(config: Config) -> Self {
        Self(Arc::new(Mutex::new(Nic {
            switch: Switch::new(config.ports.get()),
            device: Device::new(config),
            bus: Bus::default(),
            attached: false,
            in_flight: FrameQueue::default(),
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, Nic> {
        // A decoder that panics loses its client, which resets the device.
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
