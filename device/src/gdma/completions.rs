//! The path from a completion to an event and an interrupt, with the faults on it.

use std::time::Duration;

use zerocopy::{FromZeros, IntoBytes};

use super::queues::{Client, Cq, Eq, Queues, Throttle, WqId};
use crate::fault::site::{
    CompletionKind, CqeFacts, CqeWithFacts, EventFacts, InterruptFacts, Site,
};
use crate::io::Io;
use crate::journal::{Entry, Value, decode};
use crate::ledger::Delivery;
use crate::protocol::object::Object;
use crate::protocol::queue::{Cqe, CqeInfo, Eqe, EqeType};
use crate::protocol::{CqId, EqId, Layout};
use crate::refusal::Refusal;

/// A repeated doorbell is harmless if the driver has an earlier event still to handle. It has
/// not, if it rings no more for this long.
const LOST_ARM_PATIENCE: Duration = Duration::from_secs(5);

impl Queues {
    /// Posts a CQE for a work queue, with `data` at its start.
    pub fn complete<Data: Layout>(
        &mut self,
        io: &mut Io,
        id: WqId,
        data: &Data,
    ) -> Result<(), Refusal> {
        let mut cqe = Cqe::new_zeroed();
        const { assert!(size_of::<Data>() <= size_of::<Cqe>() - size_of::<CqeInfo>()) };
        cqe.data[..size_of::<Data>()].copy_from_slice(IntoBytes::as_bytes(data));
        let is_sq = matches!(id, WqId::Sq(_));
        cqe.info = CqeInfo::new().with_wq_num(id.number()).with_is_sq(is_sq);
        let wq = self.wq_mut(id)?;
        let (kind, owner) = match wq.client {
            Client::Hwc if is_sq => (CompletionKind::HwcSend, 0),
            Client::Hwc => (CompletionKind::Hwc, 0),
            Client::Ethernet(vport) if is_sq => (CompletionKind::Tx, vport.0 as u32),
            Client::Ethernet(vport) => (CompletionKind::Rx, vport.0 as u32),
            Client::Rdma(qpn, _) if id == WqId::Rq(qpn) => (CompletionKind::Recv, qpn.0),
            Client::Rdma(qpn, _) => (CompletionKind::Send, qpn.0),
        };
        let cq = wq.cq;
        let facts = CqeWithFacts(cqe, CqeFacts { cq: cq.0, owner });
        let effects = io.meet(Site::Completion(Some(kind)), facts.as_bytes());
        let is_altered = effects.alter(&mut io.counters.journal, cqe.as_mut_bytes());
        if kind == CompletionKind::Hwc {
            io.counters
                .ledger
                .note_delivery(effects.delivery(is_altered));
        } else if kind == CompletionKind::HwcSend {
            io.counters
                .ledger
                .note_delivery(effects.delivery_behind(is_altered));
        } else if is_altered || effects.copies() > 1 {
            io.counters.ledger.note_false_completion(id.object());
        }
        let is_held = effects.hold || (kind == CompletionKind::Tx && io.faults.tx_stalled);
        (0..effects.copies()).try_for_each(|_| match self.cqs.get_mut(cq)? {
            // Nothing overtakes a completion that is held.
            Cq { withheld, ring, .. } if is_held || !withheld.is_empty() => {
                withhold(withheld, ring.entries(), (kind, cqe))
            }
            _ => self.push_cqe(io, cq, kind, &cqe),
        })
    }

    fn push_cqe(
        &mut self,
        io: &mut Io,
        id: CqId,
        kind: CompletionKind,
        cqe: &Cqe,
    ) -> Result<(), Refusal> {
        let on_queue = |refusal: Refusal| refusal.on(Object::of(id));
        let cq = self.cqs.get_mut(id)?;
        if cq.doorbells.is_stalled() || !cq.stalled.is_empty() {
            if cq.stalled.is_empty() {
                let rule = "it has wrapped eight times without a doorbell, and stalls";
                io.check::<()>("a completion", Err(Refusal::Breach(Object::of(id), rule)));
            }
            return withhold(&mut cq.stalled, cq.ring.entries(), (kind, *cqe));
        }
        cq.doorbells.count_cqe();
        if cq.doorbells.has_lost_arm() {
            self.unheard
                .start(id, io.now.saturating_add(LOST_ARM_PATIENCE));
        }
        // A consumer need not ring, so only one that is known to sleep can be seen to overflow.
        let is_untold = |eq: &Eq| {
            eq.withheld
                .iter()
                .any(|eqe| (eqe.kind, eqe.details[0]) == (EqeType::COMPLETION, id.0))
        };
        if cq.ring.is_full()
            && cq
                .eq
                .and_then(|eq| self.eqs.get(eq).ok())
                .is_some_and(is_untold)
        {
            io.check::<()>(
                "a completion",
                Err(on_queue(Refusal::Overrun(
                    "the CQ is too small for what was posted",
                ))),
            );
        }
        let is_due = cq.ring.push(io.host, cqe).map_err(on_queue)?;
        io.counters.journal.record_of_queue(|| {
            let site = Site::Completion(Some(kind));
            Entry::Completion {
                cq: id.0,
                name: site.name(),
                is_sq: cqe.info.is_sq(),
                fields: decode(site.fields_to_set(None).into_iter(), cqe.as_bytes()),
                data: Value::bytes(&cqe.data),
            }
        });
        if is_due || cq.held > 0 {
            let count = cq.held.saturating_add(1);
            let moderated = self.moderate(io.now, id, count);
            io.check("a completion event", moderated);
        }
        Ok(())
    }

    pub fn post_event(
        &mut self,
        io: &mut Io,
        id: EqId,
        kind: EqeType,
        detail: u32,
    ) -> Result<(), Refusal> {
        let is_hwc = self.eqs.get(id)?.is_hwc().into();
        let mut facts = EventFacts {
            kind: kind.0.into(),
            detail,
            eq: id.0,
            is_hwc,
        };
        let effects = io.meet(Site::Event, facts.as_bytes());
        let is_altered = effects.alter(&mut io.counters.journal, facts.as_mut_bytes());
        let is_hindered = is_altered || effects.drop || effects.hold;
        if is_hindered && facts.is_hwc != 0 && kind == EqeType::COMPLETION {
            io.counters.ledger.note_delivery(Delivery::Hindered);
        }
        if is_altered && matches!(kind, EqeType::HWC_INIT_DATA | EqeType::HWC_INIT_EQ_ID_DB) {
            io.counters.ledger.note_false_init();
        }
        let eqe = Eqe {
            details: [facts.detail, 0, 0],
            kind: EqeType(facts.kind as u8),
            ..FromZeros::new_zeroed()
        };
        (0..effects.copies()).try_for_each(|_| match self.eqs.get_mut(id)? {
            Eq { withheld, ring, .. } if effects.hold => withhold(withheld, ring.entries(), eqe),
            _ => self.push_eqe(io, id, &eqe),
        })
    }

    fn push_eqe(&mut self, io: &mut Io, id: EqId, eqe: &Eqe) -> Result<(), Refusal> {
        let on_queue = |refusal: Refusal| refusal.on(Object::of(id));
        let eq = self.eqs.get_mut(id)?;
        if eq.ring.is_full() {
            return Err(on_queue(Refusal::Overrun("the EQ is full")));
        }
        if eq.ring.push(io.host, eqe).map_err(on_queue)? {
            self.due_interrupts.insert(id);
        }
        let (kind, [detail, ..]) = (eqe.kind, eqe.details);
        let entry = || Entry::Event {
            eq: id.0,
            kind: kind.0,
            name: format!("{kind:?}"),
            detail,
        };
        if matches!(kind, EqeType::COMPLETION | EqeType::THROTTLE) {
            io.counters.journal.record_of_queue(entry);
        } else {
            log::debug!("event {kind:?} with {detail:#x} on EQ {}", id.0);
            io.counters.ledger.note_event(kind, detail);
            io.counters.journal.record(entry);
        }
        Ok(())
    }

    /// Has the completions and events that faults hold delivered at the next poll.
    pub fn release_held(&mut self) {
        self.is_releasing = true;
    }

    pub(super) fn deliver_held(&mut self, io: &mut Io) {
        for id in self.cqs.ids() {
            for (kind, cqe) in self
                .cqs
                .get_mut(id)
                .map(|cq| std::mem::take(&mut cq.withheld))
                .unwrap_or_default()
            {
                let posted = self.push_cqe(io, id, kind, &cqe);
                io.check("a completion that was held", posted);
            }
        }
        for id in self.eqs.ids() {
            for eqe in self
                .eqs
                .get_mut(id)
                .map(|eq| std::mem::take(&mut eq.withheld))
                .unwrap_or_default()
            {
                // The driver would blame the device for an event of a CQ that is gone.
                if eqe.kind != EqeType::COMPLETION || self.cqs.get(CqId(eqe.details[0])).is_ok() {
                    let posted = self.push_eqe(io, id, &eqe);
                    io.check("an event that was held", posted);
                }
            }
        }
    }

    /// Posts the completion events that are due.
    pub fn flush_events(&mut self, io: &mut Io) {
        while let Some(cq) = self.due_events.pop_first() {
            if let Ok(&Cq { eq: Some(eq), .. }) = self.cqs.get(cq) {
                let posted = self.announce(io, eq, cq);
                io.check("a completion event", posted);
            }
        }
        while let Some(eq) = self.due_throttles.pop_first() {
            if self.eqs.get(eq).is_ok() {
                let posted = self.throttle(io, eq);
                io.check("a throttle event", posted);
            }
        }
    }

    fn announce(&mut self, io: &mut Io, id: EqId, cq: CqId) -> Result<(), Refusal> {
        let eq = self.eqs.get(id)?;
        if eq
            .backlog
            .is_some_and(|backlog| eq.ring.unconsumed() >= backlog)
        {
            self.throttle(io, id)
        } else {
            self.post_event(io, id, EqeType::COMPLETION, cq.0)
        }
    }

    /// One event, which names no CQ, stands for all until the driver rings.
    fn throttle(&mut self, io: &mut Io, id: EqId) -> Result<(), Refusal> {
        let eq = self.eqs.get_mut(id)?;
        if eq.throttle != Throttle::Off || eq.ring.is_full() {
            eq.throttle = Throttle::Owed;
            return Ok(());
        }
        eq.throttle = Throttle::Told;
        self.post_event(io, id, EqeType::THROTTLE, 0)
    }

    pub(super) fn resume_stalled(&mut self, io: &mut Io) {
        while let Some(id) = self.resumed.pop_first() {
            let stalled = self
                .cqs
                .get_mut(id)
                .map(|cq| std::mem::take(&mut cq.stalled));
            for (kind, cqe) in stalled.unwrap_or_default() {
                let posted = self.push_cqe(io, id, kind, &cqe);
                io.check("a completion that had stalled", posted);
            }
        }
    }

    /// Posts the events and raises the interrupts that are due.
    pub fn notify(&mut self, io: &mut Io) {
        self.flush_events(io);
        let mut raised = 0u64;
        const { assert!(crate::config::MSIX_VECTORS as u32 <= u64::BITS) };
        while let Some(eq) = self.due_interrupts.pop_first() {
            // The driver looks at every EQ of a vector, so once is enough.
            if let Ok(&Eq { vector, .. }) = self.eqs.get(eq)
                && raised & 1 << vector == 0
            {
                raised |= 1 << vector;
                self.interrupt(io, vector);
            }
        }
    }

    fn interrupt(&self, io: &mut Io, vector: u16) {
        let facts = InterruptFacts {
            vector: vector.into(),
        };
        if !io.meet(Site::Interrupt, facts.as_bytes()).drop {
            io.host.interrupt(vector);
        } else if self
            .eqs
            .values()
            .any(|eq| eq.is_hwc() && eq.vector == vector)
        {
            io.counters.ledger.note_delivery(Delivery::Hindered);
        }
    }
}

/// Holds as many as the ring could take, and one more to overflow it.
fn withhold<Entry>(withheld: &mut Vec<Entry>, entries: u32, entry: Entry) -> Result<(), Refusal> {
    if withheld.len() > entries as usize {
        return Err(Refusal::Exhausted("entry that is held"));
    }
    withheld.push(entry);
    Ok(())
}
