//! A connection of RC queue pairs from 192.0.2.1 to itself, made through RDMA-CM.

use std::path::Path;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context as _, Result};
use nix::errno::Errno;

use super::cm::{Channel, Event};
use super::context::{Context, Qp, QpChange, QpState, QpType, Verb, await_gid};

const CM_COUNTERS: &str = "/sys/class/infiniband/mana_0/ports/1/cm_tx_msgs";
const LOCAL_WRITE_AND_REMOTE_ACCESS: u32 = 7;

/// One end, with a context of its own as a program would have.
struct End {
    channel: Channel,
    id: u32,
    context: Context,
    qp: Qp,
    /// What else it has made, in the order of destroying.
    objects: [(Verb, u32); 3],
}

impl End {
    fn new(channel: Channel, id: u32) -> Result<Self> {
        let mut context = Context::open()?;
        let pd = context.alloc_pd()?;
        let cq = context.create_cq()?;
        let qp = context.create_qp(QpType::Rc, pd, cq)?;
        let mr = context.reg_mr(pd, LOCAL_WRITE_AND_REMOTE_ACCESS)?;
        let end = Self {
            channel,
            id,
            context,
            qp,
            objects: [
                (Verb::DeregMr, mr),
                (Verb::DestroyCq, cq),
                (Verb::DeallocPd, pd),
            ],
        };
        end.pass(&[QpState::Init]).map(|()| end)
    }

    fn pass(&self, states: &[QpState]) -> Result<()> {
        states.iter().try_for_each(|&state| {
            let change = self.channel.change_for(self.id, state)?;
            self.context.modify_qp(self.qp, state, &change)
        })
    }

    fn disconnect(&self) -> Result<()> {
        (self.context).modify_qp(self.qp, QpState::Error, &QpChange::default())?;
        self.channel.disconnect(self.id)
    }

    fn destroy(self) -> Result<()> {
        self.context.destroy(Verb::DestroyQp, self.qp.handle)?;
        (self.objects.iter()).try_for_each(|&(verb, handle)| self.context.destroy(verb, handle))
    }
}

fn connect() -> Result<[End; 2]> {
    const READY: [QpState; 3] = [QpState::Init, QpState::Rtr, QpState::Rts];
    static CONNECTIONS: AtomicU16 = AtomicU16::new(0);
    let port = 20_000 + CONNECTIONS.fetch_add(1, Ordering::Relaxed) % 10_000;
    await_gid()?;
    if !Path::new(CM_COUNTERS).exists() {
        return Err(Errno::EOPNOTSUPP).context("mana_0 has no GSI queue pair");
    }
    let (passive, active) = (Channel::open()?, Channel::open()?);
    passive.listen(port)?;
    let id = active.resolve(port)?;
    let client = End::new(active, id)?;
    client.channel.connect(id, client.qp.number)?;

    let id = passive.expect(Event::ConnectRequest)?;
    let server = End::new(passive, id)?;
    server.pass(&READY)?;
    server.channel.accept(id, Some(server.qp.number))?;

    client.channel.expect(Event::ConnectResponse)?;
    client.pass(&READY)?;
    client.channel.accept(client.id, None)?;
    server.channel.expect(Event::Established)?;
    Ok([client, server])
}

pub fn connect_and_disconnect() -> Result<()> {
    let [client, server] = connect()?;
    client.disconnect()?;
    server.channel.expect(Event::Disconnected)?;
    server.disconnect()?;
    client.channel.expect(Event::Disconnected)?;
    client.destroy()?;
    server.destroy()
}

fn open_ones() -> MutexGuard<'static, Vec<[End; 2]>> {
    static OPEN: Mutex<Vec<[End; 2]>> = Mutex::new(Vec::new());
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn open_connection() -> Result<()> {
    connect().map(|ends| open_ones().push(ends))
}

/// As if their programs were killed.
pub fn close_connections() {
    // The kernel may block while they close, so the lock goes first.
    let connections = std::mem::take(&mut *open_ones());
    drop(connections);
}
