//! A channel of RDMA-CM, and the commands of `rdma/rdma_user_cm.h`.

use std::fs::File;
use std::os::fd::AsFd;

use anyhow::{Context, Result, ensure};
use nix::libc::AF_INET;
use zerocopy::IntoBytes;

use super::answer::{Answer, ask};
use super::context::{GID, QpChange, QpState, await_readable};

const RESOLVE_MS: u32 = 2000;

/// With the kernel's numbers, as has the next.
#[derive(Clone, Copy, Debug)]
enum Command {
    CreateId = 0,
    BindIp = 2,
    ResolveIp = 3,
    ResolveRoute = 4,
    Connect = 6,
    Listen = 7,
    Accept = 8,
    Disconnect = 10,
    InitQpAttr = 11,
    GetEvent = 12,
}

#[derive(Clone, Copy, Debug)]
pub enum Event {
    AddressResolved = 0,
    RouteResolved = 2,
    ConnectRequest = 4,
    ConnectResponse = 5,
    Established = 9,
    Disconnected = 10,
}

/// Dropping it destroys its ids.
pub struct Channel(File);

impl Channel {
    pub fn open() -> Result<Self> {
        const NODE: &str = "/dev/infiniband/rdma_cm";
        let file = File::options().read(true).write(true).open(NODE);
        file.map(Self).context(NODE)
    }

    /// Returns the id, which listens at this port of 192.0.2.1.
    pub fn listen(&self, port: u16) -> Result<u32> {
        let id = self.create_id()?;
        self.command(Command::BindIp, |answer| {
            fields![answer, address(port)[..], id]
        })?;
        self.command(Command::Listen, |_| fields![id, 1u32])?;
        Ok(id)
    }

    /// Returns an id that has a route to that port.
    pub fn resolve(&self, port: u16) -> Result<u32> {
        let id = self.create_id()?;
        let request = fields![address(0)[..], address(port)[..], id, RESOLVE_MS];
        self.command(Command::ResolveIp, |_| request)?;
        self.expect(Event::AddressResolved)?;
        self.command(Command::ResolveRoute, |_| fields![id, RESOLVE_MS])?;
        self.expect(Event::RouteResolved)
    }

    pub fn connect(&self, id: u32, qp: u32) -> Result<()> {
        let request = fields![parameters(Some(qp))[..], id, 0u32];
        self.command(Command::Connect, |_| request).map(drop)
    }

    /// With no queue pair, it confirms the other side's response.
    pub fn accept(&self, id: u32, qp: Option<u32>) -> Result<()> {
        let request = fields![1u64, parameters(qp)[..], id, 0u32];
        self.command(Command::Accept, |_| request).map(drop)
    }

    pub fn disconnect(&self, id: u32) -> Result<()> {
        self.command(Command::Disconnect, |_| fields![id]).map(drop)
    }

    /// What the connection's queue pair needs for `state`.
    pub fn change_for(&self, id: u32, state: QpState) -> Result<QpChange> {
        let request = |answer| fields![answer, id, state as u32];
        let answer = self.command(Command::InitQpAttr, request)?;
        let [mask, _, _, mtu, _, _, rq_psn, sq_psn, peer, access, ..] = answer;
        Ok(QpChange {
            mask,
            gid: GID,
            gid_index: answer[15].as_bytes()[0],
            mtu: mtu as u8,
            rq_psn,
            sq_psn,
            peer,
            access,
        })
    }

    /// Returns the id that the event is for.
    pub fn expect(&self, wanted: Event) -> Result<u32> {
        await_readable(self.0.as_fd()).context(format!("{wanted:?}"))?;
        let [_, _, id, event, status, ..] = self.command(Command::GetEvent, |it| fields![it])?;
        ensure!(
            event == wanted as u32,
            "in place of {wanted:?} came event {event} with status {}",
            status.cast_signed()
        );
        Ok(id)
    }

    fn create_id(&self) -> Result<u32> {
        const PS_TCP: u16 = 0x106;
        let request = |answer| fields![1u64, answer, PS_TCP, [0u8; 6]];
        Ok(self.command(Command::CreateId, request)?[0])
    }

    fn command(&self, command: Command, request: impl FnOnce(u64) -> Vec<u8>) -> Result<Answer> {
        let answer = ask(&self.0, |address| {
            let request = request(address);
            let sizes = [request.len(), size_of::<Answer>()].map(|size| size as u16);
            fields![command as u32, sizes, request[..]]
        });
        answer.with_context(|| format!("{command:?}"))
    }
}

/// It takes the room of one of IPv6.
fn address(port: u16) -> Vec<u8> {
    fields![AF_INET as u16, port.to_be(), GID[12..], [0u8; 20]]
}

fn parameters(qp: Option<u32>) -> Vec<u8> {
    let (reads, retries, is_valid) = (1, 7, u8::from(qp.is_some()));
    let rest = [0, 0, reads, reads, 0, retries, retries, is_valid];
    fields![qp.unwrap_or(0), 0u32, [0u8; 256], rest]
}
