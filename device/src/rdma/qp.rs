//! A queue pair: its queues, its two halves, and its states.

use super::adapter::Adapter;
use super::addresses::Addresses;
use super::attributes::Attributes;
use super::context::Context;
use super::endpoint::Endpoint;
use super::failure::{Culprit, Failure};
use super::memory_queue::MemoryQueue;
use super::requester::Requester;
use super::responder::Responder;
use super::{datagram, send_work};
use crate::config::FatalEvent;
use crate::gdma::Gdma;
use crate::gdma::queues::WqId;
use crate::protocol::object::Object;
use crate::protocol::queue::EqeType;
use crate::protocol::rnic::QpState;
use crate::protocol::rnic_queue::*;
use crate::protocol::roce::Service;
use crate::protocol::{CqId, SqId};
use crate::refusal::Refusal;
use crate::roce::frame::Arrival;
use crate::roce::packet::Packet;
use crate::roce::psn::Psn;
use crate::status::QueuePairStatus;

pub struct QueuePair {
    pub endpoint: Endpoint,
    pub cqs: [CqId; 2],
    requester: Requester,
    responder: Responder,
    memory_queue: MemoryQueue,
    /// Why the device put it in error.
    error: Option<String>,
}

impl QueuePair {
    pub fn new(endpoint: Endpoint, cqs: [CqId; 2]) -> Self {
        Self {
            endpoint,
            cqs,
            requester: Requester::default(),
            responder: Responder::default(),
            memory_queue: MemoryQueue::default(),
            error: None,
        }
    }

    pub fn status(&self) -> QueuePairStatus {
        QueuePairStatus {
            qpn: self.endpoint.qpn.0,
            kind: format!("{:?}", self.endpoint.kind),
            state: format!("{:?}", self.state()),
            error: self.error.clone(),
        }
    }

    pub fn state(&self) -> QpState {
        self.endpoint.attributes.state
    }

    pub fn modify(&mut self, cx: &mut Context, adapter: &Adapter, next: Attributes) {
        match (self.state(), next.state) {
            (_, QpState::ERR) => self.enter_error(cx, adapter, None),
            (_, QpState::RESET) => {
                for queue in self.endpoint.queues() {
                    if let Ok(queue) = cx.gdma.queues.wq_mut(queue) {
                        queue.ring.rewind();
                    }
                }
                (
                    self.requester,
                    self.responder,
                    self.memory_queue,
                    self.error,
                ) = Default::default();
            }
            (QpState::INIT, QpState::RTR) => self.responder.expected = next.rq_psn,
            (QpState::RTR, QpState::RTS) => self.requester = Requester::starting_at(next.sq_psn),
            _ => {}
        }
        self.endpoint.attributes = next;
        cx.gdma.queues.schedule(self.endpoint.mmq());
        cx.gdma.queues.wake(self.endpoint.sq);
    }

    pub fn destroy(self, gdma: &mut Gdma) -> Result<(), Refusal> {
        for queue in self.endpoint.queues() {
            gdma.queues.remove_wq(queue)?;
        }
        gdma.memory.release_pd(self.endpoint.pd)
    }

    pub fn arm(&mut self, gdma: &mut Gdma, psn: Psn) {
        self.requester.arm(psn);
        gdma.queues.wake(self.endpoint.sq);
    }

    /// Serves one of its SQs.
    pub fn take_turn(&mut self, cx: &mut Context, adapter: &Adapter, sq: SqId) {
        let qp = &self.endpoint;
        let outcome = match self.state() {
            QpState::RESET | QpState::INIT | QpState::ERR => Ok(()),
            QpState::RTS if sq == qp.mmq() && qp.is_reliable() => {
                self.memory_queue.take_turn(cx, qp, &mut self.requester)
            }
            _ if sq == qp.mmq() && qp.is_reliable() => Ok(()),
            _ if sq != qp.sq => self.respond(cx, sq),
            QpState::RTS if qp.service() == Service::UD => {
                self.send_datagram(cx, &adapter.addresses)
            }
            QpState::RTS | QpState::SQD if qp.service() != Service::UD => {
                self.requester.take_turn(cx, qp)
            }
            _ => Ok(()),
        };
        if self.state() == QpState::RTS && self.memory_queue.can_go_on(&self.requester) {
            cx.gdma.queues.wake(self.endpoint.mmq());
        }
        match outcome {
            Ok(()) if self.endpoint.is_reliable() => self.requester.report(cx, &self.endpoint),
            Ok(()) => {}
            Err(failure) => self.enter_error(cx, adapter, Some(failure)),
        }
    }

    fn respond(&mut self, cx: &mut Context, sq: SqId) -> Result<(), Failure> {
        if cx.gdma.queues.has_work(WqId::Sq(sq)) {
            let why = Refusal::unknown_feature("on a responder's SQ or on the MMQ of UC");
            return Err(
                Failure::new(Culprit::Peer, VendorError::TX_RDMA_WQE_UNSUPPORTED).because(why),
            );
        }
        self.responder.responses.take_turn(cx, &self.endpoint)?;
        if !self.responder.responses.is_empty() {
            cx.gdma.queues.wake(sq);
        }
        Ok(())
    }

    /// Every datagram gets a CQE. A bad one stops the SQ until it is set to RTS again.
    fn send_datagram(&mut self, cx: &mut Context, addresses: &Addresses) -> Result<(), Failure> {
        let qp = &mut self.endpoint;
        let Some(wqe) = send_work::pop(cx, WqId::Sq(qp.sq))? else {
            return Ok(());
        };
        let psn = qp.attributes.sq_psn;
        qp.attributes.sq_psn = psn + 1;
        let mut code = VendorError::OK;
        if let Err(failure) = datagram::send(cx, qp, addresses, &wqe, psn) {
            log::warn!("a datagram of QP {} fails: {failure}", qp.qpn.0);
            code = failure.code;
            failure.record(cx, WqId::Sq(qp.sq).object());
            qp.attributes.state = QpState::SQE;
        }
        cx.complete(WqId::Sq(qp.sq), &datagram::completion(&wqe, code));
        cx.gdma.queues.schedule(qp.sq);
        Ok(())
    }

    /// Returns whether the packet was for it.
    pub fn receive(
        &mut self,
        cx: &mut Context,
        adapter: &Adapter,
        arrival: &Arrival,
        packet: &Packet,
        payload: &[u8],
    ) -> bool {
        let (qp, responder) = (&self.endpoint, &mut self.responder);
        let is_ready = !matches!(
            qp.attributes.state,
            QpState::RESET | QpState::INIT | QpState::ERR
        );
        let is_from_peer = qp
            .attributes
            .path
            .is_none_or(|path| path.hosts.destination() == arrival.hosts().source());
        if !is_ready || !is_from_peer || packet.service != qp.service() {
            return false;
        }
        let outcome = match packet.service {
            Service::UD => {
                datagram::deliver(cx, qp, &mut responder.receive, arrival, packet, payload)
            }
            Service::UC => responder
                .receive_unreliably(cx, qp, packet, payload)
                .map(|()| true),
            _ if packet.is_response() => self
                .requester
                .receive(cx, qp, packet, payload)
                .map(|()| true),
            _ => {
                responder.receive_reliably(cx, qp, packet, payload);
                if !responder.responses.is_empty() {
                    cx.gdma.queues.wake(qp.responder_sq());
                }
                Ok(true)
            }
        };
        outcome.unwrap_or_else(|failure| {
            self.enter_error(cx, adapter, Some(failure));
            true
        })
    }

    /// With no `failure`, software asked for it.
    ///
    /// Each side that has work gets exactly one CQE: rdma-core flushes the rest
    /// itself, and a second would corrupt its lists.
    pub fn enter_error(&mut self, cx: &mut Context, adapter: &Adapter, failure: Option<Failure>) {
        if self.state() == QpState::ERR {
            return;
        }
        self.endpoint.attributes.state = QpState::ERR;
        let qp = &self.endpoint;
        let culprit = failure.as_ref().map(|failure| failure.culprit);
        let sends = self.requester.abandon() | cx.gdma.queues.has_work(WqId::Sq(qp.sq));
        let manages = self.memory_queue.abandon() | cx.gdma.queues.has_work(WqId::Sq(qp.mmq()));
        let is_sending = sends || culprit == Some(Culprit::Send);
        // The driver takes all that a failed send has waited for as done.
        let is_of_mmq =
            culprit == Some(Culprit::Memory) || (manages && !is_sending && qp.is_reliable());
        let send_queue = WqId::Sq(if is_of_mmq { qp.mmq() } else { qp.sq });
        let receives = self.responder.receive.abandon() | cx.gdma.queues.has_work(WqId::Rq(qp.qpn));
        self.responder.responses = Default::default();
        for queue in qp.queues() {
            if let Ok(queue) = cx.gdma.queues.wq_mut(queue) {
                queue.ring.close();
            }
        }
        let sides = [
            (send_queue, is_sending || is_of_mmq),
            (
                WqId::Rq(qp.qpn),
                receives || culprit == Some(Culprit::Receive),
            ),
        ];
        // A finding names the queue on which the error shows last.
        let is_of_sends = matches!(culprit, Some(Culprit::Send | Culprit::Memory));
        let mut shown_on = if is_of_sends {
            send_queue.object()
        } else {
            WqId::Rq(qp.qpn).object()
        };
        for (queue, _) in sides
            .into_iter()
            .filter(|&(_, has_work)| has_work && adapter.error_cqes)
        {
            let is_send = queue == send_queue;
            let own = failure.as_ref().filter(|_| is_of_sends == is_send);
            let code = own.map_or(VendorError::RX_NOT_EMPTY_ON_DISABLE, |failure| failure.code);
            let (msn, psn) = match (is_send, is_of_mmq) {
                (true, true) => (Psn::default(), self.requester.next_fsn),
                (true, false) => self.requester.report_by_error(),
                (false, _) => Default::default(),
            };
            let completion = ErrorCqe {
                header: RdmaCqeHeader::of(RdmaCqeType::ERROR).with_vendor_error(code.0),
                msn: MsnAndSyndrome::new().with_msn(msn.get()),
                psn: psn.get(),
                rsp_msn: self.responder.msn.get(),
                rsp_psn: self.responder.expected.get(),
            };
            cx.complete(queue, &completion);
            if let Ok(queue) = cx.gdma.queues.wq_mut(queue) {
                shown_on = Object::of(queue.cq);
            }
        }
        // What completed before the error may be yet to be reported.
        cx.gdma.queues.wake(qp.sq);

        let Some(failure) = failure else { return };
        log::warn!("QP {} is in error: {failure}", qp.qpn.0);
        self.error = Some(failure.to_string());
        let is_told = adapter.error_cqes && failure.culprit != Culprit::Peer;
        failure.record(cx, shown_on);
        if !is_told || cx.shared.settings.fatal_event == FatalEvent::Always {
            let posted = cx.gdma.queues.post_event(
                cx.io,
                adapter.notify_eq,
                EqeType::RNIC_QP_FATAL,
                qp.qpn.0,
            );
            cx.io.check("a QP fatal event", posted);
        }
    }
}
