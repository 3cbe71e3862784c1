//! What the driver owns and how it came by it, and so what it has done wrong.
//!
//! The ledger watches requests and replies from the side. It holds the driver
//! only to what the driver was told.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::journal::{Entry, Journal};
use crate::protocol::catalog::{self, Role};
use crate::protocol::eth::{CreateWqObjReq, CreateWqObjResp};
use crate::protocol::message::{Opcode, ReplyHeader, Request};
use crate::protocol::queue::QueueType;
use crate::protocol::{AdapterHandle, CqHandle, Field, Name, QpHandle, RegionHandle, RqId, SqId};
use crate::refusal::Refusal;

const MAX_FINDINGS: usize = 1000;
/// How many names of objects that are gone it remembers.
const MAX_GONE: usize = 1 << 14;

/// A kind of mistake that hardware would hide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FindingKind {
    /// An object was left when its adapter or the HWC was destroyed.
    Leak,
    /// A request or a doorbell names an object from before a reset.
    Stale,
    /// An object was destroyed twice.
    DoubleDestroy,
    /// A request names an object that is gone or never was.
    BadHandle,
    /// An object was to be destroyed while another needs it.
    InUse,
    /// A frame was steered to a queue that is gone.
    DeadSteering,
    /// A ring got more than it holds.
    Overrun,
    /// The device was sent to memory that is not mapped.
    Dma,
}

/// A mistake of the driver.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// What sort it is.
    pub kind: FindingKind,
    /// The object's kind and its id or handle.
    pub object: String,
    /// The request that made the object, if one did.
    pub made_by: Option<Origin>,
    /// All of that in words.
    pub text: String,
    /// How often it has happened.
    pub count: u64,
}

/// A request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Origin {
    /// Such as `CREATE_WQ_OBJ`.
    pub name: String,
    /// Its number in the trace.
    pub number: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Object(pub &'static str, pub u64);

impl Object {
    pub fn of<N: Name>(name: N) -> Self {
        Self(N::KIND, name.raw().into())
    }
}

impl fmt::Display for Object {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {:#x}", self.0, self.1)
    }
}

#[derive(Clone, Copy)]
struct Birth {
    request: &'static str,
    number: u64,
    era: u64,
}

struct Owned {
    birth: Birth,
    /// The ids of its queues, its keys and so on.
    other_names: Vec<Object>,
    /// A fault has kept the driver from learning of it or from destroying it.
    is_excused: bool,
}

/// What the device was busy with when something went wrong.
#[derive(Clone, Copy)]
pub enum Occasion {
    Request(Opcode),
    Doorbell,
    Work,
}

/// How a request has ended, as far as the driver's duties go.
#[derive(Clone, Copy)]
pub struct Outcome {
    pub succeeded: bool,
    /// A rule has lost or delayed the reply.
    pub is_unheard: bool,
    pub is_overridden: bool,
    pub is_failed_by_rule: bool,
}

#[derive(Default)]
pub struct Ledger {
    /// Counts the times that the device has dropped all objects.
    era: u64,
    owned: BTreeMap<Object, Owned>,
    /// Of every name of an object that is owned or lately gone.
    births: BTreeMap<Object, Birth>,
    /// Names, each with the number of the request that made it.
    gone: VecDeque<(Object, u64)>,
    /// Since a reply went missing, the driver cannot know which objects are there.
    is_in_doubt: bool,
    /// A destroy has failed, and its object still holds on to others.
    has_survivor: bool,
    /// The queue that the device has touched last.
    pub subject: Option<Object>,
    pub findings: Vec<Finding>,
    pub doubts: Vec<Finding>,
    pub findings_lost: u64,
    pub audited_generation: u64,
}

fn objects(fields: impl Iterator<Item = Field>, message: &[u8]) -> Vec<Object> {
    fields
        .filter_map(|field| Some(Object(field.object?, field.get(message)?)))
        .collect()
}

impl Ledger {
    /// `reply` is the device's own, before any override.
    pub fn observe(
        &mut self,
        journal: &mut Journal,
        number: u64,
        request: &Request,
        reply: &[u8],
        outcome: Outcome,
    ) {
        let Some(entry) = catalog::Entry::of(request.opcode()) else {
            return;
        };
        self.is_in_doubt |= outcome.is_unheard;
        self.has_survivor |= entry.role == Role::Destroys && outcome.is_failed_by_rule;
        let named = objects(entry.request_fields(), request.bytes());
        match (entry.role, named.last()) {
            (Role::Creates, _) if outcome.succeeded => {
                named
                    .iter()
                    .filter(|object| object.0 == RegionHandle::KIND)
                    .for_each(|&region| self.retire(region));
                let mut names = objects(entry.reply_fields(), reply);
                // Its handle goes first, and this reply has it last.
                if entry.opcode == Opcode::CREATE_WQ_OBJ {
                    names.reverse();
                    names.extend(work_queue(request, reply));
                }
                let birth = Birth {
                    request: entry.name,
                    number,
                    era: self.era,
                };
                self.births.extend(names.iter().map(|&name| (name, birth)));
                if let Some((&object, others)) = names.split_first() {
                    self.owned.insert(
                        object,
                        Owned {
                            birth,
                            other_names: others.to_vec(),
                            is_excused: outcome.is_overridden,
                        },
                    );
                }
            }
            (Role::Destroys, Some(&object)) if outcome.succeeded => {
                self.retire(object);
                if object.0 == AdapterHandle::KIND {
                    self.report_leaks(journal, "the RDMA adapter", |kind| {
                        [QpHandle::KIND, CqHandle::KIND].contains(&kind)
                    });
                }
            }
            // The driver has tried. A refusal is a finding of its own.
            (Role::Destroys, Some(object)) => self
                .owned
                .get_mut(object)
                .into_iter()
                .for_each(|owned| owned.is_excused = true),
            _ => {}
        }
    }

    fn retire(&mut self, object: Object) {
        let Some(Owned {
            birth, other_names, ..
        }) = self.owned.remove(&object)
        else {
            return;
        };
        self.gone.extend(
            other_names
                .into_iter()
                .chain([object])
                .map(|name| (name, birth.number)),
        );
        while self.gone.len() > MAX_GONE
            && let Some((name, number)) = self.gone.pop_front()
        {
            // An id may have been given out again.
            if self
                .births
                .get(&name)
                .is_some_and(|birth| birth.number == number)
            {
                self.births.remove(&name);
            }
        }
    }

    /// Reports and forgets what is left, of the kinds that `should_be_gone`.
    pub fn report_leaks(
        &mut self,
        journal: &mut Journal,
        owner: &str,
        should_be_gone: impl Fn(&str) -> bool,
    ) {
        let left = self
            .owned
            .iter()
            .filter(|(object, _)| should_be_gone(object.0));
        for (object, is_excused) in left
            .map(|(&object, owned)| (object, owned.is_excused))
            .collect::<Vec<_>>()
        {
            if !is_excused && !self.is_in_doubt {
                self.find(
                    journal,
                    FindingKind::Leak,
                    object,
                    format_args!("was left when the driver destroyed {owner}"),
                );
            }
            self.retire(object);
        }
    }

    /// The device has dropped every object.
    pub fn end_era(&mut self) {
        while let Some(&object) = self.owned.keys().next() {
            self.retire(object);
        }
        self.era += 1;
        self.subject = None;
        (self.is_in_doubt, self.has_survivor) = (false, false);
    }

    /// Makes a finding of a refusal that shows a mistake in the driver's books.
    pub fn judge(&mut self, journal: &mut Journal, occasion: Occasion, refusal: &Refusal) {
        use FindingKind::*;
        let (user, destroys) = match occasion {
            Occasion::Request(opcode) => (
                format!("{opcode:?}"),
                catalog::Entry::of(opcode).is_some_and(|entry| entry.role == Role::Destroys),
            ),
            Occasion::Doorbell => ("a doorbell".to_owned(), false),
            Occasion::Work => ("the device's work".to_owned(), false),
        };
        let (kind, object, how) = match *refusal {
            Refusal::Stale { kind, id } | Refusal::Unknown { kind, id } => {
                let object = Object(kind, id);
                let era = self.births.get(&object).map(|birth| birth.era);
                let is_stale = matches!(refusal, Refusal::Stale { .. })
                    || era.is_some_and(|era| era < self.era);
                match (occasion, era) {
                    (Occasion::Work, _) => return,
                    _ if is_stale => (
                        Stale,
                        object,
                        format!("is from before a reset, and {user} names it"),
                    ),
                    // A program's doorbell page is revoked after its queues.
                    (Occasion::Doorbell, _) => return,
                    (_, Some(_)) if self.is_in_doubt => return,
                    (_, Some(_)) if destroys => (
                        DoubleDestroy,
                        object,
                        format!("is destroyed again by {user}"),
                    ),
                    (_, Some(_)) => (BadHandle, object, format!("is gone, and {user} names it")),
                    (_, None) => (BadHandle, object, format!("never was, and {user} names it")),
                }
            }
            Refusal::InUse { kind, id } if destroys && !self.is_in_doubt && !self.has_survivor => (
                InUse,
                Object(kind, id),
                format!("is in use, and {user} destroys it"),
            ),
            Refusal::DeadSteering(handle) => (
                DeadSteering,
                Object::of(handle),
                "is gone, and frames are steered to it".into(),
            ),
            Refusal::Overrun(_) | Refusal::Dma(_) => {
                let kind = if matches!(refusal, Refusal::Dma(_)) {
                    Dma
                } else {
                    Overrun
                };
                let Some(queue) = self.subject else { return };
                (kind, queue, format!("is misused: {refusal}"))
            }
            _ => return,
        };
        self.find(journal, kind, object, format_args!("{how}"));
    }

    fn find(
        &mut self,
        journal: &mut Journal,
        kind: FindingKind,
        object: Object,
        how: fmt::Arguments,
    ) {
        let name = object.to_string();
        if let Some(known) = self
            .findings
            .iter_mut()
            .find(|known| known.kind == kind && known.object == name)
        {
            return known.count += 1;
        }
        let made_by = self.births.get(&object).map(|birth| Origin {
            name: birth.request.to_owned(),
            number: birth.number,
        });
        let origin = made_by
            .as_ref()
            .map(|origin| format!(", made by {} (request {}),", origin.name, origin.number));
        let text = format!("{name}{} {how}", origin.unwrap_or_default());
        log::warn!("finding: {text}");
        let finding = Finding {
            kind,
            object: name,
            made_by,
            text,
            count: 1,
        };
        journal.record(|| Entry::Finding(finding.clone()));
        if self.findings.len() < MAX_FINDINGS {
            self.findings.push(finding);
        } else {
            self.findings_lost += 1;
        }
    }
}

/// Only the request says whether the id in the reply is an SQ's or an RQ's.
fn work_queue(request: &Request, reply: &[u8]) -> Option<Object> {
    let (reply, _): (CreateWqObjResp, _) =
        zerocopy::FromBytes::read_from_prefix(reply.get(size_of::<ReplyHeader>()..)?).ok()?;
    Some(match request.body::<CreateWqObjReq>().ok()?.wq_type {
        QueueType::SQ => Object::of(SqId(reply.wq_id)),
        _ => Object::of(RqId(reply.wq_id)),
    })
}
