//! Everything that a driver builds on one HWC, and loses with it.

use std::time::Duration;

use crate::config::Config;
use crate::config::Sends;
use crate::eth::Ethernet;
use crate::gdma::Gdma;
use crate::gdma::queues::Client;
use crate::gdma::table::Generation;
use crate::hwc::Hwc;
use crate::io::Io;
use crate::ledger::{Activity, Ledger};
use crate::protocol::bootstrap::SmcMessage;
use crate::protocol::object::Object;
use crate::protocol::queue::Doorbell;
use crate::protocol::{DoorbellPage, SqId};
use crate::rdma::Rdma;
use crate::refusal::Refusal;
use crate::service::{IdKind, flush_send};

pub struct Session {
    pub gdma: Gdma,
    pub hwc: Hwc,
    pub ethernet: Ethernet,
    pub rdma: Rdma,
    /// Whether the driver was told that the link is up. `None` has it told again.
    pub announced_link: Option<bool>,
    /// A service reset has begun, in which only the HWC still works.
    pub in_service: Option<Sends>,
}

impl Session {
    pub fn establish(
        io: &mut Io,
        config: &Config,
        generation: Generation,
        message: &SmcMessage,
        chosen_ids: &[(IdKind, u32)],
    ) -> Result<Self, Refusal> {
        let mut gdma = Gdma::new(config, generation);
        for &(kind, id) in chosen_ids {
            gdma.choose_next_id(kind, id)?;
        }
        Ok(Self {
            hwc: Hwc::establish(io, &mut gdma, config, message)?,
            gdma,
            ethernet: Ethernet::new(config, generation)?,
            rdma: Rdma::new(config, generation),
            announced_link: Some(true),
            in_service: None,
        })
    }

    pub fn ring(
        &mut self,
        now: Duration,
        page: DoorbellPage,
        doorbell: Doorbell,
    ) -> Result<(), Refusal> {
        // A page from before a reset says more than the queue, whose id may have a new owner.
        let allocated = self.gdma.doorbell_pages.get(page).map(drop);
        if !matches!(allocated, Err(Refusal::Stale { .. })) {
            self.gdma.queues.check_page(page, doorbell)?;
        }
        allocated?;
        if let Doorbell::PsnArm(rq, psn) = doorbell {
            return self.rdma.arm(&mut self.gdma, rq, psn);
        }
        self.gdma.queues.ring(now, doorbell)?;
        if matches!(doorbell, Doorbell::Rq(id, _) if id == self.hwc.rq) {
            self.gdma.queues.schedule(self.hwc.sq);
        }
        Ok(())
    }

    /// The HWC's doorbells tell the ledger whether the driver hears its replies.
    pub fn show_doorbell(
        &self,
        ledger: &mut Ledger,
        now: Duration,
        doorbell: Doorbell,
        is_dropped: bool,
    ) {
        match doorbell {
            Doorbell::Sq(id, _) if id == self.hwc.sq => {
                ledger.note_request(now);
                if is_dropped || (!self.hwc.is_deep && self.hwc.has_unread_request(&self.gdma)) {
                    ledger.note_lost_request();
                }
            }
            Doorbell::Rq(id, _) if id == self.hwc.rq => ledger.note_buffer(now),
            Doorbell::Cq { id, .. } if is_dropped => ledger.note_lost_doorbell(Object::of(id)),
            _ => {}
        }
    }

    pub fn receive(&mut self, io: &mut Io, port: usize, frame: &[u8]) {
        if self.rdma.receive(io, &mut self.gdma, frame) {
            io.counters.ports[port].rx.count(frame);
        } else {
            self.ethernet.receive(io, &mut self.gdma, port, frame);
        }
    }

    /// Serves the SQs in turn, a WQE or a burst each, so that none starves another.
    pub fn poll(&mut self, io: &mut Io) -> bool {
        self.ethernet.flush_batches(io, &mut self.gdma.queues);
        self.gdma.queues.catch_up(io);
        self.hwc.send_replies(io, &mut self.gdma);
        while io.spend()
            && let Some((sq, client)) = self.gdma.queues.next_ready()
        {
            self.take_turn(io, sq, client);
        }
        self.announce_link(io);
        self.gdma.queues.notify(io);
        self.gdma.queues.has_ready()
    }

    fn take_turn(&mut self, io: &mut Io, sq: SqId, client: Client) {
        if let Some(sends) = self.in_service.filter(|_| client != Client::Hwc) {
            return flush_send(
                io,
                &mut self.gdma.queues,
                sends,
                &self.ethernet.cabling(),
                client,
                sq,
            );
        }
        let served = match client {
            Client::Hwc if !self.hwc.can_reply(&self.gdma) => return,
            Client::Hwc => self.serve_request(io),
            Client::Ethernet(vport) => match self.ethernet.blocks_until(io.now, vport) {
                Some(time) => return self.gdma.queues.wake_at(sq, time),
                None => self.ethernet.send(io, &mut self.gdma, vport, sq),
            },
            Client::Rdma(qpn, _) => return self.rdma.take_turn(io, &mut self.gdma, qpn, sq),
        };
        if let Err(refusal) = served {
            io.counters.report(
                Activity::Work,
                format_args!("a WQE of SQ {}", sq.0),
                &refusal,
            );
        }
        self.gdma.queues.schedule(sq);
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.gdma
            .queues
            .next_deadline()
            .into_iter()
            .chain(self.hwc.next_deadline(&self.gdma))
            .min()
    }
}
