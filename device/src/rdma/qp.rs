//! A queue pair and its states.

use crate::gdma::Gdma;
use crate::gdma::queues::WqId;
use crate::protocol::rnic::{QP_ATTR_STATE, QpState, QpType, SetQpStateReq};
use crate::protocol::{CqId, PdId, RqId, SqId};
use crate::refusal::{Refusal, require};
use crate::status::QueuePairStatus;

pub struct QueuePair {
    pub kind: QpType,
    pub state: QpState,
    pub pd: PdId,
    pub sq: SqId,
    pub rq: RqId,
    pub cqs: [CqId; 2],
}

impl QueuePair {
    pub fn status(&self) -> QueuePairStatus {
        QueuePairStatus {
            qpn: self.rq.0,
            kind: format!("{:?}", self.kind),
            state: format!("{:?}", self.state),
        }
    }

    fn queues(&self) -> [WqId; 2] {
        [WqId::Sq(self.sq), WqId::Rq(self.rq)]
    }

    /// The driver passes state changes on unchecked.
    pub fn modify(&mut self, gdma: &mut Gdma, request: &SetQpStateReq) -> Result<(), Refusal> {
        let next = match request.attr_mask & QP_ATTR_STATE {
            0 => self.state,
            _ => request.qp_state,
        };
        require(may_change(self.state, next), "qp_state", next.0)?;
        if next == QpState::RESET {
            for queue in self.queues() {
                gdma.queues.wq_mut(queue)?.ring.rewind();
            }
        }
        self.state = next;
        Ok(())
    }

    pub fn destroy(self, gdma: &mut Gdma) -> Result<(), Refusal> {
        for queue in self.queues() {
            gdma.queues.remove_wq(queue)?;
        }
        gdma.memory.release_pd(self.pd)
    }
}

/// The state diagram of the InfiniBand specification.
fn may_change(from: QpState, to: QpState) -> bool {
    match to {
        QpState::RESET => true,
        QpState::ERR => from != QpState::RESET,
        QpState::INIT => matches!(from, QpState::RESET | QpState::INIT),
        QpState::RTR => from == QpState::INIT,
        QpState::RTS => matches!(
            from,
            QpState::RTR | QpState::RTS | QpState::SQD | QpState::SQE
        ),
        QpState::SQD => matches!(from, QpState::RTS | QpState::SQD),
        _ => false,
    }
}
