//! What the devices and the kernels did in a scenario, on one clock.

mod device;
mod entry;
mod kernel;
mod whole;

pub use self::device::{TraceLine, read_trace};
pub use self::entry::{Entry, Lane};
pub use self::whole::Timeline;
