//! The adapter that a driver has created.

use super::addresses::Addresses;
use crate::protocol::EqId;

pub struct Adapter {
    pub addresses: Addresses,
    pub notify_eq: EqId,
    /// Whether the driver has asked for them.
    pub error_cqes: bool,
    pub received_ecns: u64,
    /// Frames with a wrong ICRC.
    pub corrupt: u64,
    /// Packets that no queue pair took.
    pub dropped: u64,
}
