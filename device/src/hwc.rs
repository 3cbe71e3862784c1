//! The hardware channel (HWC), which carries requests and replies.

use std::collections::VecDeque;
use std::time::Duration;

use zerocopy::FromZeros;

use crate::config::{Config, Function};
use crate::fault::Effects;
use crate::gdma::memory::total_size;
use crate::gdma::notify_ring::NotifyRing;
use crate::gdma::queues::{Client, Cq, CqKind, Eq, Wq, WqId};
use crate::gdma::region::DmaRegion;
use crate::gdma::work_ring::WorkRing;
use crate::gdma::{Gdma, limits};
use crate::io::Io;
use crate::protocol::bootstrap::{HwcRxOob, HwcTxOob, InitData, InitEqIdDb, InitKey, SmcMessage};
use crate::protocol::message::MAX_MESSAGE_SIZE;
use crate::protocol::queue::{Doorbell, EqeType, MAX_RQE_SIZE, MAX_SQE_SIZE};
use crate::protocol::{CqId, EqId, PAGE_SIZE, PdId, RqId, SqId};
use crate::refusal::{Refusal, require};

const RING_SIZE: u32 = PAGE_SIZE as u32;
const MAX_WAITING_REPLIES: usize = 1024;
const ID_MASK: u32 = 0xff_ffff;
/// The RQ and the CQ to which the driver is told to send.
const DESTINATION: [u32; 2] = [0x10, 0x20];

struct WaitingReply {
    due: Duration,
    /// It goes right after the next one, if that comes before it is due.
    yields: bool,
    bytes: Vec<u8>,
}

pub struct Hwc {
    pub eq: EqId,
    pub cq: CqId,
    pub sq: SqId,
    pub rq: RqId,
    pd: PdId,
    function: Function,
    /// Several requests may be out at once, each in a buffer of its own.
    pub is_deep: bool,
    /// The message id of the last request, if another lay behind it in the ring.
    crowded: Option<u16>,
    /// It takes requests, and does nothing with them.
    pub is_dead: bool,
    /// Replies that wait for their time or for a buffer, earliest first.
    replies: VecDeque<WaitingReply>,
}

impl Hwc {
    pub fn owns(&self, doorbell: Doorbell) -> bool {
        match doorbell {
            Doorbell::Sq(id, _) => id == self.sq,
            Doorbell::Rq(id, _) => id == self.rq,
            Doorbell::Cq { id, .. } => id == self.cq,
            Doorbell::Eq { id, .. } => id == self.eq,
            Doorbell::Dim(_) | Doorbell::PsnArm(..) => false,
        }
    }

    /// Builds the channel's queues and tells the driver about them.
    pub fn establish(
        io: &mut Io,
        gdma: &mut Gdma,
        config: &Config,
        message: &SmcMessage,
    ) -> Result<Self, Refusal> {
        let vector = gdma.check_vector("eq_msix_index", message.eq_msix_index.into())?;
        let depth = config.limits.hwc_depth.0;
        io.counters.ledger.note_depth(depth);
        let registration = gdma.new_registration()?;
        let [eq, cq, rq, sq] = message.ring_addresses().map(DmaRegion::single_page);
        let (queues, page) = (&mut gdma.queues, registration.doorbell);

        // The driver arms neither of these before their first use.
        let ring = NotifyRing::new(eq, RING_SIZE, true);
        let eq = queues.eqs.insert(Eq::new(ring, page, vector, None))?;
        let ring = NotifyRing::new(cq, RING_SIZE, true);
        let cq = queues
            .cqs
            .insert(Cq::new(ring, Some(page), Some(eq), CqKind::Other))?;
        let work_queue = |region, max_wqe_size| Wq {
            ring: WorkRing::new(region, RING_SIZE, max_wqe_size),
            page: Some(page),
            cq,
            client: Client::Hwc,
        };
        let rq = queues.rqs.insert(work_queue(rq, MAX_RQE_SIZE))?;
        let sq = queues.sqs.insert(work_queue(sq, MAX_SQE_SIZE))?;

        // This goes first, because the driver's handler re-arms the EQ with it.
        let identity = InitEqIdDb::new()
            .with_eq_id(eq.0 as u16)
            .with_doorbell(page.0 as u16);
        queues.post_event(io, eq, EqeType::HWC_INIT_EQ_ID_DB, identity.into())?;
        let pd = registration.access.pd;
        for (key, value) in [
            (InitKey::CQID, cq.0),
            (InitKey::RQID, rq.0),
            (InitKey::SQID, sq.0),
            (InitKey::QUEUE_DEPTH, depth),
            (InitKey::MAX_REQUEST, MAX_MESSAGE_SIZE as u32),
            (InitKey::MAX_RESPONSE, MAX_MESSAGE_SIZE as u32),
            (InitKey::MAX_NUM_CQS, limits::CQ_IDS.end),
            (InitKey::PDID, pd.0),
            (InitKey::GPA_MKEY, registration.access.key.0),
            (InitKey::PF_DEST_RQ_ID, DESTINATION[0]),
            (InitKey::PF_DEST_CQ_ID, DESTINATION[1]),
        ] {
            let data = InitData::new().with_key(key.0).with_value(value);
            queues.post_event(io, eq, EqeType::HWC_INIT_DATA, data.into())?;
        }
        queues.post_event(io, eq, EqeType::HWC_INIT_DONE, 0)?;
        Ok(Self {
            eq,
            cq,
            sq,
            rq,
            pd,
            function: config.function,
            is_deep: depth > 1,
            crowded: None,
            is_dead: false,
            replies: VecDeque::new(),
        })
    }

    /// A request waits in its ring until there is a buffer for the reply.
    pub fn can_reply(&self, gdma: &Gdma) -> bool {
        gdma.queues
            .rqs
            .get(self.rq)
            .is_ok_and(|rq| rq.ring.has_work())
    }

    pub fn has_unread_request(&self, gdma: &Gdma) -> bool {
        gdma.queues.has_work(WqId::Sq(self.sq))
    }

    /// Whether the driver has put another request into a buffer before the device read it.
    pub fn is_overwritten(&mut self, gdma: &Gdma, id: u16) -> bool {
        let earlier = self.crowded;
        self.crowded = self.has_unread_request(gdma).then_some(id);
        if self.is_deep {
            earlier == Some(id)
        } else {
            self.crowded.is_some()
        }
    }

    pub fn receive(&self, io: &mut Io, gdma: &mut Gdma) -> Result<Option<Vec<u8>>, Refusal> {
        let Some(wqe) = gdma.queues.pop(io, WqId::Sq(self.sq))? else {
            return Ok(None);
        };
        let oob: HwcTxOob = zerocopy::transmute!(wqe.oob);
        let [source, destination] = [[oob.vsq_id, oob.vscq_id], [oob.vrq_id, oob.vrcq_id]]
            .map(|ids| ids.map(|id| id & ID_MASK));
        // Linux 7.3 names 0 for both on all functions but that one, and hardware answers.
        let is_default = destination == [0; 2] && self.function != Function::Pf;
        if source != [self.sq.0, self.cq.0] || (destination != DESTINATION && !is_default) {
            let rule = "a request names queues that the device did not hand out";
            return Err(Refusal::Breach(WqId::Sq(self.sq).object(), rule));
        }
        let size = total_size(wqe.sges());
        require(size <= MAX_MESSAGE_SIZE as u64, "request size", size)?;
        let mut message = Vec::new();
        gdma.memory
            .gather(io.host, self.pd, wqe.sges(), &mut message)
            .map_err(|refusal| refusal.on(WqId::Sq(self.sq).object()))?;
        Ok(Some(message))
    }

    pub fn complete_send(&self, io: &mut Io, gdma: &mut Gdma) {
        let completed = gdma.queues.complete(io, WqId::Sq(self.sq), &());
        io.check("the completion of a request", completed);
    }

    pub fn queue_reply(
        &mut self,
        now: Duration,
        effects: &Effects,
        bytes: Vec<u8>,
    ) -> Result<(), Refusal> {
        if self.replies.len() == MAX_WAITING_REPLIES {
            return Err(Refusal::Exhausted("reply that waits"));
        }
        let (due, yields) = (now.saturating_add(effects.wait()), effects.reorder);
        let place = self.replies.partition_point(|reply| reply.due <= due);
        for overtaken in self
            .replies
            .range_mut(place..)
            .filter(|reply| reply.yields && !yields)
        {
            overtaken.due = due;
        }
        self.replies
            .insert(place, WaitingReply { due, yields, bytes });
        self.replies
            .make_contiguous()
            .sort_by_key(|reply| reply.due);
        Ok(())
    }

    pub fn next_deadline(&self, gdma: &Gdma) -> Option<Duration> {
        self.replies
            .front()
            .filter(|_| !self.is_dead && self.can_reply(gdma))
            .map(|reply| reply.due)
    }

    pub fn send_replies(&mut self, io: &mut Io, gdma: &mut Gdma) {
        while self.next_deadline(gdma).is_some_and(|due| due <= io.now)
            && let Some(reply) = self.replies.pop_front()
        {
            let sent = self.send(io, gdma, &reply.bytes);
            io.check("a reply", sent);
        }
    }

    fn send(&self, io: &mut Io, gdma: &mut Gdma, reply: &[u8]) -> Result<(), Refusal> {
        let rq = WqId::Rq(self.rq);
        let wqe = gdma.queues.pop(io, rq)?;
        let wqe = wqe.ok_or(Refusal::WrongState("the HWC has no receive buffer"))?;
        gdma.memory
            .scatter(io.host, self.pd, wqe.sges(), reply)
            .map_err(|refusal| refusal.on(rq.object()))?;
        let completion = HwcRxOob {
            wqe_offset: wqe.offset % RING_SIZE,
            tx_oob_data_size: reply.len() as u32,
            ..FromZeros::new_zeroed()
        };
        gdma.queues.complete(io, rq, &completion)
    }
}
