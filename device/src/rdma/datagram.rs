//! Unreliable datagrams, which carry RDMA-CM on the GSI queue pair.

use std::net::{Ipv4Addr, Ipv6Addr};

use zerocopy::{FromZeros, IntoBytes, transmute};

use super::addresses::{Addresses, reversed_mac};
use super::context::{Context, Payload};
use super::endpoint::Endpoint;
use super::failure::{Culprit, Failure};
use super::receive::Receive;
use super::send_work::{bad, unsupported};
use crate::gdma::memory::{Buffer, total_size};
use crate::gdma::queues::{Queues, WqId};
use crate::gdma::work_ring::Wqe;
use crate::io::Io;
use crate::protocol::gdma::ACCESS_LOCAL_READ;
use crate::protocol::queue::{SendPosition, Sge};
use crate::protocol::rnic_queue::{
    AddressVector, RdmaCqeHeader, RdmaCqeType, UdSendCqe, UdSendOob, VendorError, WqeType,
};
use crate::protocol::roce::{Deth, GRH_SIZE, Service, U24};
use crate::protocol::{RqId, SqId};
use crate::refusal::Refusal;
use crate::roce::frame::{Arrival, Hosts, Path};
use crate::roce::packet::{Operation, Packet, Position};
use crate::roce::psn::Psn;

/// A Q_Key with this bit stands for the queue pair's own.
const QKEY_CONTROLLED: u32 = 1 << 31;

pub fn send(
    cx: &mut Context,
    qp: &Endpoint,
    addresses: &Addresses,
    wqe: &Wqe,
    psn: Psn,
) -> Result<(), Failure> {
    let oob: UdSendOob = transmute!(wqe.oob);
    let immediate = match WqeType(oob.control.wqe_type()) {
        WqeType::UD_SEND => None,
        WqeType::UD_SEND_IMM => Some(oob.immediate),
        other => return Err(unsupported(other)),
    };
    let Some((vector, sges)) = wqe
        .sges()
        .split_at_checked(1)
        .filter(|_| wqe.flags.client_oob_in_sgl())
    else {
        return Err(bad(
            VendorError::TX_RDMA_MALFORMED_WQE_FIELD,
            "client_oob_in_sgl",
            wqe.flags.client_oob_in_sgl(),
        ));
    };
    let size = total_size(sges);
    if size > qp.attributes.mtu.into() {
        return Err(bad(
            VendorError::TX_RDMA_MTU_ERR,
            "the datagram's length",
            size,
        ));
    }
    let refused = |refusal| Failure::access(Culprit::Send, refusal);
    let mut address = AddressVector::new_zeroed();
    cx.gdma
        .memory
        .read(cx.io.host, readable(qp, vector), 0, address.as_mut_bytes())
        .map_err(refused)?;
    let path = path(&address, addresses, qp)
        .map_err(|refusal| Failure::send(VendorError::TX_RDMA_INVALID_SGID).because(refusal))?;

    let qkey = if oob.remote_qkey & QKEY_CONTROLLED == 0 {
        oob.remote_qkey
    } else {
        qp.attributes.qkey
    };
    let packet = Packet {
        solicited: oob.control.solicited(),
        deth: Some(Deth {
            qkey: qkey.into(),
            reserved: 0,
            src_qp: U24::new(qp.number_on_wire().0),
        }),
        immediate,
        ..Packet::new(Service::UD, Operation::Send, RqId(oob.remote_qpn), psn)
    };
    let payload = Payload {
        buffer: readable(qp, sges),
        offset: 0,
        size: size as u32,
    };
    cx.transmit(&path, &packet, Some(payload)).map_err(refused)
}

pub fn completion(wqe: &Wqe, code: VendorError) -> UdSendCqe {
    UdSendCqe {
        header: RdmaCqeHeader::of(RdmaCqeType::UD_SEND).with_vendor_error(code.0),
        position: SendPosition::of(wqe.offset),
    }
}

/// Completes the next WQE of `sq` without a look at its buffers.
pub fn discard_datagram(
    io: &mut Io,
    queues: &mut Queues,
    sq: SqId,
    code: VendorError,
) -> Result<(), Refusal> {
    let wqe = queues.pop(io, WqId::Sq(sq))?;
    wqe.map_or(Ok(()), |wqe| {
        queues.complete(io, WqId::Sq(sq), &completion(&wqe, code))
    })
}

fn readable<'a>(qp: &Endpoint, sges: &'a [Sge]) -> Buffer<'a> {
    Buffer {
        pd: qp.pd,
        sges,
        access: ACCESS_LOCAL_READ,
    }
}

/// The vector names no port.
fn path(vector: &AddressVector, addresses: &Addresses, qp: &Endpoint) -> Result<Path, Refusal> {
    let [source, destination] = [vector.src_ip, vector.dest_ip].map(u128::from_le_bytes);
    let ipv4 = |address: u128| Ipv4Addr::from((address >> 96) as u32);
    let hosts = if vector.options.is_ipv6() {
        Hosts::V6(Ipv6Addr::from(source), Ipv6Addr::from(destination))
    } else {
        Hosts::V4(ipv4(source), ipv4(destination))
    };
    let source_mac = (qp.options.mac.or(addresses.macs.first().copied()))
        .ok_or(Refusal::WrongState("the adapter has no MAC address"))?;
    Ok(Path {
        port: addresses.port_of(source_mac, hosts.source())?,
        source_mac,
        dest_mac: reversed_mac(vector.dest_mac),
        hosts,
        source_port: vector.udp_src_port,
        hop_limit: vector.options.hop_limit(),
        dscp: vector.options.dscp(),
        flow_label: 0,
    })
}

/// Returns whether the datagram was delivered. One that is too long is dropped
/// rather than failed, or any host could put the GSI queue pair in error.
pub fn deliver(
    cx: &mut Context,
    qp: &Endpoint,
    receive: &mut Receive,
    arrival: &Arrival,
    packet: &Packet,
    payload: &[u8],
) -> Result<bool, Failure> {
    let is_datagram = (packet.operation, packet.position) == (Operation::Send, Position::Only);
    let Some(deth) = packet
        .deth
        .filter(|deth| is_datagram && deth.qkey == qp.attributes.qkey)
    else {
        return Ok(false);
    };
    let length = GRH_SIZE + payload.len();
    if payload.len() > qp.attributes.mtu as usize
        || !receive.fetch(cx, qp)?
        || !receive.has_room(length)
    {
        return Ok(false);
    }
    let mut grh = [0; GRH_SIZE];
    grh[GRH_SIZE - arrival.ip_header().len()..].copy_from_slice(arrival.ip_header());
    receive.store(cx, qp, 0, &grh)?;
    receive.store(cx, qp, GRH_SIZE as u32, payload)?;
    let kind = packet
        .immediate
        .map_or(RdmaCqeType::UD_SEND, |_| RdmaCqeType::UD_SEND_IMM);
    receive.complete(
        cx,
        qp,
        kind,
        length as u32,
        deth.src_qp.get(),
        packet.immediate,
    );
    cx.shared.counters.rx_send_req += 1;
    Ok(true)
}
