//! The second guest of a scenario, and the cable to it.

use std::path::Path;

use manasim::{Cabling, WireSpec};
use manasim_qemu::OtherNic;

use crate::guest::Plan;
use crate::scenario::{Peer, PeerKind};

/// Past the indices of the first guest's NICs, which decide their addresses.
const PEERS_INDEX: u8 = 16;

/// Adds a cable at `socket` to `plan`, and returns the plan of the guest at its
/// other end. That one connects, so it must start second.
pub fn cable(plan: &mut Plan, peer: &Peer, socket: &Path) -> Plan {
    let socket = socket.to_owned();
    let mut peers_plan = Plan {
        nics: 0,
        unplugged: Vec::new(),
        wires: Vec::new(),
        iommu: false,
        gdb: false,
        qemu_options: Vec::new(),
        modprobe: true,
        ..plan.clone()
    };
    let mut wire = WireSpec::Listen(socket.clone());
    match peer.kind {
        PeerKind::VhostUser => {
            wire = WireSpec::VhostUser(socket.clone());
            peers_plan.other_nics = vec![OtherNic::VirtioOverVhostUser(socket)];
        }
        PeerKind::Stream => peers_plan.other_nics = vec![OtherNic::VirtioOverStream(socket)],
        PeerKind::Mana => {
            peers_plan.nics = 1;
            peers_plan.device = plan.device.for_device(PEERS_INDEX);
            let wire = WireSpec::Connect(socket);
            peers_plan.wires = vec![Cabling {
                port: peer.port,
                wire,
            }];
        }
    }
    plan.wires.push(Cabling {
        port: peer.port,
        wire,
    });
    peers_plan
}
