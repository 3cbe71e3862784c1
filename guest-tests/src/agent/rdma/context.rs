//! An open RDMA device, and the commands of `rdma/ib_user_verbs.h` and `rdma/mana-abi.h`.

use std::fs::File;
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::answer::{Answer, ask};
use super::mapping::Mapping;
use crate::agent::files::{paths_in, text_of};

const GIDS: &str = "/sys/class/infiniband/mana_0/ports/1/gids";
/// That of 192.0.2.1, and how it ends in sysfs.
pub const GID: [u8; 16] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 192, 0, 2, 1];
const GID_TEXT: &str = ":ffff:c000:0201\n";
/// For whatever the kernel does in the background.
const PATIENCE: Duration = Duration::from_secs(8);
const PAGE: u32 = 4096;
pub const CQ_ENTRIES: u32 = PAGE / 64;
pub const MR_SIZE: u64 = 1 << 16;

/// With the kernel's numbers.
#[derive(Clone, Copy, Debug)]
pub enum Verb {
    GetContext = 0,
    QueryDevice = 1,
    QueryPort = 2,
    AllocPd = 3,
    DeallocPd = 4,
    RegMr = 9,
    DeregMr = 13,
    DeallocMw = 16,
    CreateCompChannel = 17,
    CreateCq = 18,
    DestroyCq = 20,
    CreateQp = 24,
    ModifyQp = 26,
    DestroyQp = 27,
}

#[derive(Clone, Copy)]
pub enum QpType {
    Rc = 2,
    Uc = 3,
}

#[derive(Clone, Copy)]
pub enum QpState {
    Init = 1,
    Rtr = 2,
    Rts = 3,
    Error = 6,
}

#[derive(Clone, Copy)]
pub struct Ring {
    pub id: u32,
    pub start: u64,
}

#[derive(Clone, Copy)]
pub struct Mr {
    pub handle: u32,
    pub lkey: u32,
    pub rkey: u32,
    pub start: u64,
}

#[derive(Clone, Copy)]
pub struct Cq {
    pub handle: u32,
    pub ring: Ring,
}

/// The rings are those of an RC one.
#[derive(Clone, Copy)]
pub struct Qp {
    pub handle: u32,
    pub number: u32,
    pub sends: Ring,
    pub reads: Ring,
    pub receives: Ring,
}

/// Of `ib_uverbs_modify_qp`, what the actions set.
#[derive(Default)]
pub struct QpChange {
    /// It need not have `IB_QP_STATE`.
    pub mask: u32,
    pub gid: [u8; 16],
    pub gid_index: u8,
    pub mtu: u8,
    pub rq_psn: u32,
    pub sq_psn: u32,
    pub peer: u32,
    pub access: u32,
}

/// Dropping it destroys what is left, as the end of a program does.
pub struct Context {
    pub file: File,
    _events: OwnedFd,
    doorbell: Mapping,
    mappings: Vec<Mapping>,
}

impl Context {
    pub fn open() -> Result<Self> {
        Self::open_on("mana_0")
    }

    pub fn open_on(device: &str) -> Result<Self> {
        let mut nodes = paths_in("/sys/class/infiniband_verbs");
        let node = nodes.find(|node| text_of(node.join("ibdev")).trim_end() == device);
        let node = node.ok_or(Errno::ENODEV).context(device.to_owned())?;
        let node = Path::new("/dev/infiniband").join(node.file_name().unwrap_or_default());
        let file = File::options().read(true).write(true).open(node)?;
        let events = command(&file, Verb::GetContext, &[], 16)?[0];
        Ok(Self {
            // SAFETY: the command has made this descriptor.
            _events: unsafe { OwnedFd::from_raw_fd(events.cast_signed()) },
            doorbell: Mapping::doorbell(&file).context("cannot map the doorbell")?,
            mappings: Vec::new(),
            file,
        })
    }

    fn memory(&mut self, size: u64) -> Result<u64> {
        let mapping = Mapping::memory(size as usize)?;
        let address = mapping.address;
        self.mappings.push(mapping);
        Ok(address)
    }

    fn mapping_with(&self, address: u64) -> &Mapping {
        let found = self.mappings.iter().find(|it| it.has(address));
        found.expect("the address is that of a ring or an MR")
    }

    pub fn write(&self, address: u64, bytes: &[u8]) {
        self.mapping_with(address).write(address, bytes);
    }

    pub fn read(&self, address: u64, size: usize) -> Vec<u8> {
        self.mapping_with(address).read(address, size)
    }

    pub fn ring(&self, register: u64, value: u64) {
        self.doorbell.store(self.doorbell.address + register, value);
    }

    /// Returns its handle.
    pub fn alloc_pd(&self) -> Result<u32> {
        Ok(command(&self.file, Verb::AllocPd, &[], 4)?[0])
    }

    pub fn reg_mr(&mut self, pd: u32, access: u32) -> Result<Mr> {
        let start = self.memory(MR_SIZE)?;
        let request = fields![start, MR_SIZE, start, pd, access];
        let [handle, lkey, rkey, ..] = command(&self.file, Verb::RegMr, &request, 12)?;
        Ok(Mr {
            handle,
            lkey,
            rkey,
            start,
        })
    }

    /// Returns the file that tells of its completions too.
    pub fn create_cq(&mut self) -> Result<(Cq, OwnedFd)> {
        const OF_RNIC: u64 = 1;
        let channel = command(&self.file, Verb::CreateCompChannel, &[], 4)?[0];
        // SAFETY: the command has made this descriptor.
        let events = unsafe { OwnedFd::from_raw_fd(channel.cast_signed()) };
        let (entries, vector, start) = (CQ_ENTRIES, 0u32, self.memory(PAGE.into())?);
        let request = fields![0u64, entries, vector, channel, 0u32, start, OF_RNIC];
        let [handle, _, id, ..] = command(&self.file, Verb::CreateCq, &request, 16)?;
        let ring = Ring { id, start };
        Ok((Cq { handle, ring }, events))
    }

    pub fn create_qp(&mut self, kind: QpType, pd: u32, cq: u32) -> Result<Qp> {
        let start = self.memory(4 * u64::from(PAGE))?;
        let rings = [0, 1, 2, 3].map(|ring| start + u64::from(ring * PAGE));
        let own = match kind {
            QpType::Rc => fields![rings, [PAGE; 4]],
            QpType::Uc => fields![rings[..3], [PAGE; 3], 0u32],
        };
        let (no_srq, capacities) = (0u32, [4u32, 4, 1, 1, 0]);
        let request = fields![
            0u64,
            [pd, cq, cq, no_srq],
            capacities,
            [0, kind as u8, 0, 0],
            own[..]
        ];
        let answer = command(&self.file, Verb::CreateQp, &request, 48)?;
        let [sends, reads, receives] = [0, 2, 3].map(|index| Ring {
            id: answer[8 + index],
            start: rings[index],
        });
        let [handle, number, ..] = answer;
        Ok(Qp {
            handle,
            number,
            sends,
            reads,
            receives,
        })
    }

    pub fn modify_qp(&self, qp: Qp, state: QpState, change: &QpChange) -> Result<()> {
        let (port, hops, reads, rnr_timer, timeout, retries) = (1u8, 64, 1, 12, 14, 7);
        let route = [change.gid_index, hops, 0, 0, 0, 0, 1, port];
        let request = fields![
            change.gid,
            0u64,
            route,
            [0u8; 32],
            [qp.handle, change.mask | 1, 0],
            [change.rq_psn, change.sq_psn, change.peer, change.access, 0],
            [state as u8, 0, change.mtu, 0, 0, reads, reads, rnr_timer],
            [port, timeout, retries, retries, 0, 0, 0, 0],
        ];
        command(&self.file, Verb::ModifyQp, &request, 0).map(drop)
    }

    pub fn destroy(&self, verb: Verb, handle: u32) -> Result<()> {
        match verb {
            Verb::DestroyCq => command(&self.file, verb, &fields![handle, 0u32], 8),
            Verb::DestroyQp => command(&self.file, verb, &fields![handle, 0u32], 4),
            _ => command(&self.file, verb, &fields![handle], 0),
        }
        .map(drop)
    }
}

/// A command that has an answer begins with its address, which `request` leaves out.
fn command(file: &File, verb: Verb, request: &[u8], answer_size: u16) -> Result<Answer> {
    let answer = ask(file, |address| {
        let address = &address.to_ne_bytes()[..if answer_size > 0 { 8 } else { 0 }];
        let words = (8 + address.len() + request.len()) as u16 / 4;
        fields![verb as u32, words, answer_size / 4, *address, *request]
    });
    answer.with_context(|| format!("{verb:?}"))
}

pub fn await_readable(file: BorrowedFd) -> Result<()> {
    let mut files = [PollFd::new(file, PollFlags::POLLIN)];
    ensure!(
        poll(&mut files, PollTimeout::try_from(PATIENCE)?)? > 0,
        Errno::ETIMEDOUT
    );
    Ok(())
}

pub fn query(with_gids: bool) -> Result<()> {
    let context = Context::open()?;
    let device = command(&context.file, Verb::QueryDevice, &[], 176)?;
    let ports = device[42] >> 24;
    ensure!(ports > 0, "mana_0 has no port");
    for port in 1..=u64::from(ports) {
        command(&context.file, Verb::QueryPort, &fields![port], 40)?;
    }
    with_gids.then(find_gid);
    Ok(())
}

fn find_gid() -> Option<u8> {
    (0..8).find(|index| text_of(format!("{GIDS}/{index}")).ends_with(GID_TEXT))
}

/// Returns the index of [`GID`].
pub fn await_gid() -> Result<u8> {
    let (start, mut pause) = (Instant::now(), Duration::from_millis(10));
    loop {
        if let Some(index) = find_gid() {
            return Ok(index);
        }
        if start.elapsed() > PATIENCE {
            return Err(Errno::ETIMEDOUT).context("mana_0 has no GID for 192.0.2.1");
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_secs(1));
    }
}
