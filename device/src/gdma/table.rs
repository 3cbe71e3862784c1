//! Tables of objects, by handle or by id.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::protocol::Name;
use crate::refusal::{Refusal, require};

/// The life of one HWC. Every object belongs to exactly one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Generation(pub u64);

/// What a handle stands for. No two kinds share a handle.
#[derive(Clone, Copy)]
pub enum HandleKind {
    Region = 1,
    Pd,
    Mr,
    Vport,
    Wq,
    Adapter,
    Cq,
    Qp,
    Filter,
    Dm,
}

/// The bits of a handle. Its kind keeps it from being 0 or all ones, which the
/// drivers take as invalid.
#[bitfield_struct::bitfield(u64)]
struct Handle {
    #[bits(40)]
    serial: u64,
    #[bits(4)]
    kind: u8,
    #[bits(20)]
    generation: u64,
}

fn unknown<K: Name>(key: K) -> Refusal {
    let (kind, id) = (K::KIND, key.raw().into());
    Refusal::Unknown { kind, id }
}

/// Objects named by handles, which are never used twice.
pub struct HandleTable<H, T> {
    entries: BTreeMap<H, T>,
    next: Handle,
    limit: usize,
}

impl<H: Name<Raw = u64>, T> HandleTable<H, T> {
    pub fn new(generation: Generation, kind: HandleKind, limit: u32) -> Self {
        Self {
            entries: BTreeMap::new(),
            next: Handle::new()
                .with_kind(kind as u8)
                .with_generation(generation.0 % (1 << Handle::GENERATION_BITS)),
            limit: limit as usize,
        }
    }

    pub fn check_room(&self) -> Result<(), Refusal> {
        let last_serial = (1 << Handle::SERIAL_BITS) - 1;
        if self.entries.len() == self.limit || self.next.serial() == last_serial {
            return Err(Refusal::Exhausted(H::KIND));
        }
        Ok(())
    }

    pub fn insert(&mut self, object: T) -> Result<H, Refusal> {
        self.check_room()?;
        let handle = H::new(self.next.into());
        self.next.set_serial(self.next.serial() + 1);
        self.entries.insert(handle, object);
        Ok(handle)
    }

    fn missing(next: Handle, handle: H) -> Refusal {
        let (kind, id) = (H::KIND, handle.raw());
        let bits = Handle::from(id);
        if bits.kind() == next.kind() && bits.generation() < next.generation() {
            return Refusal::Stale { kind, id };
        }
        unknown(handle)
    }

    pub fn get(&self, handle: H) -> Result<&T, Refusal> {
        let found = self.entries.get(&handle);
        found.ok_or_else(|| Self::missing(self.next, handle))
    }

    pub fn get_mut(&mut self, handle: H) -> Result<&mut T, Refusal> {
        let found = self.entries.get_mut(&handle);
        found.ok_or_else(|| Self::missing(self.next, handle))
    }

    pub fn remove(&mut self, handle: H) -> Result<T, Refusal> {
        let found = self.entries.remove(&handle);
        found.ok_or_else(|| Self::missing(self.next, handle))
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = &T> {
        self.entries.values()
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.entries.values_mut()
    }

    /// Removes every object.
    pub fn drain(&mut self) -> impl Iterator<Item = T> + use<H, T> {
        std::mem::take(&mut self.entries).into_values()
    }
}

/// Objects named by small ids.
///
/// Ids are handed out in a circle, and each generation starts at another point
/// of it, because the drivers keep a freed id in their tables for a while.
pub struct IdTable<I, T> {
    entries: BTreeMap<I, T>,
    ids: Range<u32>,
    step: u32,
    next_slot: u32,
    /// It is handed out next, and may lie below the usual ones.
    chosen: Option<I>,
}

impl<I: Name<Raw = u32>, T> IdTable<I, T> {
    /// A table that hands out every `step`th number of `ids`.
    pub fn new(generation: Generation, ids: Range<u32>, step: u32) -> Self {
        const STARTING_POINTS: u32 = 8;
        let point = (generation.0.saturating_sub(1) % u64::from(STARTING_POINTS)) as u32;
        Self {
            entries: BTreeMap::new(),
            next_slot: (ids.end - ids.start) / step / STARTING_POINTS * point,
            chosen: None,
            ids,
            step,
        }
    }

    /// The id that the next [`Self::insert`] will use.
    pub fn vacant(&self) -> Result<I, Refusal> {
        self.vacant_multiple_of(1)
    }

    /// One that a rule has chosen need not be such a multiple.
    pub fn vacant_multiple_of(&self, alignment: u32) -> Result<I, Refusal> {
        let slots = (self.ids.end - self.ids.start) / self.step;
        let usual = (self.next_slot..self.next_slot + slots)
            .map(|slot| self.ids.start + slot % slots * self.step)
            .filter(|id| id.is_multiple_of(alignment))
            .map(I::new);
        (self.chosen.into_iter().chain(usual))
            .find(|id| !self.entries.contains_key(id))
            .ok_or(Refusal::Exhausted(I::KIND))
    }

    pub fn insert(&mut self, object: T) -> Result<I, Refusal> {
        let id = self.vacant()?;
        self.insert_at(id, object);
        Ok(id)
    }

    /// Inserts under an id in the block of [`Self::vacant`], or one that the protocol reserves.
    pub fn insert_at(&mut self, id: I, object: T) {
        if self.ids.contains(&id.raw()) {
            self.next_slot = (id.raw() - self.ids.start) / self.step + 1;
        }
        self.chosen.take_if(|chosen| *chosen == id);
        self.entries.insert(id, object);
    }

    pub fn get(&self, id: I) -> Result<&T, Refusal> {
        self.entries.get(&id).ok_or_else(|| unknown(id))
    }

    pub fn get_mut(&mut self, id: I) -> Result<&mut T, Refusal> {
        self.entries.get_mut(&id).ok_or_else(|| unknown(id))
    }

    pub fn remove(&mut self, id: I) -> Result<T, Refusal> {
        self.entries.remove(&id).ok_or_else(|| unknown(id))
    }

    /// Makes `id` the next that it hands out.
    pub fn aim_at(&mut self, id: u32) -> Result<(), Refusal> {
        // The first block of work queues has the GSI's.
        let lowest = if self.step == 1 { 0 } else { self.ids.start };
        let is_valid = (lowest..self.ids.end).contains(&id) && id.is_multiple_of(self.step);
        require(is_valid, "the id", id)?;
        if self.entries.contains_key(&I::new(id)) {
            return Err(Refusal::InUse {
                kind: I::KIND,
                id: id.into(),
            });
        }
        self.chosen = Some(I::new(id));
        Ok(())
    }

    pub fn ids(&self) -> Vec<I> {
        self.entries.keys().copied().collect()
    }

    pub fn retain(&mut self, mut keep: impl FnMut(I, &T) -> bool) {
        self.entries.retain(|&id, object| keep(id, object));
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = &T> {
        self.entries.values()
    }
}
