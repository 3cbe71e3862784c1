//! The Ethernet adapter: vPorts and their queues.

mod headers;
mod offload;
mod requests;
mod rss;
mod rx;
mod stats;
mod tx;

use self::rss::Steering;
pub use self::tx::fail_send;
use crate::config::Config;
use crate::gdma::limits::MAX_WQS;
use crate::gdma::queues::WqId;
use crate::gdma::table::{Generation, HandleKind, HandleTable};
use crate::mac::MacAddress;
use crate::protocol::{PdId, VportHandle, WqHandle};
use crate::refusal::Refusal;

/// The longest frame without a VLAN tag: an MTU of 9000.
const ADAPTER_MTU: u16 = 9014;
const MAX_QUEUES_PER_PORT: u32 = 64;

struct Vport {
    handle: VportHandle,
    mac: MacAddress,
    /// The PD of all its buffers, from `CONFIG_VPORT_TX`.
    pd: Option<PdId>,
    steering: Steering,
}

/// An SQ or an RQ, with a CQ of its own.
struct WqObject {
    port: usize,
    queue: WqId,
}

pub struct Ethernet {
    vports: Vec<Vport>,
    ports_by_handle: HandleTable<VportHandle, usize>,
    wq_objects: HandleTable<WqHandle, WqObject>,
    // Scratch space, kept so that no frame needs an allocation.
    packet: Vec<u8>,
    frame: Vec<u8>,
}

impl Ethernet {
    pub fn new(config: &Config, generation: Generation) -> Result<Self, Refusal> {
        let mut ports_by_handle = HandleTable::new(generation, HandleKind::Vport, u32::MAX);
        let vports = config.macs().enumerate().map(|(port, mac)| {
            Ok(Vport {
                handle: ports_by_handle.insert(port)?,
                mac,
                pd: None,
                steering: Steering::default(),
            })
        });
        Ok(Self {
            vports: vports.collect::<Result<_, Refusal>>()?,
            ports_by_handle,
            wq_objects: HandleTable::new(generation, HandleKind::Wq, 2 * MAX_WQS),
            packet: Vec::new(),
            frame: Vec::new(),
        })
    }

    pub fn rx_enabled(&self, port: usize) -> bool {
        self.vports[port].steering.rx_enabled
    }
}
