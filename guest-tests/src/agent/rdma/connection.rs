//! A connection of RC queue pairs from 192.0.2.1 to itself, made through RDMA-CM.

use std::path::Path;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context as _, Result};
use nix::errno::Errno;

use super::cm::{Channel, Event};
use super::context::{Context, QpChange, QpState, QpType, Verb, await_gid};
use super::messages::{Station, exchange};

const CM_COUNTERS: &str = "/sys/class/infiniband/mana_0/ports/1/cm_tx_msgs";
const LOCAL_WRITE_AND_REMOTE_ACCESS: u32 = 7;

/// One end, with a context of its own as a program would have.
struct End {
    channel: Channel,
    id: u32,
    pd: u32,
    station: Station,
}

impl End {
    fn new(channel: Channel, id: u32) -> Result<Self> {
        let mut context = Context::open()?;
        let pd = context.alloc_pd()?;
        let (cq, events) = context.create_cq()?;
        let station = Station {
            qp: context.create_qp(QpType::Rc, pd, cq.handle)?,
            mr: context.reg_mr(pd, LOCAL_WRITE_AND_REMOTE_ACCESS)?,
            context,
            events,
            cq,
            mtu: 0,
            psn: 0,
        };
        let mut end = Self {
            channel,
            id,
            pd,
            station,
        };
        end.pass(&[QpState::Init]).map(|()| end)
    }

    fn pass(&mut self, states: &[QpState]) -> Result<()> {
        let station = &mut self.station;
        states.iter().try_for_each(|&state| {
            let change = self.channel.change_for(self.id, state)?;
            match state {
                QpState::Rtr => station.mtu = 128 << change.mtu,
                QpState::Rts => station.psn = change.sq_psn,
                _ => {}
            }
            station.context.modify_qp(station.qp, state, &change)
        })
    }

    fn disconnect(&self) -> Result<()> {
        let Station { context, qp, .. } = &self.station;
        context.modify_qp(*qp, QpState::Error, &QpChange::default())?;
        self.channel.disconnect(self.id)
    }

    fn destroy(self) -> Result<()> {
        let Station {
            context,
            qp,
            mr,
            cq,
            ..
        } = &self.station;
        context.destroy(Verb::DestroyQp, qp.handle)?;
        context.destroy(Verb::DeregMr, mr.handle)?;
        context.destroy(Verb::DestroyCq, cq.handle)?;
        context.destroy(Verb::DeallocPd, self.pd)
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
    let mut client = End::new(active, id)?;
    client.channel.connect(id, client.station.qp.number)?;

    let id = passive.expect(Event::ConnectRequest)?;
    let mut server = End::new(passive, id)?;
    server.pass(&READY)?;
    server.channel.accept(id, Some(server.station.qp.number))?;

    client.channel.expect(Event::ConnectResponse)?;
    client.pass(&READY)?;
    client.channel.accept(client.id, None)?;
    server.channel.expect(Event::Established)?;
    exchange([&client.station, &server.station])?;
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
