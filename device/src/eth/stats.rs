//! The ports' counters, in the shape of the statistics replies.

use zerocopy::FromZeros;

use crate::protocol::eth::{GfTraffic, QueryGfStatResp, QueryPhyStatResp, QueryStatReq};
use crate::protocol::message::Reply;
use crate::status::{PortCounters, Traffic};

pub fn function(request: &QueryStatReq, ports: &[PortCounters], broadcast_first: bool) -> Reply {
    let mut stats = QueryGfStatResp::new_zeroed();
    stats.reported_stats = request.req_stats;
    for port in ports {
        add_traffic(&mut stats.hc_rx, &port.rx);
        add_traffic(&mut stats.hc_tx, &port.tx);
        stats.rx_discards_nowqe += port.rx_no_buffer;
        stats.rx_err_vport_disabled += port.rx_disabled;
        stats.tx_err_vport_disabled += port.tx_disabled;
        stats.tx_err_inval_vport_offset_pkt += port.tx_bad_vport;
        stats.tx_err_mtu_violation += port.tx_too_long;
        stats.tx_err_inval_oob += port.tx_bad_oob;
        stats.tx_err_sa_enforcement += port.tx_bad_source;
        stats.tx_err_gdma += port.tx_bad_buffer;
    }
    if broadcast_first {
        for traffic in [&mut stats.hc_rx, &mut stats.hc_tx] {
            std::mem::swap(&mut traffic.mcast_pkts, &mut traffic.bcast_pkts);
            std::mem::swap(&mut traffic.mcast_bytes, &mut traffic.bcast_bytes);
        }
    }
    Reply::new(stats)
}

fn add_traffic(sum: &mut GfTraffic, traffic: &Traffic) {
    sum.bytes += traffic.total().bytes;
    sum.ucast_pkts += traffic.unicast.frames;
    sum.ucast_bytes += traffic.unicast.bytes;
    sum.bcast_pkts += traffic.broadcast.frames;
    sum.bcast_bytes += traffic.broadcast.bytes;
    sum.mcast_pkts += traffic.multicast.frames;
    sum.mcast_bytes += traffic.multicast.bytes;
}

/// Everything travels in traffic class 0, and nothing is ever paused.
pub fn phy(request: &QueryStatReq, ports: &[PortCounters]) -> Reply {
    let mut stats = QueryPhyStatResp::new_zeroed();
    stats.reported_stats = request.req_stats;
    for port in ports {
        let (rx, tx) = (port.rx.total(), port.tx.total());
        stats.pkt_drop.rx += port.rx_errors;
        stats.pkt_drop.tx += port.tx_link_down;
        stats.pkt[0].rx += rx.frames;
        stats.pkt[0].tx += tx.frames;
        stats.byte[0].rx += rx.bytes;
        stats.byte[0].tx += tx.bytes;
    }
    Reply::new(stats)
}
