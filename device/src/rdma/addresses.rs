//! The addresses at which the RDMA adapter can be reached.

use std::net::{IpAddr, Ipv6Addr};

use crate::mac::MacAddress;
use crate::protocol::rnic::{AddrOp, ConfigAddrReq, ConfigMacAddrReq, SgidType};
use crate::refusal::Refusal;

/// Sixteen GIDs for each of sixteen ports.
const MAX_ADDRESSES: usize = 256;

/// An address is listed once for each time it was added: the same one can be
/// on a port and on a VLAN of it.
pub struct Addresses {
    pub macs: Vec<MacAddress>,
    pub ips: Vec<IpAddr>,
    /// Those of the Ethernet ports, in their order.
    port_macs: Vec<MacAddress>,
}

impl Addresses {
    pub fn new(port_macs: Vec<MacAddress>) -> Self {
        let (macs, ips) = Default::default();
        Self {
            macs,
            ips,
            port_macs,
        }
    }

    pub fn has(&self, mac: MacAddress, ip: IpAddr) -> bool {
        self.macs.contains(&mac) && self.ips.contains(&ip)
    }

    /// The port that frames with these source addresses leave by.
    pub fn port_of(&self, mac: MacAddress, ip: IpAddr) -> Result<usize, Refusal> {
        let port = self.port_macs.iter().position(|known| *known == mac);
        let port = port.filter(|_| self.has(mac, ip));
        port.ok_or(Refusal::WrongState(
            "the source address is not the adapter's",
        ))
    }

    pub fn configure_ip(&mut self, request: &ConfigAddrReq) -> Result<(), Refusal> {
        let gid = Ipv6Addr::from(u128::from_le_bytes(request.ip_addr));
        let address = match (request.sgid_type, gid.to_ipv4_mapped()) {
            (SgidType::IPV4, Some(ipv4)) => ipv4.into(),
            (SgidType::IPV6, _) => gid.into(),
            (other, _) => return Err(Refusal::unexpected("sgid_type", other.0, SgidType::NAMES)),
        };
        apply(&mut self.ips, request.op, address)
    }

    pub fn configure_mac(&mut self, request: &ConfigMacAddrReq) -> Result<(), Refusal> {
        apply(&mut self.macs, request.op, reversed_mac(request.mac_addr))
    }
}

pub fn reversed_mac(mut bytes: [u8; 6]) -> MacAddress {
    bytes.reverse();
    MacAddress(bytes)
}

fn apply<T: PartialEq>(list: &mut Vec<T>, op: AddrOp, address: T) -> Result<(), Refusal> {
    match (op, list.iter().position(|known| *known == address)) {
        (AddrOp::ADD, _) if list.len() == MAX_ADDRESSES => {
            return Err(Refusal::Exhausted("address"));
        }
        (AddrOp::ADD, _) => list.push(address),
        (AddrOp::REMOVE, Some(index)) => drop(list.remove(index)),
        (AddrOp::REMOVE, None) => return Err(Refusal::WrongState("the address was never added")),
        (other, _) => return Err(Refusal::unexpected("op", other.0, AddrOp::NAMES)),
    }
    Ok(())
}
