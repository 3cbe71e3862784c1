//! All queues of the function, and the path from a completion to an interrupt.
//!
//! A doorbell only records work. DMA and interrupts happen later, when the
//! device is polled, so that they can wait for bus mastering and be batched.

use std::collections::{BTreeSet, VecDeque};

use zerocopy::{FromZeros, IntoBytes};

use super::limits::{CQ_IDS, EQ_IDS, WQ_ID_STEP, WQ_IDS};
use super::notify_ring::NotifyRing;
use super::table::{Generation, IdTable};
use super::work_ring::{WorkRing, Wqe};
use crate::host::{Host, Io};
use crate::protocol::queue::{Cqe, CqeInfo, Doorbell, Eqe, EqeType};
use crate::protocol::{CqId, EqId, Layout, RqId, SqId};
use crate::refusal::Refusal;

pub struct Eq {
    pub ring: NotifyRing<Eqe>,
    pub vector: u16,
}

pub struct Cq {
    pub ring: NotifyRing<Cqe>,
    pub eq: Option<EqId>,
}

/// The part of the device that serves a work queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    Hwc,
    Ethernet { port: usize },
    Rdma,
}

pub struct Wq {
    pub ring: WorkRing,
    pub cq: CqId,
    pub client: Client,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WqId {
    Sq(SqId),
    Rq(RqId),
}

impl WqId {
    pub fn number(self) -> u32 {
        match self {
            Self::Sq(SqId(number)) | Self::Rq(RqId(number)) => number,
        }
    }
}

pub struct Queues {
    pub eqs: IdTable<EqId, Eq>,
    pub cqs: IdTable<CqId, Cq>,
    pub sqs: IdTable<SqId, Wq>,
    pub rqs: IdTable<RqId, Wq>,
    /// SQs that may have work, in the order of their turns.
    ready: VecDeque<SqId>,
    is_ready: BTreeSet<SqId>,
    /// CQs that owe their EQ an event.
    due_events: BTreeSet<CqId>,
    /// EQs that owe their vector an interrupt.
    due_interrupts: BTreeSet<EqId>,
}

impl Queues {
    pub fn new(generation: Generation) -> Self {
        Self {
            eqs: IdTable::new(generation, EQ_IDS, 1),
            cqs: IdTable::new(generation, CQ_IDS, 1),
            sqs: IdTable::new(generation, WQ_IDS, WQ_ID_STEP),
            rqs: IdTable::new(generation, WQ_IDS, WQ_ID_STEP),
            ready: VecDeque::new(),
            is_ready: BTreeSet::new(),
            due_events: BTreeSet::new(),
            due_interrupts: BTreeSet::new(),
        }
    }

    pub fn wq_mut(&mut self, id: WqId) -> Result<&mut Wq, Refusal> {
        match id {
            WqId::Sq(id) => self.sqs.get_mut(id),
            WqId::Rq(id) => self.rqs.get_mut(id),
        }
    }

    pub fn remove_wq(&mut self, id: WqId) -> Result<Wq, Refusal> {
        match id {
            WqId::Sq(id) => self.sqs.remove(id),
            WqId::Rq(id) => self.rqs.remove(id),
        }
    }

    pub fn ring(&mut self, doorbell: Doorbell) -> Result<(), Refusal> {
        match doorbell {
            Doorbell::Sq { id, head } => {
                self.sqs.get_mut(id)?.ring.ring(head)?;
                self.schedule(id);
            }
            Doorbell::Rq { id, head } => self.rqs.get_mut(id)?.ring.ring(head)?,
            Doorbell::Cq { id, tail, arm } => {
                if self.cqs.get_mut(id)?.ring.ring(tail, arm) {
                    self.due_events.insert(id);
                }
            }
            Doorbell::Eq { id, tail, arm } => {
                if self.eqs.get_mut(id)?.ring.ring(tail, arm) {
                    self.due_interrupts.insert(id);
                }
            }
        }
        Ok(())
    }

    /// Gives an SQ that has work a turn after those already waiting.
    pub fn schedule(&mut self, id: SqId) {
        let has_work = self.sqs.get(id).is_ok_and(|sq| sq.ring.has_work());
        if has_work && self.is_ready.insert(id) {
            self.ready.push_back(id);
        }
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// The SQ whose turn it is. It gets another only if it is scheduled again.
    pub fn next_ready(&mut self) -> Option<(SqId, Client)> {
        while let Some(id) = self.ready.pop_front() {
            self.is_ready.remove(&id);
            if let Ok(sq) = self.sqs.get(id) {
                return Some((id, sq.client));
            }
        }
        None
    }

    pub fn pop(&mut self, host: &mut dyn Host, id: WqId) -> Result<Option<Wqe>, Refusal> {
        self.wq_mut(id)?.ring.pop(host)
    }

    /// Posts a CQE for a work queue, with `data` at its start.
    pub fn complete<Data: Layout>(
        &mut self,
        host: &mut dyn Host,
        wq: WqId,
        data: &Data,
    ) -> Result<(), Refusal> {
        let mut cqe = Cqe::new_zeroed();
        const { assert!(size_of::<Data>() <= size_of::<Cqe>() - size_of::<CqeInfo>()) };
        cqe.data[..size_of::<Data>()].copy_from_slice(IntoBytes::as_bytes(data));
        cqe.info = CqeInfo::new()
            .with_wq_num(wq.number())
            .with_is_sq(matches!(wq, WqId::Sq(_)));
        let cq = self.wq_mut(wq)?.cq;
        if self.cqs.get_mut(cq)?.ring.push(host, &cqe)? {
            self.due_events.insert(cq);
        }
        Ok(())
    }

    pub fn post_event(
        &mut self,
        host: &mut dyn Host,
        id: EqId,
        kind: EqeType,
        detail: u32,
    ) -> Result<(), Refusal> {
        let eq = self.eqs.get_mut(id)?;
        if eq.ring.is_full() {
            return Err(Refusal::Exhausted("event on that EQ"));
        }
        let eqe = Eqe {
            details: [detail, 0, 0],
            kind,
            ..FromZeros::new_zeroed()
        };
        if eq.ring.push(host, &eqe)? {
            self.due_interrupts.insert(id);
        }
        Ok(())
    }

    /// Posts the completion events that are due.
    pub fn flush_events(&mut self, io: &mut Io) {
        while let Some(cq) = self.due_events.pop_first() {
            if let Ok(&Cq { eq: Some(eq), .. }) = self.cqs.get(cq) {
                let posted = self.post_event(io.host, eq, EqeType::COMPLETION, cq.0);
                io.check("a completion event", posted);
            }
        }
    }

    /// Posts the events and raises the interrupts that are due.
    pub fn notify(&mut self, io: &mut Io) {
        self.flush_events(io);
        let mut raised = 0u64;
        const { assert!(crate::pci::MSIX_VECTORS as u32 <= u64::BITS) };
        while let Some(eq) = self.due_interrupts.pop_first() {
            // The driver looks at every EQ of a vector, so once is enough.
            if let Ok(&Eq { vector, .. }) = self.eqs.get(eq)
                && raised & 1 << vector == 0
            {
                raised |= 1 << vector;
                io.host.interrupt(vector);
            }
        }
    }
}
