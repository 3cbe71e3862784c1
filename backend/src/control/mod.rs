//! The control protocol: one JSON request a line, one JSON reply a line.
//!
//! Guests can reach it, so no command may name a path or run a program.

mod client;
mod commands;
mod conversation;
mod report;
mod server;

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::client::{call, status};
pub use self::commands::{Order, Query};
#[cfg(any(test, feature = "fuzz"))]
pub use self::conversation::Conversation;
pub use self::report::{describe, describe_fault};
pub use self::server::ControlServer;

const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Reply {
    version: u64,
    /// The request's, if it had one.
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<Value>,
    #[serde(flatten)]
    outcome: Outcome,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Outcome {
    Result(Value),
    Error(Failure),
}

#[derive(Serialize, Deserialize)]
struct Failure {
    code: String,
    message: String,
}

impl Failure {
    fn new(code: &str, message: impl Display) -> Self {
        Self {
            code: code.to_owned(),
            message: message.to_string(),
        }
    }
}

/// The result of `status`.
#[derive(Serialize, Deserialize)]
pub struct StatusResult {
    /// Whether a vfio-user client has the device.
    pub attached: bool,
    /// What `manasim serve` holds.
    #[serde(default)]
    pub process: crate::footprint::Footprint,
    #[serde(default)]
    dma_mappings: usize,
    #[serde(flatten)]
    /// What the model says of itself.
    pub device: manasim_device::Status,
    wires: Vec<crate::wire::WireStatus>,
}
