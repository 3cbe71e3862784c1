//! What the transport works with.

use crate::config::RdmaSettings;
use crate::gdma::Gdma;
use crate::gdma::memory::Buffer;
use crate::gdma::queues::WqId;
use crate::host::Route;
use crate::io::Io;
use crate::protocol::Layout;
use crate::protocol::rnic::VfCountersResp;
use crate::refusal::Refusal;
use crate::roce::frame::Path;
use crate::roce::icrc::Icrc;
use crate::roce::packet::Packet;

/// The most packets that a queue sends in one turn.
pub const BURST: u32 = 8;

/// The adapter's part that all of its queue pairs share.
pub struct Shared {
    pub settings: RdmaSettings,
    pub counters: VfCountersResp,
    /// Scratch space, kept so that no frame needs an allocation.
    pub frame: Vec<u8>,
    pub tx_icrc: Icrc,
    pub rx_icrc: Icrc,
}

pub struct Context<'a, 'io> {
    pub io: &'a mut Io<'io>,
    pub gdma: &'a mut Gdma,
    pub shared: &'a mut Shared,
}

/// A packet's part of a message.
pub struct Payload<'a> {
    pub buffer: Buffer<'a>,
    pub offset: u32,
    pub size: u32,
}

impl Context<'_, '_> {
    /// Sends nothing if the payload cannot be read.
    pub fn transmit(
        &mut self,
        path: &Path,
        packet: &Packet,
        payload: Option<Payload>,
    ) -> Result<(), Refusal> {
        let Shared {
            counters,
            frame,
            tx_icrc,
            ..
        } = self.shared;
        let size = payload.as_ref().map_or(0, |payload| payload.size);
        let place = path.lay_out(packet, size as usize, frame);
        if let Some(Payload { buffer, offset, .. }) = payload {
            self.gdma
                .memory
                .read(self.io.host, buffer, offset, &mut frame[place])?;
        }
        path.seal(tx_icrc, frame);
        counters.tx_pkt += 1;
        counters.tx_bytes += frame.len() as u64;
        let route = if path.dest_mac == path.source_mac {
            Route::Back
        } else {
            Route::Wire
        };
        self.io.transmit(path.port, route, frame);
        Ok(())
    }

    pub fn complete(&mut self, queue: WqId, completion: &impl Layout) {
        let posted = self.gdma.queues.complete(self.io, queue, completion);
        self.io.check("an RDMA completion", posted);
    }
}
