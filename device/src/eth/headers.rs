//! Finding the IP and transport headers of a frame.

use std::ops::Range;

use etherparse::checksum::Sum16BitWords;
use etherparse::{
    EtherType, Ethernet2Header, IpNumber, LaxIpSlice, SingleVlanHeader, TcpHeader, UdpHeader,
};

/// Where the EtherType, or a VLAN tag, follows the two addresses.
pub const ETHER_TYPE_OFFSET: usize = 12;
pub const VLAN_TAG_SIZE: usize = SingleVlanHeader::LEN;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Tcp,
    Udp,
}

impl Protocol {
    pub fn checksum_offset(self) -> usize {
        match self {
            Self::Tcp => 16,
            Self::Udp => 6,
        }
    }
}

/// The offsets of an IP packet's parts in its frame.
pub struct Headers {
    pub is_ipv4: bool,
    /// The IP header, without IPv6's extension headers.
    pub ip: Range<usize>,
    /// The source address, then the destination address.
    pub addresses: Range<usize>,
    /// A TCP or UDP header with its payload. A fragment has none.
    pub transport: Option<(Protocol, Range<usize>)>,
    /// Whether the frame is shorter than its IP header says.
    pub incomplete: bool,
}

impl Headers {
    /// An IP length of zero, as in a TSO send, means "to the end of the frame".
    pub fn parse(frame: &[u8]) -> Option<Self> {
        let (ether_type, start) = skip_vlan_tags(frame)?;
        let (packet, _) = LaxIpSlice::from_slice(&frame[start..]).ok()?;
        let (header_size, addresses) = match (&packet, ether_type) {
            (LaxIpSlice::Ipv4(ip), EtherType::IPV4) => (ip.header().slice().len(), 12..20),
            (LaxIpSlice::Ipv6(ip), EtherType::IPV6) => (ip.header().slice().len(), 8..40),
            _ => return None,
        };
        let payload = packet.payload();
        let size = payload.payload.len();
        let protocol = match payload.ip_number {
            _ if payload.fragmented => None,
            IpNumber::TCP if size >= TcpHeader::MIN_LEN => Some(Protocol::Tcp),
            IpNumber::UDP if size >= UdpHeader::LEN => Some(Protocol::Udp),
            _ => None,
        };
        let offset = payload.payload.as_ptr().addr() - frame.as_ptr().addr();
        Some(Self {
            is_ipv4: ether_type == EtherType::IPV4,
            ip: start..start + header_size,
            addresses: start + addresses.start..start + addresses.end,
            transport: protocol.map(|protocol| (protocol, offset..offset + size)),
            incomplete: payload.incomplete,
        })
    }

    /// The sum of the pseudo-header that a transport checksum covers.
    pub fn pseudo_header(&self, frame: &[u8], protocol: Protocol, length: usize) -> Sum16BitWords {
        let number = match protocol {
            Protocol::Tcp => IpNumber::TCP,
            Protocol::Udp => IpNumber::UDP,
        };
        Sum16BitWords::new()
            .add_slice(&frame[self.addresses.clone()])
            .add_2bytes([0, number.0])
            .add_4bytes((length as u32).to_be_bytes())
    }
}

fn skip_vlan_tags(frame: &[u8]) -> Option<(EtherType, usize)> {
    (0..=2).find_map(|tags| {
        let skipped = tags * VLAN_TAG_SIZE;
        let ether_type = EtherType(be16(frame, ETHER_TYPE_OFFSET + skipped)?);
        let is_tag = matches!(
            ether_type,
            EtherType::VLAN_TAGGED_FRAME | EtherType::PROVIDER_BRIDGING
        );
        (!is_tag).then_some((ether_type, Ethernet2Header::LEN + skipped))
    })
}

/// The control information of the frame's outer 802.1Q tag, if it has one.
pub fn vlan_tci(frame: &[u8]) -> Option<u16> {
    let tagged = be16(frame, ETHER_TYPE_OFFSET)? == EtherType::VLAN_TAGGED_FRAME.0;
    be16(frame, ETHER_TYPE_OFFSET + 2).filter(|_| tagged)
}

pub fn be16(bytes: &[u8], offset: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(offset..)?.first_chunk()?))
}
