//! Seeing that a guest's CPUs have all halted. Only speed depends on this.

use core::ffi::{c_char, c_int, c_void};

use crate::libc::Symbol;

type Question = extern "C" fn() -> bool;
type Wait = extern "C" fn(*mut c_void, *mut c_void, *const c_char, c_int);

static ARE_IDLE: Symbol = Symbol::any(c"all_cpu_threads_idle");
static IS_CPU: Symbol = Symbol::any(c"qemu_in_vcpu_thread");
/// QEMU waits on conditions through this pointer, so that its profiler can step in.
static WAIT_HOOK: Symbol = Symbol::any(c"qemu_cond_wait_func");
static WAIT: Symbol = Symbol::any(c"qemu_cond_wait_impl");

fn ask(question: &Symbol) -> bool {
    // SAFETY: both questions have this type, and only read.
    unsafe { question.function::<Question>() }.is_some_and(|question| question())
}

pub fn are_all_halted() -> bool {
    ask(&ARE_IDLE)
}

/// A halted CPU sleeps here.
extern "C" fn wait(condition: *mut c_void, mutex: *mut c_void, file: *const c_char, line: c_int) {
    if ask(&IS_CPU) {
        crate::ring_if_idle();
    }
    // SAFETY: that is its type.
    if let Some(wait) = unsafe { WAIT.function::<Wait>() } {
        wait(condition, mutex, file, line);
    }
}

/// No CPU may be running yet.
pub fn watch_cpus() {
    let hook = WAIT_HOOK.address().cast::<*mut c_void>();
    // SAFETY: it is null, or QEMU's pointer to a `Wait`.
    unsafe {
        if !hook.is_null() && hook.read_volatile() == WAIT.address() {
            hook.write_volatile(wait as Wait as *mut c_void);
        }
    }
}
