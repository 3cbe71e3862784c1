//! Frames with correct checksums, built by code that is not the device's.

use std::net::{IpAddr, SocketAddr};

use etherparse::{PacketBuilder, PacketBuilderStep};

pub const V4: [&str; 2] = ["192.0.2.1:1000", "192.0.2.2:2000"];
pub const V6: [&str; 2] = ["[2001:db8::1]:1000", "[2001:db8::2]:2000"];
pub const SEQUENCE: u32 = u32::MAX - 1500;

fn ip(ends: [&str; 2]) -> (PacketBuilderStep<etherparse::IpHeaders>, u16, u16) {
    let [from, to] = ends.map(|end| end.parse::<SocketAddr>().unwrap());
    let link = PacketBuilder::ethernet2([2, 0, 0, 0, 0, 1], [2, 0, 0, 0, 0, 2]);
    let packet = match (from.ip(), to.ip()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => link.ipv4(from.octets(), to.octets(), 64),
        (IpAddr::V6(from), IpAddr::V6(to)) => link.ipv6(from.octets(), to.octets(), 64),
        _ => panic!("the families differ"),
    };
    (packet, from.port(), to.port())
}

pub fn udp(ends: [&str; 2], payload: &[u8]) -> Vec<u8> {
    let (packet, from, to) = ip(ends);
    let mut frame = Vec::new();
    packet.udp(from, to).write(&mut frame, payload).unwrap();
    frame
}

/// A segment with CWR, PSH and FIN set.
pub fn tcp(ends: [&str; 2], payload: &[u8]) -> Vec<u8> {
    let (packet, from, to) = ip(ends);
    let mut frame = Vec::new();
    let segment = packet.tcp(from, to, SEQUENCE, 512).cwr().psh().fin();
    segment.write(&mut frame, payload).unwrap();
    frame
}

pub fn icmp(ends: [&str; 2]) -> Vec<u8> {
    let mut frame = Vec::new();
    ip(ends)
        .0
        .icmpv4_echo_request(1, 1)
        .write(&mut frame, &[])
        .unwrap();
    frame
}

pub fn pattern(size: usize) -> Vec<u8> {
    (0..size).map(|index| (index % 251) as u8).collect()
}

/// Puts the sum of the pseudo-header in the transport checksum, as drivers do.
/// For TSO they also zero the IP length, and leave it out of the sum.
pub fn seed(frame: &mut [u8], tso: bool) {
    let is_ipv4 = frame[14] >> 4 == 4;
    let (length, protocol, addresses) = if is_ipv4 {
        (16, 23, 26..34)
    } else {
        (18, 20, 22..54)
    };
    let (protocol, transport) = (u32::from(frame[protocol]), addresses.end);
    let words = frame[addresses]
        .chunks(2)
        .map(|pair| u32::from(pair[0]) << 8 | u32::from(pair[1]));
    let sum = words.sum::<u32>()
        + protocol
        + if tso {
            0
        } else {
            (frame.len() - transport) as u32
        };
    let field = transport + if protocol == 6 { 16 } else { 6 };
    frame[field..][..2].copy_from_slice(&((sum % 0xffff) as u16).to_be_bytes());
    if tso {
        frame[length..][..2].fill(0);
    }
}
