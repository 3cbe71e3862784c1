//! What answers the driver while a service reset is under way.

use std::collections::BTreeSet;
use std::time::Duration;

use super::flush::flush_send;
use crate::config::Sends;
use crate::gdma::queues::{Client, Queues};
use crate::io::Io;
use crate::protocol::DoorbellPage;
use crate::protocol::queue::Doorbell;
use crate::protocol::rnic::QpType;
use crate::session::Session;

/// What is left of a session until the driver lets go of the HWC.
///
/// The driver waits two minutes for each send that it has posted, and for ever
/// for a datagram. So the Ethernet and GSI SQs live on just far enough to complete their WQEs. The HWC's CQ and EQ
/// stay to deliver what is already in them. No buffer is read or written.
pub struct InService {
    pub queues: Queues,
    /// The port of each vPort, for its counters.
    cabling: Vec<Option<usize>>,
    sends: Sends,
}

impl InService {
    pub fn new(session: Session, sends: Sends) -> Self {
        let mut queues = session.gdma.queues;
        queues.rqs.retain(|_, _| false);
        queues.sqs.retain(|_, sq| {
            matches!(
                sq.client,
                Client::Ethernet(_) | Client::Rdma(_, QpType::GSI)
            )
        });
        let cqs: BTreeSet<_> = queues.sqs.values().map(|sq| sq.cq).collect();
        queues
            .cqs
            .retain(|id, _| id == session.hwc.cq || cqs.contains(&id));
        let eqs: BTreeSet<_> = queues.cqs.values().filter_map(|cq| cq.eq).collect();
        queues.eqs.retain(|id, _| eqs.contains(&id));
        Self {
            queues,
            cabling: session.ethernet.cabling(),
            sends,
        }
    }

    pub fn ring(&mut self, now: Duration, page: DoorbellPage, doorbell: Doorbell) {
        // The driver tears down through queues that are gone, and is right to.
        let checked = self.queues.check_page(page, doorbell);
        if let Err(refusal) = checked.and_then(|()| self.queues.ring(now, doorbell)) {
            log::debug!("ignored a doorbell during the service reset: {refusal}");
        }
    }

    pub fn poll(&mut self, io: &mut Io) -> bool {
        self.queues.catch_up(io);
        while io.spend()
            && let Some((sq, client)) = self.queues.next_ready()
        {
            flush_send(io, &mut self.queues, self.sends, &self.cabling, client, sq);
        }
        self.queues.notify(io);
        self.queues.has_ready()
    }
}
