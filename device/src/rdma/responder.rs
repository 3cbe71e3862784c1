//! The receiving half of a connected queue pair: it carries out the peer's
//! requests, once each and in order.

use super::context::Context;
use super::endpoint::Endpoint;
use super::failure::{Culprit, Failure};
use super::limits::MAX_MESSAGE_SIZE;
use super::receive::Receive;
use super::responses::{Read, Responses};
use crate::gdma::memory::Buffer;
use crate::protocol::MemKey;
use crate::protocol::gdma::{ACCESS_REMOTE_READ, ACCESS_REMOTE_WRITE};
use crate::protocol::queue::Sge;
use crate::protocol::rnic::{QP_ACCESS_REMOTE_READ, QP_ACCESS_REMOTE_WRITE};
use crate::protocol::rnic_queue::{RdmaCqeType, VendorError};
use crate::protocol::roce::{NakCode, Syndrome};
use crate::refusal::Refusal;
use crate::roce::packet::{Operation, Packet, packet_count};
use crate::roce::psn::Psn;

/// A SEND or a WRITE of which more is to come.
#[derive(Clone, Copy)]
struct Message {
    /// A SEND has none.
    target: Option<Sge>,
    received: u32,
}

enum Outcome {
    Done,
    NoReceive,
}

#[derive(Default)]
pub struct Responder {
    pub expected: Psn,
    /// Counts the messages that it has carried out.
    pub msn: Psn,
    message: Option<Message>,
    /// One NAK stands for all packets until the expected one comes.
    has_sent_nak: bool,
    pub receive: Receive,
    pub responses: Responses,
}

impl Responder {
    pub fn receive_reliably(
        &mut self,
        cx: &mut Context,
        qp: &Endpoint,
        packet: &Packet,
        payload: &[u8],
    ) {
        let psn = packet.psn;
        if self.responses.ends_in_failure() {
            return;
        }
        if psn.is_before(self.expected) {
            return self.repeat(cx, qp, packet);
        }
        if psn != self.expected {
            cx.shared.counters.responder_oos += 1;
            if !std::mem::replace(&mut self.has_sent_nak, true) {
                let syndrome = Syndrome::nak(NakCode::PSN_SEQUENCE_ERROR);
                self.responses
                    .acknowledge(self.expected, self.msn, syndrome);
            }
            return;
        }
        self.has_sent_nak = false;
        let is_read = packet.operation == Operation::ReadRequest;
        let outcome = if is_read {
            self.begin_read(cx, qp, packet)
        } else {
            self.store(cx, qp, packet, payload)
        };
        match outcome {
            Ok(Outcome::Done) if packet.ack_requested && !is_read => {
                self.responses.acknowledge(psn, self.msn, Syndrome::ACK);
            }
            Ok(Outcome::Done) => {}
            Ok(Outcome::NoReceive) => {
                cx.shared.counters.responder_rnr_nak += 1;
                self.has_sent_nak = true;
                self.responses.acknowledge(
                    psn,
                    self.msn,
                    Syndrome::rnr_nak(qp.attributes.min_rnr_timer),
                );
            }
            Err(failure) => self.responses.fail(psn, self.msn, failure),
        }
    }

    /// A message that lacks a packet, a receive or a right is dropped in silence.
    pub fn receive_unreliably(
        &mut self,
        cx: &mut Context,
        qp: &Endpoint,
        packet: &Packet,
        payload: &[u8],
    ) -> Result<(), Failure> {
        if packet.psn != self.expected {
            cx.shared.counters.responder_oos += 1;
        }
        if packet.psn != self.expected || packet.position.is_first() {
            self.message = None;
        }
        let outcome = self.store(cx, qp, packet, payload);
        self.expected = packet.psn + 1;
        match outcome {
            Ok(Outcome::Done) => return Ok(()),
            Err(failure) if failure.culprit != Culprit::Peer => return Err(failure),
            Err(failure) => {
                cx.shared.counters.responder_rem_access_err += u64::from(failure.is_remote_access())
            }
            Ok(Outcome::NoReceive) => {}
        }
        self.message = None;
        Ok(())
    }

    /// Answers a request again. Only a READ is carried out again.
    fn repeat(&mut self, cx: &mut Context, qp: &Endpoint, packet: &Packet) {
        cx.shared.counters.responder_dup_request += 1;
        cx.shared.counters.dup_rx_req += 1;
        if packet.operation != Operation::ReadRequest {
            if packet.ack_requested {
                self.responses
                    .acknowledge(self.expected.previous(), self.msn, Syndrome::ACK);
            }
        } else if let Ok(source) = remote_buffer(cx, qp, packet, ACCESS_REMOTE_READ)
            && packet_count(source.size, qp.attributes.mtu) <= self.expected - packet.psn
        {
            // A stray copy of an old READ may name an MR that is gone, which is no error.
            self.responses
                .read_again(Read::new(packet.psn, self.msn, source), qp.attributes.mtu);
        }
    }

    fn begin_read(
        &mut self,
        cx: &mut Context,
        qp: &Endpoint,
        packet: &Packet,
    ) -> Result<Outcome, Failure> {
        if self.message.is_some() || self.responses.new_reads() >= qp.attributes.max_dest_rd_atomic
        {
            return Err(invalid(
                "a READ came inside a message or beyond max_dest_rd_atomic",
            ));
        }
        let source = remote_buffer(cx, qp, packet, ACCESS_REMOTE_READ)?;
        cx.shared.counters.rx_read_req += 1;
        self.msn = self.msn + 1;
        self.responses.read(Read::new(packet.psn, self.msn, source));
        self.expected = packet.psn + packet_count(source.size, qp.attributes.mtu);
        Ok(Outcome::Done)
    }

    fn store(
        &mut self,
        cx: &mut Context,
        qp: &Endpoint,
        packet: &Packet,
        payload: &[u8],
    ) -> Result<Outcome, Failure> {
        let Message { target, received } = self.message_of(cx, qp, packet)?;
        let (size, is_last) = (payload.len() as u32, packet.position.is_last());
        let length = received + size;
        let fits_mtu = size == qp.attributes.mtu || (is_last && size < qp.attributes.mtu);
        let fits_message = match target {
            Some(target) if is_last => length == target.size,
            Some(target) => length < target.size,
            None => length <= MAX_MESSAGE_SIZE,
        };
        if !fits_mtu || !fits_message {
            return Err(Failure::new(Culprit::Peer, VendorError::RX_PKT_LEN));
        }
        let needs_receive = target.is_none() || packet.immediate.is_some();
        if needs_receive && !self.receive.fetch(cx, qp)? {
            return Ok(Outcome::NoReceive);
        }
        match target {
            None => self.receive.store(cx, qp, received, payload)?,
            Some(target) => {
                let buffer = Buffer {
                    pd: qp.pd,
                    sges: &[target],
                    access: ACCESS_REMOTE_WRITE,
                };
                let written = cx.gdma.memory.write(cx.io.host, buffer, received, payload);
                written.map_err(|refusal| Failure::access(Culprit::Peer, refusal))?;
            }
        }
        if let Some(key) = packet.invalidate {
            let invalidated = cx.gdma.memory.invalidate(qp.pd, key);
            invalidated.map_err(|refusal| Failure::access(Culprit::Peer, refusal))?;
        }
        self.expected = packet.psn + 1;
        self.message = (!is_last).then_some(Message {
            target,
            received: length,
        });
        if is_last {
            self.msn = self.msn + 1;
            let counters = &mut cx.shared.counters;
            let (count, kind) = match (target, packet.immediate) {
                (Some(_), _) => (&mut counters.rx_write_req, RdmaCqeType::RC_WRITE_IMM),
                (None, Some(_)) => (&mut counters.rx_send_req, RdmaCqeType::RC_SEND_IMM),
                (None, None) if packet.invalidate.is_some() => {
                    (&mut counters.rx_send_req, RdmaCqeType::RC_SEND_INV)
                }
                (None, None) => (&mut counters.rx_send_req, RdmaCqeType::RC_SEND),
            };
            *count += 1;
            if needs_receive {
                let extra = packet.immediate.or(packet.invalidate.map(|key| key.0));
                self.receive
                    .complete(cx, qp, kind, length, packet.psn.get(), extra);
            }
        }
        Ok(Outcome::Done)
    }

    /// The message that a packet begins or continues.
    fn message_of(&self, cx: &Context, qp: &Endpoint, packet: &Packet) -> Result<Message, Failure> {
        let is_write = match packet.operation {
            Operation::Send => false,
            Operation::Write => true,
            _ => return Err(invalid("the device does not implement the peer's opcode")),
        };
        match (self.message, packet.position.is_first()) {
            (None, true) => Ok(Message {
                target: is_write
                    .then(|| remote_buffer(cx, qp, packet, ACCESS_REMOTE_WRITE))
                    .transpose()?,
                received: 0,
            }),
            (Some(message), false) if message.target.is_some() == is_write => Ok(message),
            _ => Err(invalid("the peer's opcode is out of sequence")),
        }
    }
}

fn invalid(why: &'static str) -> Failure {
    Failure::new(Culprit::Peer, VendorError::RX_OP_REQ).because(Refusal::WrongState(why))
}

/// Checks all that a RETH names, before any of it is touched.
fn remote_buffer(
    cx: &Context,
    qp: &Endpoint,
    packet: &Packet,
    access: u32,
) -> Result<Sge, Failure> {
    let reth = packet
        .reth
        .filter(|reth| reth.dma_length <= MAX_MESSAGE_SIZE);
    let reth = reth.ok_or_else(|| invalid("the peer's message is too long"))?;
    let right = if access == ACCESS_REMOTE_READ {
        QP_ACCESS_REMOTE_READ
    } else {
        QP_ACCESS_REMOTE_WRITE
    };
    if qp.attributes.access & right == 0 {
        let why = Refusal::WrongState("the queue pair does not permit the access");
        return Err(Failure::new(Culprit::Peer, VendorError::RX_ATB_RKEY_ADDR_RIGHT).because(why));
    }
    let sge = Sge {
        address: reth.virtual_address.get(),
        mem_key: MemKey(reth.rkey.get()),
        size: reth.dma_length.get(),
    };
    let checked = cx.gdma.memory.check(Buffer {
        pd: qp.pd,
        sges: &[sge],
        access,
    });
    checked
        .map(|()| sge)
        .map_err(|refusal| Failure::access(Culprit::Peer, refusal))
}
