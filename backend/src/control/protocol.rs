//! Requests and replies, as both sides see them.

use std::fmt::Display;

use manasim_device::{CallSite, FaultRule, Ticket};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::footprint::Footprint;
use crate::wire::WireStatus;

pub const VERSION: u64 = 1;

/// The braces make serde refuse fields that a command does not have.
#[derive(Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "kebab-case", deny_unknown_fields)]
#[allow(missing_docs)]
pub enum Query {
    Status {},
    FaultAdd {
        rule: FaultRule,
    },
    FaultList {},
    FaultClear {},
    /// For the debugger alone.
    Reach {
        site: CallSite,
        ticket: Ticket,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::Subcommand)]
#[serde(tag = "command", rename_all = "kebab-case", deny_unknown_fields)]
#[allow(missing_docs)]
pub enum Order {
    /// Begin a service reset
    Reset {},
    /// Announce an FPGA reconfiguration
    FpgaReconfig {},
    /// Ask the driver to remove the RDMA device
    RdmaSuspend {},
    /// Ask the driver to add the RDMA device again
    RdmaResume {},
    /// Take the link of all ports down
    LinkDown {},
    /// Bring the link of all ports up
    LinkUp {},
    /// Reset the function without telling the guest
    Flr {},
    /// Ignore all requests until the driver sets the HWC up again
    HwcDead {},
    /// Tell the driver a new timeout for its requests
    HwcTimeout {
        /// In milliseconds
        ms: u32,
    },
    /// Hold every TX completion from now on
    TxStall {},
    /// End a TX stall, and deliver the completions and events that are held
    Release {},
    /// Put an RDMA queue pair in error, with a fatal event
    QpFatal {
        /// Its number [default: all that are in use, except the GSI queue pair]
        qpn: Option<u32>,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub version: u64,
    /// The request's, if it had one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Value>,
    #[serde(flatten)]
    pub outcome: Outcome,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Result(Value),
    Error(Failure),
}

#[derive(Serialize, Deserialize)]
pub struct Failure {
    pub code: String,
    pub message: String,
}

impl Failure {
    pub fn new(code: &str, message: impl Display) -> Self {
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
    pub process: Footprint,
    #[serde(default)]
    pub(super) dma_mappings: usize,
    #[serde(flatten)]
    /// What the model says of itself.
    pub device: manasim_device::Status,
    pub(super) wires: Vec<WireStatus>,
}
