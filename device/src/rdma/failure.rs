//! Why a queue pair enters the error state.

use std::fmt;

use super::context::Context;
use crate::ledger::Activity;
use crate::protocol::object::Object;
use crate::protocol::rnic_queue::VendorError;
use crate::refusal::{Refusal, Violation};

/// Whose work went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Culprit {
    /// The oldest send that has not completed.
    Send,
    /// The oldest WQE of the MMQ that has not completed.
    Memory,
    /// The oldest receive that has not completed.
    Receive,
    /// Nothing that was posted here: a request of the peer, or a fault.
    Peer,
}

#[derive(Debug)]
pub struct Failure {
    pub culprit: Culprit,
    pub code: VendorError,
    cause: Option<Refusal>,
}

impl Failure {
    pub fn new(culprit: Culprit, code: VendorError) -> Self {
        let cause = None;
        Self {
            culprit,
            code,
            cause,
        }
    }

    pub fn send(code: VendorError) -> Self {
        Self::new(Culprit::Send, code)
    }

    pub fn because(self, cause: Refusal) -> Self {
        let cause = Some(cause);
        Self { cause, ..self }
    }

    /// A refused access to memory.
    pub fn access(culprit: Culprit, refusal: Refusal) -> Self {
        use Violation::{Range, Rights};
        let violation = match refusal {
            Refusal::Protection { why, .. } => Some(why),
            _ => None,
        };
        let code = match (culprit, violation) {
            (Culprit::Send | Culprit::Memory, None) => VendorError::TX_PCIE_MSG,
            (Culprit::Send | Culprit::Memory, Some(Rights)) => {
                VendorError::TX_ATB_MSG_ACCESS_VIOLATION
            }
            (Culprit::Send | Culprit::Memory, Some(Range)) => VendorError::TX_ATB_MSG_ADDR_RANGE,
            (Culprit::Send | Culprit::Memory, Some(_)) => VendorError::TX_ATB_MSG_CONFIG_ERR,
            (_, None) => VendorError::RX_PCIE,
            (Culprit::Receive, Some(Rights)) => VendorError::RX_ATB_SGE_ADDR_RIGHT,
            (Culprit::Receive, Some(Range)) => VendorError::RX_ATB_SGE_ADDR_RANGE,
            (Culprit::Receive, Some(_)) => VendorError::RX_ATB_SGE_MISSCONFIG,
            (Culprit::Peer, Some(Rights)) => VendorError::RX_ATB_RKEY_ADDR_RIGHT,
            (Culprit::Peer, Some(Range)) => VendorError::RX_ATB_RKEY_ADDR_RANGE,
            (Culprit::Peer, Some(_)) => VendorError::RX_ATB_RKEY_MISCONFIG_ERR,
        };
        Self::new(culprit, code).because(refusal)
    }

    pub fn is_remote_access(&self) -> bool {
        matches!(
            self.code,
            VendorError::RX_ATB_RKEY_ADDR_RIGHT
                | VendorError::RX_ATB_RKEY_ADDR_RANGE
                | VendorError::RX_ATB_RKEY_MISCONFIG_ERR
        )
    }

    /// Counts it, and shows its cause to the ledger.
    pub fn record(self, cx: &mut Context, queue: Object) {
        use VendorError as E;
        let is_remote_access = self.is_remote_access();
        if let Some(cause) = self.cause {
            cx.io.counters.attribute(Activity::Work, &cause.on(queue));
        }
        let counters = &mut cx.shared.counters;
        counters.total_fatal_err += 1;
        *match self.code {
            _ if is_remote_access => &mut counters.responder_rem_access_err,
            E::RX_INVALID_REQ_NAK => &mut counters.nak_inv_req,
            E::RX_REMOTE_ACCESS_NAK => &mut counters.nak_access_err,
            E::RX_REMOTE_OP_ERR_NAK => &mut counters.nak_opp_err,
            E::RX_READRESP_LEN_MISMATCH => &mut counters.nak_inv_read,
            E::RX_RNR_NAK => &mut counters.requester_rnr_nak_retries_exceeded,
            E::TX_RETRY_LIMIT_EXCEEDED => &mut counters.requester_retries_exceeded,
            E::RX_MSG_LEN_OVFL | E::RX_PKT_LEN => &mut counters.responder_local_len_err,
            E::RX_MALFORMED_WQE => &mut counters.responder_malformed_wqe,
            E::TX_ATB_MSG_ACCESS_VIOLATION
            | E::TX_ATB_MSG_ADDR_RANGE
            | E::TX_ATB_MSG_CONFIG_ERR => &mut counters.requestor_local_prot_err,
            _ if matches!(self.culprit, Culprit::Receive | Culprit::Peer) => {
                &mut counters.responder_local_qp_err
            }
            _ => &mut counters.general_hw_err,
        } += 1;
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?} ({:#x})", self.code, self.code.0)?;
        self.cause
            .iter()
            .try_for_each(|cause| write!(out, ": {cause}"))
    }
}
