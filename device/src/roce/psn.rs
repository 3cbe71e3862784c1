//! Packet and message sequence numbers, which have 24 bits and wrap.

use std::ops::{Add, Sub};

const MASK: u32 = (1 << 24) - 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Psn(u32);

impl Psn {
    pub fn new(raw: u32) -> Self {
        Self(raw & MASK)
    }

    pub fn get(self) -> u32 {
        self.0
    }

    pub fn previous(self) -> Self {
        self + MASK
    }

    /// Half of all numbers lie before any one of them.
    pub fn is_before(self, other: Self) -> bool {
        self - other > MASK / 2
    }
}

impl Add<u32> for Psn {
    type Output = Self;

    fn add(self, count: u32) -> Self {
        Self::new(self.0.wrapping_add(count))
    }
}

impl Sub for Psn {
    type Output = u32;

    /// The steps forward from `earlier`.
    fn sub(self, earlier: Self) -> u32 {
        Self::new(self.0.wrapping_sub(earlier.0)).0
    }
}
