//! Receiving: from a frame on the wire to a buffer and a CQE.

use etherparse::Ethernet2Header;
use zerocopy::FromZeros;

use super::coalesce::{Batch, Coalescing};
use super::headers::{ETHER_TYPE_OFFSET, Headers, VLAN_TAG_SIZE, vlan_tci};
use super::offload::verify_checksums;
use super::{Ethernet, Vport, WqObject};
use crate::gdma::Gdma;
use crate::gdma::memory::total_size;
use crate::gdma::queues::Queues;
use crate::io::Io;
use crate::protocol::PdId;
use crate::protocol::eth::{CqeHeader, CqeType, RxCompOob, RxFlags};
use crate::refusal::Refusal;

const VLAN_ID_MASK: u16 = 0xfff;

/// A frame, and what its CQE will say of it.
struct Packet<'a> {
    frame: &'a [u8],
    flags: RxFlags,
    hash: u32,
}

enum Delivery {
    Stored,
    NoBuffer,
    Failed,
}

impl Ethernet {
    pub fn receive(&mut self, io: &mut Io, gdma: &mut Gdma, port: usize, frame: &[u8]) {
        let longest = self.adapter_mtu();
        let Vport {
            pd,
            steering,
            coalescing,
            is_bypassed,
            ..
        } = &self.vports[self.ports[port].receiver.0];
        let Some(pd) = pd.filter(|_| steering.rx_enabled && !is_bypassed) else {
            return io.counters.ports[port].rx_disabled += 1;
        };
        let mut flags = RxFlags::new();
        // The driver's buffers have no room for a tag.
        let frame = match vlan_tci(frame) {
            Some(tci) => {
                flags = flags
                    .with_vlantag_present(true)
                    .with_vlan_id(tci & VLAN_ID_MASK);
                self.frame.clear();
                self.frame.extend(&frame[..ETHER_TYPE_OFFSET]);
                self.frame
                    .extend(&frame[ETHER_TYPE_OFFSET + VLAN_TAG_SIZE..]);
                &self.frame
            }
            None => frame,
        };
        if !(Ethernet2Header::LEN..=longest).contains(&frame.len()) {
            return io.counters.ports[port].rx_errors += 1;
        }
        let hash = Headers::parse(frame).and_then(|headers| {
            verify_checksums(frame, &headers, &mut flags);
            steering.hash(frame, &headers)
        });
        let packet = Packet {
            frame,
            flags: flags.with_hashtype(hash.map_or(0, |hash| hash.kind.0)),
            hash: hash.map_or(0, |hash| hash.value),
        };

        let target = steering.target(hash);
        let delivery = match target.map(|rq| (rq, self.wq_objects.get_mut(rq))) {
            None => Ok(Delivery::NoBuffer),
            Some((handle, Err(_))) => Err(Refusal::DeadSteering(handle)),
            Some((handle, Ok(rq))) => {
                let delivery = rq.deliver(io, gdma, pd, *coalescing, &packet);
                if rq.batch.is_some() && !self.batching.contains(&handle) {
                    self.batching.push(handle);
                }
                delivery
            }
        };
        let delivery = io.check("a frame", delivery);
        let counters = &mut io.counters.ports[port];
        match delivery {
            Some(Delivery::Stored) => counters.rx.count(frame),
            Some(Delivery::NoBuffer) => counters.rx_no_buffer += 1,
            Some(Delivery::Failed) | None => counters.rx_errors += 1,
        }
    }

    /// Posts the CQEs that were waiting for more packets. So only frames that
    /// arrive between two polls share a CQE, and none is delayed.
    pub fn flush_batches(&mut self, io: &mut Io, queues: &mut Queues) {
        for handle in self.batching.drain(..) {
            if let Ok(rq) = self.wq_objects.get_mut(handle) {
                let posted = rq.flush(io, queues);
                io.check("a receive completion", posted);
            }
        }
    }
}

impl WqObject {
    fn deliver(
        &mut self,
        io: &mut Io,
        gdma: &mut Gdma,
        pd: PdId,
        mode: Coalescing,
        packet: &Packet,
    ) -> Result<Delivery, Refusal> {
        let Some(wqe) = gdma.queues.pop(io, self.queue)? else {
            return Ok(Delivery::NoBuffer);
        };
        io.counters.journal.record_shape("a receive's WQE", || {
            [
                ("num_sge", wqe.flags.num_sge().into()),
                ("size", total_size(wqe.sges()) as u32),
                ("address % 8", (wqe.sges()[0].address % 8) as u32),
            ]
        });
        let stored = packet.frame.len() as u64 <= total_size(wqe.sges()) && {
            let scattered = gdma.memory.scatter(io.host, pd, wqe.sges(), packet.frame);
            let scattered = scattered.map_err(|refusal| refusal.on(self.queue.object()));
            io.check("a receive buffer", scattered).is_some()
        };
        if !stored
            || self
                .batch
                .as_ref()
                .is_some_and(|batch| !batch.suits(packet.flags))
        {
            self.flush(io, &mut gdma.queues)?;
        }
        if !stored {
            // This is the one way to give a buffer back without a frame in it.
            let truncated = RxCompOob {
                cqe_hdr: CqeHeader::of(CqeType::RX_TRUNCATED),
                rx_wqe_offset: wqe.offset,
                ..FromZeros::new_zeroed()
            };
            gdma.queues.complete(io, self.queue, &truncated)?;
            return Ok(Delivery::Failed);
        }
        let batch = self
            .batch
            .get_or_insert_with(|| Batch::new(mode, packet.flags, wqe.offset));
        batch.add(packet.frame.len() as u16, packet.hash);
        if batch.is_full() {
            self.flush(io, &mut gdma.queues)?;
        }
        Ok(Delivery::Stored)
    }

    fn flush(&mut self, io: &mut Io, queues: &mut Queues) -> Result<(), Refusal> {
        let batch = self.batch.take();
        batch.map_or(Ok(()), |batch| {
            queues.complete(io, self.queue, &batch.completion)
        })
    }
}
