//! The memory-management queue (MMQ) of an RC queue pair: fast registration and local invalidation.

use zerocopy::transmute;

use super::context::Context;
use super::endpoint::Endpoint;
use super::failure::{Culprit, Failure};
use super::requester::Requester;
use super::send_work::{bad, pop, unsupported};
use crate::gdma::memory::{Buffer, MAX_DESCRIPTION, total_size};
use crate::gdma::queues::WqId;
use crate::gdma::work_ring::Wqe;
use crate::protocol::MemKey;
use crate::protocol::gdma::ACCESS_LOCAL_READ;
use crate::protocol::rnic_queue::*;
use crate::refusal::{Refusal, Violation};
use crate::roce::psn::Psn;

/// Its WQEs are numbered by FSNs. Only a fence orders one against those of the SQ.
#[derive(Default)]
pub struct MemoryQueue {
    /// One that waits for the sends before it.
    fenced: Option<Box<Wqe>>,
}

fn must_wait(wqe: &Wqe, requester: &Requester) -> bool {
    let ExtendedOob { fsn: psn, .. } = transmute!(wqe.extra_oob);
    wqe.flags.fence() && requester.completed.is_before(Psn::new(psn))
}

impl MemoryQueue {
    pub fn can_go_on(&self, requester: &Requester) -> bool {
        (self.fenced.as_ref()).is_some_and(|wqe| !must_wait(wqe, requester))
    }

    /// Gives up its work. Returns whether there was any.
    pub fn abandon(&mut self) -> bool {
        self.fenced.take().is_some()
    }

    /// Carries out one WQE, and arranges for the next.
    pub fn take_turn(
        &mut self,
        cx: &mut Context,
        qp: &Endpoint,
        requester: &mut Requester,
    ) -> Result<(), Failure> {
        self.serve(cx, qp, requester).map_err(|mut failure| {
            failure.culprit = Culprit::Memory;
            failure
        })
    }

    fn serve(
        &mut self,
        cx: &mut Context,
        qp: &Endpoint,
        requester: &mut Requester,
    ) -> Result<(), Failure> {
        let wqe = match self.fenced.take() {
            Some(wqe) => Some(*wqe),
            None => pop(cx, WqId::Sq(qp.mmq()))?,
        };
        let Some(wqe) = wqe else { return Ok(()) };
        if must_wait(&wqe, requester) {
            self.fenced = Some(wqe.into());
            return Ok(());
        }
        let (oob, fsn): (SendOob, _) = (transmute!(wqe.oob), requester.next_fsn);
        if oob.control.psn() != fsn.get() {
            return Err(bad(
                VendorError::TX_RDMA_MALFORMED_WQE_FIELD,
                "fsn",
                oob.control.psn(),
            ));
        }
        let key = MemKey(oob.address_hi);
        match WqeType(oob.control.wqe_type()) {
            WqeType::REG_MR => register(cx, qp, key, &wqe)?,
            WqeType::LOCAL_INV => (cx.gdma.memory.invalidate(qp.pd, key)).map_err(refused)?,
            other => return Err(unsupported(other)),
        }
        requester.next_fsn = fsn + 1;
        if oob.control.signaled() {
            let completion = LwrCqe {
                header: RdmaCqeHeader::of(RdmaCqeType::LWR),
                psn: requester.completed.previous().get(),
                fsn: fsn.get(),
            };
            cx.complete(WqId::Sq(qp.mmq()), &completion);
        }
        cx.gdma.queues.schedule(qp.mmq());
        cx.gdma.queues.wake(qp.sq);
        Ok(())
    }
}

fn register(cx: &mut Context, qp: &Endpoint, key: MemKey, wqe: &Wqe) -> Result<(), Failure> {
    let (mut room, size) = ([0; MAX_DESCRIPTION], total_size(wqe.sges()));
    let too_long = || {
        bad(
            VendorError::TX_RDMA_ATB_CMD_PT_OVF,
            "the registration's size",
            size,
        )
    };
    let description = room.get_mut(..size as usize).ok_or_else(too_long)?;
    let buffer = Buffer {
        pd: qp.pd,
        sges: wqe.sges(),
        access: ACCESS_LOCAL_READ,
    };
    let memory = &mut cx.gdma.memory;
    (memory.read(cx.io.host, buffer, 0, description))
        .map_err(|refusal| Failure::access(Culprit::Send, refusal))?;
    memory.register(qp.pd, key, description).map_err(refused)
}

fn refused(refusal: Refusal) -> Failure {
    let code = match refusal {
        Refusal::Protection { why, .. } => match why {
            Violation::NoMr => VendorError::TX_RDMA_ATB_CMD_TAG_MISMATCH_ERROR,
            Violation::OtherPd => VendorError::TX_RDMA_ATB_CMD_PDID_MISMATCH_ERROR,
            Violation::Rights => VendorError::TX_RDMA_ATB_CMD_AR_ERROR,
            Violation::Range => VendorError::TX_RDMA_ATB_CMD_PT_OVF,
        },
        _ => VendorError::TX_RDMA_ATB_CMD_ILLEGAL_CMD,
    };
    Failure::send(code).because(refusal)
}
