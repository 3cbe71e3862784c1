//! Receive steering: which RQ gets a frame.

use super::headers::{Headers, Protocol};
use crate::protocol::WqHandle;
use crate::protocol::eth::{HASH_KEY_SIZE, HashType};

/// The source and the destination port, which begin TCP and UDP headers alike.
const PORTS_SIZE: usize = 4;

#[derive(Clone)]
pub struct Steering {
    pub rx_enabled: bool,
    pub rss_enabled: bool,
    pub default: Option<WqHandle>,
    pub key: [u8; HASH_KEY_SIZE],
    pub table: Vec<WqHandle>,
    /// A set of [`HashType`] bits.
    pub hash_types: u16,
}

impl Default for Steering {
    fn default() -> Self {
        Self {
            rx_enabled: false,
            rss_enabled: false,
            default: None,
            key: [0; HASH_KEY_SIZE],
            table: Vec::new(),
            hash_types: u16::MAX,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Hash {
    pub kind: HashType,
    pub value: u32,
}

impl Steering {
    pub fn hash(&self, frame: &[u8], headers: &Headers) -> Option<Hash> {
        let enabled = |kind: HashType| self.rss_enabled && self.hash_types & kind.0 != 0;
        let (ip, tcp, udp) = if headers.is_ipv4 {
            (HashType::IPV4, HashType::TCP_IPV4, HashType::UDP_IPV4)
        } else {
            (HashType::IPV6, HashType::TCP_IPV6, HashType::UDP_IPV6)
        };
        let (kind, ports) = match &headers.transport {
            Some((Protocol::Tcp, at)) if enabled(tcp) => (tcp, &frame[at.start..][..PORTS_SIZE]),
            Some((Protocol::Udp, at)) if enabled(udp) => (udp, &frame[at.start..][..PORTS_SIZE]),
            _ if enabled(ip) => (ip, &[][..]),
            _ => return None,
        };
        let input = frame[headers.addresses.clone()].iter().chain(ports);
        let value = toeplitz(&self.key, input.copied());
        Some(Hash { kind, value })
    }

    pub fn target(&self, hash: Option<Hash>) -> Option<WqHandle> {
        let index = hash.and_then(|hash| (hash.value as usize).checked_rem(self.table.len()));
        index.map(|index| self.table[index]).or(self.default)
    }
}

/// For each set bit of the input, XORs in the 32 key bits that start there.
fn toeplitz(key: &[u8; HASH_KEY_SIZE], input: impl Iterator<Item = u8>) -> u32 {
    let mut hash = 0;
    for (byte, key) in input.zip(key.windows(5)) {
        let window = key
            .iter()
            .fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        for bit in (0..8).filter(|bit| byte & 0x80 >> bit != 0) {
            hash ^= (window >> (8 - bit)) as u32;
        }
    }
    hash
}
