//! Receiving: from a frame on the wire to a buffer and a CQE.

use etherparse::Ethernet2Header;
use zerocopy::FromZeros;

use super::headers::{ETHER_TYPE_OFFSET, Headers, VLAN_TAG_SIZE, vlan_tci};
use super::offload::verify_checksums;
use super::{ADAPTER_MTU, Ethernet};
use crate::gdma::Gdma;
use crate::gdma::memory::total_size;
use crate::gdma::queues::WqId;
use crate::host::Io;
use crate::protocol::PdId;
use crate::protocol::eth::{CqeHeader, CqeType, RxCompOob};
use crate::refusal::Refusal;

const VLAN_ID_MASK: u16 = 0xfff;

impl Ethernet {
    pub fn receive(&mut self, io: &mut Io, gdma: &mut Gdma, port: usize, frame: &[u8]) {
        let vport = &self.vports[port];
        let steering = &vport.steering;
        let Some(pd) = vport.pd.filter(|_| steering.rx_enabled) else {
            return io.counters.ports[port].rx_disabled += 1;
        };
        let mut completion = RxCompOob::new_zeroed();
        // The driver's buffers have no room for a tag.
        let frame = match vlan_tci(frame) {
            Some(tci) => {
                completion.flags.set_vlantag_present(true);
                completion.flags.set_vlan_id(tci & VLAN_ID_MASK);
                self.frame.clear();
                self.frame.extend(&frame[..ETHER_TYPE_OFFSET]);
                self.frame
                    .extend(&frame[ETHER_TYPE_OFFSET + VLAN_TAG_SIZE..]);
                &self.frame
            }
            None => frame,
        };
        if !(Ethernet2Header::LEN..=ADAPTER_MTU.into()).contains(&frame.len()) {
            return io.counters.ports[port].rx_errors += 1;
        }
        completion.ppi[0].pkt_len = frame.len() as u16;

        let hash = Headers::parse(frame).and_then(|headers| {
            verify_checksums(frame, &headers, &mut completion.flags);
            steering.hash(frame, &headers)
        });
        if let Some(hash) = hash {
            completion.flags.set_hashtype(hash.kind.0);
            completion.ppi[0].pkt_hash = hash.value;
        }
        let target = steering
            .target(hash)
            .and_then(|rq| self.wq_objects.get(rq).ok());
        let Some(rq) = target.map(|object| object.queue) else {
            return io.counters.ports[port].rx_no_buffer += 1;
        };
        let delivered = deliver(io, gdma, port, pd, rq, frame, completion);
        if io.check("a receive WQE", delivered).is_none() {
            io.counters.ports[port].rx_errors += 1;
        }
    }
}

fn deliver(
    io: &mut Io,
    gdma: &mut Gdma,
    port: usize,
    pd: PdId,
    rq: WqId,
    frame: &[u8],
    mut completion: RxCompOob,
) -> Result<(), Refusal> {
    let Some(wqe) = gdma.queues.pop(io.host, rq)? else {
        io.counters.ports[port].rx_no_buffer += 1;
        return Ok(());
    };
    let stored = frame.len() as u64 <= total_size(wqe.sges()) && {
        let scattered = gdma.memory.scatter(io.host, pd, wqe.sges(), frame);
        io.check("a receive buffer", scattered).is_some()
    };
    // "Truncated" is the one way to give a buffer back without a frame in it.
    let kind = if stored {
        CqeType::RX_OKAY
    } else {
        CqeType::RX_TRUNCATED
    };
    completion.cqe_hdr = CqeHeader::of(kind);
    completion.rx_wqe_offset = wqe.offset;
    gdma.queues.complete(io.host, rq, &completion)?;
    let counters = &mut io.counters.ports[port];
    match stored {
        true => counters.rx.count(frame),
        false => counters.rx_errors += 1,
    }
    Ok(())
}
