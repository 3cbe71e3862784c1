//! What the device can tell about itself.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::fault::FaultRule;
use crate::ledger::Finding;
use crate::limit::Limit;
use crate::mac::MacAddress;

/// A snapshot of the device.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// Where the device is in its life cycle.
    pub state: State,
    /// How many times a driver has established the HWC.
    pub generation: u64,
    /// How many service resets the device has begun.
    pub service_resets: u64,
    /// How many HWC requests it has taken.
    pub requests: u64,
    /// How many requests, doorbells and WQEs it has refused.
    pub refusals: u64,
    /// The latest refusal, in words.
    pub last_refusal: Option<String>,
    /// Whether the link, which all ports share, is up.
    pub link_up: bool,
    /// What the driver owns.
    pub objects: Objects,
    /// The Ethernet ports.
    pub ports: Vec<PortStatus>,
    /// The RDMA adapter, once the driver has created it.
    pub rdma: Option<RdmaStatus>,
    /// The fault rules, and those that were cleared before they fired.
    pub faults: Vec<FaultStatus>,
    /// How many of the guest's tasks they hold in the driver's code.
    #[serde(default)]
    pub held_tasks: usize,
    /// The first thousand mistakes that the ledger has found.
    pub findings: Vec<Finding>,
    /// The first thousand that would have been findings, had a fault not kept
    /// the driver from knowing. The text of each says why.
    #[serde(default)]
    pub doubts: Vec<Finding>,
    /// How many findings came after the first thousand.
    #[serde(default)]
    pub findings_lost: u64,
    /// The `generation` of the last leak audit, or 0. An audit takes place when
    /// the driver destroys an HWC whose replies it still gets and waits for.
    #[serde(default)]
    pub audited_generation: u64,
    /// The first hundred things that the driver has asked for and the device does not know.
    #[serde(default)]
    pub limits: Vec<Limit>,
}

/// A fault rule and what has become of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FaultStatus {
    /// Rules are numbered from 1.
    pub id: u64,
    /// As it was given.
    pub rule: FaultRule,
    /// How often its trigger has come and matched.
    pub seen: u64,
    /// How often it has acted.
    pub fired: u64,
    /// It was cleared, and is listed only because it never fired.
    pub cleared: bool,
}

/// Where the device is in its life cycle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum State {
    /// No driver has an HWC.
    Idle,
    /// The HWC is answering.
    Running,
    /// A service reset has begun, and the driver has not yet let go of the HWC.
    InService,
}

/// The number of live objects of each kind, the HWC's own included.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Objects {
    /// Event queues.
    pub eqs: usize,
    /// Completion queues.
    pub cqs: usize,
    /// Send queues.
    pub sqs: usize,
    /// Receive queues.
    pub rqs: usize,
    /// DMA regions that no queue or MR has taken over.
    pub dma_regions: usize,
    /// Doorbell pages.
    pub doorbell_pages: usize,
    /// Protection domains.
    pub pds: usize,
    /// Memory regions.
    pub mrs: usize,
}

/// One Ethernet port.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PortStatus {
    /// Its address.
    pub mac: MacAddress,
    /// Whether the driver has turned reception on.
    pub rx_enabled: bool,
    /// What a paravisor's driver has assigned to it.
    pub serial_number: Option<u32>,
    /// Its traffic since the device was created.
    pub counters: PortCounters,
}

/// A port's traffic.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PortCounters {
    /// Frames put on the wire.
    pub tx: Traffic,
    /// Frames given to the driver or to the RDMA adapter.
    pub rx: Traffic,
    /// Sends that failed because the port was not configured or in service.
    pub tx_disabled: u64,
    /// Sends that named another port.
    pub tx_bad_vport: u64,
    /// Sends that were too long.
    pub tx_too_long: u64,
    /// Sends whose offloads did not fit the frame.
    pub tx_bad_oob: u64,
    /// Sends whose buffers could not be read.
    pub tx_bad_buffer: u64,
    /// Sends with another source address than the port's, where that is checked.
    #[serde(default)]
    pub tx_bad_source: u64,
    /// Frames that were sent while the link was down.
    pub tx_link_down: u64,
    /// Frames that arrived while reception was off or the link was down.
    pub rx_disabled: u64,
    /// Frames that found no receive buffer.
    pub rx_no_buffer: u64,
    /// Frames that were malformed, or did not fit or reach their buffer.
    pub rx_errors: u64,
}

impl PortCounters {
    /// The frames that were lost, for whatever reason and in either direction.
    pub fn dropped(&self) -> u64 {
        let refused = self.tx_bad_vport + self.tx_too_long + self.tx_bad_oob + self.tx_bad_buffer;
        let unreceived = self.rx_disabled + self.rx_no_buffer + self.rx_errors;
        self.tx_disabled + self.tx_link_down + self.tx_bad_source + refused + unreceived
    }
}

/// Frames in one direction, by kind of destination.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Traffic {
    /// To one station.
    pub unicast: Tally,
    /// To a group.
    pub multicast: Tally,
    /// To everyone.
    pub broadcast: Tally,
}

/// A count of frames and their bytes.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tally {
    /// Frames.
    pub frames: u64,
    /// Bytes, without the FCS.
    pub bytes: u64,
}

impl Traffic {
    /// All kinds together.
    pub fn total(&self) -> Tally {
        let kinds = [self.unicast, self.multicast, self.broadcast];
        Tally {
            frames: kinds.iter().map(|kind| kind.frames).sum(),
            bytes: kinds.iter().map(|kind| kind.bytes).sum(),
        }
    }

    pub(crate) fn count(&mut self, frame: &[u8]) {
        let tally = match frame.first_chunk().copied().map(MacAddress) {
            Some(MacAddress::BROADCAST) => &mut self.broadcast,
            Some(destination) if destination.is_group() => &mut self.multicast,
            _ => &mut self.unicast,
        };
        tally.frames += 1;
        tally.bytes += frame.len() as u64;
    }
}

/// The RDMA adapter.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RdmaStatus {
    /// Its Ethernet addresses.
    pub macs: Vec<MacAddress>,
    /// Its IP addresses, one for each GID.
    pub addresses: Vec<IpAddr>,
    /// Its queue pairs.
    pub queue_pairs: Vec<QueuePairStatus>,
    /// What `QUERY_VF_COUNTERS` gives, under the driver's names.
    pub counters: BTreeMap<String, u64>,
    /// Frames with a wrong ICRC.
    pub corrupt: u64,
    /// Packets that no queue pair took.
    pub dropped: u64,
}

/// One RDMA queue pair.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QueuePairStatus {
    /// Its number.
    pub qpn: u32,
    /// `RC`, `UC`, `UD` or `GSI`.
    pub kind: String,
    /// `RESET`, `INIT`, `RTR`, `RTS`, `SQD`, `SQE` or `ERR`.
    pub state: String,
    /// Why the device put it in the error state.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}
