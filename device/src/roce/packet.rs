//! The transport headers of a packet, to and from their bytes.

use zerocopy::big_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::psn::Psn;
use crate::protocol::roce::*;
use crate::protocol::{MemKey, RqId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Send,
    Write,
    ReadRequest,
    ReadResponse,
    Acknowledge,
    /// A request that the device cannot carry out, such as an atomic one.
    Unsupported,
}

/// A packet's place in its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    First,
    Middle,
    Last,
    Only,
}

impl Position {
    pub fn of(index: u32, count: u32) -> Self {
        match (index == 0, index + 1 == count) {
            (true, true) => Self::Only,
            (true, false) => Self::First,
            (false, true) => Self::Last,
            (false, false) => Self::Middle,
        }
    }

    pub fn is_first(self) -> bool {
        matches!(self, Self::First | Self::Only)
    }

    pub fn is_last(self) -> bool {
        matches!(self, Self::Last | Self::Only)
    }
}

/// What the low five bits of an opcode mean, and whether an immediate follows.
const OPCODES: [(Operation, Position, bool); 18] = {
    use Operation::*;
    use Position::*;
    [
        (Send, First, false),
        (Send, Middle, false),
        (Send, Last, false),
        (Send, Last, true),
        (Send, Only, false),
        (Send, Only, true),
        (Write, First, false),
        (Write, Middle, false),
        (Write, Last, false),
        (Write, Last, true),
        (Write, Only, false),
        (Write, Only, true),
        (ReadRequest, Only, false),
        (ReadResponse, First, false),
        (ReadResponse, Middle, false),
        (ReadResponse, Last, false),
        (ReadResponse, Only, false),
        (Acknowledge, Only, false),
    ]
};

/// Of RC alone. A key follows.
const SEND_LAST_WITH_INVALIDATE: usize = 0x16;
const SEND_ONLY_WITH_INVALIDATE: usize = 0x17;

/// How many packets, and so PSNs, a message takes.
pub fn packet_count(length: u32, mtu: u32) -> u32 {
    length.div_ceil(mtu).max(1)
}

/// The opcode decides which of the optional headers are on the wire.
#[derive(Clone, Copy, Debug)]
pub struct Packet {
    pub service: Service,
    pub operation: Operation,
    pub position: Position,
    pub dest_qpn: RqId,
    pub psn: Psn,
    pub ack_requested: bool,
    pub solicited: bool,
    pub deth: Option<Deth>,
    pub reth: Option<Reth>,
    pub aeth: Option<Aeth>,
    pub immediate: Option<u32>,
    pub invalidate: Option<MemKey>,
}

impl Packet {
    pub fn new(service: Service, operation: Operation, dest_qpn: RqId, psn: Psn) -> Self {
        Self {
            service,
            operation,
            position: Position::Only,
            dest_qpn,
            psn,
            ack_requested: false,
            solicited: false,
            deth: None,
            reth: None,
            aeth: None,
            immediate: None,
            invalidate: None,
        }
    }

    pub fn needs_reth(&self) -> bool {
        matches!(self.operation, Operation::Write | Operation::ReadRequest)
            && self.position.is_first()
    }

    pub fn needs_aeth(&self) -> bool {
        self.is_response() && self.position != Position::Middle
    }

    pub fn is_response(&self) -> bool {
        matches!(
            self.operation,
            Operation::ReadResponse | Operation::Acknowledge
        )
    }

    pub fn headers_size(&self) -> usize {
        size_of::<Bth>()
            + size_of_val(self.deth.as_slice())
            + size_of_val(self.reth.as_slice())
            + size_of_val(self.aeth.as_slice())
            + size_of_val(self.immediate.as_slice())
            + size_of_val(self.invalidate.as_slice())
    }

    /// Fills `out` with the headers for a payload that `pad_count` bytes will follow.
    pub fn encode(&self, pad_count: usize, mut out: &mut [u8]) {
        let meaning = (self.operation, self.position, self.immediate.is_some());
        let operation = match (self.invalidate, self.position) {
            (None, _) => OPCODES.iter().position(|known| *known == meaning),
            (Some(_), Position::Only) => Some(SEND_ONLY_WITH_INVALIDATE),
            (Some(_), _) => Some(SEND_LAST_WITH_INVALIDATE),
        };
        let bth = Bth {
            opcode: BthOpcode::new()
                .with_service(self.service.0)
                .with_operation(operation.unwrap_or(OPCODES.len() + 1)),
            // A queue pair with no alternate path counts as migrated.
            flags: BthFlags::new()
                .with_pad_count(pad_count)
                .with_migrated(true)
                .with_solicited(self.solicited),
            pkey: DEFAULT_PKEY.into(),
            congestion: 0,
            dest_qp: U24::new(self.dest_qpn.0),
            ack: BthAck::new().with_requested(self.ack_requested),
            psn: U24::new(self.psn.get()),
        };
        put(Some(bth), &mut out);
        put(self.deth, &mut out);
        put(self.reth, &mut out);
        put(self.aeth, &mut out);
        put(self.immediate.map(U32::new), &mut out);
        put(self.invalidate.map(|key| U32::new(key.0)), &mut out);
    }

    /// Splits what lies between the UDP header and the ICRC into headers and payload.
    #[inline(always)]
    pub fn decode(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (bth, mut rest) = Bth::read_from_prefix(bytes).ok()?;
        if bth.flags.version() != 0 || bth.pkey.get() | PKEY_MEMBERSHIP != DEFAULT_PKEY {
            return None;
        }
        let unknown = (Operation::Unsupported, Position::Only, false);
        let (service, number) = (Service(bth.opcode.service()), bth.opcode.operation());
        let invalidating = match (service, number) {
            (Service::RC, SEND_LAST_WITH_INVALIDATE) => Some(Position::Last),
            (Service::RC, SEND_ONLY_WITH_INVALIDATE) => Some(Position::Only),
            _ => None,
        };
        let (operation, position, has_immediate) = match invalidating {
            Some(position) => (Operation::Send, position, false),
            None => *OPCODES.get(number).unwrap_or(&unknown),
        };
        let mut packet = Self {
            position,
            ack_requested: bth.ack.requested(),
            solicited: bth.flags.solicited(),
            ..Self::new(
                service,
                operation,
                RqId(bth.dest_qp.get()),
                Psn::new(bth.psn.get()),
            )
        };
        packet.deth = take_if(service == Service::UD, &mut rest)?;
        packet.reth = take_if(packet.needs_reth(), &mut rest)?;
        packet.aeth = take_if(packet.needs_aeth(), &mut rest)?;
        packet.immediate = take_if(has_immediate, &mut rest)?.map(U32::get);
        let key: Option<U32> = take_if(invalidating.is_some(), &mut rest)?;
        packet.invalidate = key.map(|key| MemKey(key.get()));
        let size = rest.len().checked_sub(bth.flags.pad_count())?;
        Some((packet, &rest[..size]))
    }
}

fn put<Header: IntoBytes + Immutable>(header: Option<Header>, out: &mut &mut [u8]) {
    if let Some(header) = header
        && let Some(place) = out.split_off_mut(..size_of::<Header>())
    {
        place.copy_from_slice(header.as_bytes());
    }
}

/// Fails if the header is `present` and cut short.
fn take_if<Header: FromBytes>(present: bool, bytes: &mut &[u8]) -> Option<Option<Header>> {
    if !present {
        return Some(None);
    }
    let (header, rest) = Header::read_from_prefix(bytes).ok()?;
    *bytes = rest;
    Some(Some(header))
}
