//! The objects that the driver has made, and where its own books may differ.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::doubt::{Delivery, Doubt, RequestId};
use crate::protocol::catalog::{Entry, Role};
use crate::protocol::eth::{CreateWqObjReq, CreateWqObjResp};
use crate::protocol::message::{Opcode, Reply, ReplyHeader, Request, RequestHeader};
use crate::protocol::object::Object;
use crate::protocol::queue::QueueType;
use crate::protocol::{DmHandle, Field, Name, RegionHandle, RqId, SqId, VportHandle};

/// How many names it remembers of objects that are gone, and how many in doubt.
const MAX_NAMES: usize = 1 << 14;

/// A request that the device has served.
pub struct Exchange<'a> {
    pub number: u64,
    pub request: &'a Request<'a>,
    pub succeeded: bool,
    /// The device's own reply.
    pub own: &'a [u8],
    /// The reply after any override.
    pub told: &'a [u8],
    pub delay: Duration,
    pub delivery: Delivery,
}

/// What a driver does not know if it misses a reply.
pub struct Changes {
    pub request: RequestId,
    made: Option<Object>,
    /// The names of what was destroyed or taken over.
    ended: Vec<Object>,
    /// What that had needed.
    released: Vec<Object>,
    /// The vPort whose steering it has changed.
    steered: Option<Object>,
}

#[derive(Clone, Copy)]
pub struct Birth {
    pub request: RequestId,
    pub era: u64,
    /// The name by which it is destroyed.
    pub object: Object,
    pub vport: Option<Object>,
}

pub struct Owned {
    /// The ids of its queues, its keys and so on.
    other_names: Vec<Object>,
    /// Its PD, its CQs and so on.
    needs: Vec<Object>,
    /// The latest request that shows that the driver keeps track of it.
    pub named_at: u64,
    /// Why the driver may not know that it has to destroy it. Naming it ends that.
    pub unknown: Option<Doubt>,
    /// Why the driver may think that something else needs it.
    pub thought_needed: Option<Doubt>,
    /// The driver has asked in vain to destroy it.
    pub has_survived: bool,
}

#[derive(Default)]
pub struct Book {
    /// Counts the times that the device has dropped all objects.
    pub era: u64,
    pub owned: BTreeMap<Object, Owned>,
    /// Of every name of an object that is owned or lately gone.
    pub births: BTreeMap<Object, Birth>,
    /// Names, each with the number of the request that made it.
    gone: VecDeque<(Object, u64)>,
    /// Names that may stand for something else in the driver's books.
    pub mistaken: BTreeMap<Object, Doubt>,
    /// Queues of which a fault has dropped a doorbell, or falsified a completion.
    pub out_of_step: BTreeMap<Object, Doubt>,
}

impl Book {
    pub fn enter(&mut self, exchange: &Exchange) -> Changes {
        let request = RequestId {
            opcode: exchange.request.opcode(),
            number: exchange.number,
        };
        let mut changes = Changes {
            request,
            made: None,
            ended: Vec::new(),
            released: Vec::new(),
            steered: None,
        };
        let Some(entry) = Entry::of(request.opcode) else {
            self.enter_unknown(exchange.request);
            return changes;
        };
        let named = objects(entry.request_fields(), exchange.request.bytes());
        for &name in &named {
            if let Some(owned) = self.owned_mut(name) {
                (owned.named_at, owned.unknown) = (request.number, None);
            }
        }
        match (entry.role, named.last()) {
            (Role::Creates, _) if exchange.succeeded => {
                let names = names_in(entry, exchange.request, exchange.own);
                self.create(&named, &names, &mut changes);
            }
            (Role::Destroys, Some(&object)) if exchange.succeeded => self.end(object, &mut changes),
            // The driver has tried. A refusal is a finding of its own.
            (Role::Destroys, Some(object)) => {
                if let Some(owned) = self.owned.get_mut(object) {
                    owned.has_survived = true;
                }
            }
            _ if exchange.succeeded && request.opcode == Opcode::CONFIG_VPORT_RX => {
                changes.steered = vport_among(&named);
                if let Some(vport) = &changes.steered {
                    self.mistaken.remove(vport);
                }
            }
            _ => {}
        }
        if exchange.told != exchange.own {
            self.enter_override(entry, exchange, &named, &changes);
        }
        changes
    }

    /// It may be a new way to destroy the last object that it names. Handles are unique, and
    /// too large to be met by chance. A region stays the driver's after any refusal.
    fn enter_unknown(&mut self, request: &Request) {
        let (words, _) = request.bytes()[size_of::<RequestHeader>()..].as_chunks();
        let words = words.iter().rev().copied().map(u64::from_le_bytes);
        let kinds: BTreeSet<_> = self.owned.keys().map(|object| object.0).collect();
        let named = words
            .filter(|&word| word > u32::MAX.into())
            .flat_map(|word| kinds.iter().map(move |&kind| Object(kind, word)))
            .find(|object| object.0 != RegionHandle::KIND && self.owned.contains_key(object));
        if let Some(object) = named {
            self.hide(object, Doubt::UnknownRequest(request.opcode()));
        }
    }

    fn create(&mut self, named: &[Object], names: &[Object], changes: &mut Changes) {
        let mut needs = Vec::new();
        for &name in named {
            if name.0 == RegionHandle::KIND {
                self.end(name, changes);
                // An MR on device memory has that memory's handle in the region's place.
                needs.push(Object::of(DmHandle(name.1)));
            } else {
                needs.push(name);
            }
        }
        needs.retain(|need| self.owned.contains_key(need));
        let Some((&object, other_names)) = names.split_first() else {
            return;
        };
        let birth = Birth {
            request: changes.request,
            era: self.era,
            object,
            vport: vport_among(named),
        };
        for &name in names {
            // An id that is given out again starts afresh.
            if self.births.insert(name, birth).is_some() {
                self.mistaken.remove(&name);
                self.out_of_step.remove(&name);
            }
        }
        let owned = Owned {
            other_names: other_names.to_vec(),
            needs,
            named_at: changes.request.number,
            unknown: None,
            thought_needed: None,
            has_survived: false,
        };
        self.owned.insert(object, owned);
        changes.made = Some(object);
    }

    fn end(&mut self, object: Object, changes: &mut Changes) {
        if let Some(owned) = self.retire(object) {
            changes.ended.push(object);
            changes.ended.extend(owned.other_names);
            changes.released.extend(owned.needs);
        }
    }

    fn enter_override(
        &mut self,
        entry: &Entry,
        exchange: &Exchange,
        named: &[Object],
        changes: &Changes,
    ) {
        let doubt = Doubt::Altered(changes.request);
        let [own_status, told_status] = [exchange.own, exchange.told].map(Reply::status_in);
        let [own, told] =
            [exchange.own, exchange.told].map(|reply| names_in(entry, exchange.request, reply));
        if exchange.succeeded && told_status != own_status {
            self.doubt(changes, doubt);
        } else if exchange.succeeded {
            for (&own, &told) in own.iter().zip(&told).filter(|(own, told)| own != told) {
                self.mistake(told, doubt);
                if changes.made == Some(own) {
                    self.hide(own, doubt);
                }
            }
        } else if told_status.is_success() {
            told.into_iter().for_each(|name| self.mistake(name, doubt));
            if entry.role == Role::Creates {
                // The driver thinks that the object has taken its regions over.
                let regions = named.iter().filter(|name| name.0 == RegionHandle::KIND);
                regions.for_each(|&region| self.hide(region, doubt));
            } else if entry.role == Role::Destroys
                && let Some(&survivor) = named.last()
            {
                self.mistake(survivor, doubt);
            } else if entry.opcode == Opcode::CONFIG_VPORT_RX
                && let Some(vport) = vport_among(named)
            {
                self.mistake(vport, doubt);
            }
        }
    }

    /// The driver may think that the request behind `changes` has failed.
    pub fn doubt(&mut self, changes: &Changes, doubt: Doubt) {
        if let Some(made) = changes.made {
            self.hide(made, doubt);
        }
        for &name in changes.ended.iter().chain(&changes.steered) {
            self.mistake(name, doubt);
        }
        let mut released = changes.released.clone();
        while let Some(object) = released.pop() {
            if let Some(owned) = self.owned.get_mut(&object)
                && owned.thought_needed.replace(doubt).is_none()
            {
                released.extend(&owned.needs);
            }
        }
    }

    fn hide(&mut self, object: Object, doubt: Doubt) {
        if let Some(owned) = self.owned.get_mut(&object) {
            owned.unknown = Some(doubt);
        }
    }

    fn mistake(&mut self, name: Object, doubt: Doubt) {
        if self.mistaken.len() == MAX_NAMES {
            self.mistaken.pop_first();
        }
        self.mistaken.insert(name, doubt);
    }

    pub fn put_out_of_step(&mut self, queue: Object, doubt: Doubt) {
        if self.out_of_step.len() < MAX_NAMES {
            self.out_of_step.insert(queue, doubt);
        }
    }

    fn owned_mut(&mut self, name: Object) -> Option<&mut Owned> {
        let birth = self.births.get(&name)?;
        self.owned.get_mut(&birth.object)
    }

    /// The objects that need `object`.
    pub fn holders(&self, object: Object) -> impl Iterator<Item = (Object, &Owned)> {
        let all = self.owned.iter().map(|(&holder, owned)| (holder, owned));
        all.filter(move |(_, owned)| owned.needs.contains(&object))
    }

    /// Each object that a survivor needs, directly or not, with that survivor.
    pub fn needed_by_survivors(&self) -> BTreeMap<Object, Object> {
        let mut needed = BTreeMap::new();
        for (&survivor, owned) in self.owned.iter().filter(|(_, owned)| owned.has_survived) {
            let mut needs = owned.needs.clone();
            while let Some(need) = needs.pop() {
                if needed.insert(need, survivor).is_none() {
                    needs.extend(self.owned.get(&need).iter().flat_map(|owned| &owned.needs));
                }
            }
        }
        needed
    }

    pub fn retire(&mut self, object: Object) -> Option<Owned> {
        let owned = self.owned.remove(&object)?;
        for &name in owned.other_names.iter().chain([&object]) {
            if let Some(birth) = self
                .births
                .get(&name)
                .filter(|birth| birth.object == object)
            {
                self.gone.push_back((name, birth.request.number));
            }
        }
        while self.gone.len() > MAX_NAMES
            && let Some((name, number)) = self.gone.pop_front()
        {
            // An id may have been given out again.
            let birth = self.births.get(&name);
            if birth.is_some_and(|birth| birth.request.number == number) {
                self.births.remove(&name);
            }
        }
        Some(owned)
    }

    pub fn end_era(&mut self) {
        while let Some(&object) = self.owned.keys().next() {
            self.retire(object);
        }
        self.mistaken.clear();
        self.out_of_step.clear();
        self.era += 1;
    }
}

fn objects(fields: impl Iterator<Item = Field>, message: &[u8]) -> Vec<Object> {
    fields
        .filter_map(|field| Some(Object(field.object?, field.get(message)?)))
        .collect()
}

fn vport_among(names: &[Object]) -> Option<Object> {
    names
        .iter()
        .copied()
        .find(|name| name.0 == VportHandle::KIND)
}

/// The name by which a new object is destroyed comes first.
fn names_in(entry: &Entry, request: &Request, reply: &[u8]) -> Vec<Object> {
    let mut names = objects(entry.reply_fields(), reply);
    if entry.opcode == Opcode::CREATE_WQ_OBJ {
        names.reverse();
        names.extend(work_queue(request, reply));
    }
    names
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
