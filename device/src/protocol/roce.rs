//! RoCEv2's transport headers, under the InfiniBand specification's names.

use bitfield_struct::bitfield;
use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const UDP_PORT: u16 = 4791;
pub const DEFAULT_PKEY: u16 = 0xffff;
/// The bit of a P_Key that tells full from limited membership.
pub const PKEY_MEMBERSHIP: u16 = 0x8000;
pub const GSI_QKEY: u32 = 0x8001_0000;
pub const ICRC_SIZE: usize = 4;
/// The room for the network header at the start of a datagram's buffer.
pub const GRH_SIZE: usize = 40;
/// The whole opcode of a congestion notification packet.
pub const OPCODE_CNP: u8 = 0x81;
/// An ACK's credit count that turns end-to-end flow control off.
pub const NO_CREDITS: u8 = 0x1f;

open_enums! {
    /// The top three bits of an opcode.
    enum Service: u8 {
        RC = 0,
        UC = 1,
        UD = 3,
    }

    enum SyndromeKind: u8 {
        ACK = 0,
        RNR_NAK = 1,
        NAK = 3,
    }

    enum NakCode: u8 {
        PSN_SEQUENCE_ERROR = 0,
        INVALID_REQUEST = 1,
        REMOTE_ACCESS_ERROR = 2,
        REMOTE_OPERATIONAL_ERROR = 3,
    }
}

layouts! {
    /// A big-endian number of 24 bits.
    struct U24[3] {
        bytes: [u8; 3],
    }

    struct Bth[12] {
        opcode: BthOpcode,
        flags: BthFlags,
        pkey: U16,
        /// FECN and BECN, which the ICRC leaves out.
        congestion: u8,
        dest_qp: U24,
        ack: BthAck,
        psn: U24,
    }

    struct Reth[16] {
        virtual_address: U64,
        rkey: U32,
        dma_length: U32,
    }

    struct Aeth[4] {
        syndrome: Syndrome,
        msn: U24,
    }

    struct Deth[8] {
        qkey: U32,
        reserved: u8,
        src_qp: U24,
    }
}

impl U24 {
    pub fn new(value: u32) -> Self {
        let [_, bytes @ ..] = value.to_be_bytes();
        Self { bytes }
    }

    pub fn get(self) -> u32 {
        let [high, middle, low] = self.bytes;
        u32::from_be_bytes([0, high, middle, low])
    }
}

#[bitfield(u8)]
#[derive(FromBytes, IntoBytes, Immutable)]
pub struct BthOpcode {
    #[bits(5)]
    pub operation: usize,
    #[bits(3)]
    pub service: u8,
}

#[bitfield(u8)]
#[derive(FromBytes, IntoBytes, Immutable)]
pub struct BthFlags {
    #[bits(4)]
    pub version: u8,
    #[bits(2)]
    pub pad_count: usize,
    pub migrated: bool,
    pub solicited: bool,
}

#[bitfield(u8)]
#[derive(FromBytes, IntoBytes, Immutable)]
pub struct BthAck {
    #[bits(7)]
    __: u8,
    pub requested: bool,
}

#[bitfield(u8)]
#[derive(FromBytes, IntoBytes, Immutable, PartialEq, Eq)]
pub struct Syndrome {
    /// Credits, an RNR timer or a [`NakCode`].
    #[bits(5)]
    pub value: u8,
    #[bits(2)]
    pub kind: u8,
    __: bool,
}

impl Syndrome {
    pub const ACK: Self = Self::new().with_value(NO_CREDITS);

    pub fn nak(code: NakCode) -> Self {
        Self::new()
            .with_kind(SyndromeKind::NAK.0)
            .with_value(code.0)
    }

    pub fn rnr_nak(timer: u8) -> Self {
        Self::new()
            .with_kind(SyndromeKind::RNR_NAK.0)
            .with_value(timer)
    }
}
