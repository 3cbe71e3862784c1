//! A model of the Microsoft Azure Network Adapter (MANA).
//!
//! The model is deterministic and does no I/O of its own. Its owner feeds a
//! [`Device`] register accesses, frames and service events, calls
//! [`Device::poll`], and receives DMA, interrupts and frames through [`Host`].
//! Nothing that a driver does makes it panic, block or grow without bound.

#![forbid(unsafe_code)]

#[cfg(target_endian = "big")]
compile_error!("the protocol layouts assume a little-endian host");

mod bar;
mod config;
mod counters;
mod device;
mod eth;
mod exchange;
#[cfg(any(test, feature = "exercise"))]
#[doc(hidden)]
pub mod exercise;
mod fault;
mod gdma;
mod host;
mod hwc;
mod io;
mod journal;
mod ledger;
mod limit;
mod limits_met;
mod link;
mod mac;
mod pci;
mod protocol;
mod rdma;
mod refusal;
mod roce;
mod service;
mod session;
mod status;
#[cfg(any(test, feature = "exercise"))]
mod test_driver;
#[cfg(test)]
mod tests;

pub use bar::Region;
pub use config::{Config, ConfigError, MSIX_VECTORS, PortCount};
pub use device::Device;
#[doc(hidden)]
pub use fault::{CallOutcome, CallSite, Ticket, overridable_fields};
pub use fault::{FaultRule, TooManyRules};
pub use host::{DmaError, Host};
pub use journal::TraceRecord;
pub use ledger::{Finding, FindingKind, Origin};
pub use limit::Limit;
pub use mac::MacAddress;
#[doc(hidden)]
pub use protocol::catalog::names_object;
pub use service::{IdKind, ServiceError, ServiceEvent};
pub use status::{
    FaultStatus, Objects, PortCounters, PortStatus, QueuePairStatus, RdmaStatus, State, Status,
    Tally, Traffic,
};
