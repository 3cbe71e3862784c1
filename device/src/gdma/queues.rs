//! All queues of the function, their doorbells and their turns.
//!
//! A doorbell only records work. DMA and interrupts happen later, when the
//! device is polled, so that they can wait for bus mastering and be batched.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

pub use super::cq_doorbell::CqKind;
use super::cq_doorbell::{CqDoorbells, Reception};
use super::limits::{CQ_IDS, EQ_IDS, WQ_ID_STEP, WQ_IDS};
use super::notify_ring::NotifyRing;
use super::table::{Generation, IdTable};
use super::timers::Timers;
use super::work_ring::{WorkRing, Wqe};
use crate::fault::site::CompletionKind;
use crate::io::Io;
use crate::protocol::object::Object;
use crate::protocol::queue::{Cqe, Doorbell, Eqe, Move};
use crate::protocol::rnic::QpType;
use crate::protocol::{CqId, DoorbellPage, EqId, RqId, SqId};
use crate::refusal::Refusal;

pub struct Eq {
    pub ring: NotifyRing<Eqe>,
    pub page: DoorbellPage,
    pub vector: u16,
    /// How many unread EQEs make it throttle. The HWC's has no such limit.
    pub(super) backlog: Option<u32>,
    pub(super) throttle: Throttle,
    /// What faults hold back.
    pub(super) withheld: Vec<Eqe>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Throttle {
    Off,
    /// One EQE stands for the completions so far.
    Told,
    /// More have come, which the driver may not have seen when it read that.
    Owed,
}

impl Eq {
    pub fn is_hwc(&self) -> bool {
        self.backlog.is_none()
    }

    pub fn new(
        ring: NotifyRing<Eqe>,
        page: DoorbellPage,
        vector: u16,
        backlog: Option<u32>,
    ) -> Self {
        Self {
            ring,
            page,
            vector,
            backlog,
            throttle: Throttle::Off,
            withheld: Vec::new(),
        }
    }
}

pub struct Cq {
    pub ring: NotifyRing<Cqe>,
    /// As for a [`Wq`].
    pub page: Option<DoorbellPage>,
    pub eq: Option<EqId>,
    /// `None` until the driver asks for one.
    pub moderation: Option<Moderation>,
    /// It owes an event, which its moderation withholds.
    is_starved: bool,
    /// The completions that its delayed event stands for.
    pub(super) held: u32,
    /// What faults hold back.
    pub(super) withheld: Vec<(CompletionKind, Cqe)>,
    pub(super) doorbells: CqDoorbells,
    /// What waits for the next doorbell.
    pub(super) stalled: Vec<(CompletionKind, Cqe)>,
}

impl Cq {
    pub fn new(
        ring: NotifyRing<Cqe>,
        page: Option<DoorbellPage>,
        eq: Option<EqId>,
        kind: CqKind,
    ) -> Self {
        Self {
            doorbells: CqDoorbells::new(kind, ring.entries()),
            stalled: Vec::new(),
            ring,
            page,
            eq,
            moderation: None,
            is_starved: false,
            held: 0,
            withheld: Vec::new(),
        }
    }
}

/// A CQ's event waits this long, or for this many completions if that is not 0.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Moderation {
    pub usec: u16,
    pub comps: u16,
}

/// The part of the device that serves a work queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    Hwc,
    Ethernet(VportIndex),
    /// The queue pair with this number.
    Rdma(RqId, QpType),
}

pub struct Wq {
    pub ring: WorkRing,
    /// The only page on which it can be rung. One of a vPort has none until that is configured.
    pub page: Option<DoorbellPage>,
    pub cq: CqId,
    pub client: Client,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WqId {
    Sq(SqId),
    Rq(RqId),
}

impl WqId {
    pub fn object(self) -> Object {
        match self {
            Self::Sq(id) => Object::of(id),
            Self::Rq(id) => Object::of(id),
        }
    }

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
    pub(super) due_events: BTreeSet<CqId>,
    /// CQs whose event is being moderated.
    delayed_events: Timers<CqId>,
    /// SQs that wait for their bandwidth clamp or for a response.
    paused: Timers<SqId>,
    /// EQs that owe their vector an interrupt.
    pub(super) due_interrupts: BTreeSet<EqId>,
    /// CQs that have stalled, and have got a doorbell since.
    pub(super) resumed: BTreeSet<CqId>,
    /// EQs that owe another throttle event.
    pub(super) due_throttles: BTreeSet<EqId>,
    /// CQs with a completion that an ignored doorbell was to be told of.
    pub(super) unheard: Timers<CqId>,
    /// What faults hold back is due.
    pub(super) is_releasing: bool,
    zero_moderation_starves: bool,
}

impl Queues {
    pub fn new(generation: Generation, zero_moderation_starves: bool) -> Self {
        Self {
            eqs: IdTable::new(generation, EQ_IDS, 1),
            cqs: IdTable::new(generation, CQ_IDS, 1),
            sqs: IdTable::new(generation, WQ_IDS, WQ_ID_STEP),
            rqs: IdTable::new(generation, WQ_IDS, WQ_ID_STEP),
            ready: VecDeque::new(),
            is_ready: BTreeSet::new(),
            due_events: BTreeSet::new(),
            delayed_events: Timers::new(),
            paused: Timers::new(),
            due_interrupts: BTreeSet::new(),
            resumed: BTreeSet::new(),
            due_throttles: BTreeSet::new(),
            unheard: Timers::new(),
            is_releasing: false,
            zero_moderation_starves,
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
            WqId::Sq(id) => {
                self.paused.cancel(id);
                self.sqs.remove(id)
            }
            WqId::Rq(id) => self.rqs.remove(id),
        }
    }

    /// Moves a work queue and its CQ to another doorbell page.
    pub fn move_to_page(&mut self, id: WqId, page: DoorbellPage) -> Result<(), Refusal> {
        let wq = self.wq_mut(id)?;
        wq.page = Some(page);
        let cq = wq.cq;
        self.cqs.get_mut(cq).map(|cq| cq.page = Some(page))
    }

    /// Refuses a doorbell for a live queue of another page.
    pub fn check_page(&self, page: DoorbellPage, doorbell: Doorbell) -> Result<(), Refusal> {
        let of_cq = |id| (Object::of(id), self.cqs.get(id).map(|cq| cq.page));
        let (queue, own) = match doorbell {
            Doorbell::Sq(id, _) => (Object::of(id), self.sqs.get(id).map(|sq| sq.page)),
            Doorbell::Rq(id, _) | Doorbell::PsnArm(id, _) => {
                (Object::of(id), self.rqs.get(id).map(|rq| rq.page))
            }
            Doorbell::Cq { id, .. } => of_cq(id),
            Doorbell::Dim(dim) => of_cq(CqId(dim.id())),
            Doorbell::Eq { id, .. } => (Object::of(id), self.eqs.get(id).map(|eq| Some(eq.page))),
        };
        match own {
            Ok(Some(own)) if own != page => Err(Refusal::WrongPage(queue)),
            _ => Ok(()),
        }
    }

    pub fn ring(&mut self, now: Duration, doorbell: Doorbell) -> Result<(), Refusal> {
        match doorbell {
            Doorbell::Sq(id, head) => {
                self.ring_wq(WqId::Sq(id), head)?;
                self.schedule(id);
            }
            Doorbell::Rq(id, head) => self.ring_wq(WqId::Rq(id), head)?,
            Doorbell::Cq { id, tail, arm } => self.ring_cq(now, id, tail, arm)?,
            Doorbell::PsnArm(..) => return Err(Refusal::WrongState("no queue pair takes the PSN")),
            Doorbell::Dim(dim) => {
                let id = CqId(dim.id());
                let cq = self.cqs.get_mut(id)?;
                let Moderation { usec, comps } = cq.moderation.get_or_insert_default();
                *usec = if dim.mod_usec_vld() {
                    dim.mod_usec()
                } else {
                    *usec
                };
                *comps = if dim.mod_comps_vld() {
                    dim.mod_comps()
                } else {
                    *comps
                };
                if cq.is_starved {
                    self.moderate(now, id, 1)?;
                }
            }
            Doorbell::Eq { id, tail, arm } => {
                let eq = self.eqs.get_mut(id)?;
                if eq.ring.ring(tail, arm) {
                    self.due_interrupts.insert(id);
                }
                if std::mem::replace(&mut eq.throttle, Throttle::Off) == Throttle::Owed {
                    self.due_throttles.insert(id);
                }
            }
        }
        Ok(())
    }

    fn ring_cq(&mut self, now: Duration, id: CqId, tail: Move, arm: bool) -> Result<(), Refusal> {
        let cq = self.cqs.get_mut(id)?;
        let tail = cq.ring.position(tail);
        if !cq.stalled.is_empty() {
            self.resumed.insert(id);
        }
        let reception = cq.doorbells.receive(tail, arm, cq.ring.is_armed());
        if reception == Reception::Repeated {
            return Ok(());
        }
        self.unheard.cancel(id);
        if reception == Reception::Distant {
            cq.ring.ring(Move::To(tail), false);
            let rule = "a doorbell's tail is four lengths or more from the last one";
            return Err(Refusal::Breach(Object::of(id), rule));
        }
        if cq.ring.ring(Move::To(tail), arm) {
            let unread = cq.ring.unconsumed();
            self.moderate(now, id, unread)?;
        } else if arm {
            // The driver has read what a delayed event was to tell of.
            self.release(id);
        }
        Ok(())
    }

    fn ring_wq(&mut self, id: WqId, head: Move) -> Result<(), Refusal> {
        let rung = self.wq_mut(id)?.ring.ring(head);
        rung.map_err(|refusal| refusal.on(id.object()))
    }

    /// Makes an event for `count` completions due, now or when moderation allows.
    pub(super) fn moderate(&mut self, now: Duration, id: CqId, count: u32) -> Result<(), Refusal> {
        let cq = self.cqs.get_mut(id)?;
        cq.is_starved =
            self.zero_moderation_starves && cq.moderation == Some(Moderation::default());
        if cq.is_starved {
            let rule = "its interrupt moderation is 0 us and 0 completions, so it starves";
            return Err(Refusal::Breach(Object::of(id), rule));
        }
        let Moderation { usec, comps } = cq.moderation.unwrap_or_default();
        cq.held = count;
        if usec == 0 || (comps > 0 && count >= comps.into()) {
            self.release(id);
            self.due_events.insert(id);
        } else {
            self.delayed_events
                .start(id, now.saturating_add(Duration::from_micros(usec.into())));
        }
        Ok(())
    }

    /// Ends the delay of a CQ's event.
    fn release(&mut self, id: CqId) {
        self.delayed_events.cancel(id);
        if let Ok(cq) = self.cqs.get_mut(id) {
            cq.held = 0;
        }
    }

    /// Gives an SQ a turn at `time`, or at an earlier time that it has asked for.
    pub fn wake_at(&mut self, id: SqId, time: Duration) {
        self.paused.start(id, time);
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        [
            self.delayed_events.earliest(),
            self.paused.earliest(),
            self.unheard.earliest(),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// Does what has become due since the last poll.
    pub fn catch_up(&mut self, io: &mut Io) {
        let now = io.now;
        if std::mem::take(&mut self.is_releasing) {
            self.deliver_held(io);
        }
        self.resume_stalled(io);
        while let Some(id) = self.unheard.pop_due(now) {
            if self.cqs.get(id).is_ok_and(|cq| cq.doorbells.has_lost_arm()) {
                let rule = "a doorbell that repeated the last one did not arm it, and its owner waits in vain";
                io.check::<()>("a completion", Err(Refusal::Breach(Object::of(id), rule)));
            }
        }
        while let Some(cq) = self.delayed_events.pop_due(now) {
            self.release(cq);
            self.due_events.insert(cq);
        }
        while let Some(sq) = self.paused.pop_due(now) {
            self.wake(sq);
        }
    }

    /// Gives an SQ that has work a turn after those already waiting.
    pub fn schedule(&mut self, id: SqId) {
        if self.has_work(WqId::Sq(id)) {
            self.wake(id);
        }
    }

    pub fn has_work(&self, id: WqId) -> bool {
        let wq = match id {
            WqId::Sq(id) => self.sqs.get(id),
            WqId::Rq(id) => self.rqs.get(id),
        };
        wq.is_ok_and(|wq| wq.ring.has_work())
    }

    /// Gives an SQ a turn, even if its ring is empty.
    pub fn wake(&mut self, id: SqId) {
        if self.is_ready.insert(id) {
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

    pub fn pop(&mut self, io: &mut Io, id: WqId) -> Result<Option<Wqe>, Refusal> {
        let popped = self.wq_mut(id)?.ring.pop(io.host);
        popped.map_err(|refusal| refusal.on(id.object()))
    }
}

/// A place among the Ethernet adapter's vPorts, which is also the vPort's TX offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VportIndex(pub usize);
