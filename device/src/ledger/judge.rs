//! Makes a finding, or a doubt, of each refusal and of what the driver leaves.

use std::fmt;
use std::time::Duration;

use zerocopy::FromBytes;

use super::book::{Book, Changes, Exchange};
use super::channel::Channel;
use super::doubt::{Delivery, Doubt};
use super::finding::{Finding, FindingKind, Findings, Origin};
use crate::journal::{Entry, Journal};
use crate::protocol::bootstrap::{InitData, ReconfigKey};
use crate::protocol::catalog::{self, Role};
use crate::protocol::gdma::QueryHwcTimeout;
use crate::protocol::message::{Opcode, Reply, ReplyHeader};
use crate::protocol::object::Object;
use crate::protocol::queue::EqeType;
use crate::protocol::{CqHandle, Name, QpHandle};
use crate::refusal::Refusal;

/// What the device was busy with when something went wrong.
#[derive(Clone, Copy)]
pub enum Activity {
    Request(Opcode),
    SharedMemory,
    Doorbell,
    Work,
}

impl fmt::Display for Activity {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Request(opcode) => write!(out, "{opcode:?}"),
            Self::SharedMemory => out.write_str("a shared-memory message"),
            Self::Doorbell => out.write_str("a doorbell"),
            Self::Work => out.write_str("a WQE"),
        }
    }
}

impl Activity {
    fn destroys(self) -> bool {
        let Self::Request(opcode) = self else {
            return false;
        };
        catalog::Entry::of(opcode).is_some_and(|entry| entry.role == Role::Destroys)
    }
}

/// What looks like a mistake of the driver.
struct Suspicion {
    kind: FindingKind,
    object: Object,
    /// The end of the sentence that begins with the object.
    how: String,
    doubt: Option<Doubt>,
}

#[derive(Default)]
pub struct Ledger {
    book: Book,
    channel: Channel,
    has_false_init: bool,
    /// A fault has changed a register, such as the one with the doorbell pages' size.
    pub has_false_registers: bool,
    has_unknown_doorbell: bool,
    pub findings: Findings,
    pub doubts: Findings,
    pub audited_generation: u64,
}

impl Ledger {
    pub fn observe(&mut self, journal: &mut Journal, exchange: &Exchange) {
        let changes = self.book.enter(exchange);
        if exchange.succeeded && exchange.request.opcode() == Opcode::DESTROY_ADAPTER {
            self.report_leaks(journal, "the RDMA adapter", |kind| {
                [QpHandle::KIND, CqHandle::KIND].contains(&kind)
            });
        }
        let due = journal.now.saturating_add(exchange.delay);
        self.follow(|channel| channel.answer(changes, exchange.request.header.req.hwc_msg_id, due));
        if let Some(timeout) = timeout_in(exchange) {
            self.channel.set_timeout(timeout);
        }
        self.note_delivery(exchange.delivery);
    }

    /// Of the latest reply, or of the CQE, EQE or interrupt that announces it.
    pub fn note_delivery(&mut self, delivery: Delivery) {
        self.follow(|channel| channel.deliver(delivery));
    }

    /// The driver has rung the HWC's SQ.
    pub fn note_request(&mut self, now: Duration) {
        self.follow(|channel| channel.move_on(now));
    }

    /// The driver has rung the HWC's RQ.
    pub fn note_buffer(&mut self, now: Duration) {
        self.follow(|channel| channel.take_buffer(now));
    }

    /// The driver has not waited for the device to read a request.
    pub fn note_lost_request(&mut self) {
        self.follow(Channel::lose_request);
    }

    /// An event, as the driver gets it.
    pub fn note_event(&mut self, kind: EqeType, detail: u32) {
        let data = InitData::from(detail);
        match (kind, ReconfigKey(data.key())) {
            (EqeType::HWC_RESET_REQUEST, _) => self.follow(Channel::give_up),
            (EqeType::HWC_SOC_RECONFIG_DATA, ReconfigKey::CFG_HWC_TIMEOUT) => self
                .channel
                .set_timeout(Duration::from_millis(data.value().into())),
            _ => {}
        }
    }

    pub fn note_depth(&mut self, depth: u32) {
        self.channel.is_deep = depth > 1;
    }

    pub fn note_lost_doorbell(&mut self, cq: Object) {
        self.book.put_out_of_step(cq, Doubt::LostDoorbell);
    }

    /// The driver may take more of the queue's WQEs for done than are.
    pub fn note_false_completion(&mut self, queue: Object) {
        self.book.put_out_of_step(queue, Doubt::FalseCompletion);
    }

    /// A fault has changed an id that the driver is given with its HWC.
    pub fn note_false_init(&mut self) {
        self.has_false_init = true;
    }

    fn follow(&mut self, step: impl FnOnce(&mut Channel) -> Vec<Changes>) {
        for unheard in step(&mut self.channel) {
            self.book.doubt(&unheard, Doubt::Unheard(unheard.request));
        }
    }

    /// The driver destroys the HWC, and so should own nothing.
    pub fn audit(&mut self, journal: &mut Journal, generation: u64) {
        self.follow(Channel::close);
        self.report_leaks(journal, "the HWC", |_| true);
        if self.channel.doubt_of_teardown().is_none() {
            self.audited_generation = generation;
        }
    }

    /// Reports and forgets what is left, of the kinds that `should_be_gone`.
    fn report_leaks(
        &mut self,
        journal: &mut Journal,
        owner: &str,
        should_be_gone: impl Fn(&str) -> bool,
    ) {
        let needed = self.book.needed_by_survivors();
        let mut left: Vec<_> = self.book.owned.keys().copied().collect();
        left.retain(|object| should_be_gone(object.0));
        for object in left {
            if let Some(owned) = self.book.owned.get(&object)
                && !owned.has_survived
            {
                let doubt = owned
                    .unknown
                    .or(owned.thought_needed)
                    .or(needed.get(&object).copied().map(Doubt::NeededBy))
                    .or(self.channel.doubt_since(owned.named_at))
                    .or(self.channel.doubt_of_teardown());
                let suspicion = Suspicion {
                    kind: FindingKind::Leak,
                    object,
                    how: format!("was left when the driver destroyed {owner}"),
                    doubt,
                };
                self.report(journal, suspicion);
            }
            self.book.retire(object);
        }
    }

    /// The device has dropped every object.
    pub fn end_era(&mut self) {
        self.book.end_era();
        self.channel.reset();
        (self.has_false_init, self.has_unknown_doorbell) = (false, false);
    }

    /// Makes a finding of a refusal that shows a mistake in the driver's books.
    pub fn judge(&mut self, journal: &mut Journal, activity: Activity, refusal: &Refusal) {
        let suspicion = match *refusal {
            Refusal::Stale { kind, id } => self.missing(activity, Object(kind, id), true),
            Refusal::Unknown { kind, id } => self.missing(activity, Object(kind, id), false),
            Refusal::InUse { kind, id } => self.in_use(activity, Object(kind, id)),
            Refusal::DeadSteering(handle) => Some(self.dead_steering(Object::of(handle))),
            Refusal::OnQueue(queue, ref cause) => Some(self.misused(queue, cause)),
            Refusal::Breach(queue, rule) => Some(Suspicion {
                kind: FindingKind::Protocol,
                object: queue,
                how: format!("is misused: {rule}"),
                doubt: (self.book.out_of_step.get(&queue).copied())
                    .or(self.has_false_init.then_some(Doubt::FalseInit)),
            }),
            Refusal::WrongPage(queue) => Some(Suspicion {
                kind: FindingKind::Protocol,
                object: queue,
                how: format!("is misused: {refusal}"),
                doubt: (self.has_false_init.then_some(Doubt::FalseInit))
                    .or(self.has_false_registers.then_some(Doubt::FalseRegisters)),
            }),
            Refusal::Limit(_) => {
                self.has_unknown_doorbell |= matches!(activity, Activity::Doorbell);
                None
            }
            _ => None,
        };
        if let Some(suspicion) = suspicion {
            self.report(journal, suspicion);
        }
    }

    fn missing(&self, activity: Activity, object: Object, is_stale: bool) -> Option<Suspicion> {
        use FindingKind::{BadHandle, DoubleDestroy, Stale};
        let birth = self.book.births.get(&object);
        let is_stale = is_stale || birth.is_some_and(|birth| birth.era < self.book.era);
        let user = match activity {
            Activity::Request(_) => activity,
            Activity::Doorbell if is_stale => activity,
            // A program's doorbell page is revoked after its queues.
            Activity::Doorbell | Activity::SharedMemory | Activity::Work => return None,
        };
        let (kind, how) = match birth {
            _ if is_stale => (
                Stale,
                format!("is from before a reset, and {user} names it"),
            ),
            Some(_) if activity.destroys() => {
                (DoubleDestroy, format!("is destroyed again by {user}"))
            }
            Some(_) => (BadHandle, format!("is gone, and {user} names it")),
            None => (BadHandle, format!("never was, and {user} names it")),
        };
        let doubt = self.channel.doubt_of_name(birth.is_some());
        Some(Suspicion {
            kind,
            object,
            how,
            doubt: doubt.filter(|_| !is_stale),
        })
    }

    fn in_use(&self, activity: Activity, object: Object) -> Option<Suspicion> {
        let Activity::Request(opcode) = activity else {
            return None;
        };
        // One holder that the driver knows of, and has left alone, is enough to blame it.
        let doubts: Option<Vec<_>> = (self.book.holders(object))
            .map(|(holder, owned)| {
                (owned.unknown.or(owned.thought_needed))
                    .or(owned.has_survived.then_some(Doubt::NeededBy(holder)))
                    .or(self.channel.doubt_since(owned.named_at))
            })
            .collect();
        activity.destroys().then(|| Suspicion {
            kind: FindingKind::InUse,
            object,
            how: format!("is in use, and {opcode:?} destroys it"),
            doubt: doubts.and_then(|doubts| doubts.first().copied()),
        })
    }

    fn dead_steering(&self, object: Object) -> Suspicion {
        let doubt = self.book.births.get(&object).and_then(|birth| {
            let of_port = birth.vport.and_then(|vport| self.book.mistaken.get(&vport));
            (of_port.copied()).or(self.channel.doubt_since(birth.request.number))
        });
        Suspicion {
            kind: FindingKind::DeadSteering,
            object,
            how: "is gone, and frames are steered to it".into(),
            doubt,
        }
    }

    fn misused(&self, queue: Object, cause: &Refusal) -> Suspicion {
        let book = &self.book;
        let birth = book.births.get(&queue);
        let doubt = match birth.filter(|birth| birth.era == book.era) {
            // The driver frees the memory of a queue that it does not think is there.
            Some(birth) => book.owned.get(&birth.object).and_then(|owned| {
                (owned.unknown.or(book.mistaken.get(&birth.object).copied()))
                    .or(self.channel.doubt_since(owned.named_at))
            }),
            // It is one of the HWC's, on which unread requests pile up.
            None if matches!(cause, Refusal::Overrun(_)) => self.channel.doubt_of_teardown(),
            None => None,
        };
        let doubt = doubt.or(book.out_of_step.get(&queue).copied());
        Suspicion {
            kind: match cause {
                Refusal::Dma(_) => FindingKind::Dma,
                _ => FindingKind::Overrun,
            },
            object: queue,
            how: format!("is misused: {cause}"),
            doubt,
        }
    }

    fn report(&mut self, journal: &mut Journal, suspicion: Suspicion) {
        let Suspicion {
            kind,
            object,
            how,
            doubt,
        } = suspicion;
        let request = self.book.births.get(&object).map(|birth| birth.request);
        let origin = request.map_or_else(String::new, |request| format!(", made by {request},"));
        let mut finding = Finding {
            kind,
            object: object.to_string(),
            made_by: request.map(|request| Origin {
                name: format!("{:?}", request.opcode),
                number: request.number,
            }),
            text: format!("{object}{origin} {how}"),
            count: 1,
        };
        let is_of_ring = matches!(kind, FindingKind::Protocol | FindingKind::Overrun);
        let doubt =
            doubt.or((is_of_ring && self.has_unknown_doorbell).then_some(Doubt::UnknownDoorbell));
        // That a queue is gone unknown to the driver does not steer frames to it.
        let of_name = self.book.mistaken.get(&object).copied();
        if let Some(doubt) = doubt.or(of_name.filter(|_| kind != FindingKind::DeadSteering)) {
            finding.text = format!("{}, but {doubt}", finding.text);
            if self.doubts.add(&finding) {
                log::info!("doubt: {}", finding.text);
                journal.record(|| Entry::Doubt(finding));
            }
        } else if self.findings.add(&finding) {
            log::warn!("finding: {}", finding.text);
            journal.record(|| Entry::Finding(finding));
        }
    }
}

/// The timeout that a reply tells the driver to use.
fn timeout_in(exchange: &Exchange) -> Option<Duration> {
    let tells_one = exchange.request.opcode() == Opcode::QUERY_HWC_TIMEOUT
        && Reply::status_in(exchange.told).is_success();
    let body = exchange.told.get(size_of::<ReplyHeader>()..)?;
    let (reply, _) = QueryHwcTimeout::read_from_prefix(body).ok()?;
    tells_one.then(|| Duration::from_millis(reply.timeout_ms.into()))
}
