//! How faults, and the limits of the model, keep a driver from knowing.

use std::fmt;

use crate::protocol::message::Opcode;
use crate::protocol::object::Object;

/// What becomes of a reply on its way to the driver.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    Prompt,
    /// It may still come in time.
    Hindered,
    /// The driver may take the copy for the reply to its next request.
    Repeated,
    /// It is gone, or of no use.
    Lost,
}

#[derive(Clone, Copy)]
pub struct RequestId {
    pub opcode: Opcode,
    pub number: u64,
}

impl fmt::Display for RequestId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?} (request {})", self.opcode, self.number)
    }
}

/// Why something that looks like a mistake may be none.
#[derive(Clone, Copy)]
pub enum Doubt {
    Unheard(RequestId),
    Altered(RequestId),
    /// The number of the last request that the device had served by then.
    GaveUp(u64),
    /// Likewise.
    LostRequest(u64),
    StrayReply,
    LostDoorbell,
    FalseCompletion,
    FalseInit,
    FalseRegisters,
    UnknownDoorbell,
    UnknownRequest(Opcode),
    NeededBy(Object),
}

impl fmt::Display for Doubt {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unheard(request) => {
                write!(out, "the driver may have missed the reply to {request}")
            }
            Self::Altered(request) => write!(out, "a fault changed the reply to {request}"),
            Self::GaveUp(number) => write!(
                out,
                "the driver may not have waited for replies since request {number}"
            ),
            Self::LostRequest(number) => write!(
                out,
                "the device did not get all requests after request {number}"
            ),
            Self::StrayReply => {
                out.write_str("the driver may have taken one request's reply for another's")
            }
            Self::LostDoorbell => out.write_str("a fault has dropped a doorbell for it"),
            Self::FalseCompletion => {
                out.write_str("a fault has changed or repeated a completion of it")
            }
            Self::FalseInit => {
                out.write_str("a fault has changed what the driver was told of the HWC")
            }
            Self::FalseRegisters => {
                out.write_str("a fault has changed a register that the driver has read")
            }
            Self::UnknownDoorbell => {
                out.write_str("the device has ignored a doorbell that it does not know")
            }
            Self::UnknownRequest(opcode) => write!(
                out,
                "request {:#x}, which the device does not know, may have been its destroy",
                opcode.0
            ),
            Self::NeededBy(holder) => {
                write!(out, "{holder} needs it, which the driver could not destroy")
            }
        }
    }
}
