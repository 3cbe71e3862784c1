//! Why the device turns down something that the driver asked for.

use crate::host::DmaError;
use crate::limit::Novelty;
use crate::protocol::object::Object;
use crate::protocol::status::StatusCode;
use crate::protocol::{Names, WqHandle};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The model knows it, but this function or its config does not offer it.
    #[error("{0} is not offered")]
    Unsupported(&'static str),
    /// A limit of the model, and no mistake of the driver.
    #[error("{}", .0.text("the message"))]
    Limit(Novelty),
    #[error("the message has {got} bytes, but needs {needed}")]
    Short { got: usize, needed: usize },
    #[error("{field} cannot be {value:#x}")]
    Invalid { field: &'static str, value: u64 },
    #[error("there is no {kind} {id:#x}")]
    Unknown { kind: &'static str, id: u64 },
    #[error("{kind} {id:#x} is from before a reset")]
    Stale { kind: &'static str, id: u64 },
    #[error("{kind} {id:#x} is still in use")]
    InUse { kind: &'static str, id: u64 },
    #[error("the device has no room for another {0}")]
    Exhausted(&'static str),
    #[error("{0}")]
    WrongState(&'static str),
    #[error("memory key {key:#x} {why}")]
    Protection { key: u32, why: Violation },
    #[error("{0}")]
    Overrun(&'static str),
    /// A rule of the hardware, and the queue on which the driver has broken it.
    #[error("{1}")]
    Breach(Object, &'static str),
    #[error("it is rung on another doorbell page than its own")]
    WrongPage(Object),
    #[error("it is steered to WQ object {:#x}, which is gone", .0.0)]
    DeadSteering(WqHandle),
    #[error(transparent)]
    Dma(#[from] DmaError),
    /// An overrun or a failed DMA, and the queue that it belongs to.
    #[error("{1}")]
    OnQueue(Object, Box<Refusal>),
}

/// What is wrong with the use of a memory key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("belongs to no MR")]
    NoMr,
    #[error("belongs to another PD")]
    OtherPd,
    #[error("does not permit the access")]
    Rights,
    #[error("does not cover the buffer")]
    Range,
}

impl Refusal {
    pub fn invalid(field: &'static str, value: impl Into<u64>) -> Self {
        let value = value.into();
        Self::Invalid { field, value }
    }

    pub fn unknown_value(field: &'static str, value: impl Into<u64>) -> Self {
        let value = value.into();
        Self::Limit(Novelty::Value { field, value })
    }

    /// For a value of an enum that cannot be served. One of its `names` is out of place, and
    /// 0 was never filled in. Any other may be newer than the model.
    pub fn unexpected(field: &'static str, value: impl Into<u64>, names: Names) -> Self {
        let value = value.into();
        if value == 0 || names.iter().any(|&(_, known)| known == value) {
            Self::invalid(field, value)
        } else {
            Self::unknown_value(field, value)
        }
    }

    /// `feature` follows the name of the request, or "a WQE".
    pub fn unknown_feature(feature: &'static str) -> Self {
        Self::Limit(Novelty::Feature(feature))
    }

    /// Names the queue of an overrun or a failed DMA, unless it has one.
    pub fn on(self, queue: Object) -> Self {
        match self {
            Self::Overrun(_) | Self::Dma(_) => Self::OnQueue(queue, Box::new(self)),
            other => other,
        }
    }

    pub fn status(&self) -> StatusCode {
        match self {
            Self::Unsupported(_) | Self::Limit(Novelty::Request(_) | Novelty::Feature(_)) => {
                StatusCode::CMD_UNSUPPORTED
            }
            Self::Short { .. }
            | Self::Invalid { .. }
            | Self::Breach(..)
            | Self::WrongPage(_)
            | Self::Limit(_) => StatusCode::INVALID_PARAMETER,
            Self::Unknown { .. } | Self::Stale { .. } | Self::DeadSteering(_) => {
                StatusCode::INVALID_HANDLE
            }
            Self::InUse { .. } => StatusCode::DEVICE_BUSY,
            Self::Exhausted(_) | Self::Overrun(_) => StatusCode::INSUFFICIENT_RESOURCES,
            Self::WrongState(_) => StatusCode::INVALID_DEVICE_STATE,
            Self::Protection { .. } | Self::Dma(_) => StatusCode::ACCESS_VIOLATION,
            Self::OnQueue(_, cause) => cause.status(),
        }
    }
}

/// Refuses `value` unless `valid` holds.
pub fn require(valid: bool, field: &'static str, value: impl Into<u64>) -> Result<(), Refusal> {
    if valid {
        Ok(())
    } else {
        Err(Refusal::invalid(field, value))
    }
}

/// Refuses any flag but the `known` ones, as a limit of the model.
pub fn require_flags<T: Into<u64>>(field: &'static str, flags: T, known: T) -> Result<(), Refusal> {
    match flags.into() & !known.into() {
        0 => Ok(()),
        bits => Err(Refusal::Limit(Novelty::Flags { field, bits })),
    }
}
