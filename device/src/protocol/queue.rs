//! Queue entries and doorbells.

use bitfield_struct::bitfield;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{CqId, EqId, Field, MemKey, RqId, SqId};
use crate::refusal::Refusal;

/// A WQE's size is a multiple of this basic unit.
pub const WQE_BU_SIZE: u32 = 32;
pub const MAX_SQE_SIZE: u32 = 512;
pub const MAX_RQE_SIZE: u32 = 256;
pub const INLINE_OOB_SMALL_SIZE: u32 = 8;
pub const INLINE_OOB_LARGE_SIZE: u32 = 24;
/// The OOB size, one dword too large, that means a large OOB and 16 bytes more.
pub const INLINE_OOB_EXTRA_LARGE: u32 = 28;
/// What the `RQ_CLIENT` doorbell has in place of a count of WQEs.
pub const RQ_CLIENT_ARM_NORMAL: u8 = 1;
/// The three owner bits count laps of an EQ or a CQ.
pub const OWNER_LAPS: u32 = 8;
/// Where the owner bits lie in an entry's last dword.
pub const OWNER_SHIFT: u32 = 29;

open_enums! {
    enum QueueType: u32 {
        SQ = 1,
        RQ = 2,
        CQ = 3,
        EQ = 4,
    }

    enum EqeType: u8 {
        COMPLETION = 3,
        THROTTLE = 4,
        TEST_EVENT = 64,
        HWC_INIT_EQ_ID_DB = 129,
        HWC_INIT_DATA = 130,
        HWC_INIT_DONE = 131,
        HWC_FPGA_RECONFIG = 132,
        HWC_SOC_RECONFIG_DATA = 133,
        HWC_SOC_SERVICE = 134,
        HWC_RESET_REQUEST = 135,
        RNIC_QP_FATAL = 176,
    }

    /// Offsets in a doorbell page.
    enum DoorbellRegister: u16 {
        SQ = 0x000,
        SHORT_SQ = 0x010,
        RQ = 0x400,
        RQ_CLIENT = 0x408,
        SHORT_RQ = 0x410,
        CQ = 0x800,
        SHORT_CQ = 0x810,
        DIM = 0x820,
        SHORT_EQ = 0xff0,
        EQ = 0xff8,
    }
}

layouts! {
    struct WqeHeader[8] {
        format: WqeFormat,
        reserved: [u8; 2],
        last_vbytes: u8,
        flags: WqeFlags,
    }

    struct Sge[16] {
        address: u64,
        mem_key: MemKey,
        size: u32,
    }

    struct Eqe[16] {
        details: [u32; 3],
        kind: EqeType,
        reserved: [u8; 2],
        owner: u8,
    }

    struct Cqe[64] {
        data: [u8; 60],
        info: CqeInfo,
    }
}

#[bitfield(u8)]
#[derive(FromBytes, IntoBytes, Immutable)]
pub struct WqeFormat {
    /// How many of its SGEs only fill it up to a fixed size.
    #[bits(5)]
    pub num_pad_sge: u8,
    /// Its fences are those of [`WqeFlags`].
    pub generation1: bool,
    #[bits(2)]
    __: u8,
}

#[bitfield(u32)]
#[derive(FromBytes, IntoBytes, Immutable)]
pub struct WqeFlags {
    pub num_sge: u8,
    #[bits(3)]
    pub inline_oob_size_div4: u32,
    pub client_oob_in_sgl: bool,
    __: bool,
    pub fence: bool,
    pub fence_extended: bool,
    __: bool,
    #[bits(14)]
    pub client_data_unit: u16,
    #[bits(2)]
    __: u8,
}

#[bitfield(u32)]
#[derive(FromBytes, IntoBytes, Immutable)]
pub struct CqeInfo {
    #[bits(24)]
    pub wq_num: u32,
    pub is_sq: bool,
    #[bits(4)]
    __: u8,
    #[bits(3)]
    pub owner_bits: u8,
}

impl CqeInfo {
    pub const QUEUE: Field = Field::bits("queue", 0, Self::WQ_NUM_OFFSET, Self::WQ_NUM_BITS);
}

/// Where in its SQ a completed send lies.
#[bitfield(u32)]
#[derive(FromBytes, IntoBytes, Immutable)]
pub struct SendPosition {
    #[bits(5)]
    pub sgl_offset: u8,
    /// In basic units.
    #[bits(27)]
    pub wqe_offset: u32,
}

impl SendPosition {
    pub const WQE_OFFSET: Field = Field::bits(
        "wqe_offset",
        0,
        Self::WQE_OFFSET_OFFSET,
        Self::WQE_OFFSET_BITS,
    );

    pub fn of(byte_offset: u32) -> Self {
        Self::new().with_wqe_offset(byte_offset / WQE_BU_SIZE)
    }
}

/// An SQ's or RQ's doorbell: the producer's position in bytes.
#[bitfield(u64)]
pub struct WqDoorbell {
    #[bits(24)]
    pub id: u32,
    pub wqe_cnt: u8,
    pub tail_ptr: u32,
}

/// A CQ's or EQ's doorbell: the consumer's position in entries.
#[bitfield(u64)]
pub struct NotifyDoorbell {
    /// An EQ's id has only 16 bits.
    #[bits(24)]
    pub id: u32,
    __: u8,
    #[bits(31)]
    pub tail_ptr: u32,
    pub arm: bool,
}

/// The doorbell of a 32-bit program, which gives a distance, not a position.
#[bitfield(u32)]
pub struct ShortDoorbell {
    pub increment: u16,
    #[bits(12)]
    pub id: u32,
    #[bits(3)]
    __: u8,
    pub arm: bool,
}

/// Changes a CQ's interrupt moderation.
#[bitfield(u64)]
pub struct DimDoorbell {
    #[bits(24)]
    pub id: u32,
    __: u8,
    #[bits(10)]
    pub mod_usec: u16,
    #[bits(5)]
    __: u8,
    pub mod_usec_vld: bool,
    #[bits(8)]
    pub mod_comps: u16,
    #[bits(7)]
    __: u8,
    pub mod_comps_vld: bool,
}

/// How a doorbell moves the driver's pointer.
#[derive(Clone, Copy, Debug)]
pub enum Move {
    To(u32),
    By(u32),
}

#[derive(Clone, Copy, Debug)]
pub enum Doorbell {
    Sq(SqId, Move),
    Rq(RqId, Move),
    Cq {
        id: CqId,
        tail: Move,
        arm: bool,
    },
    Eq {
        id: EqId,
        tail: Move,
        arm: bool,
    },
    Dim(DimDoorbell),
    /// Asks for a CQE once an RC requester has completed this PSN.
    PsnArm(RqId, u32),
}

impl Doorbell {
    pub fn queue(self) -> u32 {
        match self {
            Self::Sq(SqId(id), _) | Self::Rq(RqId(id), _) | Self::PsnArm(RqId(id), _) => id,
            Self::Cq { id: CqId(id), .. } | Self::Eq { id: EqId(id), .. } => id,
            Self::Dim(dim) => dim.id(),
        }
    }

    /// What it says, by name.
    pub fn numbers(self) -> Vec<(&'static str, u32)> {
        let pointer = |pointer| match pointer {
            Move::To(position) => ("position", position),
            Move::By(distance) => ("increment", distance),
        };
        let mut numbers = vec![("queue", self.queue())];
        match self {
            Self::Sq(_, head) | Self::Rq(_, head) => numbers.push(pointer(head)),
            Self::Cq { tail, arm, .. } | Self::Eq { tail, arm, .. } => {
                numbers.extend([pointer(tail), ("arm", arm.into())])
            }
            Self::Dim(dim) => {
                numbers.extend(
                    dim.mod_usec_vld()
                        .then(|| ("mod_usec", dim.mod_usec().into())),
                );
                numbers.extend(
                    dim.mod_comps_vld()
                        .then(|| ("mod_comps", dim.mod_comps().into())),
                );
            }
            Self::PsnArm(_, psn) => numbers.push(("psn", psn)),
        }
        numbers
    }

    /// Its name, and the field that does not move with its queue. `data` is what it was decoded from.
    pub fn shape(self, data: &[u8]) -> (&'static str, (&'static str, u32)) {
        let value = data.try_into().map_or(0, u64::from_le_bytes);
        let count = ("wqe_cnt", WqDoorbell::from(value).wqe_cnt().into());
        match self {
            Self::Sq(..) => ("an SQ's doorbell", count),
            Self::Rq(..) | Self::PsnArm(..) => ("an RQ's doorbell", count),
            Self::Cq { arm, .. } => ("a CQ's doorbell", ("arm", arm.into())),
            Self::Eq { arm, .. } => ("an EQ's doorbell", ("arm", arm.into())),
            Self::Dim(_) => ("a doorbell for moderation", ("value", (value >> 32) as u32)),
        }
    }

    pub fn decode(register: DoorbellRegister, data: &[u8]) -> Result<Self, Refusal> {
        let decoded = match (data.try_into(), data.try_into()) {
            (Ok(dword), _) => Self::short(register, u32::from_le_bytes(dword).into()),
            (_, Ok(qword)) => Self::long(register, u64::from_le_bytes(qword)),
            _ => None,
        };
        decoded.ok_or_else(|| {
            // The second half of a doorbell that was written in two is no new register.
            let is_known = |&(_, start): &(_, u64)| start == u64::from(register.0 & !7);
            match data {
                &[_, _, _, kind, _, _, _, _] if register == DoorbellRegister::RQ_CLIENT => {
                    Refusal::unexpected("client type", kind, &[])
                }
                _ if DoorbellRegister::NAMES.iter().any(is_known) => {
                    Refusal::invalid("the size of the write", data.len() as u64)
                }
                _ => Refusal::unknown_value("register offset", register.0),
            }
        })
    }

    fn long(register: DoorbellRegister, value: u64) -> Option<Self> {
        let (wq, notify) = (WqDoorbell::from(value), NotifyDoorbell::from(value));
        let (head, tail, arm) = (
            Move::To(wq.tail_ptr()),
            Move::To(notify.tail_ptr()),
            notify.arm(),
        );
        let (cq, eq) = (CqId(notify.id()), EqId(notify.id() & 0xffff));
        Some(match register {
            DoorbellRegister::SQ => Self::Sq(SqId(wq.id()), head),
            DoorbellRegister::RQ => Self::Rq(RqId(wq.id()), head),
            DoorbellRegister::CQ => Self::Cq { id: cq, tail, arm },
            DoorbellRegister::EQ => Self::Eq { id: eq, tail, arm },
            DoorbellRegister::DIM => Self::Dim(value.into()),
            DoorbellRegister::RQ_CLIENT if wq.wqe_cnt() == RQ_CLIENT_ARM_NORMAL => {
                Self::PsnArm(RqId(wq.id()), wq.tail_ptr())
            }
            _ => return None,
        })
    }

    fn short(register: DoorbellRegister, value: ShortDoorbell) -> Option<Self> {
        let (id, tail, arm) = (value.id(), Move::By(value.increment().into()), value.arm());
        let (cq, eq) = (CqId(id), EqId(id));
        Some(match register {
            DoorbellRegister::SHORT_SQ => Self::Sq(SqId(id), tail),
            DoorbellRegister::SHORT_RQ => Self::Rq(RqId(id), tail),
            DoorbellRegister::SHORT_CQ => Self::Cq { id: cq, tail, arm },
            DoorbellRegister::SHORT_EQ => Self::Eq { id: eq, tail, arm },
            _ => return None,
        })
    }
}
