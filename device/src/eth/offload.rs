//! Checksums and TCP segmentation.

use std::ops::Range;

use etherparse::checksum::Sum16BitWords;
use etherparse::{Ipv6Header, TcpHeaderSlice};

use super::headers::{Headers, Protocol, be16};
use crate::protocol::eth::RxFlags;

// Offsets in their headers.
const IPV4_TOTAL_LENGTH: usize = 2;
const IPV4_ID: usize = 4;
const IPV4_CHECKSUM: usize = 10;
const IPV6_PAYLOAD_LENGTH: usize = 4;
const TCP_SEQUENCE: usize = 4;
const TCP_FLAGS: usize = 13;

// These bound what one WQE can turn into. Linux stays within both.
const MAX_TSO_HEADER_SIZE: usize = 256;
const MAX_TSO_SEGMENTS: usize = u16::MAX as usize;

const TCP_FIN: u8 = 0x01;
const TCP_PSH: u8 = 0x08;
const TCP_CWR: u8 = 0x80;

fn put(frame: &mut [u8], offset: usize, value: &[u8]) {
    frame[offset..][..value.len()].copy_from_slice(value);
}

pub fn fill_ipv4_checksum(frame: &mut [u8], header: Range<usize>) {
    put(frame, header.start + IPV4_CHECKSUM, &[0, 0]);
    let sum = Sum16BitWords::new().add_slice(&frame[header.clone()]);
    put(
        frame,
        header.start + IPV4_CHECKSUM,
        &sum.ones_complement().to_ne_bytes(),
    );
}

/// Completes a checksum field that the driver has seeded with the sum of the
/// pseudo-header. `unseeded` is whatever that seed lacks.
pub fn fill_transport_checksum(
    frame: &mut [u8],
    protocol: Protocol,
    datagram: Range<usize>,
    unseeded: Sum16BitWords,
) {
    let sum = unseeded.add_slice(&frame[datagram.clone()]);
    let checksum = match protocol {
        Protocol::Tcp => sum.ones_complement(),
        Protocol::Udp => sum.to_ones_complement_with_no_zero(),
    };
    put(
        frame,
        datagram.start + protocol.checksum_offset(),
        &checksum.to_ne_bytes(),
    );
}

/// Judges a received frame's checksums. What cannot be judged gets no verdict.
pub fn verify_checksums(frame: &[u8], headers: &Headers, flags: &mut RxFlags) {
    if headers.is_ipv4 {
        let header = &frame[headers.ip.clone()];
        let is_good = Sum16BitWords::new().add_slice(header).ones_complement() == 0;
        flags.set_iphdr_csum_succeed(is_good);
        flags.set_iphdr_csum_fail(!is_good);
    }

    let Some((protocol, range)) = headers.transport.clone().filter(|_| !headers.incomplete) else {
        return;
    };
    let datagram = &frame[range];
    if protocol == Protocol::Udp && be16(datagram, protocol.checksum_offset()) == Some(0) {
        return;
    }
    let pseudo_header = headers.pseudo_header(frame, protocol, datagram.len());
    let good = pseudo_header.add_slice(datagram).ones_complement() == 0;
    *flags = match protocol {
        Protocol::Tcp => flags.with_tcp_csum_succeed(good).with_tcp_csum_fail(!good),
        Protocol::Udp => flags.with_udp_csum_succeed(good).with_udp_csum_fail(!good),
    };
}

/// A TCP packet that is to leave as several frames.
pub struct Segmenter<'a> {
    packet: &'a [u8],
    headers: Headers,
    tcp: TcpHeaderSlice<'a>,
    tcp_offset: usize,
    mss: usize,
}

impl<'a> Segmenter<'a> {
    pub fn new(packet: &'a [u8], mss: u16) -> Option<Self> {
        let headers = Headers::parse(packet).filter(|_| mss > 0)?;
        let (Protocol::Tcp, datagram) = headers.transport.clone()? else {
            return None;
        };
        let segmenter = Self {
            packet,
            headers,
            tcp: TcpHeaderSlice::from_slice(&packet[datagram.start..]).ok()?,
            tcp_offset: datagram.start,
            mss: mss.into(),
        };
        let bounded =
            segmenter.header_size() <= MAX_TSO_HEADER_SIZE && segmenter.count() <= MAX_TSO_SEGMENTS;
        bounded.then_some(segmenter)
    }

    pub fn header_size(&self) -> usize {
        self.tcp_offset + self.tcp.slice().len()
    }

    pub fn count(&self) -> usize {
        (self.packet.len() - self.header_size())
            .div_ceil(self.mss)
            .max(1)
    }

    pub fn longest_frame(&self) -> usize {
        self.packet.len().min(self.header_size() + self.mss)
    }

    /// Makes `frame` the segment numbered `index`.
    pub fn build(&self, index: usize, frame: &mut Vec<u8>) {
        let (header, payload) = self.packet.split_at(self.header_size());
        let sent = index * self.mss;
        frame.clear();
        frame.extend(header);
        frame.extend(&payload[sent..payload.len().min(sent + self.mss)]);
        self.adjust_ip(index, frame);

        let sequence = self.tcp.sequence_number().wrapping_add(sent as u32);
        put(
            frame,
            self.tcp_offset + TCP_SEQUENCE,
            &sequence.to_be_bytes(),
        );
        if index > 0 {
            frame[self.tcp_offset + TCP_FLAGS] &= !TCP_CWR;
        }
        if index + 1 < self.count() {
            frame[self.tcp_offset + TCP_FLAGS] &= !(TCP_FIN | TCP_PSH);
        }
        // The driver's seed leaves out the length, which differs by segment.
        let datagram = self.tcp_offset..frame.len();
        let length = Sum16BitWords::new().add_2bytes((datagram.len() as u16).to_be_bytes());
        fill_transport_checksum(frame, Protocol::Tcp, datagram, length);
    }

    fn adjust_ip(&self, index: usize, frame: &mut [u8]) {
        let start = self.headers.ip.start;
        let length = (frame.len() - start) as u16;
        if self.headers.is_ipv4 {
            let id = be16(frame, start + IPV4_ID)
                .unwrap_or(0)
                .wrapping_add(index as u16);
            put(frame, start + IPV4_TOTAL_LENGTH, &length.to_be_bytes());
            put(frame, start + IPV4_ID, &id.to_be_bytes());
            fill_ipv4_checksum(frame, self.headers.ip.clone());
        } else {
            let length = length - Ipv6Header::LEN as u16;
            put(frame, start + IPV6_PAYLOAD_LENGTH, &length.to_be_bytes());
        }
    }
}
