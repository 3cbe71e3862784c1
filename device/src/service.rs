//! The service reset: the device forgets the driver and asks it to start over.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::eth;
use crate::gdma::queues::{Client, Queues};
use crate::host::Io;
use crate::protocol::queue::{Doorbell, EqeType};
use crate::session::Session;

/// Why the device cannot begin a service event.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ServiceError {
    /// There is no HWC to carry the event.
    #[error("no driver is using the device, so there is nobody to tell")]
    NoDriver,
    /// An earlier reset is under way.
    #[error("a service reset is already under way")]
    InService,
    /// The guest has forbidden DMA.
    #[error("the guest has turned bus mastering off, so the event cannot be posted")]
    NotBusMaster,
    /// The HWC's EQ is full or cannot be reached.
    #[error("the event cannot be posted: {0}")]
    Undeliverable(String),
}

/// What is left of a session until the driver lets go of the HWC.
///
/// The driver waits two minutes for each send that it has posted, so the
/// Ethernet SQs live on just far enough to fail their WQEs. The HWC's CQ and EQ
/// stay to deliver what is already in them. No buffer is read or written.
pub struct InService {
    pub queues: Queues,
    /// The port of each vPort, for its counters.
    cabling: Vec<Option<usize>>,
}

impl InService {
    /// Tells the driver of the reset. If that fails, the session is unharmed.
    pub fn announce(io: &mut Io, session: &mut Session) -> Result<(), ServiceError> {
        let queues = &mut session.gdma.queues;
        session.ethernet.flush_batches(io, queues);
        queues.flush_events(io);
        queues
            .post_event(io.host, session.hwc.eq, EqeType::HWC_RESET_REQUEST, 0)
            .map_err(|refusal| ServiceError::Undeliverable(refusal.to_string()))
    }

    pub fn from_session(session: Session) -> Self {
        let mut queues = session.gdma.queues;
        queues.rqs.retain(|_, _| false);
        queues
            .sqs
            .retain(|_, sq| matches!(sq.client, Client::Ethernet(_)));
        let cqs: BTreeSet<_> = queues.sqs.values().map(|sq| sq.cq).collect();
        queues
            .cqs
            .retain(|id, _| id == session.hwc.cq || cqs.contains(&id));
        let eqs: BTreeSet<_> = queues.cqs.values().filter_map(|cq| cq.eq).collect();
        queues.eqs.retain(|id, _| eqs.contains(&id));
        Self {
            queues,
            cabling: session.ethernet.cabling(),
        }
    }

    pub fn ring(&mut self, now: Duration, doorbell: Doorbell) {
        // The driver tears down through queues that are gone, and is right to.
        if let Err(refusal) = self.queues.ring(now, doorbell) {
            log::debug!("ignored a doorbell during the service reset: {refusal}");
        }
    }

    pub fn poll(&mut self, io: &mut Io) -> bool {
        self.queues.run_timers(io.now);
        while io.spend()
            && let Some((sq, Client::Ethernet(vport))) = self.queues.next_ready()
        {
            let failed = eth::fail_send(io, &mut self.queues, self.cabling[vport.0], sq);
            io.check("a send during the service reset", failed);
            self.queues.schedule(sq);
        }
        self.queues.notify(io);
        self.queues.has_ready()
    }
}
