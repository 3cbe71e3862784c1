//! The little of libc that is needed, on 64-bit Linux.

use core::ffi::{CStr, c_char, c_int, c_long, c_void};
use core::ptr::null_mut;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicU32};

const CLOCK_MONOTONIC: c_int = 1;
const SIG_BLOCK: c_int = 0;
const PROT_READ_WRITE: c_int = 3;
const MAP_SHARED: c_int = 1;
const RTLD_DEFAULT: isize = 0;
const RTLD_NEXT: isize = -1;
const SYS_FUTEX: c_long = if cfg!(target_arch = "x86_64") {
    202
} else {
    98
};
const FUTEX_WAKE: c_int = 1;
const SECOND: i64 = 1_000_000_000;

unsafe extern "C" {
    pub fn getenv(name: *const c_char) -> *const c_char;
    pub fn malloc_usable_size(block: *mut c_void) -> usize;
    pub safe fn pthread_self() -> usize;
    pub safe fn sched_yield() -> c_int;
    safe fn clock_gettime(clock: c_int, time: &mut Timespec) -> c_int;
    safe fn pthread_sigmask(how: c_int, set: &SignalSet, old: &mut SignalSet) -> c_int;
    safe fn signal(number: c_int, handler: extern "C" fn(c_int)) -> usize;
    fn syscall(number: c_long, ...) -> c_long;
    fn dlsym(scope: isize, name: *const c_char) -> *mut c_void;
    fn mmap(
        at: usize,
        size: usize,
        rights: c_int,
        flags: c_int,
        fd: c_int,
        from: i64,
    ) -> *mut c_void;
}

#[repr(C)]
pub struct Timespec {
    seconds: i64,
    nanos: i64,
}

impl Timespec {
    pub fn from_nanos(nanos: i64) -> Self {
        Self {
            seconds: nanos / SECOND,
            nanos: nanos % SECOND,
        }
    }

    pub fn nanos(&self) -> i64 {
        let whole = self.seconds.saturating_mul(SECOND);
        whole.saturating_add(self.nanos)
    }
}

pub fn monotonic() -> i64 {
    let mut time = Timespec::from_nanos(0);
    clock_gettime(CLOCK_MONOTONIC, &mut time);
    time.nanos()
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct SignalSet([u64; 16]);

impl SignalSet {
    /// By this thread.
    pub fn blocked() -> Self {
        let mut blocked = Self::default();
        pthread_sigmask(SIG_BLOCK, &Self::default(), &mut blocked);
        blocked
    }

    pub fn without(mut self, number: c_int) -> Self {
        self.0[0] &= !(1 << (number - 1));
        self
    }
}

/// The signal then does nothing but end a wait that unblocks it.
pub fn catch_and_block(number: c_int) {
    extern "C" fn nothing(_: c_int) {}
    let mut set = SignalSet::default();
    set.0[0] = 1 << (number - 1);
    pthread_sigmask(SIG_BLOCK, &set, &mut SignalSet::default());
    signal(number, nothing);
}

pub fn wake_waiter(futex: &AtomicU32) {
    // SAFETY: the call only names the word.
    unsafe { syscall(SYS_FUTEX, futex.as_ptr(), FUTEX_WAKE, 1) };
}

pub fn map_shared<T>(fd: c_int) -> Option<*mut T> {
    // SAFETY: a new mapping at a place of the kernel's choice disturbs nothing.
    let place = unsafe { mmap(0, size_of::<T>(), PROT_READ_WRITE, MAP_SHARED, fd, 0) };
    (place as isize != -1).then_some(place.cast())
}

/// A name in the running program, which is looked up when it is first needed.
pub struct Symbol {
    scope: isize,
    name: &'static CStr,
    address: AtomicPtr<c_void>,
}

impl Symbol {
    pub const fn any(name: &'static CStr) -> Self {
        Self {
            scope: RTLD_DEFAULT,
            name,
            address: AtomicPtr::new(null_mut()),
        }
    }

    /// The one that this library hides.
    pub const fn next(name: &'static CStr) -> Self {
        Self {
            scope: RTLD_NEXT,
            ..Self::any(name)
        }
    }

    /// It is null if there is none.
    pub fn address(&self) -> *mut c_void {
        if self.address.load(Relaxed).is_null() {
            // SAFETY: the name is a C string.
            let found = unsafe { dlsym(self.scope, self.name.as_ptr()) };
            self.address.store(found, Relaxed);
        }
        self.address.load(Relaxed)
    }

    /// # Safety
    /// `F` must be the function's type.
    pub unsafe fn function<F>(&self) -> Option<F> {
        let address = self.address();
        // SAFETY: by the caller's word.
        (!address.is_null()).then(|| unsafe { core::mem::transmute_copy(&address) })
    }
}
