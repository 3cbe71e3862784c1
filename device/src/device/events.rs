//! Carrying out service events.

use super::{Device, Phase};
use crate::config::HwcInService;
use crate::gdma::Gdma;
use crate::host::Host;
use crate::io::Io;
use crate::journal::Entry;
use crate::protocol::RqId;
use crate::protocol::bootstrap::{InitData, ReconfigKey, ServiceType, SocService};
use crate::protocol::queue::EqeType;
use crate::refusal::Refusal;
use crate::service::{IdKind, InService, ServiceError, ServiceEvent};
use crate::session::Session;

const MAX_HWC_TIMEOUT_MS: u32 = InitData::MAX_VALUE;

impl Device {
    /// Carries out a service event. If that fails, nothing has changed.
    pub fn order(&mut self, host: &mut dyn Host, event: ServiceEvent) -> Result<(), ServiceError> {
        let soc_service = |kind: ServiceType| SocService::new().with_kind(kind.0).into();
        match event {
            ServiceEvent::Reset => self.begin_reset(host)?,
            ServiceEvent::FpgaReconfig => {
                self.tell(host, EqeType::HWC_FPGA_RECONFIG, 0)?;
                self.go_away();
            }
            ServiceEvent::RdmaSuspend => self.tell(
                host,
                EqeType::HWC_SOC_SERVICE,
                soc_service(ServiceType::RDMA_SUSPEND),
            )?,
            ServiceEvent::RdmaResume => self.tell(
                host,
                EqeType::HWC_SOC_SERVICE,
                soc_service(ServiceType::RDMA_RESUME),
            )?,
            ServiceEvent::LinkDown | ServiceEvent::LinkUp => {
                self.set_link(event == ServiceEvent::LinkUp)
            }
            ServiceEvent::Flr => {
                self.reset_function();
                self.faults.note_reset(self.outside.now);
            }
            ServiceEvent::HwcDead => self.with_session(host, |_, session| {
                session.hwc.is_dead = true;
                Ok(())
            })?,
            ServiceEvent::HwcTimeout {
                ms: ms @ ..=MAX_HWC_TIMEOUT_MS,
            } => {
                let data = InitData::new()
                    .with_key(ReconfigKey::CFG_HWC_TIMEOUT.0)
                    .with_value(ms);
                self.tell(host, EqeType::HWC_SOC_RECONFIG_DATA, data.into())?;
            }
            ServiceEvent::HwcTimeout { .. } => {
                return Err(ServiceError::Inapplicable(format!(
                    "the timeout can be {MAX_HWC_TIMEOUT_MS} ms at most"
                )));
            }
            ServiceEvent::TxStall => self.faults.tx_stalled = true,
            ServiceEvent::Release => {
                self.back_at = self.back_at.min(self.outside.now);
                self.faults.holds.release();
                self.release();
            }
            ServiceEvent::QpFatal { qpn } => self.with_session(host, |io, session| {
                session
                    .rdma
                    .fail_queue_pairs(io, &mut session.gdma, qpn.map(RqId))
                    .map_err(inapplicable)
            })?,
            ServiceEvent::PostEvent { kind, detail } => self.tell(host, EqeType(kind), detail)?,
            ServiceEvent::NextId { kind, id } => self.choose_id(kind, id).map_err(inapplicable)?,
        }
        log::info!("service event: {}", event.name());
        self.counters
            .journal
            .record(|| Entry::Service { name: event.name() });
        Ok(())
    }

    fn choose_id(&mut self, kind: IdKind, id: u32) -> Result<(), Refusal> {
        if let Phase::Running(session) = &mut self.phase
            && session.in_service.is_none()
        {
            return session.gdma.choose_next_id(kind, id);
        }
        Gdma::new(&self.config, self.generation).choose_next_id(kind, id)?;
        self.chosen_ids.retain(|&(other, _)| other != kind);
        self.chosen_ids.push((kind, id));
        Ok(())
    }

    /// Carries out the events that rules have fired.
    pub(super) fn obey_rules(&mut self, host: &mut dyn Host) {
        for (rule, event) in self.faults.take_orders() {
            if let Err(error) = self.order(host, event) {
                log::warn!("fault {rule} has no effect: {error}");
                self.faults.note_miss(rule);
            }
        }
    }

    fn with_session(
        &mut self,
        host: &mut dyn Host,
        work: impl FnOnce(&mut Io, &mut Session) -> Result<(), ServiceError>,
    ) -> Result<(), ServiceError> {
        match &mut self.phase {
            Phase::Idle => Err(ServiceError::NoDriver),
            Phase::InService(_) => Err(ServiceError::InService),
            Phase::Running(_) if !self.pci.is_bus_master() => Err(ServiceError::NotBusMaster),
            Phase::Running(session) => work(
                &mut Io::new(host, &mut self.counters, &mut self.faults, self.outside),
                session,
            ),
        }
    }

    /// Posts an event on the HWC's EQ, behind all that has happened before it.
    fn tell(
        &mut self,
        host: &mut dyn Host,
        kind: EqeType,
        detail: u32,
    ) -> Result<(), ServiceError> {
        self.with_session(host, |io, session| {
            let queues = &mut session.gdma.queues;
            session.ethernet.flush_batches(io, queues);
            queues.flush_events(io);
            let posted = queues.post_event(io, session.hwc.eq, kind, detail);
            posted.map_err(|refusal| ServiceError::Undeliverable(refusal.to_string()))
        })
    }

    fn begin_reset(&mut self, host: &mut dyn Host) -> Result<(), ServiceError> {
        if self.is_in_service() {
            return Err(ServiceError::InService);
        }
        self.tell(host, EqeType::HWC_RESET_REQUEST, 0)?;
        // The driver would wait two minutes for completions that are held.
        self.release();
        let settings = &self.config.service;
        self.phase = match std::mem::take(&mut self.phase) {
            Phase::Running(session) if settings.hwc == HwcInService::Silent => {
                self.counters.ledger.end_era();
                Phase::InService(Box::new(InService::new(*session, settings.sends())))
            }
            Phase::Running(mut session) => {
                session.in_service = Some(settings.sends());
                Phase::Running(session)
            }
            other => other,
        };
        self.counters.service_resets += 1;
        self.go_away();
        Ok(())
    }

    pub(super) fn is_in_service(&self) -> bool {
        match &self.phase {
            Phase::Idle => false,
            Phase::Running(session) => session.in_service.is_some(),
            Phase::InService(_) => true,
        }
    }

    fn go_away(&mut self) {
        let now = self.outside.now;
        self.back_at = now.saturating_add(self.config.service.away());
        self.config.change_after_service();
        self.faults.note_reset(now);
    }

    fn set_link(&mut self, up: bool) {
        self.outside.link_up = up;
        // The driver may have missed the last event, as it does during a reset.
        if let Phase::Running(session) = &mut self.phase {
            session.announced_link = None;
        }
    }

    pub(super) fn release(&mut self) {
        self.faults.tx_stalled = false;
        match &mut self.phase {
            Phase::Idle => {}
            Phase::Running(session) => session.gdma.queues.release_held(),
            Phase::InService(remains) => remains.queues.release_held(),
        }
    }
}

fn inapplicable(refusal: Refusal) -> ServiceError {
    ServiceError::Inapplicable(refusal.to_string())
}
