//! The addresses at which the RDMA adapter can be reached.

use std::net::{IpAddr, Ipv6Addr};

use crate::mac::MacAddress;
use crate::protocol::rnic::{AddrOp, ConfigAddrReq, ConfigMacAddrReq, SgidType};
use crate::refusal::Refusal;

/// Sixteen GIDs for each of sixteen ports.
const MAX_ADDRESSES: usize = 256;

/// An address is listed once for each time it was added: the same one can be
/// on a port and on a VLAN of it.
#[derive(Default)]
pub struct Addresses {
    pub macs: Vec<MacAddress>,
    pub ips: Vec<IpAddr>,
}

impl Addresses {
    pub fn configure_ip(&mut self, request: &ConfigAddrReq) -> Result<(), Refusal> {
        let gid = Ipv6Addr::from(u128::from_le_bytes(request.ip_addr));
        let address = match (request.sgid_type, gid.to_ipv4_mapped()) {
            (SgidType::IPV4, Some(ipv4)) => ipv4.into(),
            (SgidType::IPV6, _) => gid.into(),
            (other, _) => return Err(Refusal::invalid("sgid_type", other.0)),
        };
        apply(&mut self.ips, request.op, address)
    }

    pub fn configure_mac(&mut self, request: &ConfigMacAddrReq) -> Result<(), Refusal> {
        let mut mac = MacAddress(request.mac_addr);
        mac.0.reverse();
        apply(&mut self.macs, request.op, mac)
    }
}

fn apply<T: PartialEq>(list: &mut Vec<T>, op: AddrOp, address: T) -> Result<(), Refusal> {
    match (op, list.iter().position(|known| *known == address)) {
        (AddrOp::ADD, _) if list.len() == MAX_ADDRESSES => {
            return Err(Refusal::Exhausted("address"));
        }
        (AddrOp::ADD, _) => list.push(address),
        (AddrOp::REMOVE, Some(index)) => drop(list.remove(index)),
        (AddrOp::REMOVE, None) => return Err(Refusal::WrongState("the address was never added")),
        (other, _) => return Err(Refusal::invalid("op", other.0)),
    }
    Ok(())
}
