//! The control protocol: one JSON request a line, one JSON reply a line.
//!
//! Guests can reach it, so no command may name a path or run a program.

mod client;
mod report;
mod server;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::client::call;
pub use self::report::describe;
pub use self::server::ControlServer;

const VERSION: u64 = 1;

/// The braces make serde refuse fields that a command does not have.
#[derive(Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Command {
    Status {},
    Reset {},
    LinkDown {},
    LinkUp {},
}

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

/// The result of `status`.
#[derive(Serialize, Deserialize)]
pub struct StatusResult {
    /// Whether a vfio-user client has the device.
    attached: bool,
    #[serde(flatten)]
    device: manasim_device::Status,
    wires: Vec<crate::wire::WireStatus>,
}
