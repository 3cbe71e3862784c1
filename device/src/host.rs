//! What the device needs from the machine around it.

/// A DMA access that the host could not carry out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bus address {address:#x} is not mapped for this access")]
pub struct DmaError {
    /// The first address that could not be reached.
    pub address: u64,
}

/// The device's outputs: guest memory, interrupts and the ports' wires.
pub trait Host {
    /// Fills `data` from the bus address `address`.
    fn dma_read(&mut self, address: u64, data: &mut [u8]) -> Result<(), DmaError>;

    /// Stores `data` at the bus address `address`. The guest must see writes
    /// in the order of the calls.
    fn dma_write(&mut self, address: u64, data: &[u8]) -> Result<(), DmaError>;

    /// Says that the device is about to read or write these bytes. It is a hint
    /// for the CPU's cache, of which the guest must see nothing.
    fn dma_prefetch(&mut self, _address: u64, _length: usize) {}

    /// Raises an MSI-X vector. Masking is the host's job, as it is under VFIO.
    fn interrupt(&mut self, vector: u16);

    /// Puts an Ethernet frame, without its FCS, on the wire of `port`.
    fn transmit(&mut self, port: usize, frame: &[u8]);

    /// Takes a RoCE frame that `port` sends to itself. It is for no wire, but
    /// is to be given to [`Device::receive`](crate::Device::receive).
    fn loop_back(&mut self, port: usize, frame: &[u8]);
}

/// Where a frame goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    Wire,
    /// To the port that sends it.
    Back,
}
