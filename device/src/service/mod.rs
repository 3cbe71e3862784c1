//! What the platform can do to a running device.

mod flush;
mod in_service;

pub use self::flush::flush_send;
pub use self::in_service::InService;

/// Something that happens to the device from outside the guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ServiceEvent {
    /// The device drops every object and asks the driver to set it up again.
    Reset,
    /// It asks the driver to remove its root port and rescan.
    FpgaReconfig,
    /// It asks the driver to remove the RDMA adapter's ib_device.
    RdmaSuspend,
    /// It asks the driver to add that again.
    RdmaResume,
    /// The link of all ports goes down. It stays so through resets.
    LinkDown,
    /// The link comes up.
    LinkUp,
    /// A function level reset, of which the driver is not told.
    Flr,
    /// The HWC ignores all requests until the driver establishes it again.
    HwcDead,
    /// The driver is told a new timeout for its requests.
    HwcTimeout {
        /// Below 2^24.
        ms: u32,
    },
    /// Every TX completion is held from now on.
    TxStall,
    /// Ends a TX stall or the time away, and delivers the completions and events that are held.
    Release,
    /// Puts queue pairs in error, with a fatal event for each.
    QpFatal {
        /// Without one, all that are in use except the GSI queue pair.
        qpn: Option<u32>,
    },
    /// Posts an event on the HWC's EQ, and does nothing else.
    PostEvent {
        /// The EQE's type.
        kind: u8,
        /// Its first dword.
        detail: u32,
    },
    /// Chooses the id of the next queue or doorbell page. With no HWC, it is the next HWC's.
    NextId {
        /// Which kind.
        kind: IdKind,
        /// It must be free.
        id: u32,
    },
}

/// A kind of thing that has an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum IdKind {
    /// An event queue.
    Eq,
    /// A completion queue.
    Cq,
    /// A send queue.
    Sq,
    /// A receive queue.
    Rq,
    /// A doorbell page.
    Doorbell,
}

impl IdKind {
    pub(crate) const ALL: [(&str, Self); 5] = [
        ("eq", Self::Eq),
        ("cq", Self::Cq),
        ("sq", Self::Sq),
        ("rq", Self::Rq),
        ("doorbell", Self::Doorbell),
    ];
}

impl ServiceEvent {
    /// One of each.
    pub(crate) const EXAMPLES: [Self; 14] = [
        Self::Reset,
        Self::FpgaReconfig,
        Self::RdmaSuspend,
        Self::RdmaResume,
        Self::LinkDown,
        Self::LinkUp,
        Self::Flr,
        Self::HwcDead,
        Self::HwcTimeout { ms: 0 },
        Self::TxStall,
        Self::Release,
        Self::QpFatal { qpn: None },
        Self::PostEvent { kind: 0, detail: 0 },
        Self::NextId {
            kind: IdKind::Eq,
            id: 0,
        },
    ];

    /// What rules and traces call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Reset => "reset",
            Self::FpgaReconfig => "fpga-reconfig",
            Self::RdmaSuspend => "rdma-suspend",
            Self::RdmaResume => "rdma-resume",
            Self::LinkDown => "link-down",
            Self::LinkUp => "link-up",
            Self::Flr => "flr",
            Self::HwcDead => "hwc-dead",
            Self::HwcTimeout { .. } => "hwc-timeout",
            Self::TxStall => "tx-stall",
            Self::Release => "release",
            Self::QpFatal { .. } => "qp-fatal",
            Self::PostEvent { .. } => "post-event",
            Self::NextId { .. } => "next-id",
        }
    }
}

/// Why the device cannot carry out a service event.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ServiceError {
    /// There is no HWC to carry the event.
    #[error("no driver is using the device, so there is nobody to tell")]
    NoDriver,
    /// An earlier reset is under way.
    #[error("a service reset is already under way")]
    InService,
    /// The guest has forbidden DMA.
    #[error("the guest has turned bus mastering off, so the event cannot be posted")]
    NotBusMaster,
    /// The HWC's EQ is full or cannot be reached.
    #[error("the event cannot be posted: {0}")]
    Undeliverable(String),
    /// A parameter of the event does not fit the device as it is.
    #[error("{0}")]
    Inapplicable(String),
}
