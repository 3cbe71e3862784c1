//! What watched code has allocated. An allocator is seen at its entry, and its result where it returns.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use crate::cpu::Cpu;
use crate::shared::{OBJECTS, Object, Register, Shared};

/// Below this are NULL and the result of an allocation of no bytes, and above its negation errors.
const SMALLEST_ADDRESS: u64 = 4096;
const MOST_PROBES: usize = 256;
const NO_CLAIM: u64 = u64::MAX;

/// One that has yet to return. Its task is known by its stack.
struct Call {
    stack: AtomicU64,
    way_back: AtomicU64,
    claim: AtomicU64,
}

static CALLS: [Call; 64] = [const {
    Call {
        stack: AtomicU64::new(0),
        way_back: AtomicU64::new(0),
        claim: AtomicU64::new(0),
    }
}; 64];
static OPEN_CALLS: AtomicUsize = AtomicUsize::new(0);

/// Those in which `key` can be, in order.
fn slots(shared: &Shared, key: u64) -> impl Iterator<Item = &Object> {
    let hash = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize;
    (hash..hash + MOST_PROBES).map(|index| &shared.objects[index % OBJECTS])
}

pub fn on_allocator(shared: &Shared, cpu: &Cpu, claims_argument: bool) {
    let Some((way_back, stack)) = cpu.way_back() else {
        return;
    };
    let is_watched = crate::area_of(shared, way_back)
        .is_some_and(|(area, _)| !shared.areas[area].is_exempt.load(Relaxed));
    // One allocator may end with a jump to another.
    if !is_watched || CALLS.iter().any(|call| call.stack.load(SeqCst) == stack) {
        return;
    }
    let take = |call: &&Call| {
        call.stack
            .compare_exchange(0, stack, SeqCst, SeqCst)
            .is_ok()
    };
    let Some(call) = CALLS.iter().find(take) else {
        return shared.has_lost_objects.store(true, SeqCst);
    };
    let claim = claims_argument.then(|| cpu.register(Register::FirstArgument));
    call.way_back.store(way_back, SeqCst);
    call.claim.store(claim.unwrap_or(NO_CLAIM), SeqCst);
    OPEN_CALLS.fetch_add(1, SeqCst);
}

/// For each block of watched code.
pub fn on_block(shared: &Shared, cpu: &Cpu, address: u64, place: u32) {
    if OPEN_CALLS.load(Relaxed) == 0 {
        return;
    }
    let stack = cpu.register(Register::StackPointer);
    let is_it =
        |call: &&Call| call.stack.load(SeqCst) == stack && call.way_back.load(SeqCst) == address;
    let Some(call) = CALLS.iter().find(is_it) else {
        return;
    };
    let (result, claim) = (cpu.register(Register::Result), call.claim.load(SeqCst));
    call.stack.store(0, SeqCst);
    OPEN_CALLS.fetch_sub(1, SeqCst);
    let key = match claim {
        NO_CLAIM if (SMALLEST_ADDRESS..SMALLEST_ADDRESS.wrapping_neg()).contains(&result) => result,
        1..NO_CLAIM if result as u32 == 0 => claim,
        _ => return,
    };
    // A reallocation may leave the object where it is.
    on_free(shared, key);
    let take = |(_, slot): &(_, &Object)| slot.key.compare_exchange(0, key, SeqCst, SeqCst).is_ok();
    match (0..).zip(slots(shared, key)).find(take) {
        Some((distance, slot)) => {
            shared.longest_probe.fetch_max(distance, SeqCst);
            slot.place.store(place, SeqCst);
        }
        None => shared.has_lost_objects.store(true, SeqCst),
    }
}

pub fn forget_calls() {
    CALLS.iter().for_each(|call| call.stack.store(0, SeqCst));
    OPEN_CALLS.store(0, SeqCst);
}

pub fn on_free(shared: &Shared, key: u64) {
    let mut slots = slots(shared, key).take(shared.longest_probe.load(Relaxed) as usize + 1);
    if let Some(slot) = slots.find(|slot| key != 0 && slot.key.load(Relaxed) == key) {
        slot.key.store(0, SeqCst);
    }
}
