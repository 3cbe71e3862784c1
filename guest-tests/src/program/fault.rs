//! The ways in which a workload can be varied.

use std::fmt;

use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    ValueEnum,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    /// Fail the request
    Fail,
    /// Carry it out, and lose the reply
    Drop,
    /// Reset the device there
    Reset,
    /// Suspend RDMA there
    RdmaSuspend,
    /// Fail one of the driver's own calls, such as an allocation
    Call,
    /// Give a field of a reply, a register or a completion a boundary value
    Lie,
    /// Give a command of uverbs or a setting of a port an unusual value
    Input,
    /// Use another valid device or machine configuration
    Setup,
}

impl Fault {
    /// Those that need not be asked for.
    pub const USUAL: [Self; 5] = [
        Self::Fail,
        Self::Drop,
        Self::Reset,
        Self::RdmaSuspend,
        Self::Call,
    ];
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value()
            .map_or(Ok(()), |value| out.write_str(value.get_name()))
    }
}
