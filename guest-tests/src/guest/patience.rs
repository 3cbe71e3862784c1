//! What a wait for rest has given the driver time for already.

#[derive(Default)]
pub struct Patience {
    /// The failed probes up to this line of the log.
    pub line: usize,
    /// Devices that stayed like this.
    pub devices: Option<Devices>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Devices {
    pub all: usize,
    pub running: usize,
    /// How often they have been set up.
    pub generations: u64,
}
