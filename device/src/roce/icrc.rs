//! The invariant CRC of a packet.

use std::mem::offset_of;

use arrayvec::ArrayVec;
use crc32fast::Hasher;
use etherparse::{Ipv4Header, Ipv6Header, UdpHeader};

use crate::protocol::roce::{Bth, ICRC_SIZE};

const LRH_SIZE: usize = 8;
const UDP_CHECKSUM: usize = 6;
/// What follows the IP header and is the same in the middle packets of a message.
const STEADY_SIZE: usize = UdpHeader::LEN + offset_of!(Bth, ack);

/// Computes ICRCs. It keeps the last packet's head, and the CRC's state after that.
#[derive(Default)]
pub struct Icrc {
    head: ArrayVec<u8, { Ipv6Header::LEN + STEADY_SIZE }>,
    after_head: Hasher,
}

impl Icrc {
    /// For an IP packet that holds at least a BTH, and has no options.
    pub fn of(&mut self, ip_size: usize, packet: &[u8]) -> [u8; ICRC_SIZE] {
        let (head, rest) = packet.split_at(ip_size + STEADY_SIZE);
        if *self.head != *head {
            self.begin_with(ip_size, head);
        }
        let mut crc = self.after_head.clone();
        crc.update(rest);
        crc.finalize().to_le_bytes()
    }

    /// Whatever a router may change counts as ones, and so does InfiniBand's absent local route header.
    fn begin_with(&mut self, ip_size: usize, head: &[u8]) {
        let mut invariant = [0xff; LRH_SIZE + Ipv6Header::LEN + STEADY_SIZE];
        let invariant = &mut invariant[..LRH_SIZE + head.len()];
        invariant[LRH_SIZE..].copy_from_slice(head);
        let (ip, udp) = invariant[LRH_SIZE..].split_at_mut(ip_size);
        if ip_size == Ipv4Header::MIN_LEN {
            // Type of service, then time to live and checksum.
            (ip[1], ip[8], ip[10], ip[11]) = (0xff, 0xff, 0xff, 0xff);
        } else {
            // Traffic class and flow label, then hop limit.
            ip[0] |= 0x0f;
            (ip[1], ip[2], ip[3], ip[7]) = (0xff, 0xff, 0xff, 0xff);
        }
        udp[UDP_CHECKSUM..UdpHeader::LEN].fill(0xff);
        udp[UdpHeader::LEN + offset_of!(Bth, congestion)] = 0xff;
        self.after_head.reset();
        self.after_head.update(invariant);
        self.head = head.try_into().unwrap_or_default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_routers_change_is_left_out_whatever_came_before() {
        let mut used = Icrc::default();
        for (ip_size, variant) in [
            (20, &[1, 8, 10, 11, 26, 27, 32][..]),
            (40, &[0, 1, 2, 3, 7, 46, 47, 52]),
        ] {
            let packet = vec![0x60; 100];
            for place in 0..packet.len() {
                let mut other = packet.clone();
                other[place] ^= 1;
                let is_same = used.of(ip_size, &packet) == used.of(ip_size, &other);
                assert_eq!(is_same, variant.contains(&place), "{ip_size} {place}");
                assert_eq!(
                    used.of(ip_size, &other),
                    Icrc::default().of(ip_size, &other)
                );
            }
        }
    }
}
