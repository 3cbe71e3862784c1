//! The Ethernet, IP and UDP headers around a packet.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::Range;

use etherparse::{
    EtherType, Ethernet2Header, IpDscp, IpEcn, IpNumber, Ipv4Header, Ipv4HeaderSlice,
    Ipv6FlowLabel, Ipv6Header, Ipv6HeaderSlice, UdpHeader, UdpHeaderSlice,
};

use super::icrc::Icrc;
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
    fn ip_size(self) -> usize {
        match self {
            Self::V4(..) => Ipv4Header::MIN_LEN,
            Self::V6(..) => Ipv6Header::LEN,
        }
    }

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
        let ether_type = match self.hosts {
            Hosts::V4(..) => EtherType::IPV4,
            Hosts::V6(..) => EtherType::IPV6,
        };
        let udp_start = Ethernet2Header::LEN + self.hosts.ip_size();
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
    pub fn seal(&self, icrc: &mut Icrc, frame: &mut [u8]) {
        let end = frame.len() - ICRC_SIZE;
        let (covered, trailer) = frame.split_at_mut(end);
        trailer.copy_from_slice(&icrc.of(self.hosts.ip_size(), &covered[Ethernet2Header::LEN..]));
    }
}

/// A frame for RoCE's UDP port.
pub struct Arrival<'a> {
    pub dest_mac: MacAddress,
    pub met_congestion: bool,
    ip_size: usize,
    /// From the IP header to the ICRC.
    datagram: &'a [u8],
}

impl<'a> Arrival<'a> {
    /// RoCE has no VLAN tag here, and no IP options, extensions or fragments.
    #[inline(always)]
    pub fn recognise(frame: &'a [u8]) -> Option<Self> {
        let (ethernet, rest) = Ethernet2Header::from_slice(frame).ok()?;
        let (ip_size, size, ecn, is_plain_udp) = match ethernet.ether_type {
            EtherType::IPV4 => {
                let ip = Ipv4HeaderSlice::from_slice(rest).ok()?;
                let is_plain = ip.options().is_empty() && !ip.is_fragmenting_payload();
                let is_udp = ip.protocol() == IpNumber::UDP;
                (
                    Ipv4Header::MIN_LEN,
                    ip.total_len().into(),
                    ip.ecn(),
                    is_plain && is_udp,
                )
            }
            EtherType::IPV6 => {
                let ip = Ipv6HeaderSlice::from_slice(rest).ok()?;
                let size = Ipv6Header::LEN + usize::from(ip.payload_length());
                (
                    Ipv6Header::LEN,
                    size,
                    ip.ecn(),
                    ip.next_header() == IpNumber::UDP,
                )
            }
            _ => return None,
        };
        let datagram = rest.get(..size)?;
        let udp = UdpHeaderSlice::from_slice(datagram.get(ip_size..)?).ok()?;
        (is_plain_udp && udp.destination_port() == UDP_PORT).then_some(Self {
            dest_mac: MacAddress(ethernet.destination),
            met_congestion: ecn == IpEcn::CongestionExperienced,
            ip_size,
            datagram,
        })
    }

    pub fn ip_header(&self) -> &'a [u8] {
        &self.datagram[..self.ip_size]
    }

    /// Either kind of header ends with the two addresses.
    #[inline(always)]
    pub fn hosts(&self) -> Hosts {
        if let (_, &[source, destination]) = self.ip_header().as_rchunks::<16>() {
            return Hosts::V6(source.into(), destination.into());
        }
        let (words, _) = self.ip_header().as_chunks::<4>();
        Hosts::V4(words[3].into(), words[4].into())
    }

    /// The transport headers and the payload, if the ICRC vouches for them.
    pub fn verify(&self, icrc: &mut Icrc) -> Option<&'a [u8]> {
        let (covered, trailer) = self.datagram.split_last_chunk()?;
        let transport = covered.get(self.ip_size + UdpHeader::LEN..)?;
        let is_intact =
            transport.len() >= size_of::<Bth>() && icrc.of(self.ip_size, covered) == *trailer;
        is_intact.then_some(transport)
    }
}

pub fn is_congestion_notice(transport: &[u8]) -> bool {
    transport.first() == Some(&OPCODE_CNP)
}

/// Gives a RoCE frame that a test has altered the ICRC that fits it, if it has room for one.
#[cfg(any(test, feature = "fuzz"))]
pub fn reseal(frame: &mut [u8]) {
    let Some(arrival) = Arrival::recognise(frame) else {
        return;
    };
    let (ip_size, size) = (arrival.ip_size, arrival.datagram.len());
    if size >= ip_size + UdpHeader::LEN + size_of::<Bth>() + ICRC_SIZE {
        let (covered, trailer) =
            frame[Ethernet2Header::LEN..][..size].split_at_mut(size - ICRC_SIZE);
        trailer.copy_from_slice(&Icrc::default().of(ip_size, covered));
    }
}
