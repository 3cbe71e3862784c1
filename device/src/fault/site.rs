//! The places at which a rule can act, and the fields that it can name there.

use std::mem::offset_of;

use crate::protocol::bootstrap::{HwcRxOob, Registers, SmcType};
use crate::protocol::catalog::{CATALOG, Entry, REPLY_HEADER, REQUEST_HEADER};
use crate::protocol::eth::{CqeHeader, RxCompOob, RxPerPacketInfo, TxCompOob};
use crate::protocol::message::Opcode;
use crate::protocol::queue::{Cqe, CqeInfo, DoorbellRegister, EqeType, SendPosition};
use crate::protocol::rnic_queue::{ArmedCqe, RdmaCqeHeader, RecvCqe, UdSendCqe};
use crate::protocol::{Field, Layout};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CompletionKind {
    /// Of a reply.
    Hwc,
    /// Of a request.
    HwcSend,
    Tx,
    Rx,
    /// Of an RDMA queue pair, as is the next.
    Send,
    Recv,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Out,
    In,
}

/// In a rule, `None` stands for any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Site {
    Now,
    Request(Option<Opcode>),
    SharedMemory(SmcType),
    Register,
    Doorbell,
    Completion(Option<CompletionKind>),
    Event,
    Interrupt,
    Frame(Option<Direction>),
    /// A place in the driver's own code, which only the rule's text names.
    Call,
}

const NAMED: &[(&str, Site)] = &[
    ("now", Site::Now),
    ("request", Site::Request(None)),
    ("ESTABLISH_HWC", Site::SharedMemory(SmcType::ESTABLISH_HWC)),
    ("DESTROY_HWC", Site::SharedMemory(SmcType::DESTROY_HWC)),
    (
        "REPORT_HWC_TIMEOUT",
        Site::SharedMemory(SmcType::REPORT_HWC_TIMEOUT),
    ),
    ("register", Site::Register),
    ("doorbell", Site::Doorbell),
    ("completion", Site::Completion(None)),
    (
        "hwc-completion",
        Site::Completion(Some(CompletionKind::Hwc)),
    ),
    (
        "hwc-send-completion",
        Site::Completion(Some(CompletionKind::HwcSend)),
    ),
    ("tx-completion", Site::Completion(Some(CompletionKind::Tx))),
    ("rx-completion", Site::Completion(Some(CompletionKind::Rx))),
    (
        "send-completion",
        Site::Completion(Some(CompletionKind::Send)),
    ),
    (
        "recv-completion",
        Site::Completion(Some(CompletionKind::Recv)),
    ),
    ("event", Site::Event),
    ("interrupt", Site::Interrupt),
    ("frame", Site::Frame(None)),
    ("tx-frame", Site::Frame(Some(Direction::Out))),
    ("rx-frame", Site::Frame(Some(Direction::In))),
];

/// Defines what a rule can match on at a site, as plain numbers.
macro_rules! facts {
    ($($name:ident { $($field:ident $(: $values:ident)?),* })*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        pub struct $name {
            $(pub $field: u32,)*
        }

        impl Layout for $name {
            const FIELDS: &[Field] = &[$(
                dword(stringify!($field), offset_of!($name, $field))$(.with_names($values::NAMES))?,
            )*];
        }
    )*};
}

facts! {
    DoorbellFacts { register: DoorbellRegister, page, queue }
    EventFacts { kind: EqeType, detail, eq, is_hwc }
    InterruptFacts { vector }
    FrameFacts { port, length, is_roce }
    CqeFacts { cq, owner }
}

/// A rule matches on a CQE followed by its facts.
#[repr(C)]
#[derive(zerocopy::IntoBytes, zerocopy::Immutable)]
pub struct CqeWithFacts(pub Cqe, pub CqeFacts);

const fn dword(name: &'static str, offset: usize) -> Field {
    Field::bits(name, offset, 0, 32)
}

const QUEUE: Field = CqeInfo::QUEUE.after(offset_of!(Cqe, info));

impl CompletionKind {
    fn fields(self) -> Vec<Field> {
        let packet = offset_of!(RxCompOob, ppi);
        match self {
            Self::Hwc => HwcRxOob::FIELDS.to_vec(),
            Self::HwcSend => Vec::new(),
            Self::Tx => vec![
                CqeHeader::CQE_TYPE,
                CqeHeader::VENDOR_ERR,
                SendPosition::WQE_OFFSET.after(offset_of!(TxCompOob, position)),
            ],
            Self::Rx => vec![
                CqeHeader::CQE_TYPE,
                CqeHeader::VENDOR_ERR,
                dword("flags", offset_of!(RxCompOob, flags)),
                Field::bits(
                    "pkt_len",
                    packet + offset_of!(RxPerPacketInfo, pkt_len),
                    0,
                    16,
                ),
                dword("pkt_hash", packet + offset_of!(RxPerPacketInfo, pkt_hash)),
                dword("rx_wqe_offset", offset_of!(RxCompOob, rx_wqe_offset)),
            ],
            Self::Send => vec![
                RdmaCqeHeader::CQE_TYPE,
                RdmaCqeHeader::VENDOR_ERROR,
                SendPosition::WQE_OFFSET.after(offset_of!(UdSendCqe, position)),
                dword("psn", offset_of!(ArmedCqe, psn)),
            ],
            Self::Recv => [
                &[RdmaCqeHeader::CQE_TYPE, RdmaCqeHeader::VENDOR_ERROR],
                &RecvCqe::FIELDS[1..],
            ]
            .concat(),
        }
    }
}

/// The numbers that a rule for this trigger can override, each with its width in bits.
pub fn overridable_fields(trigger: &str) -> Vec<(&'static str, u32)> {
    let entry = CATALOG.iter().find(|entry| entry.name == trigger);
    let site = Site::all(CATALOG.iter()).find(|(name, _)| *name == trigger);
    let fields = site.into_iter().flat_map(|(_, it)| it.fields_to_set(entry));
    let numbers = fields.filter(|field| field.count == 1 && field.width <= 64);
    numbers.map(|it| (it.name, it.width as u32)).collect()
}

impl Site {
    pub fn all(
        entries: impl Iterator<Item = &'static Entry>,
    ) -> impl Iterator<Item = (&'static str, Self)> {
        let requests = entries.map(|entry| (entry.name, Self::Request(Some(entry.opcode))));
        NAMED.iter().copied().chain(requests)
    }

    pub fn name(self) -> &'static str {
        let named = Self::all(CATALOG.iter()).find(|&(_, site)| site == self);
        named.map_or_else(|| self.kin(), |(name, _)| name)
    }

    /// What to call a request or a message that the device does not know.
    fn kin(self) -> &'static str {
        match self {
            Self::SharedMemory(_) => "shared-memory",
            Self::Call => "call",
            _ => "request",
        }
    }

    /// Whether a rule for this site applies at `place`.
    pub fn covers(self, place: Self) -> bool {
        match (self, place) {
            (Self::Request(None), Self::Request(_))
            | (Self::Completion(None), Self::Completion(_))
            | (Self::Frame(None), Self::Frame(_)) => true,
            _ => self == place,
        }
    }

    /// Sites of one seam share a bit.
    pub fn seam(self) -> u16 {
        1 << match self {
            Self::Now => 0,
            Self::Request(_) => 1,
            Self::SharedMemory(_) => 2,
            Self::Register => 3,
            Self::Doorbell => 4,
            Self::Completion(_) => 5,
            Self::Event => 6,
            Self::Interrupt => 7,
            Self::Frame(_) => 8,
            Self::Call => 9,
        }
    }

    pub fn opcode(self) -> Option<Opcode> {
        match self {
            Self::Request(opcode) => opcode,
            _ => None,
        }
    }

    /// `entry` is that of its request, as for the next.
    pub fn fields_to_match(self, entry: Option<&Entry>) -> Vec<Field> {
        match self {
            Self::Now | Self::SharedMemory(_) | Self::Register | Self::Call => Vec::new(),
            Self::Request(_) => {
                let body = entry.into_iter().flat_map(Entry::request_fields);
                REQUEST_HEADER.iter().copied().chain(body).collect()
            }
            Self::Doorbell => DoorbellFacts::FIELDS.to_vec(),
            Self::Completion(_) => {
                let facts = CqeFacts::FIELDS
                    .iter()
                    .map(|field| field.after(size_of::<Cqe>()));
                self.fields_to_set(None).into_iter().chain(facts).collect()
            }
            Self::Event => EventFacts::FIELDS.to_vec(),
            Self::Interrupt => InterruptFacts::FIELDS.to_vec(),
            Self::Frame(_) => FrameFacts::FIELDS.to_vec(),
        }
    }

    pub fn fields_to_set(self, entry: Option<&Entry>) -> Vec<Field> {
        let mut fields = match self {
            Self::Request(_) => {
                let body = entry.into_iter().flat_map(Entry::reply_fields);
                REPLY_HEADER.iter().copied().chain(body).collect()
            }
            Self::Register => Registers::FIELDS.to_vec(),
            Self::Completion(kind) => kind
                .into_iter()
                .flat_map(CompletionKind::fields)
                .chain([QUEUE])
                .collect(),
            Self::Event => EventFacts::FIELDS[..2].to_vec(),
            _ => Vec::new(),
        };
        fields.retain(|field| !field.is_reserved());
        fields
    }
}
