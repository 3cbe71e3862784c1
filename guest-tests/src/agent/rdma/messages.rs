//! Data on a connection, with WQEs and doorbells as rdma-core writes them.
//!
//! Each queue is used once, so no ring wraps.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context as _, Result, ensure};

use super::context::{CQ_ENTRIES, Context, Cq, Mr, Qp, Ring, await_readable};
use crate::agent::payload;

/// It spans pages and packets. An MR has room for four such parts.
const SIZE: u32 = 5000;
const WQE_UNIT: usize = 32;
const SQ_DOORBELL: u64 = 0;
const RQ_DOORBELL: u64 = 0x400;
const CQ_DOORBELL: u64 = 0x800;
/// With the position of an unused CQ, whose laps count from 1.
const ARM: u64 = 1 << 63 | (CQ_ENTRIES as u64) << 32;
const FENCE: u32 = 1 << 5;
/// The header of a receive's CQE, with no error.
const RECEIVED: u32 = 3;

/// With the numbers of their WQEs.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Transfer {
    Write = 5,
    Read = 7,
    Send = 2,
}

use Transfer::{Read, Send, Write};

/// What one end needs to move data.
pub struct Station {
    pub context: Context,
    pub events: OwnedFd,
    pub cq: Cq,
    pub qp: Qp,
    pub mr: Mr,
    pub mtu: u32,
    pub psn: u32,
}

impl Station {
    /// The first part is the source of each transfer, and the others are their targets.
    fn target(&self, transfer: Transfer) -> u64 {
        let part = match transfer {
            Write => 1,
            Read => 2,
            Send => 3,
        };
        self.mr.start + u64::from(part * SIZE)
    }

    fn sge(&self, address: u64) -> Vec<u8> {
        fields![address, self.mr.lkey, SIZE]
    }

    fn post(&self, ring: Ring, doorbell: u64, wqes: &[u8]) {
        self.context.write(ring.start, wqes);
        let count = u64::from(doorbell == RQ_DOORBELL);
        let value = u64::from(ring.id) | count << 24 | (wqes.len() as u64) << 32;
        self.context.ring(doorbell, value);
    }

    fn expect_message(&self) {
        let buffer = wqe(0, &[0; 8], &self.sge(self.target(Send)));
        self.post(self.qp.receives, RQ_DOORBELL, &buffer);
        (self.context).ring(CQ_DOORBELL, u64::from(self.cq.ring.id) | ARM);
    }

    /// The SEND is fenced, so its arrival tells that the other two have ended.
    fn send_to(&self, peer: &Self) {
        let (mut wqes, mut psn) = (Vec::new(), self.psn);
        for transfer in [Write, Read, Send] {
            let (mut sge, mut remote) = (self.sge(self.mr.start), peer.target(transfer));
            if transfer == Read {
                let buffer = wqe(0, &fields![psn, 0u32], &self.sge(self.target(Read)));
                self.post(self.qp.reads, RQ_DOORBELL, &buffer);
                (sge, remote) = (vec![0; 16], peer.mr.start);
            }
            let control = transfer as u32 | if transfer == Send { FENCE } else { 0 } | psn << 8;
            let address = [(remote >> 32) as u32, remote as u32];
            let oob = fields![control, 0u32, address, peer.mr.rkey, SIZE];
            wqes.extend(wqe(self.mtu, &oob, &sge));
            psn = (psn + SIZE.div_ceil(self.mtu)) & 0xff_ffff;
        }
        self.post(self.qp.sends, SQ_DOORBELL, &wqes);
    }

    fn await_message(&self) -> Result<()> {
        await_readable(self.events.as_fd()).context("no completion event came")?;
        let cqe = self.context.read(self.cq.ring.start, 8);
        ensure!(
            cqe == fields![RECEIVED, SIZE],
            "in place of a message came a CQE that begins with {cqe:02x?}"
        );
        Ok(())
    }
}

fn wqe(mtu: u32, oob: &[u8], sge: &[u8]) -> Vec<u8> {
    let flags = 1 | (oob.len() as u32 / 4) << 8 | mtu << 16;
    let mut bytes = fields![0u32, flags, *oob, *sge];
    bytes.resize(bytes.len().next_multiple_of(WQE_UNIT), 0);
    bytes
}

/// Each end does a WRITE, a READ and a SEND, and is woken by the other's.
pub fn exchange(ends: [&Station; 2]) -> Result<()> {
    let both = payload::of_size(2 * SIZE as usize);
    let sources = Vec::from_iter(both.chunks(SIZE as usize));
    for (end, source) in ends.iter().zip(&sources) {
        end.context.write(end.mr.start, source);
        end.expect_message();
    }
    ends[0].send_to(ends[1]);
    ends[1].send_to(ends[0]);
    ends.iter().try_for_each(|end| end.await_message())?;
    for (end, sent) in ends.iter().zip(sources.iter().rev()) {
        for transfer in [Write, Read, Send] {
            let received = end.context.read(end.target(transfer), sent.len());
            payload::check(&received, sent).with_context(|| format!("{transfer:?}"))?;
        }
    }
    Ok(())
}
