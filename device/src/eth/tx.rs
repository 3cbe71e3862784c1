//! Sending: from a WQE to frames on the wire.

use std::time::Duration;

use etherparse::checksum::Sum16BitWords;
use etherparse::{EtherType, Ethernet2Header};
use zerocopy::transmute;

use super::headers::{ETHER_TYPE_OFFSET, Headers, Protocol, VLAN_TAG_SIZE, vlan_tci};
use super::offload::{Segmenter, fill_ipv4_checksum, fill_transport_checksum};
use super::{Ethernet, VportIndex};
use crate::gdma::memory::total_size;
use crate::gdma::queues::{Queues, WqId};
use crate::gdma::work_ring::Wqe;
use crate::gdma::{Gdma, PageHolder};
use crate::host::Route;
use crate::io::Io;
use crate::journal::Journal;
use crate::protocol::eth::{CqeHeader, CqeType, LONG_PKT_FMT, TxCompOob, TxOob, TxShortOob};
use crate::protocol::queue::SendPosition;
use crate::protocol::{DoorbellPage, SqId};
use crate::refusal::Refusal;

/// Linux's `GSO_MAX_SIZE`, with room for headers.
const MAX_TSO_SIZE: u64 = 513 * 1024;

impl Ethernet {
    /// When the vPort's clamp lets it send again, if it may not now.
    pub fn blocks_until(&self, now: Duration, vport: VportIndex) -> Option<Duration> {
        self.vports[vport.0].clamp.as_ref()?.blocks_until(now)
    }

    /// Serves the next WQE of `sq`.
    pub fn send(
        &mut self,
        io: &mut Io,
        gdma: &mut Gdma,
        vport: VportIndex,
        sq: SqId,
    ) -> Result<(), Refusal> {
        let port = self.vports[vport.0].port;
        let offset = gdma.queues.sqs.get(sq)?.ring.tail();
        let wqe = match gdma.queues.pop(io, WqId::Sq(sq)) {
            Ok(Some(wqe)) => wqe,
            Ok(None) => return Ok(()),
            Err(refusal) => {
                let told = complete(io, &mut gdma.queues, port, sq, offset, CqeType::TX_GDMA_ERR);
                io.check("the completion of a queue that halts", told);
                return Err(refusal);
            }
        };
        let oob: TxOob = transmute!(wqe.oob);
        record_shape(&mut io.counters.journal, &wqe, oob.short);
        match self.transmit(io, gdma, vport, sq, &wqe, &oob) {
            Ok(()) if !wants_cqe(&wqe) => Ok(()),
            Ok(()) => complete(io, &mut gdma.queues, port, sq, offset, CqeType::TX_OKAY),
            Err(error) => complete(io, &mut gdma.queues, port, sq, offset, error),
        }
    }

    fn transmit(
        &mut self,
        io: &mut Io,
        gdma: &Gdma,
        index: VportIndex,
        sq: SqId,
        wqe: &Wqe,
        oob: &TxOob,
    ) -> Result<(), CqeType> {
        let known = check_format(gdma, self.vports[index.0].page, oob);
        io.check("a send", known).ok_or(CqeType::TX_INVALID_OOB)?;
        let adapter_mtu = self.adapter_mtu();
        let vport = &mut self.vports[index.0];
        let (pd, port) = vport.pd.zip(vport.port).ok_or(CqeType::TX_VPORT_DISABLED)?;
        // Offsets fit the short form, and DPDK leaves garbage in the long one.
        if usize::from(oob.short.short_vp_offset()) != index.0 {
            return Err(CqeType::TX_VPORT_IDX_OUT_OF_RANGE);
        }
        if total_size(wqe.sges()) > MAX_TSO_SIZE {
            return Err(CqeType::TX_MTU_DROP);
        }
        let packet = &mut self.packet;
        packet.clear();
        let gathered = gdma.memory.gather(io.host, pd, wqe.sges(), packet);
        let gathered = gathered.map_err(|refusal| refusal.on(WqId::Sq(sq).object()));
        io.check("a send buffer", gathered)
            .ok_or(CqeType::TX_HDR_PROCESSING_ERROR)?;
        if packet.len() < Ethernet2Header::LEN {
            return Err(CqeType::TX_INVALID_OOB);
        }
        if self.capabilities.source_check && packet[6..ETHER_TYPE_OFFSET] != self.ports[port].mac.0
        {
            return Err(CqeType::TX_SA_DROP);
        }
        let beyond_first_sge = packet.len() - wqe.sges()[0].size as usize;
        insert_vlan_tag(packet, oob);

        let longest = adapter_mtu + vlan_tci(packet).map_or(0, |_| VLAN_TAG_SIZE);
        let mut emit = |frame: &[u8]| {
            if let Some(clamp) = &mut vport.clamp {
                clamp.charge(io.now, frame.len());
            }
            io.transmit(port, Route::Wire, frame);
        };
        // The driver marks a TSO send this way, although the OOB stays inline.
        if !wqe.flags.client_oob_in_sgl() {
            if packet.len() > longest {
                return Err(CqeType::TX_MTU_DROP);
            }
            fill_checksums(packet, oob.short).ok_or(CqeType::TX_INVALID_OOB)?;
            emit(packet);
            return Ok(());
        }
        let segments =
            Segmenter::new(packet, wqe.flags.client_data_unit()).ok_or(CqeType::TX_INVALID_OOB)?;
        // The first SGE must have the headers, and no more.
        if packet.len() - beyond_first_sge != segments.header_size() {
            return Err(CqeType::TX_INVALID_OOB);
        }
        if segments.longest_frame() > longest {
            return Err(CqeType::TX_MTU_DROP);
        }
        for index in 0..segments.count() {
            segments.build(index, &mut self.frame);
            emit(&self.frame);
        }
        Ok(())
    }
}

/// Completes the next WQE of `sq` without a look at its buffers.
pub fn discard_send(
    io: &mut Io,
    queues: &mut Queues,
    port: Option<usize>,
    sq: SqId,
    outcome: CqeType,
) -> Result<(), Refusal> {
    match queues.pop(io, WqId::Sq(sq))? {
        Some(wqe) if outcome != CqeType::TX_OKAY || wants_cqe(&wqe) => {
            complete(io, queues, port, sq, wqe.offset, outcome)
        }
        _ => Ok(()),
    }
}

/// The stack sends its own frames at any time, so only those of TCP and UDP count.
fn record_shape(journal: &mut Journal, wqe: &Wqe, oob: TxShortOob) {
    let name = match (
        wqe.flags.client_oob_in_sgl(),
        oob.comp_tcp_csum(),
        oob.comp_udp_csum(),
    ) {
        (true, ..) => "a send's WQE for TSO",
        (_, true, _) => "a send's WQE for TCP",
        (.., true) => "a send's WQE for UDP",
        _ => return,
    };
    journal.record_shape(name, || {
        [
            ("pkt_fmt", oob.pkt_fmt().into()),
            ("is_outer_ipv4", oob.is_outer_ipv4().into()),
            ("is_outer_ipv6", oob.is_outer_ipv6().into()),
            ("comp_iphdr_csum", oob.comp_iphdr_csum().into()),
            ("suppress_txcqe_gen", oob.suppress_txcqe_gen().into()),
            ("trans_off", oob.trans_off().into()),
            ("inline_oob_size_div4", wqe.flags.inline_oob_size_div4()),
            ("client_data_unit", wqe.flags.client_data_unit().into()),
        ]
    });
}

fn check_format(gdma: &Gdma, page: Option<DoorbellPage>, oob: &TxOob) -> Result<(), Refusal> {
    // DPDK sets only the VLAN fields of a long OOB, so a program's other flags mean nothing.
    let is_kernels =
        || page.is_some_and(|page| matches!(gdma.doorbell_pages.get(page), Ok(PageHolder::Kernel)));
    match oob.short.pkt_fmt() {
        LONG_PKT_FMT if oob.long.is_encap() && is_kernels() => Err(Refusal::unknown_feature(
            "with offloads for an encapsulated packet",
        )),
        ..=LONG_PKT_FMT => Ok(()),
        other => Err(Refusal::unknown_value("pkt_fmt", other)),
    }
}

fn wants_cqe(wqe: &Wqe) -> bool {
    let oob: TxOob = transmute!(wqe.oob);
    !oob.short.suppress_txcqe_gen()
}

fn complete(
    io: &mut Io,
    queues: &mut Queues,
    port: Option<usize>,
    sq: SqId,
    offset: u32,
    outcome: CqeType,
) -> Result<(), Refusal> {
    if let Some(port) = port {
        let counters = &mut io.counters.ports[port];
        match outcome {
            CqeType::TX_OKAY => {}
            CqeType::TX_MTU_DROP => counters.tx_too_long += 1,
            CqeType::TX_INVALID_OOB => counters.tx_bad_oob += 1,
            CqeType::TX_SA_DROP => counters.tx_bad_source += 1,
            CqeType::TX_HDR_PROCESSING_ERROR | CqeType::TX_GDMA_ERR => counters.tx_bad_buffer += 1,
            CqeType::TX_VPORT_IDX_OUT_OF_RANGE => counters.tx_bad_vport += 1,
            _ => counters.tx_disabled += 1,
        }
    }
    let completion = TxCompOob {
        cqe_hdr: CqeHeader::of(outcome),
        tx_data_offset: 0,
        position: SendPosition::of(offset),
    };
    queues.complete(io, WqId::Sq(sq), &completion)
}

fn insert_vlan_tag(packet: &mut Vec<u8>, oob: &TxOob) {
    if oob.short.pkt_fmt() == LONG_PKT_FMT && oob.long.inject_vlan_pri_tag() {
        let tci = oob.long.pcp() << 13 | oob.long.dei() << 12 | oob.long.vlan_id();
        let tag = [EtherType::VLAN_TAGGED_FRAME.0, tci].map(u16::to_be_bytes);
        let at = ETHER_TYPE_OFFSET;
        packet.splice(at..at, tag.as_flattened().iter().copied());
    }
}

/// Fails if the frame lacks a header that the OOB asks to complete. `trans_off`
/// is of no use here, because the drivers set it only for TCP.
fn fill_checksums(frame: &mut [u8], oob: TxShortOob) -> Option<()> {
    let wanted = match (oob.comp_tcp_csum(), oob.comp_udp_csum()) {
        (true, _) => Some(Protocol::Tcp),
        (_, true) => Some(Protocol::Udp),
        _ if oob.comp_iphdr_csum() => None,
        _ => return Some(()),
    };
    let headers = Headers::parse(frame)?;
    if oob.comp_iphdr_csum() && headers.is_ipv4 {
        fill_ipv4_checksum(frame, headers.ip);
    }
    if let Some(wanted) = wanted {
        let (_, datagram) = headers.transport.filter(|(found, _)| *found == wanted)?;
        fill_transport_checksum(frame, wanted, datagram, Sum16BitWords::new());
    }
    Some(())
}
