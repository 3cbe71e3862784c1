//! The device's settings.

mod service;
mod values;
mod whole;

pub use self::service::{HwcInService, Sends, SharedMemoryAway, TxInService};
pub use self::values::{ConfigError, Function, Limits, MSIX_VECTORS, PortCount, TableSize};
pub use self::whole::{Capabilities, Config, FatalEvent, RdmaSettings};
