//! What a driver has asked for that the model does not know.
//!
//! Hardware may well know it, so it is never held against the driver.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A request, version, flag or value that the device does not know.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Limit {
    /// A clause that names it, and is the same in every run.
    pub text: String,
    /// False if the device has always gone on with the version that it knows.
    pub is_refused: bool,
}

/// The part of a message that is new to the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Novelty {
    Request(u32),
    Version(u16),
    ReplyVersion(u16),
    Flags { field: &'static str, bits: u64 },
    Value { field: &'static str, value: u64 },
    Feature(&'static str),
}

impl Novelty {
    /// Names it as a part of `message`.
    pub fn text(self, message: impl fmt::Display) -> String {
        let what = match self {
            Self::Request(opcode) => format!("request {opcode:#x}"),
            Self::Version(version) => format!("version {version} of {message}"),
            Self::ReplyVersion(version) => format!("version {version} of the reply to {message}"),
            Self::Flags { field, bits } => {
                let plural = if bits.is_power_of_two() { "" } else { "s" };
                format!("flag{plural} {bits:#x} of {message}'s {field}")
            }
            Self::Value { field, value } => format!("value {value:#x} of {message}'s {field}"),
            Self::Feature(feature) => format!("{message} {feature}"),
        };
        format!("the device does not know {what}")
    }
}
