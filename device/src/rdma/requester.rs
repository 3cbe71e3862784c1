//! The sending half of a connected queue pair: its requests, their responses,
//! and going back to what was lost.

use std::collections::VecDeque;
use std::time::Duration;

use super::attributes::RNR_RETRY_FOREVER;
use super::context::{BURST, Context};
use super::endpoint::Endpoint;
use super::failure::{Culprit, Failure};
use super::limits::WINDOW;
use super::send_work::{SendWork, awaited_fsn, pop};
use crate::gdma::queues::WqId;
use crate::gdma::work_ring::Wqe;
use crate::protocol::queue::SendPosition;
use crate::protocol::rnic::QpState;
use crate::protocol::rnic_queue::*;
use crate::protocol::roce::{NakCode, Syndrome, SyndromeKind};
use crate::roce::packet::{Operation, Packet};
use crate::roce::psn::Psn;

/// A long message asks for an ACK this often, which keeps the window open.
const ACK_INTERVAL: u32 = WINDOW / 4;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Wait {
    #[default]
    Nothing,
    /// For a response, until this time.
    Response(Duration),
    /// Until this time, because the responder had no receive.
    Receiver(Duration),
}

#[derive(Default)]
pub struct Requester {
    /// Fetched and not completed, oldest first. The window bounds their number.
    works: VecDeque<SendWork>,
    /// A WQE that cannot be carried out. It fails when its turn to complete comes.
    bad_work: Option<Failure>,
    /// One that waits for the MMQ.
    fenced: Option<Box<Wqe>>,
    /// The number of the MMQ's next WQE.
    pub next_fsn: Psn,
    // These four are in order.
    unacknowledged: Psn,
    next_to_send: Psn,
    never_sent: Psn,
    unfetched: Psn,
    wait: Wait,
    // These three count from the last progress.
    retries: u32,
    rnr_retries: u32,
    has_gone_back: bool,
    /// The PSN after the last completed WR, and that as software last heard it.
    pub completed: Psn,
    reported: Psn,
    msn: Psn,
    armed: Option<Psn>,
}

impl Requester {
    pub fn starting_at(psn: Psn) -> Self {
        Self {
            unacknowledged: psn,
            next_to_send: psn,
            never_sent: psn,
            unfetched: psn,
            completed: psn,
            reported: psn,
            next_fsn: Psn::new(1),
            ..Self::default()
        }
    }

    /// Gives up all work. Returns whether there was any.
    pub fn abandon(&mut self) -> bool {
        let has_waited = self.bad_work.take().is_some() | self.fenced.take().is_some();
        let had_work = has_waited || !self.works.is_empty();
        self.works.clear();
        had_work
    }

    /// The MSN and PSN of an error CQE, which also completes every WR before it.
    pub fn report_by_error(&mut self) -> (Psn, Psn) {
        self.reported = self.completed;
        (self.msn, self.unacknowledged)
    }

    /// Asks for a CQE once `psn` has completed. Of two such wishes the earlier counts.
    pub fn arm(&mut self, psn: Psn) {
        self.armed = self
            .armed
            .filter(|armed| armed.is_before(psn))
            .or(Some(psn));
    }

    /// A CQE that tells nothing new would stall rdma-core 56 and could overflow
    /// the CQ of later versions, which arm several times for one CQE.
    pub fn report(&mut self, cx: &mut Context, qp: &Endpoint) {
        let is_news = self.completed != self.reported;
        if is_news
            && self
                .armed
                .take_if(|armed| armed.is_before(self.completed))
                .is_some()
        {
            self.reported = self.completed;
            let completion = ArmedCqe {
                header: RdmaCqeHeader::of(RdmaCqeType::ARMED_CMPL),
                msn: MsnAndSyndrome::new()
                    .with_msn(self.msn.get())
                    .with_syndrome(Syndrome::ACK.into()),
                psn: self.completed.previous().get(),
            };
            cx.complete(WqId::Rq(qp.requester_rq()), &completion);
        }
    }

    /// Sends a burst of packets, and arranges for its next turn.
    pub fn take_turn(&mut self, cx: &mut Context, qp: &Endpoint) -> Result<(), Failure> {
        match self.wait {
            Wait::Response(deadline) if deadline <= cx.io.now => {
                cx.shared.counters.requester_timeout += 1;
                self.go_back(qp)?;
            }
            Wait::Receiver(deadline) if deadline <= cx.io.now => self.wait = Wait::Nothing,
            _ => {}
        }
        let mut sent = 0;
        while sent < BURST && !matches!(self.wait, Wait::Receiver(_)) && self.send_packet(cx, qp)? {
            sent += 1;
        }
        if sent == BURST {
            cx.gdma.queues.wake(qp.sq);
        }
        if self.wait == Wait::Nothing
            && self.unacknowledged != self.next_to_send
            && let Some(timeout) = qp.attributes.ack_timeout()
        {
            let timeout = timeout.max(cx.shared.settings.min_ack_timeout());
            self.wait = Wait::Response(cx.io.now.saturating_add(timeout));
        }
        if let Wait::Response(deadline) | Wait::Receiver(deadline) = self.wait {
            cx.gdma.queues.wake_at(qp.sq, deadline);
        }
        Ok(())
    }

    /// Returns whether there was one that could be sent.
    fn send_packet(&mut self, cx: &mut Context, qp: &Endpoint) -> Result<bool, Failure> {
        let psn = self.next_to_send;
        if psn - self.unacknowledged >= WINDOW {
            return Ok(false);
        }
        if psn == self.unfetched && !self.fetch(cx, qp) {
            return self
                .bad_work
                .take_if(|_| self.works.is_empty())
                .map_or(Ok(false), Err);
        }
        let holds_psn = |work: &SendWork| psn - work.first_psn < work.packets;
        let (Some(index), Some(path)) =
            (self.works.iter().rposition(holds_psn), &qp.attributes.path)
        else {
            return Ok(false);
        };
        let work = &self.works[index];
        let earlier_reads = || {
            self.works
                .range(..index)
                .filter(|work| work.is_read())
                .count() as u32
        };
        if (work.is_fenced && earlier_reads() > 0)
            || (work.is_read() && earlier_reads() >= qp.attributes.max_rd_atomic)
        {
            return Ok(false);
        }

        let mut packet = work.packet(qp, psn);
        packet.ack_requested = qp.is_reliable()
            && (packet.position.is_last() || psn.get().is_multiple_of(ACK_INTERVAL));
        let payload = (!work.is_read()).then(|| work.payload(qp, psn));
        match cx.transmit(path, &packet, payload) {
            Ok(()) => {}
            // The error belongs to this WR, so the earlier ones complete first.
            Err(_) if index > 0 => return Ok(false),
            Err(refusal) => return Err(Failure::access(Culprit::Send, refusal)),
        }
        self.next_to_send = if work.is_read() {
            work.end_psn()
        } else {
            psn + 1
        };
        if self.never_sent.is_before(self.next_to_send) {
            self.never_sent = self.next_to_send;
        }
        if !qp.is_reliable() {
            self.advance(cx, qp, self.next_to_send);
        }
        Ok(true)
    }

    /// Returns whether there is a new work.
    fn fetch(&mut self, cx: &mut Context, qp: &Endpoint) -> bool {
        if self.bad_work.is_some() || qp.attributes.state != QpState::RTS {
            return false;
        }
        match self.next_work(cx, qp) {
            Ok(Some(work)) => {
                self.unfetched = work.end_psn();
                self.works.push_back(work);
                return true;
            }
            Ok(None) => {}
            Err(failure) => self.bad_work = Some(failure),
        }
        false
    }

    fn next_work(&mut self, cx: &mut Context, qp: &Endpoint) -> Result<Option<SendWork>, Failure> {
        let (next_fsn, psn) = (self.next_fsn, self.unfetched);
        let must_wait = |wqe: &Wqe| awaited_fsn(wqe).is_some_and(|fsn| next_fsn.is_before(fsn));
        if self.fenced.is_some() {
            let ready = self.fenced.take_if(|wqe| !must_wait(wqe));
            return ready
                .map(|wqe| SendWork::new(cx, qp, &wqe, psn))
                .transpose();
        }
        match pop(cx, WqId::Sq(qp.sq))? {
            Some(wqe) if must_wait(&wqe) => self.fenced = Some(wqe.into()),
            Some(wqe) => return SendWork::new(cx, qp, &wqe, psn).map(Some),
            None => {}
        }
        Ok(None)
    }

    /// Takes every packet before `psn` as done.
    fn advance(&mut self, cx: &mut Context, qp: &Endpoint, psn: Psn) {
        if psn == self.unacknowledged {
            return;
        }
        self.unacknowledged = psn;
        if self.next_to_send.is_before(psn) {
            self.next_to_send = psn;
        }
        (
            self.retries,
            self.rnr_retries,
            self.has_gone_back,
            self.wait,
        ) = (0, 0, false, Wait::Nothing);
        while let Some(work) = self
            .works
            .front()
            .filter(|work| !psn.is_before(work.end_psn()))
        {
            (self.completed, self.msn) = (work.end_psn(), self.msn + 1);
            if !qp.is_reliable() && work.control.signaled() {
                let completion = UdSendCqe {
                    header: RdmaCqeHeader::of(RdmaCqeType::UD_SEND),
                    position: SendPosition::of(work.offset),
                };
                cx.complete(WqId::Sq(qp.sq), &completion);
            }
            self.works.pop_front();
        }
    }

    fn go_back(&mut self, qp: &Endpoint) -> Result<(), Failure> {
        if self.retries >= qp.attributes.retry_cnt {
            return Err(Failure::send(VendorError::TX_RETRY_LIMIT_EXCEEDED));
        }
        self.retries += 1;
        (self.next_to_send, self.has_gone_back, self.wait) =
            (self.unacknowledged, true, Wait::Nothing);
        Ok(())
    }

    /// Goes back unless that is under way: one loss shows in many responses.
    fn recover(&mut self, qp: &Endpoint) -> Result<(), Failure> {
        if self.has_gone_back {
            Ok(())
        } else {
            self.go_back(qp)
        }
    }

    pub fn receive(
        &mut self,
        cx: &mut Context,
        qp: &Endpoint,
        packet: &Packet,
        payload: &[u8],
    ) -> Result<(), Failure> {
        let is_data = packet.operation == Operation::ReadResponse;
        let syndrome = packet.aeth.map_or(Syndrome::ACK, |aeth| aeth.syndrome);
        let kind = SyndromeKind(syndrome.kind());
        // Every response vouches for all packets before its own.
        let vouched = packet.psn + u32::from(!is_data && kind == SyndromeKind::ACK);
        let in_flight = self.never_sent - self.unacknowledged;
        if vouched - self.unacknowledged > in_flight {
            return Ok(());
        }
        cx.gdma.queues.wake(qp.sq);

        // But only its data completes a READ.
        let earlier = self
            .works
            .iter()
            .take_while(|work| work.first_psn.is_before(vouched));
        let unread = earlier
            .filter(|work| work.is_read())
            .map(|read| {
                if read.first_psn.is_before(self.unacknowledged) {
                    self.unacknowledged
                } else {
                    read.first_psn
                }
            })
            .next();
        if let Some(lost) = unread.filter(|psn| psn.is_before(vouched)) {
            self.advance(cx, qp, lost);
            *if is_data {
                &mut cx.shared.counters.requester_readresp_psn_mismatch
            } else {
                &mut cx.shared.counters.requester_implicit_nak
            } += u64::from(!self.has_gone_back);
            return self.recover(qp);
        }
        self.advance(cx, qp, vouched);
        match kind {
            _ if vouched == self.never_sent => Ok(()),
            _ if is_data => self.place(cx, qp, payload),
            SyndromeKind::RNR_NAK => self.wait_for_receiver(cx, qp, syndrome.value()),
            SyndromeKind::NAK => Err(Failure::send(match NakCode(syndrome.value()) {
                NakCode::PSN_SEQUENCE_ERROR => {
                    cx.shared.counters.requester_oos_nak += 1;
                    return self.recover(qp);
                }
                NakCode::INVALID_REQUEST => VendorError::RX_INVALID_REQ_NAK,
                NakCode::REMOTE_ACCESS_ERROR => VendorError::RX_REMOTE_ACCESS_NAK,
                _ => VendorError::RX_REMOTE_OP_ERR_NAK,
            })),
            _ => Ok(()),
        }
    }

    /// Stores the next packet of a READ. Its position is not checked, because
    /// responders differ in what they call the first one after a retry.
    fn place(&mut self, cx: &mut Context, qp: &Endpoint, data: &[u8]) -> Result<(), Failure> {
        let psn = self.unacknowledged;
        let Some(read) = self.works.front().filter(|work| work.is_read()) else {
            return Ok(());
        };
        let part = read.payload(qp, psn);
        if part.size as usize != data.len() {
            return Err(Failure::send(VendorError::RX_READRESP_LEN_MISMATCH));
        }
        let stored = cx
            .gdma
            .memory
            .write(cx.io.host, part.buffer, part.offset, data);
        stored.map_err(|refusal| Failure::access(Culprit::Send, refusal))?;
        // Responses are flowing again, so the rest need not be asked for anew.
        if self.next_to_send == psn {
            self.next_to_send = read.end_psn();
        }
        self.advance(cx, qp, psn + 1);
        Ok(())
    }

    fn wait_for_receiver(
        &mut self,
        cx: &mut Context,
        qp: &Endpoint,
        timer: u8,
    ) -> Result<(), Failure> {
        if matches!(self.wait, Wait::Receiver(_)) {
            return Ok(());
        }
        cx.shared.counters.requester_rnr_nak += 1;
        if qp.attributes.rnr_retry != RNR_RETRY_FOREVER {
            if self.rnr_retries >= qp.attributes.rnr_retry {
                return Err(Failure::send(VendorError::RX_RNR_NAK));
            }
            self.rnr_retries += 1;
        }
        (self.next_to_send, self.retries, self.has_gone_back) = (self.unacknowledged, 0, true);
        self.wait = Wait::Receiver(cx.io.now.saturating_add(rnr_delay(timer)));
        Ok(())
    }
}

/// The specification's table: 10 µs, 20, 30, 40, 60, 80, 120 and so on, with 0 last.
fn rnr_delay(timer: u8) -> Duration {
    let tens = match timer {
        0 => 1 << 16,
        1 => 1,
        _ => (2 + u64::from(timer % 2)) << (timer / 2 - 1),
    };
    Duration::from_micros(10 * tens)
}
