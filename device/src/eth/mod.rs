//! The Ethernet adapter: vPorts and their queues.

mod clamp;
mod coalesce;
mod headers;
mod offload;
mod pf;
mod requests;
mod rss;
mod rx;
mod stats;
mod tx;

use etherparse::Ethernet2Header;

use self::clamp::Clamp;
use self::coalesce::{Batch, Coalescing};
use self::rss::Steering;
pub use self::tx::discard_send;
use crate::config::{Capabilities, Config, Function, Limits};
use crate::gdma::limits::MAX_WQS;
use crate::gdma::queues::{VportIndex, WqId};
use crate::gdma::table::{Generation, HandleKind, HandleTable};
use crate::mac::MacAddress;
use crate::protocol::{DoorbellPage, FilterHandle, PdId, VportHandle, WqHandle};
use crate::refusal::Refusal;

/// A socket for a wire.
struct Port {
    mac: MacAddress,
    /// Of the vPort that the device gives it.
    handle: VportHandle,
    /// The vPort that gets its frames: that one, unless a PF's driver has a filter.
    receiver: VportIndex,
}

#[derive(Default)]
struct Vport {
    /// Where its frames leave.
    port: Option<usize>,
    /// The PD of all its buffers, from `CONFIG_VPORT_TX`.
    pd: Option<PdId>,
    /// The doorbell page of all its queues, from the same request.
    page: Option<DoorbellPage>,
    steering: Steering,
    coalescing: Coalescing,
    clamp: Option<Clamp>,
    serial_number: Option<u32>,
    /// A paravisor has moved its filter to the function of its guest, which is not modelled.
    is_bypassed: bool,
}

/// An SQ or an RQ, with a CQ of its own.
struct WqObject {
    vport: VportIndex,
    queue: WqId,
    batch: Option<Batch>,
}

pub struct Ethernet {
    function: Function,
    capabilities: Capabilities,
    limits: Limits,
    ports: Vec<Port>,
    /// One for each port, and then as many for a PF's driver to register.
    vports: Vec<Vport>,
    vport_handles: HandleTable<VportHandle, VportIndex>,
    filters: HandleTable<FilterHandle, usize>,
    wq_objects: HandleTable<WqHandle, WqObject>,
    /// The RQs that have begun a batch since the last poll.
    batching: Vec<WqHandle>,
    // Scratch space, kept so that no frame needs an allocation.
    packet: Vec<u8>,
    frame: Vec<u8>,
}

impl Ethernet {
    pub fn new(config: &Config, generation: Generation) -> Result<Self, Refusal> {
        let mut vport_handles = HandleTable::new(generation, HandleKind::Vport, u32::MAX);
        let ports = config.macs().enumerate().map(|(port, mac)| {
            let receiver = VportIndex(port);
            let handle = vport_handles.insert(receiver)?;
            Ok(Port {
                mac,
                handle,
                receiver,
            })
        });
        let ports: Vec<_> = ports.collect::<Result<_, Refusal>>()?;
        let vports = (0..2 * ports.len()).map(|index| Vport {
            port: Some(index).filter(|&port| port < ports.len()),
            ..Vport::default()
        });
        Ok(Self {
            function: config.function,
            capabilities: config.capabilities(),
            limits: config.limits,
            vports: vports.collect(),
            ports,
            vport_handles,
            filters: HandleTable::new(generation, HandleKind::Filter, u32::MAX),
            wq_objects: HandleTable::new(generation, HandleKind::Wq, 2 * MAX_WQS),
            batching: Vec::new(),
            packet: Vec::new(),
            frame: Vec::new(),
        })
    }

    pub fn has_port(&self, port: usize) -> bool {
        port < self.ports.len()
    }

    pub fn rx_enabled(&self, port: usize) -> bool {
        self.has_port(port) && self.vports[self.ports[port].receiver.0].steering.rx_enabled
    }

    pub fn serial_number(&self, port: usize) -> Option<u32> {
        self.vports[self.ports.get(port)?.receiver.0].serial_number
    }

    pub fn has_configured_port(&self) -> bool {
        self.vports.iter().any(|vport| vport.pd.is_some())
    }

    /// The port of each vPort.
    pub fn cabling(&self) -> Vec<Option<usize>> {
        self.vports.iter().map(|vport| vport.port).collect()
    }

    fn vport_index(&self, handle: VportHandle) -> Result<VportIndex, Refusal> {
        self.vport_handles.get(handle).copied()
    }

    /// The longest frame without a VLAN tag.
    fn adapter_mtu(&self) -> usize {
        self.limits.mtu.0 as usize + Ethernet2Header::LEN
    }
}
