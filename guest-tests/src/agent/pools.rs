//! Page pools that outlive their network device, because a page has not come back.

use std::collections::BTreeMap;
use std::fs::File;
use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use nix::errno::Errno;
use nix::libc;

use super::files::paths_in;
use super::job::log_in_kernel;
use super::netlink::Family;
use super::root::raise_loopback;

/// The kernel calls a pool stalled after 60 s. IPv6 keeps a fragment for as long.
const PATIENCE: Duration = Duration::from_secs(65);
const LONGEST_PAUSE: Duration = Duration::from_secs(16);
const PAGE_POOL_GET: u8 = 5;
const ID: u16 = 1;
const IFINDEX: u16 = 2;
const INFLIGHT: u16 = 4;
const DETACH_TIME: u16 = 6;

/// Waits for such pools to go, and logs those that stay.
///
/// The kernel keeps its own line about a stalled pool to itself while netlink can show that pool,
/// as it can the driver's. So the line is written here, in the words that people search for.
pub fn report_stalled() -> Result<()> {
    let (start, mut pause) = (Instant::now(), Duration::from_millis(50));
    let mut pools = orphans()?;
    while !pools.is_empty() && start.elapsed() < PATIENCE {
        sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 2);
        aside(free_deferred_packets).context("cannot free the packets that CPUs have put off")?;
        pools = orphans()?;
    }
    let seconds = start.elapsed().as_secs();
    pools.iter().try_for_each(|(id, pages)| {
        log_in_kernel(&format!(
            "page_pool_release_retry() stalled pool shutdown: id {id}, {pages} inflight {seconds} sec (seen by manatest)"
        ))
    })
}

/// The pages that are out, by the id of each pool.
fn orphans() -> Result<BTreeMap<u32, u32>> {
    let mut pools = orphans_of_this_namespace()?;
    for namespace in paths_in("/run/netns") {
        pools.extend(aside(|| match enter(&namespace) {
            Ok(()) => orphans_of_this_namespace(),
            // A step may have left any file there.
            Err(_) => Ok(BTreeMap::new()),
        })?);
    }
    Ok(pools)
}

fn orphans_of_this_namespace() -> Result<BTreeMap<u32, u32>> {
    let pools = Family::open("netdev").and_then(|netdev| netdev.dump(PAGE_POOL_GET));
    let pools = pools.context("netlink does not list them")?.into_iter();
    let orphans = pools.filter(|pool| !pool.contains_key(&IFINDEX));
    Ok(orphans
        .filter_map(|pool| {
            let pages = *pool.get(&INFLIGHT)?;
            // One that has been destroyed and has all its pages is about to go.
            (pages > 0 || !pool.contains_key(&DETACH_TIME)).then_some((*pool.get(&ID)?, pages))
        })
        .collect())
}

/// A packet that has been read waits to be freed until the CPU that received it receives again.
fn free_deferred_packets() -> Result<()> {
    // SAFETY: the call takes no memory.
    Errno::result(unsafe { libc::unshare(libc::CLONE_NEWNET) })?;
    raise_loopback()?;
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    // SAFETY: the call takes no memory.
    let cpus = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) };
    for cpu in 0..usize::try_from(cpus)? {
        // SAFETY: all zeros is an empty set, and the call reads one set.
        let moved = unsafe {
            let mut set = std::mem::zeroed();
            libc::CPU_SET(cpu, &mut set);
            libc::sched_setaffinity(0, size_of_val(&set), &raw const set)
        };
        // It fails for a CPU that is offline.
        if moved == 0 {
            socket.send_to(&[0], socket.local_addr()?)?;
        }
    }
    Ok(())
}

fn enter(namespace: &Path) -> Result<()> {
    let file = File::open(namespace)?;
    // SAFETY: the call takes no memory.
    Errno::result(unsafe { libc::setns(file.as_raw_fd(), libc::CLONE_NEWNET) })?;
    Ok(())
}

/// Runs `work` in a thread of its own, which may change its namespace and its CPU.
fn aside<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| scope.spawn(work).join()).map_err(|_| anyhow!("a thread has panicked"))?
}
