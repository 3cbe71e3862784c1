//! QEMU's two hooks by which an accelerator gives the guest its time. TCG leaves both empty.
//!
//! A QEMU that can load modules exports the names that are used here.

use core::ffi::c_void;

use crate::libc::{Symbol, malloc_usable_size};

type Clock = extern "C" fn() -> i64;

static CPUS: Symbol = Symbol::any(c"cpus_queue");
static OPERATIONS: Symbol = Symbol::any(c"cpus_get_accel");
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
    // SAFETY: it takes nothing, and returns a table on the heap, which QEMU keeps for good.
    let (table, size) = unsafe {
        let table = OPERATIONS.function::<extern "C" fn() -> *mut c_void>()?();
        (table.cast::<usize>(), malloc_usable_size(table))
    };
    let [first, second] = READERS.each_ref().map(|reader| {
        // SAFETY: each reader has this type.
        let reader = unsafe { reader.function::<Clock>() }?;
        (0..size / size_of::<usize>())
            .map(|index| table.wrapping_add(index))
            .find(|&slot| is_hook_of(reader, slot))
    });
    for slot in [first?, second?] {
        // SAFETY: QEMU calls this slot as a `Clock`.
        unsafe { slot.write_volatile(clock as usize) };
    }
    Some(())
}

/// The table differs between releases of QEMU, so each empty slot is tried.
fn is_hook_of(reader: Clock, slot: *mut usize) -> bool {
    extern "C" fn probe() -> i64 {
        i64::MIN
    }
    // SAFETY: the slot lies in the table, which only `reader` looks at meanwhile.
    unsafe {
        if slot.read_volatile() != 0 {
            return false;
        }
        slot.write_volatile(probe as Clock as usize);
        let is_called = reader() == probe();
        slot.write_volatile(0);
        is_called
    }
}
