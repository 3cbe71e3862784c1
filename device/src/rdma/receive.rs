//! The receive that the next message goes into.

use super::context::Context;
use super::endpoint::Endpoint;
use super::failure::{Culprit, Failure};
use crate::gdma::memory::{Buffer, total_size};
use crate::gdma::queues::WqId;
use crate::protocol::gdma::ACCESS_LOCAL_WRITE;
use crate::protocol::queue::Sge;
use crate::protocol::rnic_queue::{RdmaCqeHeader, RdmaCqeType, RecvCqe, VendorError};

/// Holds a WQE from its fetch to its completion, through any message that is dropped.
#[derive(Default)]
pub struct Receive {
    offset: Option<u32>,
    sges: Vec<Sge>,
}

impl Receive {
    /// Returns whether there is one.
    pub fn fetch(&mut self, cx: &mut Context, qp: &Endpoint) -> Result<bool, Failure> {
        let malformed = |refusal| {
            Failure::new(Culprit::Receive, VendorError::RX_MALFORMED_WQE).because(refusal)
        };
        if self.offset.is_none()
            && let Some(wqe) = cx
                .gdma
                .queues
                .pop(cx.io, WqId::Rq(qp.qpn))
                .map_err(malformed)?
        {
            self.offset = Some(wqe.offset);
            self.sges.clear();
            self.sges.extend(wqe.sges());
        }
        Ok(self.offset.is_some())
    }

    /// Gives up the WQE. Returns whether there was one.
    pub fn abandon(&mut self) -> bool {
        self.offset.take().is_some()
    }

    pub fn has_room(&self, length: usize) -> bool {
        length as u64 <= total_size(&self.sges)
    }

    pub fn store(
        &self,
        cx: &mut Context,
        qp: &Endpoint,
        offset: u32,
        data: &[u8],
    ) -> Result<(), Failure> {
        if !self.has_room(offset as usize + data.len()) {
            return Err(Failure::new(Culprit::Receive, VendorError::RX_MSG_LEN_OVFL));
        }
        let buffer = Buffer {
            pd: qp.pd,
            sges: &self.sges,
            access: ACCESS_LOCAL_WRITE,
        };
        let memory = &mut cx.gdma.memory;
        let checked = if offset == 0 {
            memory.check(buffer)
        } else {
            Ok(())
        };
        let stored = checked.and_then(|()| memory.write(cx.io.host, buffer, offset, data));
        stored.map_err(|refusal| Failure::access(Culprit::Receive, refusal))
    }

    /// `psn` is the source QPN for a datagram.
    pub fn complete(
        &mut self,
        cx: &mut Context,
        qp: &Endpoint,
        kind: RdmaCqeType,
        msg_len: u32,
        psn: u32,
        immediate: Option<u32>,
    ) {
        if let Some(rx_wqe_offset) = self.offset.take() {
            let completion = RecvCqe {
                header: RdmaCqeHeader::of(kind),
                msg_len,
                psn,
                imm_data: immediate.unwrap_or(0),
                rx_wqe_offset,
            };
            cx.complete(WqId::Rq(qp.qpn), &completion);
        }
    }
}
