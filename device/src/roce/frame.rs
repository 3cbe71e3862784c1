//! The Ethernet, IP and UDP headers around a packet, and its invariant CRC.

use std::mem::offset_of;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::Range;
use std::sync::LazyLock;

use etherparse::{
    EtherType, Ethernet2Header, IpDscp, IpEcn, IpNumber, IpSlice, Ipv4Header, Ipv6FlowLabel,
    Ipv6Header, UdpHeader, UdpHeaderSlice,
};

use super::packet::Packet;
use crate::mac::MacAddress;
use crate::protocol::roce::{Bth, ICRC_SIZE, OPCODE_CNP, UDP_PORT};

/// A source and a destination.
#[derive(Clone, Copy, Debug)]
pub enum Hosts {
    V4(Ipv4Addr, Ipv4Addr),
    V6(Ipv6Addr, Ipv6Addr),
}

impl Hosts {
    pub fn source(self) -> IpAddr {
        match self {
            Self::V4(source, _) => source.into(),
            Self::V6(source, _) => source.into(),
        }
    }

    pub fn destination(self) -> IpAddr {
        match self {
            Self::V4(_, destination) => destination.into(),
            Self::V6(_, destination) => destination.into(),
        }
    }
}

/// The way to a peer.
#[derive(Clone, Copy, Debug)]
pub struct Path {
    pub port: usize,
    pub source_mac: MacAddress,
    pub dest_mac: MacAddress,
    pub hosts: Hosts,
    pub source_port: u16,
    pub hop_limit: u8,
    pub dscp: u8,
    pub flow_label: u32,
}

impl Path {
    /// Builds all of a frame but its payload, whose place it returns, and its ICRC.
    pub fn lay_out(
        &self,
        packet: &Packet,
        payload_size: usize,
        frame: &mut Vec<u8>,
    ) -> Range<usize> {
        let (ether_type, ip_size) = match self.hosts {
            Hosts::V4(..) => (EtherType::IPV4, Ipv4Header::MIN_LEN),
            Hosts::V6(..) => (EtherType::IPV6, Ipv6Header::LEN),
        };
        let udp_start = Ethernet2Header::LEN + ip_size;
        let pad_count = payload_size.next_multiple_of(4) - payload_size;
        let headers =
            udp_start + UdpHeader::LEN..udp_start + UdpHeader::LEN + packet.headers_size();
        let payload = headers.end..headers.end + payload_size;
        // Most frames are as long as the one before, whose bytes need not be cleared.
        frame.resize(payload.end + pad_count + ICRC_SIZE, 0);
        packet.encode(pad_count, &mut frame[headers]);
        if pad_count > 0 {
            frame[payload.end..].fill(0);
        }

        let ethernet = Ethernet2Header {
            source: self.source_mac.0,
            destination: self.dest_mac.0,
            ether_type,
        };
        let udp = UdpHeader {
            source_port: self.source_port,
            destination_port: UDP_PORT,
            length: (frame.len() - udp_start) as u16,
            checksum: 0,
        };
        frame[..Ethernet2Header::LEN].copy_from_slice(&ethernet.to_bytes());
        self.write_ip_header(udp.length, &mut frame[Ethernet2Header::LEN..udp_start]);
        frame[udp_start..][..UdpHeader::LEN].copy_from_slice(&udp.to_bytes());
        payload
    }

    fn write_ip_header(&self, payload_length: u16, out: &mut [u8]) {
        let dscp = IpDscp::try_new(self.dscp).unwrap_or_default();
        match self.hosts {
            Hosts::V4(source, destination) => {
                let mut header = Ipv4Header {
                    dscp,
                    total_len: Ipv4Header::MIN_LEN_U16 + payload_length,
                    dont_fragment: true,
                    time_to_live: self.hop_limit,
                    protocol: IpNumber::UDP,
                    source: source.octets(),
                    destination: destination.octets(),
                    ..Ipv4Header::default()
                };
                header.header_checksum = header.calc_header_checksum();
                out.copy_from_slice(&header.to_bytes());
            }
            Hosts::V6(source, destination) => {
                let mut header = Ipv6Header {
                    traffic_class: 0,
                    flow_label: Ipv6FlowLabel::try_new(self.flow_label).unwrap_or_default(),
                    payload_length,
                    next_header: IpNumber::UDP,
                    hop_limit: self.hop_limit,
                    source: source.octets(),
                    destination: destination.octets(),
                };
                header.set_dscp(dscp);
                out.copy_from_slice(&header.to_bytes());
            }
        }
    }

    /// Fills in the ICRC of a frame from [`Self::lay_out`].
    pub fn seal(&self, frame: &mut [u8]) {
        let end = frame.len() - ICRC_SIZE;
        let (covered, trailer) = frame.split_at_mut(end);
        let is_ipv4 = matches!(self.hosts, Hosts::V4(..));
        trailer.copy_from_slice(&icrc(is_ipv4, &covered[Ethernet2Header::LEN..]));
    }
}

/// A frame for RoCE's UDP port.
pub struct Arrival<'a> {
    pub dest_mac: MacAddress,
    pub source: IpAddr,
    pub destination: IpAddr,
    pub met_congestion: bool,
    /// From the IP header to the ICRC.
    datagram: &'a [u8],
}

impl<'a> Arrival<'a> {
    /// RoCE has no VLAN tag here, and no IP options, extensions or fragments.
    pub fn recognise(frame: &'a [u8]) -> Option<Self> {
        let (ethernet, rest) = Ethernet2Header::from_slice(frame).ok()?;
        let ip = IpSlice::from_slice(rest).ok()?;
        let (size, ecn) = match (&ip, ethernet.ether_type) {
            (IpSlice::Ipv4(ip), EtherType::IPV4) => {
                (ip.header().total_len().into(), ip.header().ecn())
            }
            (IpSlice::Ipv6(ip), EtherType::IPV6) => (
                Ipv6Header::LEN + usize::from(ip.header().payload_length()),
                ip.header().ecn(),
            ),
            _ => return None,
        };
        let payload = ip.payload();
        let is_plain = size == ip_header_size(ip.ipv4().is_some()) + payload.payload.len();
        let is_udp = payload.ip_number == IpNumber::UDP && !payload.fragmented;
        let port = UdpHeaderSlice::from_slice(payload.payload)
            .ok()?
            .destination_port();
        (is_plain && is_udp && port == UDP_PORT).then(|| Self {
            dest_mac: MacAddress(ethernet.destination),
            source: ip.source_addr(),
            destination: ip.destination_addr(),
            met_congestion: ecn == IpEcn::CongestionExperienced,
            datagram: &rest[..size],
        })
    }

    pub fn ip_header(&self) -> &'a [u8] {
        &self.datagram[..ip_header_size(self.source.is_ipv4())]
    }

    /// The transport headers and the payload, if the ICRC vouches for them.
    pub fn verify(&self) -> Option<&'a [u8]> {
        let (covered, trailer) = self.datagram.split_last_chunk()?;
        let transport = covered.get(self.ip_header().len() + UdpHeader::LEN..)?;
        let is_intact =
            transport.len() >= size_of::<Bth>() && icrc(self.source.is_ipv4(), covered) == *trailer;
        is_intact.then_some(transport)
    }
}

pub fn is_congestion_notice(transport: &[u8]) -> bool {
    transport.first() == Some(&OPCODE_CNP)
}

fn ip_header_size(is_ipv4: bool) -> usize {
    if is_ipv4 {
        Ipv4Header::MIN_LEN
    } else {
        Ipv6Header::LEN
    }
}

/// The CRC of an IP packet that holds at least a BTH. Whatever a router may
/// change counts as ones, and so does InfiniBand's absent local route header.
fn icrc(is_ipv4: bool, packet: &[u8]) -> [u8; ICRC_SIZE] {
    const LRH_SIZE: usize = 8;
    const UDP_CHECKSUM: usize = 6;
    // The CRC is many times faster on blocks of this size than on smaller ones.
    const HEAD_SIZE: usize = 128;
    const fn variant(ip: &[u8], ip_size: usize) -> [u8; HEAD_SIZE] {
        let mut ones = [0; HEAD_SIZE];
        let (lrh, rest) = ones.split_at_mut(LRH_SIZE);
        lrh.copy_from_slice(&[0xff; LRH_SIZE]);
        rest.split_at_mut(ip.len()).0.copy_from_slice(ip);
        rest[ip_size + UDP_CHECKSUM] = 0xff;
        rest[ip_size + UDP_CHECKSUM + 1] = 0xff;
        rest[ip_size + UdpHeader::LEN + offset_of!(Bth, congestion)] = 0xff;
        ones
    }
    // Type of service, then time to live and checksum.
    const IPV4: [u8; HEAD_SIZE] = variant(
        &[0, 0xff, 0, 0, 0, 0, 0, 0, 0xff, 0, 0xff, 0xff],
        Ipv4Header::MIN_LEN,
    );
    // Traffic class and flow label, then hop limit.
    const IPV6: [u8; HEAD_SIZE] =
        variant(&[0x0f, 0xff, 0xff, 0xff, 0, 0, 0, 0xff], Ipv6Header::LEN);

    let (first, rest) = packet.split_at(packet.len().min(HEAD_SIZE - LRH_SIZE));
    let mut head = if is_ipv4 { IPV4 } else { IPV6 };
    let headers = head[LRH_SIZE..].iter_mut();
    headers.zip(first).for_each(|(ones, byte)| *ones |= byte);

    // A new one would look for the CPU's features each time.
    static EMPTY: LazyLock<crc32fast::Hasher> = LazyLock::new(crc32fast::Hasher::new);
    let mut crc = EMPTY.clone();
    crc.update(&head[..LRH_SIZE + first.len()]);
    crc.update(rest);
    crc.finalize().to_le_bytes()
}

/// Gives a RoCE frame that a test has altered the ICRC that fits it, if it has room for one.
#[cfg(any(test, feature = "fuzz"))]
pub fn reseal(frame: &mut [u8]) {
    let Some(arrival) = Arrival::recognise(frame) else {
        return;
    };
    let (is_ipv4, size) = (arrival.source.is_ipv4(), arrival.datagram.len());
    if size >= ip_header_size(is_ipv4) + UdpHeader::LEN + size_of::<Bth>() + ICRC_SIZE {
        let (covered, trailer) =
            frame[Ethernet2Header::LEN..][..size].split_at_mut(size - ICRC_SIZE);
        trailer.copy_from_slice(&icrc(is_ipv4, covered));
    }
}
