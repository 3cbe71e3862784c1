//! Surviving a client or a peer whose file of RAM is shorter than it has said.
//!
//! Touching a page past a file's end raises SIGBUS. That must cost the access, not the process.
//! Any other SIGBUS, as from a program file that was overwritten, still ends the process.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io::Read;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::atomic::{Ordering, compiler_fence};

use nix::libc::{BUS_ADRERR, siginfo_t};
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction, signal};

/// A huge page can be replaced only whole.
const PAGE_SIZES: [usize; 3] = [4 << 10, 2 << 20, 1 << 30];

thread_local! {
    static HAS_FAULTED: Cell<bool> = const { Cell::new(false) };
}

/// From now on a page of RAM that is missing reads as zeros.
pub fn survive_missing_pages() -> nix::Result<()> {
    let action = SigAction::new(
        SigHandler::SigAction(on_bus_error),
        SaFlags::SA_ONSTACK,
        SigSet::empty(),
    );
    // SAFETY: the handler makes only system calls.
    unsafe { sigaction(Signal::SIGBUS, &action) }.map(drop)
}

/// Runs `access`, and returns what it gives unless it has met a missing page.
pub fn unless_missing<T>(access: impl FnOnce() -> T) -> Option<T> {
    compiler_fence(Ordering::SeqCst);
    let outcome = access();
    compiler_fence(Ordering::SeqCst);
    (!HAS_FAULTED.take()).then_some(outcome)
}

extern "C" fn on_bus_error(_: c_int, info: *mut siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`.
    let (code, address) = unsafe { ((*info).si_code, (*info).si_addr().addr()) };
    let ram = shared_mapping_at(address).unwrap_or_default();
    let replace = |size: usize| {
        let (start, size) =
            NonZeroUsize::new(address / size * size).zip(NonZeroUsize::new(size))?;
        if start.get() < ram.start || ram.end.saturating_sub(start.get()) < size.get() {
            return None;
        }
        let (rights, flags) = (
            ProtFlags::PROT_READ | ProtFlags::PROT_WRITE,
            MapFlags::MAP_PRIVATE | MapFlags::MAP_FIXED,
        );
        // SAFETY: nothing is behind this page. Only for a huge one does a smaller size give EINVAL.
        let replaced =
            unsafe { mmap_anonymous(Some(start), size, rights, flags | MapFlags::MAP_NORESERVE) };
        (replaced != Err(nix::Error::EINVAL)).then_some(replaced.is_ok())
    };
    HAS_FAULTED.set(true);
    if code != BUS_ADRERR || PAGE_SIZES.into_iter().find_map(replace) != Some(true) {
        // SAFETY: this sets no handler.
        let _ = unsafe { signal(Signal::SIGBUS, SigHandler::SigDfl) }.and(raise(Signal::SIGBUS));
    }
}

/// The RAM of clients and peers is all that this process maps as shared. The kernel is asked,
/// because the vhost-user crate maps and touches RAM on a thread of its own. This allocates nothing.
fn shared_mapping_at(address: usize) -> Option<Range<usize>> {
    let mut maps = File::open("/proc/self/maps").ok()?;
    // A line's start is enough: two addresses and the permissions.
    let (mut chunk, mut line, mut length) = ([0; 256], [0; 38], 0);
    loop {
        let count = maps.read(&mut chunk).ok().filter(|&count| count > 0)?;
        for &byte in &chunk[..count] {
            if byte == b'\n' {
                match shared_range(&line[..std::mem::take(&mut length)]) {
                    Some(range) if range.contains(&address) => return Some(range),
                    _ => {}
                }
            } else if length < line.len() {
                line[length] = byte;
                length += 1;
            }
        }
    }
}

fn shared_range(line: &[u8]) -> Option<Range<usize>> {
    let mut words = str::from_utf8(line).ok()?.split([' ', '-']);
    let mut address = || usize::from_str_radix(words.next()?, 16).ok();
    let range = address()?..address()?;
    let permissions = line.split(|&byte| byte == b' ').nth(1)?;
    permissions.ends_with(b"s").then_some(range)
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    use nix::libc::{MAP_PRIVATE, MAP_SHARED, PROT_READ, SIGBUS};
    use vm_memory::{Bytes, FileOffset, MmapRegion, VolatileMemory};

    use super::*;

    fn read_past_the_end(flags: c_int) -> Option<u8> {
        let file = FileOffset::new(tempfile::tempfile().unwrap(), 0);
        file.file().set_len(4096).unwrap();
        let region = MmapRegion::<()>::build(Some(file.clone()), 4096, PROT_READ, flags).unwrap();
        file.file().set_len(0).unwrap();
        unless_missing(|| region.as_volatile_slice().read_obj(0).unwrap())
    }

    #[test]
    fn only_a_missing_page_of_ram_is_survived() {
        const IS_CHILD: &str = "MANASIM_TEST_BUS_ERROR";
        survive_missing_pages().unwrap();
        assert_eq!(read_past_the_end(MAP_SHARED), None);
        if std::env::var_os(IS_CHILD).is_some() {
            read_past_the_end(MAP_PRIVATE);
            return;
        }
        let child = Command::new("sh")
            .args(["-c", r#"ulimit -c 0; exec "$0" only_a_missing_page_of_ram"#])
            .arg(std::env::current_exe().unwrap())
            .env(IS_CHILD, "1")
            .output();
        assert_eq!(child.unwrap().status.signal(), Some(SIGBUS));
    }
}
