//! What an RC responder owes its peer. Responses leave in the order of their
//! PSNs, or the peer would take an ACK to mean that a READ's data was lost.

use std::collections::VecDeque;

use super::context::{BURST, Context, Payload};
use super::endpoint::Endpoint;
use super::failure::{Culprit, Failure};
use super::limits::MAX_OUTSTANDING_READS;
use crate::gdma::memory::Buffer;
use crate::protocol::gdma::ACCESS_REMOTE_READ;
use crate::protocol::queue::Sge;
use crate::protocol::rnic_queue::VendorError;
use crate::protocol::roce::{Aeth, NakCode, Syndrome, U24};
use crate::roce::packet::{Operation, Position, packet_count};
use crate::roce::psn::Psn;

pub struct Read {
    psn: Psn,
    msn: Psn,
    source: Sge,
    sent: u32,
    is_repeat: bool,
}

impl Read {
    pub fn new(psn: Psn, msn: Psn, source: Sge) -> Self {
        Self {
            psn,
            msn,
            source,
            sent: 0,
            is_repeat: false,
        }
    }
}

enum Response {
    Read(Read),
    Acknowledge(Psn, Aeth),
    /// A NAK after which the queue pair is in error.
    Fail(Psn, Psn, Failure),
}

#[derive(Default)]
pub struct Responses(VecDeque<Response>);

impl Responses {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn ends_in_failure(&self) -> bool {
        matches!(self.0.back(), Some(Response::Fail(..)))
    }

    pub fn new_reads(&self) -> u32 {
        let is_new =
            |response: &&Response| matches!(response, Response::Read(read) if !read.is_repeat);
        self.0.iter().filter(is_new).count() as u32
    }

    /// Of acknowledgements in a row, the last says it all. But a NAK is sent
    /// only once, so it outlasts the ACK of a duplicate.
    pub fn acknowledge(&mut self, psn: Psn, msn: Psn, syndrome: Syndrome) {
        match self.0.back() {
            Some(Response::Acknowledge(pending, _)) if psn.is_before(*pending) => return,
            Some(Response::Acknowledge(..)) => drop(self.0.pop_back()),
            _ => {}
        }
        self.0
            .push_back(Response::Acknowledge(psn, aeth(msn, syndrome)));
    }

    pub fn read(&mut self, read: Read) {
        self.0.push_back(Response::Read(read));
    }

    /// The peer has gone back, and will ask again for all that follows.
    pub fn read_again(&mut self, mut read: Read, mtu: u32) {
        let ends_before = |earlier: &Read| {
            !read
                .psn
                .is_before(earlier.psn + packet_count(earlier.source.size, mtu))
        };
        self.0
            .retain(|response| matches!(response, Response::Read(earlier) if ends_before(earlier)));
        if self.0.len() < 2 * MAX_OUTSTANDING_READS as usize {
            read.is_repeat = true;
            self.read(read);
        }
    }

    pub fn fail(&mut self, psn: Psn, msn: Psn, failure: Failure) {
        self.0.push_back(Response::Fail(psn, msn, failure));
    }

    /// Sends a burst of packets.
    pub fn take_turn(&mut self, cx: &mut Context, qp: &Endpoint) -> Result<(), Failure> {
        for _ in 0..BURST {
            match self.0.pop_front() {
                None => break,
                Some(Response::Acknowledge(psn, aeth)) => send_acknowledgement(cx, qp, psn, aeth),
                Some(Response::Fail(psn, msn, failure)) => {
                    return Err(send_nak(cx, qp, psn, msn, failure));
                }
                Some(Response::Read(read)) => self.continue_read(cx, qp, read)?,
            }
        }
        Ok(())
    }

    fn continue_read(
        &mut self,
        cx: &mut Context,
        qp: &Endpoint,
        mut read: Read,
    ) -> Result<(), Failure> {
        let (mtu, psn) = (qp.attributes.mtu, read.psn + read.sent);
        let mut packet = qp.packet(Operation::ReadResponse, psn);
        packet.position = Position::of(read.sent, packet_count(read.source.size, mtu));
        packet.aeth = packet.needs_aeth().then(|| aeth(read.msn, Syndrome::ACK));
        let offset = read.sent * mtu;
        let payload = Payload {
            buffer: Buffer {
                pd: qp.pd,
                sges: &[read.source],
                access: ACCESS_REMOTE_READ,
            },
            offset,
            size: (read.source.size - offset).min(mtu),
        };
        match qp.transmit(cx, &packet, Some(payload)) {
            Err(_) if read.is_repeat => {}
            Err(refusal) => {
                return Err(send_nak(
                    cx,
                    qp,
                    psn,
                    read.msn,
                    Failure::access(Culprit::Peer, refusal),
                ));
            }
            Ok(()) if packet.position.is_last() => {}
            Ok(()) => {
                read.sent += 1;
                self.0.push_front(Response::Read(read));
            }
        }
        Ok(())
    }
}

fn aeth(msn: Psn, syndrome: Syndrome) -> Aeth {
    let msn = U24::new(msn.get());
    Aeth { syndrome, msn }
}

fn send_acknowledgement(cx: &mut Context, qp: &Endpoint, psn: Psn, aeth: Aeth) {
    let mut packet = qp.packet(Operation::Acknowledge, psn);
    packet.aeth = Some(aeth);
    let sent = qp.transmit(cx, &packet, None);
    cx.io.check("an acknowledgement", sent);
}

fn send_nak(cx: &mut Context, qp: &Endpoint, psn: Psn, msn: Psn, failure: Failure) -> Failure {
    let code = match failure.code {
        _ if failure.is_remote_access() => NakCode::REMOTE_ACCESS_ERROR,
        VendorError::RX_OP_REQ | VendorError::RX_PKT_LEN | VendorError::RX_MSG_LEN_OVFL => {
            NakCode::INVALID_REQUEST
        }
        _ => NakCode::REMOTE_OPERATIONAL_ERROR,
    };
    send_acknowledgement(cx, qp, psn, aeth(msn, Syndrome::nak(code)));
    failure
}
