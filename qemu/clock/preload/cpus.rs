//! Seeing that a guest's CPUs halt or spin. Only speed depends on this.
//!
//! QEMU locks and waits through pointers, so that its profiler can step in. This does likewise.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use crate::libc::{Symbol, sched_yield};

type Question = extern "C" fn() -> bool;
type Lock = extern "C" fn(*mut c_void, *const c_char, c_int);
type Wait = extern "C" fn(*mut c_void, *mut c_void, *const c_char, c_int);

/// A CPU comes back to the loop in this file at each `pause`, and otherwise seldom.
const CPU_LOOP: &[u8] = b"mttcg.c";
/// About 20 µs.
const PAUSES_OF_A_SPIN: u32 = 64;
/// One that spins for longer has hung. On a busy host its offers would keep it from its timeout.
const PAUSES_OF_A_HANG: u32 = 256 * PAUSES_OF_A_SPIN;

static ARE_IDLE: Symbol = Symbol::any(c"all_cpu_threads_idle");
static IS_CPU: Symbol = Symbol::any(c"qemu_in_vcpu_thread");
static LOCK_HOOK: Symbol = Symbol::any(c"bql_mutex_lock_func");
static LOCK: Symbol = Symbol::any(c"qemu_mutex_lock_impl");
static WAIT_HOOK: Symbol = Symbol::any(c"qemu_cond_wait_func");
static WAIT: Symbol = Symbol::any(c"qemu_cond_wait_impl");
/// Since a CPU last halted.
static PAUSES: AtomicU32 = AtomicU32::new(0);

fn ask(question: &Symbol) -> bool {
    // SAFETY: both questions have this type, and only read.
    unsafe { question.function::<Question>() }.is_some_and(|question| question())
}

pub fn are_all_halted() -> bool {
    ask(&ARE_IDLE)
}

/// A CPU that spins mostly waits for one that has no core of the host, so it offers its own.
extern "C" fn lock(mutex: *mut c_void, file: *const c_char, line: c_int) {
    // SAFETY: QEMU passes `__FILE__`.
    let caller = unsafe { CStr::from_ptr(file) }.to_bytes();
    if caller.ends_with(CPU_LOOP)
        && PAUSES.load(Relaxed) < PAUSES_OF_A_HANG
        && (PAUSES.fetch_add(1, Relaxed) + 1).is_multiple_of(PAUSES_OF_A_SPIN)
    {
        sched_yield();
    }
    // SAFETY: that is its type.
    if let Some(lock) = unsafe { LOCK.function::<Lock>() } {
        lock(mutex, file, line);
    }
}

/// A halted CPU sleeps here.
extern "C" fn wait(condition: *mut c_void, mutex: *mut c_void, file: *const c_char, line: c_int) {
    if ask(&IS_CPU) {
        PAUSES.store(0, Relaxed);
        crate::ring_if_idle();
    }
    // SAFETY: that is its type.
    if let Some(wait) = unsafe { WAIT.function::<Wait>() } {
        wait(condition, mutex, file, line);
    }
}

/// No CPU may be running yet.
pub fn watch() {
    for (hook, usual, own) in [
        (&LOCK_HOOK, &LOCK, lock as Lock as *mut c_void),
        (&WAIT_HOOK, &WAIT, wait as Wait as *mut c_void),
    ] {
        let hook = hook.address().cast::<*mut c_void>();
        // SAFETY: it is null, or QEMU's pointer to a function of the type that `own` has.
        unsafe {
            if !hook.is_null() && hook.read_volatile() == usual.address() {
                hook.write_volatile(own);
            }
        }
    }
}
