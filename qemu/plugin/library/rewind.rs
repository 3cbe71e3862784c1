//! The plugin's part in taking a guest back to a checkpoint.

use core::ffi::{c_uint, c_void};
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::cpu::Cpu;
use crate::{api, objects, shared};

/// A CPU holds QEMU's big lock here, so no other runs before the first is done.
pub extern "C" fn on_resume(cpu: c_uint, _: usize) {
    let shared = shared();
    if shared.stale_count.load(Relaxed) > 0 {
        let pages = shared
            .stale
            .iter()
            .take(shared.stale_count.swap(0, SeqCst) as usize);
        pages.for_each(|page| Cpu::get(cpu).rewrite(page.load(Relaxed)));
        Cpu::forget_branches();
        objects::forget_calls();
    }
    if shared.must_prepare_load.load(Relaxed) && prepare_load() {
        shared.must_prepare_load.store(false, SeqCst);
    }
}

/// `xen-load-devices-state` takes the migration off QEMU's list for `yank`, and aborts since it has
/// not put it there. This does that, and fails for as long as the last migration is still listed.
fn prepare_load() -> bool {
    type Register = extern "C" fn(instance: &[u64; 2], error: *mut c_void) -> bool;
    const MIGRATION: [u64; 2] = [2, 0];
    // SAFETY: the name is a C string, and that is the function's type.
    let register = unsafe {
        let address = api::dlsym(null_mut(), c"yank_register_instance".as_ptr());
        core::mem::transmute::<*mut c_void, Option<Register>>(address)
    };
    register.is_some_and(|register| register(&MIGRATION, null_mut()))
}
