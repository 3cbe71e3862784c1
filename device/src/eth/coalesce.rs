//! Several received packets in one CQE.

use zerocopy::FromZeros;

use crate::protocol::eth::{CqeHeader, CqeType, RxCompOob, RxFlags};

/// How many packets a CQE may hold.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Coalescing {
    #[default]
    One = 1,
    Four = 4,
    Eight = 8,
}

/// A receive CQE that has not been posted yet.
pub struct Batch {
    mode: Coalescing,
    count: usize,
    pub completion: RxCompOob,
}

impl Batch {
    pub fn new(mode: Coalescing, flags: RxFlags, wqe_offset: u32) -> Self {
        let completion = RxCompOob {
            flags,
            rx_wqe_offset: wqe_offset,
            ..FromZeros::new_zeroed()
        };
        Self {
            mode,
            count: 0,
            completion,
        }
    }

    /// The packets of a CQE share one set of flags.
    pub fn suits(&self, flags: RxFlags) -> bool {
        self.completion.flags.into_bits() == flags.into_bits()
    }

    pub fn is_full(&self) -> bool {
        self.count == self.mode as usize
    }

    pub fn add(&mut self, length: u16, hash: u32) {
        let slots = &mut self.completion.ppi;
        let kind = match self.mode {
            Coalescing::Eight => {
                let slot = &mut slots[self.count / 2];
                match self.count % 2 {
                    0 => slot.set_first_of_two(length, hash),
                    _ => (slot.pkt_len1, slot.pkt_hash) = (length, hash),
                }
                CqeType::RX_COALESCED_8
            }
            Coalescing::One | Coalescing::Four => {
                let slot = &mut slots[self.count];
                (slot.pkt_len, slot.pkt_hash) = (length, hash);
                if self.count == 0 {
                    CqeType::RX_OKAY
                } else {
                    CqeType::RX_COALESCED_4
                }
            }
        };
        self.completion.cqe_hdr = CqeHeader::of(kind);
        self.count += 1;
    }
}
