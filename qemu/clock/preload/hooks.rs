//! QEMU's two hooks by which an accelerator gives the guest its time.
//!
//! A QEMU that can load modules exports the names that are used here.

use core::ffi::{c_int, c_void};

use crate::libc::{Symbol, malloc_usable_size};

type Clock = extern "C" fn() -> i64;

static CPUS: Symbol = Symbol::any(c"cpus_queue");
static OPERATIONS: Symbol = Symbol::any(c"cpus_get_accel");
static ICOUNT: Symbol = Symbol::any(c"use_icount");
static READERS: [Symbol; 2] = [
    Symbol::any(c"cpus_get_virtual_clock"),
    Symbol::any(c"cpus_get_elapsed_ticks"),
];

pub fn has_a_cpu() -> bool {
    // SAFETY: the head of a list begins with the pointer to its first member.
    unsafe { CPUS.address().cast::<*const c_void>().as_ref() }.is_some_and(|first| !first.is_null())
}

/// Sets both hooks or neither. No CPU may be running yet.
pub fn install(clock: Clock) -> Option<()> {
    // With -icount, TCG's own hooks count instructions, and its CPUs depend on that.
    // SAFETY: it is a C enum, which is 0 for none.
    if unsafe { ICOUNT.address().cast::<c_int>().as_ref() }.is_some_and(|&mode| mode != 0) {
        return None;
    }
    // SAFETY: it takes nothing, and returns a table on the heap, which QEMU keeps for good.
    let (table, size) = unsafe {
        let table = OPERATIONS.function::<extern "C" fn() -> *mut c_void>()?();
        (table.cast::<usize>(), malloc_usable_size(table))
    };
    let [first, second] = READERS.each_ref().map(|reader| {
        // SAFETY: each reader has this type.
        let reader = unsafe { reader.function::<Clock>() }?;
        find_hook(reader, table, size / size_of::<usize>())
    });
    for slot in [first?, second?] {
        // SAFETY: QEMU calls this slot as a `Clock`.
        unsafe { slot.write_volatile(clock as usize) };
    }
    Some(())
}

/// The table differs between releases of QEMU, and so does whether TCG has filled a hook. So each
/// slot is tried. That goes from the end, since other threads may read the table's head.
fn find_hook(reader: Clock, table: *mut usize, slots: usize) -> Option<*mut usize> {
    extern "C" fn probe() -> i64 {
        i64::MIN
    }
    let mut slots = (0..slots).rev().map(|index| table.wrapping_add(index));
    // SAFETY: the slot lies in the table, whose hooks only `reader` looks at meanwhile.
    slots.find(|slot| unsafe {
        let before = slot.read_volatile();
        slot.write_volatile(probe as Clock as usize);
        let is_called = reader() == probe();
        slot.write_volatile(before);
        is_called
    })
}

#[cfg(test)]
mod tests {
    use core::sync::atomic::AtomicUsize;
    use core::sync::atomic::Ordering::SeqCst;

    use super::*;

    static TABLE: [AtomicUsize; 4] = [const { AtomicUsize::new(0) }; 4];

    extern "C" fn tcgs() -> i64 {
        7
    }

    extern "C" fn reader() -> i64 {
        // SAFETY: the slot is empty, or has a `Clock`.
        let hook = unsafe { core::mem::transmute::<usize, Option<Clock>>(TABLE[1].load(SeqCst)) };
        hook.map_or(0, |hook| hook())
    }

    #[test]
    fn a_hook_is_found_empty_or_filled_and_the_table_is_left_as_it_was() {
        for hook in [0, tcgs as Clock as usize] {
            let slots = [11, hook, 0, 13];
            (TABLE.iter().zip(slots)).for_each(|(slot, value)| slot.store(value, SeqCst));
            let found = find_hook(reader, TABLE.as_ptr().cast_mut().cast(), TABLE.len());
            assert_eq!(found, Some(TABLE[1].as_ptr()));
            assert_eq!(TABLE.each_ref().map(|slot| slot.load(SeqCst)), slots);
        }
    }
}
